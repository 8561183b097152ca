//! librunecoral's C ABI, which runs models on the TensorFlow Lite C library.
//!
//! Calls return codes, and log the reason for a failure as a warning. Every pointer must be null or
//! valid, and a tensor's `data` must hold all the elements that its type and shape describe. Use a
//! context from one thread at a time.
#![allow(missing_docs, nonstandard_style, clippy::undocumented_unsafe_blocks)]

/// C's `size_t`.
pub type size_t = usize;

include!(concat!(env!("RUNECORAL_BINDINGS"), "/abi.rs"));
