//! Bindings to runecoral's C runtime, which hosts libedgetpu and TensorFlow Lite.
//!
//! Nothing is linked at build time: [`library`] opens each library when the C code first asks for
//! one of its symbols. [`edgetpu`] and [`tflite`] own the C runtime's handles and are safe to call;
//! [`ffi`] is librunecoral's raw ABI.
//!
//! Applications should depend on the `runecoral` crate instead: but for [`ffi`], this interface may
//! change in any release.

pub mod device_node;
pub mod edgetpu;
mod error;
pub mod ffi;
mod host;
pub mod library;
pub mod tflite;

pub use error::Error;

/// The bindings to the runtime's other headers.
#[allow(dead_code, nonstandard_style, clippy::undocumented_unsafe_blocks)]
mod raw {
    use crate::ffi::*;

    include!(concat!(env!("RUNECORAL_BINDINGS"), "/extensions.rs"));
}
