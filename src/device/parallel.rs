//! The threads of pools and pipelines.

use std::{
    panic,
    thread::{self, JoinHandle},
};

use itertools::Itertools;

use crate::{backend::background, error::Error};

/// Does the work for each item on a thread of its own, so that several devices open in the time of
/// one.
pub(super) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, Error> {
    let work = &work;
    thread::scope(|scope| {
        let start = |item| thread::Builder::new().spawn_scoped(scope, move || work(item));
        let threads: Vec<_> = items.iter().map(start).try_collect().map_err(no_thread)?;
        let results = threads.into_iter().map(|thread| thread.join());
        Ok(results
            .map(|result| result.unwrap_or_else(|cause| panic::resume_unwind(cause)))
            .collect())
    })
}

/// Threads that are joined on drop.
#[derive(Default)]
pub(super) struct ThreadGroup(Vec<JoinHandle<()>>);

impl ThreadGroup {
    pub fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        self.0.push(background::spawn(name, work)?);
        Ok(())
    }
}

impl Drop for ThreadGroup {
    fn drop(&mut self) {
        for thread in self.0.drain(..) {
            let _ = thread.join();
        }
    }
}

fn no_thread(error: std::io::Error) -> Error {
    Error::Threads(error.to_string())
}
