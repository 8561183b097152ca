//! Coral Edge TPUs, and the models that are compiled for them.
//!
//! The compiled part of a model is one [`operator`] of the interpreter. It runs on a
//! [`connection`] to a [`device`] that a [`search`] found, through libedgetpu in a [`worker`] or in
//! this process.
//!
//! Applications should depend on the `runecoral` crate: this one may change in any release.
#![forbid(unsafe_code)]

#[macro_use]
extern crate runecoral_model;

pub mod connection;
pub mod device;
pub mod doctor;
pub mod emulator;
pub mod error;
pub mod executable;
pub mod libedgetpu;
pub mod operator;
pub mod problem;
mod program;
pub mod search;
mod selector;
pub mod twin;
mod usual_time;
#[cfg_attr(not(unix), path = "worker/unsupported.rs")]
pub mod worker;
