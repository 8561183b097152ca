//! Turning vectors of sums into output bytes.

use super::{
    Output,
    kernels::Vectors,
    simd::{Simd, load},
};
use crate::Multiplier;

/// An [`Output`] as [`Simd::narrow`] applies it: `lowest + clamp(value + lift, 0, span)`. Each
/// field is a pattern that fills 32 bits.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clamp {
    /// Two `i16`.
    pub lift: i32,
    /// Four `u8`.
    pub span: i32,
    /// Four bytes.
    pub lowest: i32,
}

impl Clamp {
    /// The zero point must be within the type's range.
    pub fn new(output: Output) -> Clamp {
        let (min, max) = output.bounds();
        let bytes = |value: i32| i32::from_ne_bytes([value as u8; 4]);
        let lift = bytemuck::cast([(output.code.zero_point - min) as i16; 2]);
        Clamp {
            lift,
            span: bytes(max - min),
            lowest: bytes(min),
        }
    }

    /// Whether the lower bound is the zero point, as after a ReLU.
    pub fn rectifies(&self) -> bool {
        self.lift == 0
    }
}

/// The magnitude of sums below which the [`Simd::rescale`] of `vectors` is exact for `multiplier`.
pub fn quick_reach(multiplier: Multiplier, vectors: &Vectors, clamp: &Clamp) -> i64 {
    match multiplier.exponent {
        exponent
            if !vectors.exponents.contains(&exponent)
                || !(clamp.rectifies() || is_symmetric(multiplier)) =>
        {
            0
        }
        exponent @ ..=0 => (vectors.exact_reach)(exponent),
        exponent => (1 << 30) >> exponent,
    }
}

/// Whether negating a sum negates its rescaled value, for values up to 256.
///
/// The first rounding takes halves upward, so this fails where a product is exactly the boundary
/// between two results. The boundaries are odd multiples of 2^30, which the odd part of the
/// mantissa would have to divide.
fn is_symmetric(Multiplier { mantissa, exponent }: Multiplier) -> bool {
    let boundary = |result: u64| ((2 * result - 1) << (-exponent).max(0)) - u64::from(exponent < 0);
    let Some(odd) = (mantissa as u64).checked_shr((mantissa as u64).trailing_zeros()) else {
        return true;
    };
    odd > boundary(256) || (1..=256).all(|result| !boundary(result).is_multiple_of(odd))
}

/// Vectors of constants that [`rescale_any`] reads. No [`Simd::rescale`] reads more.
pub const GENERAL_VECTORS: usize = 5;

/// One lane's constants for [`rescale_any`].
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
///
/// The CPU has the instructions of `S`, and `factors` points to [`GENERAL_VECTORS`] vectors.
#[inline(always)]
pub unsafe fn rescale_any<S: Simd>(sums: S::Vector, factors: *const S::Vector) -> S::Vector {
    // SAFETY: the caller's contract.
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

/// Multiplies `sums` by finite `factors` and rounds halves away from zero. Results beyond a byte's
/// reach are cut short.
#[inline(always)]
pub fn rescale_real(sums: &mut [i32], factors: &[f64]) {
    for (sum, factor) in sums.iter_mut().zip(factors) {
        let product = f64::from(*sum) * factor;
        let bounded = if product.abs() < 512.0 {
            product
        } else {
            512f64.copysign(product)
        };
        // SAFETY: the value is a number no larger than 513. Adding just under a half and truncating
        // rounds it exactly.
        *sum = unsafe { (bounded + 0.5f64.next_down().copysign(product)).to_int_unchecked() };
    }
}
