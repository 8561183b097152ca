//! Opening several devices in the time of one.

use std::{panic, thread};

use crate::error::Error;

/// Does the work for each item on a thread of its own, so that several devices open in the time of
/// one.
pub(super) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, Error> {
    thread::scope(|scope| {
        let threads = items
            .iter()
            .map(|item| thread::Builder::new().spawn_scoped(scope, || work(item)));
        let threads = threads
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| Error::Threads(error.to_string()))?;
        Ok(threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause))
            })
            .collect())
    })
}
