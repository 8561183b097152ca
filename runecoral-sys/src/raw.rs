//! The bindings to the C runtime's headers other than `runecoral.h`.
#![allow(dead_code, nonstandard_style, clippy::undocumented_unsafe_blocks)]

use crate::ffi::*;

include!(concat!(env!("RUNECORAL_BINDINGS"), "/extensions.rs"));
