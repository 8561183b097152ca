//! Assembles small Edge TPU programs. `docs/edgetpu-programs.md` lists the fields that it sets.

pub mod assembler;
pub mod damage;
pub mod instruction;
mod package;
pub mod samples;
