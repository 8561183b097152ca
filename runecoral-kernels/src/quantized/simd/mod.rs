//! What the kernels need from an instruction set: vectors of `i32` ([`Simd`]) and a multiply-add
//! ([`Dot`]).
//!
//! # Safety
//!
//! Every unsafe method here needs a CPU with the implementation's instructions, and pointers that
//! are valid for the bytes that it names. They need no alignment.

// These functions are one or two intrinsics each, all under the contract above.
#![allow(unsafe_op_in_unsafe_fn)]

#[cfg(test)]
pub mod arrays;
#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;

use std::ops::RangeInclusive;

use super::rescale::{Clamp, rescale_real};
use crate::Multiplier;

/// The most lanes in any vector.
pub const MAX_LANES: usize = 16;

/// Vectors of `i32`. Arithmetic wraps.
pub trait Simd {
    const LANES: usize;
    /// Whether [`store`](Self::store) can write part of a quarter.
    const MASKED_STORES: bool = false;
    /// The exponents of the multipliers that [`rescale`](Self::rescale) takes.
    const EXPONENTS: RangeInclusive<i32>;
    /// Vectors of constants that [`rescale`](Self::rescale) reads.
    const FACTOR_VECTORS: usize;

    type Vector: Copy;

    /// Runs `work`, an `#[inline(always)]` closure, compiled with these instructions.
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R;

    unsafe fn splat(value: i32) -> Self::Vector;
    /// Extends one vector's bytes to four vectors.
    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [Self::Vector; 4];
    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn sub(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Takes each lane as two `i16`.
    unsafe fn add_halves(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Takes each lane as two `i16`.
    unsafe fn sub_halves(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn and(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Counts are below 32.
    unsafe fn shift_left(a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    /// Keeps the sign. Counts are below 32.
    unsafe fn shift_right(a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    /// [`doubling_high_product`](crate::doubling_high_product), for mantissas that are not
    /// negative.
    unsafe fn high_product(a: Self::Vector, mantissas: Self::Vector) -> Self::Vector;

    /// The magnitude of sums below which [`rescale`](Self::rescale) is exact, for one of its
    /// exponents.
    fn exact_reach(_exponent: i32) -> i64 {
        i64::MAX
    }

    /// Writes one lane's constants for [`rescale`](Self::rescale).
    fn write_factor(multiplier: Multiplier, lane: usize, factors: &mut [i32]);

    /// The quickest form of [`Multiplier::apply`]. It may round the magnitude and restore the sign,
    /// and results beyond ±255 need only stay beyond. If `RECTIFIED`, negative results need
    /// only not be positive.
    unsafe fn rescale<const RECTIFIED: bool>(
        sums: Self::Vector,
        factors: *const Self::Vector,
    ) -> Self::Vector;

    /// [`rescale_real`], with a factor for each lane.
    #[inline(always)]
    unsafe fn rescale_real(sums: Self::Vector, factors: *const f64) -> Self::Vector {
        let mut lanes = [0; MAX_LANES];
        lanes
            .as_mut_ptr()
            .cast::<Self::Vector>()
            .write_unaligned(sums);
        rescale_real(
            &mut lanes[..Self::LANES],
            std::slice::from_raw_parts(factors, Self::LANES),
        );
        load(lanes.as_ptr(), 0)
    }

    /// Asks for a cache line, where the multiply-adds leave time for that. Any address will do.
    #[inline(always)]
    unsafe fn prefetch(_address: *const u8) {}

    /// Adds the zero point, clamps, and packs four vectors in order into the bytes of one.
    /// `RECTIFIED` promises that the lower bound is the zero point.
    unsafe fn narrow<const RECTIFIED: bool>(
        values: [Self::Vector; 4],
        clamp: &Clamp,
    ) -> Self::Vector;

    /// Stores `len` bytes from `count` quarters of a vector, starting with quarter `first`. Without
    /// [`MASKED_STORES`](Self::MASKED_STORES), `len` must be all of them.
    #[inline(always)]
    unsafe fn store(bytes: Self::Vector, first: usize, count: usize, _len: usize, to: *mut u8) {
        to.copy_from_nonoverlapping(
            (&raw const bytes).cast::<u8>().add(first * Self::LANES),
            count * Self::LANES,
        );
    }
}

/// The form in which a [`Dot`] reads activations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each architecture uses some")]
pub enum Staged {
    U8,
    I8,
    /// A `u8` extended to 16 bits. Products take these as signed.
    U16,
}

/// How the operands of a [`Dot`] lie in memory.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    pub input: Staged,
    /// 1 for `i8` weights, 2 for `i16`.
    pub weight_size: usize,
    /// Products that one step adds to each lane.
    pub depth: usize,
    /// How many of a lane's weights are adjacent. A step's weights are `[depth /
    /// adjacent][columns][adjacent]`.
    pub adjacent: usize,
    /// Whether each lane has its own inputs, one from each of `depth` image rows. Otherwise all
    /// lanes share `depth` consecutive inputs.
    pub depthwise: bool,
}

impl Format {
    pub const fn input_size(self) -> usize {
        if matches!(self.input, Staged::U16) {
            2
        } else {
            1
        }
    }

    /// Image rows that are interleaved into one staged row.
    pub const fn interleaved(self) -> usize {
        if self.depthwise { self.depth } else { 1 }
    }

    /// Bytes that one element of an image row takes up in a staged row.
    pub const fn staged_size(self) -> usize {
        self.input_size() * self.interleaved()
    }
}

/// The vector that a [`Dot`] sums in.
pub type Sums<D> = <<D as Dot>::Simd as Simd>::Vector;

/// One way to multiply activations by weights and add the products to vectors of sums.
pub trait Dot {
    type Simd: Simd;
    const FORMAT: Format;

    /// Like [`Simd::enter`], with any further instructions that the product needs.
    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        Self::Simd::enter(work)
    }

    /// Adds one step's products to a tile of `ROWS` pixels by `VECTORS` vectors of channels.
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[Sums<Self>; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    );

    /// Converts a tile to the order that [`step`](Self::step) keeps it in, or back.
    #[inline(always)]
    unsafe fn rearrange<const ROWS: usize, const VECTORS: usize>(
        _sums: &mut [[Sums<Self>; VECTORS]; ROWS],
    ) {
    }

    /// Interleaves `4 * LANES` bytes from each of the format's rows, exclusive-ored with `flip`.
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8);
}

/// Reads a `T` at `index` times its size from `base`.
#[inline(always)]
pub unsafe fn load<T, P>(base: *const P, index: usize) -> T {
    base.cast::<T>().add(index).read_unaligned()
}

/// Repeats a statement for each index below a constant of at most 8. Tiles stay in registers only
/// if every index is known, which the compiler's own unrolling does not promise.
macro_rules! unroll {
    ($index:ident in $count:expr => $body:expr) => {
        unroll!(@ $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $index:ident, $count:expr, $body:expr, $($value:literal)*) => {{
        const { assert!($count <= 8) };
        $(if const { $value < $count } {
            let $index: usize = std::convert::identity($value);
            $body;
        })*
    }};
}
pub(super) use unroll;
