//! Bindings to runecoral's C runtime, which hosts libedgetpu and TensorFlow Lite.
//!
//! Nothing is linked at build time: [`library`] opens each library when the C code first asks for
//! one of its symbols. [`edgetpu`] and [`tflite`] own the C runtime's handles and are safe to call;
//! [`ffi`] is librunecoral's raw ABI. [`fork`], `launch`, `socket` and `shared_memory` are what a
//! worker process needs of the system.
//!
//! Each safe function checks its arguments before C sees them. Two things cannot be checked, and
//! are trusted as a linked library would be: the code of each library that is opened, and what
//! TensorFlow Lite or libedgetpu does with a model that passes its own verifier.
//!
//! Applications should depend on the `runecoral` crate instead: but for [`ffi`], this interface may
//! change in any release.

#[cfg(unix)]
mod descriptor;
pub mod device_node;
pub mod edgetpu;
mod error;
pub mod ffi;
pub mod fork;
mod host;
#[cfg(unix)]
pub mod launch;
pub mod library;
mod raw;
#[cfg(unix)]
pub mod shared_memory;
#[cfg(unix)]
pub mod socket;
pub mod tflite;

pub use error::Error;
