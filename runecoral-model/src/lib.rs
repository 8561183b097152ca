//! Tensors, and `.tflite` files as graphs that can be edited.
//!
//! [`read`] turns bytes into checked [`graph`]s, and [`write`](mod@write) turns graphs back into
//! bytes.
//!
//! Applications should depend on the `runecoral` crate: this one may change in any release. Methods
//! that are hidden from the documentation serve the crates above, and are not part of that API.
// The one exception reads a tensor of the C runtime.
#![deny(unsafe_code)]

#[macro_use]
pub mod error;

pub mod archive;
pub mod build;
pub mod file;
pub mod flatbuffer;
pub mod graph;
pub mod limits;
pub mod memory;
pub mod options;
pub mod read;
pub mod schema;
pub mod signature;
pub mod tensor;
pub mod text;
pub mod write;
