//! Functions of one float without branches or calls, so that loops over them vectorise.
//!
//! They use a fused multiply-add where the CPU has one. That halves the work, and can change the
//! last bit.

use std::f32::consts::LOG2_E;

use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::FloatSimd;
use crate::simd::portable::Portable;
use crate::simd::proof::{MAX_LANES, Simd};

/// Floats that go through both passes of a function while they are in the nearest cache.
const BLOCK_LEN: usize = 512;
/// Floats that are mapped in place at once.
const COPY_LEN: usize = 64;

/// A function that has a vector loop.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Function {
    /// `e^x`.
    Exp,
    /// `e^x - 1` below zero, and `x` above.
    Elu,
    /// `1 / (1 + e^-x)`.
    Logistic,
    /// The hyperbolic tangent.
    Tanh,
    /// `x` times the normal distribution's integral up to `x`.
    Gelu,
    /// Its approximation by a hyperbolic tangent.
    GeluByTanh,
}

impl Function {
    /// Fills `output` from an `input` that is as long.
    pub fn map(self, cpu: Cpu, input: &[f32], output: &mut [f32]) {
        for (values, results) in input.chunks(BLOCK_LEN).zip(output.chunks_mut(BLOCK_LEN)) {
            dispatch!(cpu, |simd| simd.vectorize(
                #[inline(always)]
                move || self.map_block(simd, values, results)
            ));
        }
    }

    /// Rows are often only a vector or two long, so their last few values go through a whole vector
    /// as well.
    pub fn map_in_place(self, cpu: Cpu, values: &mut [f32]) {
        let mut copy = [0.0; COPY_LEN];
        let mut results = [0.0; COPY_LEN];
        for part in values.chunks_mut(COPY_LEN) {
            let padded = part.len().next_multiple_of(MAX_LANES);
            copy[..part.len()].copy_from_slice(part);
            self.map(cpu, &copy[..padded], &mut results[..padded]);
            part.copy_from_slice(&results[..part.len()]);
        }
    }

    /// Each function is one long chain of steps. In two passes, more of its vectors overlap.
    #[inline(always)]
    fn map_block<S: FloatSimd>(self, _: S, values: &[f32], results: &mut [f32]) {
        macro_rules! pass {
            (|$x:ident, $y:pat_param| $result:expr) => {
                for (result, &$x) in results.iter_mut().zip(values) {
                    let $y = *result;
                    *result = $result;
                }
            };
        }
        match self {
            Function::Exp => pass!(|x, _| exp_on::<S>(x)),
            Function::Elu => pass!(|x, _| if x < 0.0 { exp_minus_one::<S>(x) } else { x }),
            Function::Logistic => {
                pass!(|x, _| exp_of_negative::<S>(-x.abs()));
                pass!(|x, small| (if x < 0.0 { small } else { 1.0 }) / (1.0 + small));
            }
            Function::Tanh => {
                pass!(|x, _| exp_minus_one::<S>(-2.0 * x.abs()));
                pass!(|x, less_one| (less_one / (less_one + 2.0)).copysign(x));
            }
            Function::Gelu => {
                pass!(|x, _| polynomial::<S, 9>(gelu_magnitude(x), GELU_ROOT));
                pass!(|x, root| (if x < 0.0 { 0.0 } else { x })
                    - 0.5 * gelu_magnitude(x) / root.powi(8));
            }
            Function::GeluByTanh => {
                pass!(|x, _| exp_of_negative::<S>(
                    -1.595_769_2 * (x + 0.044_715 * x * x * x).abs()
                ));
                pass!(|x, small| x * (if x < 0.0 { small } else { 1.0 }) / (1.0 + small));
            }
        }
    }
}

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

#[inline(always)]
fn mul_add<S: FloatSimd>(a: f32, b: f32, c: f32) -> f32 {
    if S::HAS_FMA {
        a.mul_add(b, c)
    } else {
        a * b + c
    }
}

/// The highest power comes first. Even and odd powers are summed apart, which halves the wait.
#[inline(always)]
fn polynomial<S: FloatSimd, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sums = [coefficients[0], coefficients[1]];
    for at in 2..N {
        sums[at % 2] = mul_add::<S>(sums[at % 2], x * x, coefficients[at]);
    }
    mul_add::<S>(sums[N % 2], x, sums[(N + 1) % 2])
}

