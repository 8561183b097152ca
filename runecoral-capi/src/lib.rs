//! TensorFlow Lite's C API and libedgetpu's, as `include/runecoral_tflite.h` declares them.
//!
//! # Safety
//!
//! Every function has one contract. A handle is null, or came from the function that makes its kind
//! and has not been deleted. A string is null or ends in a zero byte, and an array is null or has
//! the length that goes with it. One thread at a time uses an interpreter and its tensors.

#![allow(non_snake_case)]

mod boundary;
mod delegate;
mod devices;
mod interpreter;
mod model;
mod options;
mod tensor;

use std::ffi::c_char;

/// The release whose structures this library has.
#[unsafe(no_mangle)]
extern "C" fn TfLiteVersion() -> *const c_char {
    concat!("2.9.0+runecoral.", env!("CARGO_PKG_VERSION"), "\0")
        .as_ptr()
        .cast()
}

/// runecoral also knows itself by this symbol, when it is installed under another library's name.
#[unsafe(no_mangle)]
extern "C" fn runecoral_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
