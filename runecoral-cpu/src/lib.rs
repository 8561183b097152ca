//! runecoral's interpreter, and its operators.
//!
//! A graph goes through these modules in turn:
//!
//! | Module | Job |
//! | --- | --- |
//! | `rewrite` | Infers shapes, folds constants and fuses operators, one pass at a time |
//! | `plan` | Prepares each node's kernel, and places each tensor |
//! | [`interpreter`] | Runs the plan, by way of `executor` and `step` |
//! | [`recorder`] | In place of those three, runs it so that gradients can be carried back |
//!
//! The built-in operators, in `ops`, see only the interface in [`operator`] and the loops in
//! [`elementwise`], as a user's do.
//!
//! Applications should depend on the `runecoral` crate: this one may change in any release.
#![forbid(unsafe_code)]

#[macro_use]
extern crate runecoral_model;

#[macro_use]
pub mod error;

pub mod boxes;
mod calls;
pub mod elementwise;
mod executor;
mod internal;
pub mod interpreter;
pub mod isa;
pub mod operator;
mod ops;
mod plan;
mod prepare;
pub mod recorder;
mod rewrite;
mod step;
