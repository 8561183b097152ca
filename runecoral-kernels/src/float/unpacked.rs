//! Products of so few rows that packing the other matrix would take longer than multiplying by it.

use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::proof::Simd;
use crate::weights::Strides;

/// The most rows.
const FEW_ROWS: usize = 4;
/// Vectors of sums that are kept apart, so that none waits for another.
const VECTORS: usize = 4;

/// Whether [`multiply`] is the way to take so many `rows`, and weights with these `strides`.
pub fn suits(rows: usize, strides: Strides) -> bool {
    rows <= FEW_ROWS && (strides.input == 1 || strides.output == 1)
}

/// Fills `output` with the product of `input` and weights of `[depth, columns]`, neither zero, whose
/// strides [suit](suits). Panics if either is too short.
pub fn multiply(
    cpu: Cpu,
    [depth, columns]: [usize; 2],
    input: &[f32],
    (weights, strides): (&[f32], Strides),
    output: &mut [f32],
) {
    for (index, results) in output.chunks_exact_mut(columns).enumerate() {
        let row = &input[index * depth..][..depth];
        dispatch!(
            cpu,
            |simd| simd.vectorize(
                #[inline(always)]
                move || {
                    if strides.input == 1 {
                        for (column, result) in results.iter_mut().enumerate() {
                            *result = dot(simd, row, &weights[column * strides.output..][..depth]);
                        }
                    } else {
                        add_rows(simd, row, weights, strides.input, results);
                    }
                }
            ),
            |_| unreachable!("the plain kernel is the reference"),
        );
    }
}

#[inline(always)]
fn dot<S: FloatSimd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let [lefts, rights] = [left, right].map(|own| own.chunks_exact(2 * S::LANES));
    let mut sums = [simd.splat(0.0); 2];
    for (a, b) in lefts
        .remainder()
        .chunks(S::LANES)
        .zip(rights.remainder().chunks(S::LANES))
    {
        sums[0] = simd.load_first(a).mul_add(simd.load_first(b), sums[0]);
    }
    for (a, b) in lefts.zip(rights) {
        sums[0] = simd.load(a).mul_add(simd.load(b), sums[0]);
        sums[1] = simd
            .load(&a[S::LANES..])
            .mul_add(simd.load(&b[S::LANES..]), sums[1]);
    }
    (sums[0] + sums[1]).sum()
}

/// Sums the rows of `weights`, which are `pitch` apart, each times its factor.
#[inline(always)]
fn add_rows<S: FloatSimd>(
    simd: S,
    factors: &[f32],
    weights: &[f32],
    pitch: usize,
    results: &mut [f32],
) {
    let width = VECTORS * S::LANES;
    let (whole, rest) = results.split_at_mut(results.len() / width * width);
    for (group, results) in whole.chunks_exact_mut(width).enumerate() {
        let mut sums = [simd.splat(0.0); VECTORS];
        for (row, &factor) in factors.iter().enumerate() {
            let line = &weights[row * pitch + group * width..][..width];
            for v in 0..VECTORS {
                sums[v] = simd
                    .load(&line[v * S::LANES..])
                    .mul_add(simd.splat(factor), sums[v]);
            }
        }
        for v in 0..VECTORS {
            sums[v].store(&mut results[v * S::LANES..]);
        }
    }
    for (vector, results) in rest.chunks_mut(S::LANES).enumerate() {
        let mut sum = simd.splat(0.0);
        for (row, &factor) in factors.iter().enumerate() {
            let line = &weights[row * pitch + whole.len() + vector * S::LANES..][..results.len()];
            sum = simd.load_first(line).mul_add(simd.splat(factor), sum);
        }
        // SAFETY: `results` has this many floats, and no more than a vector.
        unsafe { sum.write_first(results.as_mut_ptr(), results.len()) };
    }
}
