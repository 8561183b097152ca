//! Runs the programs of a compiled model on a CPU, with the numbers that the chip gives.
//!
//! Control flow and addresses never depend on the input, so a program is traced once, on unknown
//! bytes. What remains is arithmetic, which is joined into whole layers for the CPU's kernels.
//! `docs/edgetpu-programs.md` describes the instruction set and each stage.

mod allowance;
mod compute;
mod gather;
mod graph;
mod interface;
mod isa;
mod link;
mod lower;
mod machine;
mod operation;
mod operator;
mod plan;
mod program;
mod step;
mod value;

pub use operator::{Refusal, on_cpu};
pub use program::{Program, run_reference};
