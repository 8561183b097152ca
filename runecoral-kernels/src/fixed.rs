//! The fixed-point functions that define the quantized softmax, division and normalizations.
//!
//! `Qa.b` is a number with `a` whole bits and `b` fraction bits, besides its sign.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use num_traits::{AsPrimitive, Float};

use crate::multiplier::{Multiplier, doubling_high_product as times, shift_right_rounded};

#[inline(always)]
const fn constant(real: f64, fraction_bits: u32) -> i32 {
    (real * (1u32 << fraction_bits) as f64).round() as i32
}

#[inline(always)]
fn saturating_shift(value: i32, count: u32) -> i32 {
    (i64::from(value) << count.min(32)).clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// `e^x` in Q0.31, for `x` in Q5.26 that is not positive.
pub fn exp_of_negative(x: i32) -> i32 {
    const QUARTER: i32 = 1 << 24;
    /// `e^(-1/8)`, then `e^-(2^n)` for `n` from -2 to 4.
    const POWERS: [i32; 8] = [
        1895147668, 1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242,
    ];
    if x >= 0 {
        return i32::MAX;
    }
    // A polynomial about -1/8 for the part within a quarter, and a factor for each further bit.
    let rest = (x & (QUARTER - 1)) - QUARTER;
    let t = (rest << 5) + (1 << 28);
    let square = times(t, t);
    let cubic = shift_right_rounded(times(square, square), 2) + times(square, t);
    let tail = shift_right_rounded(times(cubic, constant(1.0 / 3.0, 31)) + square, 1);
    let near = POWERS[0].saturating_add(times(t + tail, POWERS[0]));
    let bits = rest.wrapping_sub(x) >> 24;
    (0..7)
        .filter(|bit| bits >> bit & 1 == 1)
        .fold(near, |result, bit| times(result, POWERS[bit + 1]))
}

/// `1 / (1 + x)`, for `x` from 0 to 1. Both are Q0.31.
#[inline(always)]
fn inverse_of_one_plus(x: i32) -> i32 {
    let half = ((i64::from(x) + (1 << 31)) >> 1) as i32;
    let mut guess = constant(48.0 / 17.0, 29) + times(half, constant(-32.0 / 17.0, 29));
    for _ in 0..3 {
        guess = guess.wrapping_add(saturating_shift(
            times(guess, (1 << 29) - times(half, guess)),
            2,
        ));
    }
    saturating_shift(guess, 1)
}

/// `1 / x` as a Q0.31 number and the count of bits to shift it right by, for a positive whole `x`.
#[inline(always)]
pub fn reciprocal(x: u32) -> (i32, u32) {
    let x = x.max(1);
    // This is `inverse_of_one_plus`, in which only the last step can saturate for such a number.
    // Without the other checks it vectorises well.
    let times = |a: i32, b: i32| ((i64::from(a) * i64::from(b) + (1 << 30)) as u64 >> 31) as i32;
    let half = (x << x.leading_zeros() >> 1) as i32;
    let mut guess = constant(48.0 / 17.0, 29) + times(half, constant(-32.0 / 17.0, 29));
    for _ in 0..3 {
        guess += times(guess, (1 << 29) - times(half, guess)) << 2;
    }
    ((2 * guess as u32).min(i32::MAX as u32) as i32, x.ilog2())
}

/// `1 / sqrt(x)`. Below 2 it gives 1.
pub fn inverse_square_root(mut x: i32) -> Multiplier {
    if x <= 1 {
        return Multiplier {
            mantissa: i32::MAX,
            exponent: 0,
        };
    }
    let mut shift = 11;
    while x >= 1 << 29 {
        x /= 4;
        shift += 1;
    }
    let pairs = (x.leading_zeros() as i32 - 1) / 2 - 1;
    let half = shift_right_rounded((x << (2 * pairs)) >> 1, 1);
    let shift = shift - pairs;
    // Newton's method in Q3.28.
    let mut root = 1 << 28;
    for _ in 0..5 {
        let cube = saturating_shift(times(times(root, root), root), 6);
        root = saturating_shift(times(3 << 27, root) - times(half, cube), 3);
    }
    Multiplier {
        mantissa: times(root, constant(FRAC_1_SQRT_2, 31)) << (-shift).max(0),
        exponent: -shift.max(0),
    }
}

/// `ln x` in Q5.26, for `x` of at least 1 in Q12.19.
pub fn logarithm(x: i32) -> i32 {
    let x = x.max(1 << 19);
    let root = 2f64.sqrt().sqrt();
    let q31 = |real| constant(real, 31);
    // `x = r * 2^power`, with `r` as near to 2^(-1/4) as steps of half a power allow. `power` is
    // Q6.25.
    let headroom = |value: i32| value.leading_zeros() - 1;
    let first = headroom(x);
    let second = headroom(times(x, q31(FRAC_1_SQRT_2)));
    let r =
        saturating_shift(times(x << first, q31(FRAC_1_SQRT_2)), 1).min(saturating_shift(x, second));
    let power =
        (((11 - first as i32) << 25) + (1 << 23)).max(((12 - second as i32) << 25) - (1 << 23));

    let mean = ((i64::from(r) + i64::from(q31(1.0 / root)) + 1) / 2) as i32;
    let q = 2 * (r - q31(1.0 / root));
    let square = times(q, q);
    let numerator = times(q, r) + times(times(q, square), q31(11.0 / 240.0 * root));
    let denominator = times(
        mean,
        q31(2.0 / root - root) + q + times(q31(root / 20.0), square),
    ) + times(q31(root / 4.0), q);
    let fraction = times(
        shift_right_rounded(numerator, 6),
        inverse_of_one_plus(denominator),
    );
    saturating_shift(times(power, q31(LN_2)) + fraction, 1)
}

/// A function of 16-bit quantized values as straight lines between 513 points.
#[derive(Debug, Clone, Copy)]
pub struct Interpolated([i16; 513]);

impl Interpolated {
    /// Tabulates `function` from `low` to `high`, with `gain` steps for each unit of its result.
    /// The arithmetic is in `F`, which decides some entries.
    pub fn new<F>(function: impl Fn(F) -> F, [low, high]: [F; 2], gain: F) -> Interpolated
    where
        F: Float + From<u16> + AsPrimitive<i16>,
    {
        let number = <F as From<u16>>::from;
        let step = (high - low) / number(512);
        let two = number(2);
        let quantized = |x: F| function(x) * gain;
        Interpolated(std::array::from_fn(|index| {
            if index == 512 {
                return quantized(high).round().as_();
            }
            // Each point moves by half the error in the middle of its line.
            let [start, end] = [index, index + 1].map(|index| low + number(index as u16) * step);
            let here = quantized(start).round();
            let next = quantized(end);
            let error = ((next + here) / two).round() - quantized(start + step / two).round();
            (here - (error / two).round()).as_()
        }))
    }

    /// The function of `quantized`.
    #[inline(always)]
    pub fn at(&self, quantized: i16) -> i16 {
        let index = (256 + (quantized >> 7)) as usize;
        let slope = self.0[index + 1].wrapping_sub(self.0[index]);
        self.0[index]
            .wrapping_add(((i32::from(slope) * i32::from(quantized & 127) + 64) >> 7) as i16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reciprocal_is_that_of_the_checked_steps() {
        let ends = (0..100_000).flat_map(|near| [near, i32::MAX - near]);
        for x in ends.chain((0..i32::MAX).step_by(1021)) {
            assert_eq!(reciprocal(x as u32 | 1 << 31), (inverse_of_one_plus(x), 31));
        }
    }

    #[test]
    fn they_are_near_the_real_functions() {
        let real = |fixed: i32, bits: i32| f64::from(fixed) * 2f64.powi(-bits);
        for x in (2..31 * 8).map(|step| 2f64.powf(f64::from(step) / 8.0) as i32 + 1) {
            assert!((real(exp_of_negative(-x), 31) - real(-x, 26).exp()).abs() < 1e-6);
            let (inverse, shift) = reciprocal(x as u32);
            let root = inverse_square_root(x);
            assert!((real(inverse, 31 + shift as i32) * f64::from(x) - 1.0).abs() < 1e-7);
            assert!(
                (real(root.mantissa, 31 - root.exponent) * f64::from(x).sqrt() - 1.0).abs() < 1e-5
            );
            assert!(x < 1 << 19 || (real(logarithm(x), 26) - real(x, 19).ln()).abs() < 1e-6);
        }
    }
}