/// Splits `e^x` into `2^n * (1 + rest)`.
#[inline(always)]
fn exp_parts<S: FloatSimd>(x: f32) -> (i32, f32) {
    // ln 2 in two parts, of which the first is so short that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const SERIES: [f32; 6] = [
        1.0 / 5040.0,
        1.0 / 720.0,
        1.0 / 120.0,
        1.0 / 24.0,
        1.0 / 6.0,
        0.5,
    ];
    let shifted = mul_add::<S>(x, LOG2_E, SHIFTER);
    let n = shifted - SHIFTER;
    let r = mul_add::<S>(n, -LN_2[1], mul_add::<S>(n, -LN_2[0], x));
    let rest = mul_add::<S>(r * r, polynomial::<S, 6>(r, SERIES), r);
    (
        shifted.to_bits().wrapping_sub(SHIFTER.to_bits()) as i32,
        rest,
    )
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) << 23) as u32)
}

/// `e^x`, with the same bits on every CPU.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    exp_on::<Portable>(x)
}

#[inline(always)]
fn exp_on<S: FloatSimd>(x: f32) -> f32 {
    let (n, rest) = exp_parts::<S>(clamp(x, -87.3, 89.0));
    // Subnormal results are flushed, since computing with them is very slow.
    if x < -87.3 {
        0.0
    } else {
        (1.0 + rest) * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
    }
}

/// [`exp`], quicker, for `x` up to 0.
#[inline(always)]
pub(super) fn exp_of_negative<S: FloatSimd>(x: f32) -> f32 {
    // The lowest power of two has the bits of zero, so no result is subnormal.
    let (n, rest) = exp_parts::<S>(if x < -87.3 { -88.0 } else { x });
    mul_add::<S>(rest, power_of_two(n), power_of_two(n))
}

/// `e^x - 1`, for `x` up to 0.
#[inline(always)]
fn exp_minus_one<S: FloatSimd>(x: f32) -> f32 {
    let (n, rest) = exp_parts::<S>(if x < -40.0 { -40.0 } else { x });
    mul_add::<S>(rest, power_of_two(n), power_of_two(n) - 1.0)
}

/// The eighth root of 1 / erfc(z / √2), fitted for the least greatest error in the result.
const GELU_ROOT: [f32; 9] = [
    2.841_155_3e-6,
    -1.555_496_6e-5,
    9.130_328e-5,
    1.285_285_3e-4,
    9.545_172e-4,
    8.613_538e-3,
    4.477_957_3e-2,
    9.973_398e-2,
    1.0,
];

/// The `z` of [`GELU_ROOT`]. The power is infinite well before this bound, and the tail zero.
#[inline(always)]
fn gelu_magnitude(x: f32) -> f32 {
    if x.abs() < 40.0 { x.abs() } else { 40.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped<const N: usize>(function: Function, cpu: Cpu, mut values: [f32; N]) -> [f32; N] {
        function.map_in_place(cpu, &mut values);
        values
    }

    fn check(function: Function, exact: fn(f64) -> f64, absolute: f64) {
        let magnitudes = (-2000..=448).map(|step| (step as f32 / 100.0).exp());
        let values: Vec<_> = magnitudes
            .filter(|&x| x < 87.0)
            .flat_map(|x| [x, -x])
            .collect();
        for cpu in Cpu::available() {
            let mut results = vec![f32::NAN; values.len()];
            function.map(cpu, &values, &mut results);
            for (&x, &got) in values.iter().zip(&results) {
                let expected = exact(x.into());
                assert!(
                    (f64::from(got) - expected).abs() <= absolute + 4e-7 * expected.abs(),
                    "{function:?} at {x} on {cpu:?}: {got}, not {expected}"
                );
            }
            assert!(mapped(function, cpu, [f32::NAN])[0].is_nan());
        }
    }

    #[test]
    fn they_are_within_a_few_last_bits() {
        check(Function::Exp, f64::exp, 0.0);
        check(Function::Elu, |x| if x < 0.0 { x.exp_m1() } else { x }, 0.0);
        check(Function::Logistic, |x| 1.0 / (1.0 + (-x).exp()), 0.0);
        check(Function::Tanh, f64::tanh, 0.0);
        check(
            Function::Gelu,
            |x| x * normal_integral(x.clamp(-9.0, 9.0)),
            4e-7,
        );
        check(
            Function::GeluByTanh,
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
        let ends = [f32::NEG_INFINITY, -1e30, f32::INFINITY];
        for cpu in Cpu::available() {
            assert_eq!(mapped(Function::Exp, cpu, ends), [0.0, 0.0, f32::INFINITY]);
            assert_eq!(
                mapped(Function::Elu, cpu, ends),
                [-1.0, -1.0, f32::INFINITY]
            );
            assert_eq!(mapped(Function::Logistic, cpu, ends), [0.0, 0.0, 1.0]);
            assert_eq!(mapped(Function::Tanh, cpu, ends), [-1.0, -1.0, 1.0]);
            assert_eq!(mapped(Function::Gelu, cpu, ends), [0.0, 0.0, f32::INFINITY]);
        }
    }
}
