//! Rescaling sums: the quick ways of an instruction set, and one for any multiplier where those are
//! not exact.

use crate::multiplier::Multiplier;
use crate::simd::int::{Clamp, IntSimd, load};

/// A requantization that is short enough to inline into every tile.
pub trait Quick {
    /// Vectors of factors for each vector of channels.
    fn factor_vectors<S: IntSimd>() -> usize;

    /// Rescales sums, into a form that only `narrow` reads. `first` is the first of their
    /// `factors`, which a loop can keep in a register.
    ///
    /// # Safety
    /// The CPU must have `S`, and `factors` be a vector's in a block with this requantization.
    unsafe fn rescale<S: IntSimd>(
        sums: S::Vector,
        first: S::Vector,
        factors: *const S::Vector,
    ) -> S::Vector;

    /// # Safety
    /// The CPU must have `S`.
    unsafe fn narrow<S: IntSimd>(values: [S::Vector; 4], clamp: &Clamp) -> S::Vector;
}

/// `Requantization::Rectified` or `Requantization::Signed`.
pub struct Shifted<const RECTIFIED: bool>;

impl<const RECTIFIED: bool> Quick for Shifted<RECTIFIED> {
    #[inline(always)]
    fn factor_vectors<S: IntSimd>() -> usize {
        S::FACTOR_VECTORS
    }

    #[inline(always)]
    unsafe fn rescale<S: IntSimd>(
        sums: S::Vector,
        _: S::Vector,
        factors: *const S::Vector,
    ) -> S::Vector {
        // SAFETY: the CPU has `S`, and `factors` has its vectors.
        unsafe { S::start_rescaling::<RECTIFIED>(sums, factors) }
    }

    #[inline(always)]
    unsafe fn narrow<S: IntSimd>(values: [S::Vector; 4], clamp: &Clamp) -> S::Vector {
        // SAFETY: the CPU has `S`.
        unsafe { S::finish_narrowing::<RECTIFIED>(values, clamp) }
    }
}

/// `Requantization::FusedOnce` or `Requantization::FusedTwice`, for results of `i8` or `u8`.
pub struct Fused<const TIMES: usize, const SIGNED: bool>;

impl<const TIMES: usize, const SIGNED: bool> Quick for Fused<TIMES, SIGNED> {
    #[inline(always)]
    fn factor_vectors<S: IntSimd>() -> usize {
        2 * TIMES
    }

    #[inline(always)]
    unsafe fn rescale<S: IntSimd>(
        sums: S::Vector,
        first: S::Vector,
        factors: *const S::Vector,
    ) -> S::Vector {
        // SAFETY: the CPU has `S`, and `factors` has aligned scales and addends for each time.
        unsafe {
            let once = S::mul_add_floats(sums, first, factors.add(1));
            if TIMES == 1 {
                return once;
            }
            S::mul_add_floats(once, load(factors, 2), factors.add(3))
        }
    }

    #[inline(always)]
    unsafe fn narrow<S: IntSimd>(values: [S::Vector; 4], _: &Clamp) -> S::Vector {
        // SAFETY: the CPU has `S`.
        unsafe { S::narrow_halves::<SIGNED>(values) }
    }
}

/// `Requantization::General` in every vector.
#[cfg(any(target_arch = "aarch64", test))]
pub struct General;

#[cfg(any(target_arch = "aarch64", test))]
impl Quick for General {
    #[inline(always)]
    fn factor_vectors<S: IntSimd>() -> usize {
        GENERAL_VECTORS
    }

    #[inline(always)]
    unsafe fn rescale<S: IntSimd>(
        sums: S::Vector,
        _: S::Vector,
        factors: *const S::Vector,
    ) -> S::Vector {
        // SAFETY: the CPU has `S`, and `factors` has its vectors.
        unsafe { rescale_general::<S>(sums, factors) }
    }

    #[inline(always)]
    unsafe fn narrow<S: IntSimd>(values: [S::Vector; 4], clamp: &Clamp) -> S::Vector {
        // SAFETY: the CPU has `S`.
        unsafe { S::narrow::<false>(values, clamp) }
    }
}

/// Whether negating a sum negates its rescaled value, for values up to 256.
///
/// The first rounding takes halves upward, so this fails where a product is exactly the boundary
/// between two results. The boundaries are odd multiples of 2^30, which the odd part of the
/// mantissa would have to divide.
pub fn is_symmetric(Multiplier { mantissa, exponent }: Multiplier) -> bool {
    let boundary = |result: u64| ((2 * result - 1) << (-exponent).max(0)) - u64::from(exponent < 0);
    let Some(odd) = (mantissa as u64).checked_shr((mantissa as u64).trailing_zeros()) else {
        return true;
    };
    odd > boundary(256) || (1..=256).all(|result| !boundary(result).is_multiple_of(odd))
}

/// Vectors of constants that [`rescale_general`] reads. No [`IntSimd::rescale`] reads more.
pub const GENERAL_VECTORS: usize = 5;

/// One lane's constants for [`rescale_general`].
pub fn general_factor(Multiplier { mantissa, exponent }: Multiplier) -> [i32; GENERAL_VECTORS] {
    let rounds = i32::from(exponent < 0);
    [
        exponent.max(0),
        mantissa,
        (-exponent).max(0) - rounds,
        rounds,
        -rounds,
    ]
}

/// [`Multiplier::apply`] for every multiplier and sum.
///
/// # Safety
/// The CPU has the instructions of `S`, and `factors` points to [`GENERAL_VECTORS`] vectors.
#[inline(always)]
pub unsafe fn rescale_general<S: IntSimd>(sums: S::Vector, factors: *const S::Vector) -> S::Vector {
    // SAFETY: the CPU has `S`, and `factors` has the `GENERAL_VECTORS` that are read.
    unsafe {
        let [left, mantissas, right_but_one, rounds, lowers]: [S::Vector; GENERAL_VECTORS] =
            load(factors, 0);
        let high = S::high_product(S::shift_left(sums, left), mantissas);
        // Rounding just before the last bit is shifted out cannot overflow.
        let negative = S::shift_right(high, S::splat(31));
        let halves = S::shift_right(S::add(high, S::and(negative, lowers)), right_but_one);
        S::shift_right(S::add(halves, rounds), rounds)
    }
}
