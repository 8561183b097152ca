//! The numeric kernels of runecoral, behind safe functions.
//!
//! This crate knows nothing of models and is an implementation detail of `runecoral`: its interface
//! may change in any release. Every kernel has a plain version, chosen by [`Isa::Scalar`], which
//! the fast ones are tested against.

#![deny(unsafe_op_in_unsafe_fn)]
#![allow(
    clippy::needless_range_loop,
    reason = "tiles are indexed, so that they stay in registers"
)]

#[cfg(target_arch = "aarch64")]
mod arm_core;
pub mod fixed;
pub mod float;
mod guard;
pub mod image;
pub mod indirect;
pub mod interrupt;
mod isa;
mod memory;
pub mod mixed;
mod multiplier;
mod pool;
pub mod quantized;
pub mod scratch;
pub mod simd;
mod softmax;
mod table;
mod transpose;
mod weights;
mod window;

pub use isa::{Cpu, Isa, IsaError};
pub use memory::Aligned;
pub use multiplier::{Multiplier, doubling_high_product, shift_right_rounded};
pub use pool::ThreadPool;
pub use softmax::Softmax;
pub use table::{look_up, look_up_in_place};
pub use transpose::transpose;
pub use weights::WeightOrder;
pub use window::{Axis, ConvShape, Window};
