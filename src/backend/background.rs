//! Threads that outlast the call that starts them.

use std::{
    sync::mpsc,
    thread::{self, JoinHandle},
};

use runecoral_sys::fork;

use crate::error::Error;

pub(crate) fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, Error> {
    runecoral_edgetpu::worker::keep_loaded();
    let (started, has_started) = mpsc::channel::<()>();
    // A starting thread holds a lock that a forked child would need to start its own.
    fork::without_fork(|| {
        let thread = thread::Builder::new().name(name.to_owned());
        let spawned = thread.spawn(move || {
            drop(started);
            work();
        });
        let handle = spawned.map_err(|error| Error::Threads(error.to_string()))?;
        let _ = has_started.recv();
        Ok(handle)
    })
}

pub(super) fn panicked() -> Error {
    Error::Threads("the one that was loading the model panicked".to_owned())
}
