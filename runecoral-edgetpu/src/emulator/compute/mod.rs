//! The chip's arithmetic, on bytes. It knows nothing of instructions or addresses.

pub mod pairwise;
pub mod reduction;
pub mod requantize;
pub mod scalar;
