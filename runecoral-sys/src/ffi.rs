//! librunecoral's C ABI, which runs models on the TensorFlow Lite C library.
//!
//! Calls return codes, and log the reason for a failure as a warning.
//!
//! # Safety
//!
//! Each pointer must be null, or else:
//!
//! - `mimetype` is a C string, and `model` has `model_len` readable bytes.
//! - A context came from `create_inference_context`, has not been destroyed, and is used by one
//!   thread at a time. The descriptions that it hands out last until its next `infer`.
//! - A place for an answer is writable.
//! - `inputs` and `outputs` each have as many tensors as their count says. A tensor's `shape` has
//!   `rank` dimensions, and its `data` all the elements that its type and shape describe, writable
//!   for an output.
#![allow(missing_docs, nonstandard_style, clippy::undocumented_unsafe_blocks)]

/// C's `size_t`.
pub type size_t = usize;

include!(concat!(env!("RUNECORAL_BINDINGS"), "/abi.rs"));
