//! Traces a program: runs it once, on [bytes that may be unknown](super::value::Byte).
//!
//! On the chip, instructions overlap and hand data over through small double buffers. Here each
//! such buffer is an unbounded queue, and an instruction runs whole once all its data is there.

mod chip;
mod control;
mod core;
mod footprint;
mod host;
mod memory;
mod mesh;
mod ring;
mod schedule;
mod tensor;
mod tile;
pub mod trace;
