//! Rescaling sums by any multiplier, where the quick way of an instruction set is not exact.

use crate::multiplier::Multiplier;
use crate::simd::int::{IntSimd, load};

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
