//! Runs libedgetpu in a child process, because it aborts or blocks its own when a USB device
//! misbehaves.
//!
//! A worker holds one device. Its standard input is a socket, on which it answers one request at a
//! time.

mod channel;
mod client;
mod message;
mod server;

pub(crate) use client::{RemoteProgram, Worker};
#[cfg(fuzzing)]
pub use message::check_worker_message;
pub(crate) use server::is_own_worker;
pub use server::run_worker_if_requested;

/// The only argument of a process that is to be a worker.
const WORKER_ARGUMENT: &str = "--runecoral-worker";

/// The messages are private to a release, so a worker must have the same one.
const RELEASE: &str = concat!("runecoral ", env!("CARGO_PKG_VERSION"));
