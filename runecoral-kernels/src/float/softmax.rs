//! The softmax of floats.

use crate::float::functions::exp_of_negative;
use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::proof::Simd;

/// Floats that go through each pass together, and stay in the nearest cache.
const BLOCK_LEN: usize = 2048;

/// Computes rows of `len` values, which is not 0, each multiplied by `beta`.
pub fn softmax(cpu: Cpu, len: usize, beta: f32, input: &[f32], output: &mut [f32]) {
    let block_len = (BLOCK_LEN / len).max(1) * len;
    for (values, results) in input.chunks(block_len).zip(output.chunks_mut(block_len)) {
        dispatch!(cpu, |simd| simd.vectorize(
            #[inline(always)]
            move || block(simd, len, beta, values, results)
        ));
    }
}

/// Within a row each pass waits for the one before, so each takes all rows before the next starts.
#[inline(always)]
fn block<S: FloatSimd>(simd: S, len: usize, beta: f32, values: &[f32], results: &mut [f32]) {
    // With its sign in the values, beta leaves no exponent above zero.
    let sign = 1f32.copysign(beta);
    for (values, results) in values.chunks_exact(len).zip(results.chunks_exact_mut(len)) {
        subtract_largest(simd, sign, values, results);
    }
    for result in &mut *results {
        *result = exp_of_negative::<S>(*result * beta.abs());
    }
    for terms in results.chunks_exact_mut(len) {
        divide_by_sum(simd, terms);
    }
}

#[inline(always)]
fn subtract_largest<S: FloatSimd>(simd: S, sign: f32, values: &[f32], results: &mut [f32]) {
    let Some(last) = values.len().checked_sub(S::LANES) else {
        let largest = values.iter().fold(f32::MIN, |a, &b| a.max(sign * b));
        for (result, value) in results.iter_mut().zip(values) {
            *result = sign * value - largest;
        }
        return;
    };
    // The last vector overlaps the one before.
    let sign = simd.splat(sign);
    let end = sign * simd.load(&values[last..]);
    let mut largest = simd.splat(f32::MIN).max(end);
    for vector in values.chunks_exact(S::LANES) {
        largest = largest.max(sign * simd.load(vector));
    }
    let largest = simd.splat(largest.largest());
    let vectors = values.chunks_exact(S::LANES);
    for (vector, result) in vectors.zip(results.chunks_exact_mut(S::LANES)) {
        (sign * simd.load(vector) - largest).store(result);
    }
    (end - largest).store(&mut results[last..]);
}

#[inline(always)]
fn divide_by_sum<S: FloatSimd>(simd: S, terms: &mut [f32]) {
    let Some(last) = terms.len().checked_sub(S::LANES) else {
        let share = 1.0 / terms.iter().sum::<f32>();
        return terms.iter_mut().for_each(|term| *term *= share);
    };
    let vectors = terms.chunks_exact(S::LANES);
    let mut sums = simd.load_first(vectors.remainder());
    for vector in vectors {
        sums = sums + simd.load(vector);
    }
    let share = simd.splat(1.0 / sums.sum());
    let end = simd.load(&terms[last..]);
    for vector in terms.chunks_exact_mut(S::LANES) {
        (simd.load(vector) * share).store(vector);
    }
    (end * share).store(&mut terms[last..]);
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn it_matches_the_definition(
            len in prop_oneof![1..70usize, 2000..2100usize],
            beta in -2.0..2.0f32,
            values in vec(-10.0..10.0f32, 4200),
        ) {
            let values = &values[..values.len() / len * len];
            let power = |&value: &f32| (f64::from(value) * f64::from(beta)).exp();
            let shares = |row: &[f32]| {
                let sum: f64 = row.iter().map(power).sum();
                row.iter().map(|value| power(value) / sum).collect::<Vec<_>>()
            };
            let expected: Vec<f64> = values.chunks(len).flat_map(shares).collect();
            for cpu in Cpu::available() {
                let mut results = vec![f32::NAN; values.len()];
                softmax(cpu, len, beta, values, &mut results);
                for (&got, expected) in results.iter().zip(&expected) {
                    prop_assert!((f64::from(got) / expected - 1.0).abs() < 1e-5, "{:?}", cpu);
                }
            }
        }
    }

    #[test]
    fn masked_values_get_nothing_and_nan_spoils_only_its_row() {
        for (cpu, len) in Cpu::available().flat_map(|cpu| [3, 21].map(|len| (cpu, len))) {
            let mut values = vec![f32::NEG_INFINITY; 2 * len];
            values[1] = f32::NAN;
            values[len] = 1e30;
            values[2 * len - 1] = 1e30;
            let mut results = vec![9.0; 2 * len];
            softmax(cpu, len, 1.0, &values, &mut results);
            let mut expected = vec![0.0; len];
            (expected[0], expected[len - 1]) = (0.5, 0.5);
            assert!(results[..len].iter().all(|share| share.is_nan()));
            assert_eq!(results[len..], expected);
        }
    }
}
