//! The one vector layer, under the float and the integer kernels alike.
//!
//! A kernel is written once, generic over `FloatSimd`, `IntSimd` or `Dot`, and `dispatch.rs` picks
//! the implementation for a [`Cpu`](crate::Cpu). Everything between `Simd::enter` and the vector
//! operations must be `#[inline(always)]`, closures included: code that is not inlined is compiled
//! without the instruction set, which is still correct but many times slower.
//!
//! # Adding an instruction set
//!
//! 1. Name and detect it in `isa.rs`.
//! 2. Give it a file here, modelled on `avx2.rs`: a proof type that implements `Simd`, `FloatSimd`
//!    and `IntSimd`, and a `Dot` for each integer multiply-add that it has. An extension that only
//!    adds a multiply-add, as VNNI does, is one more `Dot` in its base's file.
//! 3. In `dispatch.rs`, map it to a `Backend`, and give a new backend its arm in `dispatch!`.
//! 4. Choose its integer tile sizes in `quantized/microkernel/sets.rs`. Float tiles exist for 16
//!    and 32 registers; for another count, add them in `float/gemm/layout.rs` and `product.rs`.
//! 5. List it in the help of `--isa`, in `docs/command.md`, and in `.ci/steps/75-emulated-cpus` if
//!    only QEMU has it.
//!
//! The tests then run every kernel on it against the plain one, wherever the CPU has it.

#[cfg(any(test, not(target_arch = "aarch64")))]
pub(crate) mod arrays;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod baseline;
pub(crate) mod dispatch;
pub(crate) mod dot;
#[cfg(test)]
pub(crate) mod emulated;
pub(crate) mod float;
pub(crate) mod int;
pub(crate) mod macros;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
pub(crate) mod portable;
pub(crate) mod proof;

pub use dispatch::{vectorize, vectorize_narrow};
pub use proof::MAX_LANES;
