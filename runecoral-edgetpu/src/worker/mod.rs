//! Runs libedgetpu in a child process, because it aborts or blocks its own when a USB device
//! misbehaves.
//!
//! A worker holds one device. Its standard input is a socket, on which it answers one request at a
//! time. The tensors of each program are in memory that both processes map.

mod channel;
mod client;
mod countdown;
mod message;
mod process;
mod program;
mod server;
mod turns;

pub(crate) use client::Worker;
#[cfg(fuzzing)]
pub use message::check_worker_message;
pub(crate) use program::{RemoteInference, RemoteProgram};
pub use runecoral_sys::launch::keep_loaded;

/// Whether this system has worker processes.
pub const IS_SUPPORTED: bool = true;
