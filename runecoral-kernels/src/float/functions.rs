//! Functions of one float without branches or calls, so that loops over them vectorise.
//!
//! They use no fused multiply-add, so they give the same bits on every CPU.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};

/// Adding this to a float below 2²² rounds it, and leaves the whole number in the low bits.
const SHIFTER: f32 = (3 << 22) as f32;

/// `value` within `low` and `high`. NaN stays.
#[inline(always)]
pub fn clamp<T: PartialOrd>(value: T, low: T, high: T) -> T {
    let raised = if value < low { low } else { value };
    if raised > high { high } else { raised }
}

/// A whole number below 2²² as an integer. It vectorises better than `as`, which must saturate.
#[inline(always)]
pub fn small_integer(whole: f32) -> i32 {
    ((whole + SHIFTER).to_bits() as i32).wrapping_sub(SHIFTER.to_bits() as i32)
}

/// The highest power comes first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// Splits `e^x` into `2^n * (1 + rest)`.
#[inline(always)]
fn exp_parts(x: f32) -> (i32, f32) {
    // ln 2 in two parts, of which the first is so short that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let n = (x * LOG2_E + SHIFTER) - SHIFTER;
    let r = x - n * LN_2[0] - n * LN_2[1];
    let series = polynomial(
        r,
        [
            1.0 / 5040.0,
            1.0 / 720.0,
            1.0 / 120.0,
            1.0 / 24.0,
            1.0 / 6.0,
            0.5,
        ],
    );
    (small_integer(n), r + r * r * series)
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// `e^x`.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    let (n, rest) = exp_parts(clamp(x, -87.3, 89.0));
    // Subnormal results are flushed, since computing with them is very slow.
    if x < -87.3 {
        0.0
    } else {
        (1.0 + rest) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
    }
}

/// `e^x - 1`, for `x` up to 88.
#[inline(always)]
pub fn exp_minus_one(x: f32) -> f32 {
    let (n, rest) = exp_parts(clamp(x, -40.0, 88.0));
    rest * power_of_two(n) + (power_of_two(n) - 1.0)
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn logistic(x: f32) -> f32 {
    let small = exp(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh(x: f32) -> f32 {
    let less_one = exp_minus_one(-2.0 * x.abs());
    (less_one / (less_one + 2.0)).copysign(x)
}

/// `x` times the normal distribution's integral up to `x`.
#[inline(always)]
pub fn gelu(x: f32) -> f32 {
    // Formula 7.1.26 of Abramowitz and Stegun, for the tail of the error function.
    let z = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / (1.0 + 0.327_591_1 * z);
    let tail = 0.5
        * t
        * polynomial(
            t,
            [
                1.061_405_4,
                -1.453_152_1,
                1.421_413_8,
                -0.284_496_72,
                0.254_829_6,
            ],
        )
        * exp(-z * z);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

/// The approximation of [`gelu`] by a hyperbolic tangent.
#[inline(always)]
pub fn gelu_by_tanh(x: f32) -> f32 {
    x * logistic(1.595_769_2 * (x + 0.044_715 * x * x * x))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(ours: fn(f32) -> f32, exact: fn(f64) -> f64, absolute: f64) {
        let magnitudes = (-2000..=448).map(|step| (step as f32 / 100.0).exp());
        for x in magnitudes.filter(|&x| x < 87.0).flat_map(|x| [x, -x]) {
            let got = f64::from(ours(x));
            let expected = exact(x.into());
            assert!(
                (got - expected).abs() <= absolute + 4e-7 * expected.abs(),
                "at {x}: {got}, not {expected}"
            );
        }
        assert!(ours(f32::NAN).is_nan());
    }

    #[test]
    fn they_are_within_a_few_last_bits() {
        check(exp, f64::exp, 0.0);
        check(exp_minus_one, f64::exp_m1, 0.0);
        check(logistic, |x| 1.0 / (1.0 + (-x).exp()), 0.0);
        check(tanh, f64::tanh, 0.0);
        check(gelu, |x| x * normal_integral(x.clamp(-9.0, 9.0)), 4e-7);
        check(
            gelu_by_tanh,
            |x| 0.5 * x * (1.0 + (0.797_884_560_8 * (x + 0.044_715 * x.powi(3))).tanh()),
            1e-7,
        );
    }

    fn normal_integral(x: f64) -> f64 {
        let terms = (1..300).scan(x, |term, n| {
            Some(std::mem::replace(
                term,
                *term * x * x / f64::from(2 * n + 1),
            ))
        });
        0.5 + terms.sum::<f64>() * (-x * x / 2.0).exp() / std::f64::consts::TAU.sqrt()
    }

    #[test]
    fn they_reach_their_limits() {
        let ends = [f32::NEG_INFINITY, f32::INFINITY];
        assert_eq!(
            (ends.map(exp), ends.map(logistic), ends.map(tanh)),
            ([0.0, f32::INFINITY], [0.0, 1.0], [-1.0, 1.0])
        );
    }
}
