//! Layer normalisation, and its form by the root mean square.

use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::proof::Simd;

/// Rows that go through each pass together, so that one's sum does not hold up the next.
const BLOCK_ROWS: usize = 8;

/// `(x - mean) / sqrt(variance + epsilon) * gain + bias`, along each row.
#[derive(Debug)]
pub struct LayerNorm {
    /// Without this, the mean counts as zero.
    pub centres: bool,
    /// What is added to the variance.
    pub epsilon: f32,
    /// One for each column, of which there is at least one.
    pub gain: Vec<f32>,
    /// As many.
    pub bias: Vec<f32>,
}

impl LayerNorm {
    /// Computes the rows that both `input` and `output` hold.
    pub fn run(&self, cpu: Cpu, input: &[f32], output: &mut [f32]) {
        let block_len = self.gain.len().saturating_mul(BLOCK_ROWS);
        for (values, results) in input.chunks(block_len).zip(output.chunks_mut(block_len)) {
            dispatch!(cpu, |simd| simd.vectorize(
                #[inline(always)]
                move || self.block(simd, values, results)
            ));
        }
    }

    #[inline(always)]
    fn block<S: FloatSimd>(&self, simd: S, values: &[f32], results: &mut [f32]) {
        let len = self.gain.len();
        let mut means = [0.0; BLOCK_ROWS];
        if self.centres {
            for (mean, row) in means.iter_mut().zip(values.chunks_exact(len)) {
                *mean = sum::<S, false>(simd, row, 0.0) / len as f32;
            }
        }
        let mut squares = [0.0; BLOCK_ROWS];
        for (at, row) in values.chunks_exact(len).enumerate() {
            squares[at] = sum::<S, true>(simd, row, means[at]);
        }
        let mut inverses = [0.0; BLOCK_ROWS];
        for at in 0..BLOCK_ROWS {
            inverses[at] = 1.0 / (squares[at] / len as f32 + self.epsilon).sqrt();
        }
        let rows = values.chunks_exact(len).zip(results.chunks_exact_mut(len));
        for (at, (row, results)) in rows.enumerate() {
            scale(
                row,
                [means[at], inverses[at]],
                &self.gain,
                &self.bias,
                results,
            );
        }
    }
}

/// The sum of a row, or that of the `SQUARES` of its distances from `mean`.
#[inline(always)]
fn sum<S: FloatSimd, const SQUARES: bool>(simd: S, row: &[f32], mean: f32) -> f32 {
    let pairs = row.chunks_exact(2 * S::LANES);
    let term = |x: f32| if SQUARES { (x - mean) * (x - mean) } else { x };
    let rest: f32 = pairs.remainder().iter().map(|&x| term(x)).sum();
    let mut totals = [simd.splat(0.0); 2];
    for pair in pairs {
        for half in 0..2 {
            let x = simd.load(&pair[half * S::LANES..]);
            let distance = x - simd.splat(mean);
            totals[half] = if SQUARES {
                distance.mul_add(distance, totals[half])
            } else {
                x + totals[half]
            };
        }
    }
    (totals[0] + totals[1]).sum() + rest
}

/// The arguments of a function are known not to overlap, which spares each row a check.
#[inline(always)]
fn scale(row: &[f32], [mean, inverse]: [f32; 2], gain: &[f32], bias: &[f32], results: &mut [f32]) {
    for ((result, x), (gain, bias)) in results.iter_mut().zip(row).zip(gain.iter().zip(bias)) {
        *result = (x - mean) * inverse * gain + bias;
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn it_matches_the_definition(
            len in 1..70usize,
            centres: bool,
            values in vec(-3.0..9.0f32, 700),
        ) {
            let (gain, bias) = (values[..len].to_vec(), values[100..][..len].to_vec());
            let layer = LayerNorm { centres, epsilon: 0.5, gain, bias };
            let values = &values[..values.len() / len * len];
            let mut expected = Vec::new();
            for row in values.chunks(len) {
                let mean_of = |term: &dyn Fn(f64) -> f64| {
                    row.iter().map(|&x| term(x.into())).sum::<f64>() / len as f64
                };
                let mean = if centres { mean_of(&|x| x) } else { 0.0 };
                let deviation = (mean_of(&|x| (x - mean).powi(2)) + 0.5).sqrt();
                for at in 0..len {
                    let [x, gain, bias] = [row[at], layer.gain[at], layer.bias[at]].map(f64::from);
                    expected.push((x - mean) / deviation * gain + bias);
                }
            }
            for cpu in Cpu::available() {
                let mut results = vec![f32::NAN; values.len()];
                layer.run(cpu, values, &mut results);
                for (&got, expected) in results.iter().zip(&expected) {
                    prop_assert!((f64::from(got) - expected).abs() < 2e-5, "{:?}", cpu);
                }
            }
        }
    }
}
