//! The innermost loops. Each is generic over an instruction set, and `sets` lists their instances.

pub mod binary;
pub mod block;
pub mod gemv;
pub mod igemm;
pub mod output_stage;
pub mod peak;
pub mod rescale;
pub mod sets;
pub mod stage;
#[cfg(any(target_arch = "aarch64", test))]
pub mod unrolled;
pub mod winograd;
