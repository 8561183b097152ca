//! The instruction set. `docs/edgetpu-programs.md` lists the fields.

mod bits;
pub mod counter;
pub mod instruction;
pub mod scalar;
pub mod tensor;
pub mod transfer;
pub mod walk;
