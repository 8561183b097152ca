//! The innermost loops of a product, whose sums stay in registers.

use crate::float::gemm::rows::Rows;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::macros::unroll;

/// The sums of `HEIGHT` rows with one panel.
///
/// # Safety
/// The runs of `rows` must be readable from each of `starts`. `weights` must be readable for
/// `VECTORS` vectors of biases, and as many for each float of the runs.
#[inline(always)]
pub unsafe fn tile<S: FloatSimd, const HEIGHT: usize, const VECTORS: usize>(
    simd: S,
    starts: [*const f32; HEIGHT],
    rows: &Rows,
    mut weights: *const f32,
) -> [[S::Vector; VECTORS]; HEIGHT] {
    // SAFETY: this reads only within the runs, and one line of the panel for the bias and for each
    // of their floats.
    unsafe {
        let mut sums = [next_line::<S, VECTORS>(simd, &mut weights); HEIGHT];
        for &run in rows.runs {
            let mut at = run;
            let end = run + rows.run_len;
            if const { S::LANE_FACTORS } {
                const { assert!(!S::LANE_FACTORS || S::LANES == 4) };
                while at + 4 <= end {
                    let mut values = [simd.splat(0.0); HEIGHT];
                    unroll!(HEIGHT, |row| values[row] = simd.read(starts[row].add(at)));
                    unroll!(4, |lane| {
                        let line = next_line::<S, VECTORS>(simd, &mut weights);
                        unroll!(VECTORS, |v| unroll!(HEIGHT, |row| {
                            let value = simd.splat_lane(values[row], lane);
                            sums[row][v] = line[v].mul_add(value, sums[row][v]);
                        }));
                    });
                    at += 4;
                }
            }
            // With fewer rounds, the end of the loop is predicted.
            if const { S::LANES == 8 && HEIGHT == 6 } {
                while at + 4 <= end {
                    unroll!(4, |step| {
                        add_line::<S, HEIGHT, VECTORS>(
                            simd,
                            &mut sums,
                            starts,
                            at + step,
                            &mut weights,
                        );
                    });
                    at += 4;
                }
            }
            for at in at..end {
                add_line::<S, HEIGHT, VECTORS>(simd, &mut sums, starts, at, &mut weights);
            }
        }
        sums
    }
}

/// Adds the products of the next line of a panel with the float `at` of each row.
///
/// # Safety
/// Each of `starts` must be readable at `at`, and `weights` for `VECTORS` vectors.
#[inline(always)]
unsafe fn add_line<S: FloatSimd, const HEIGHT: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut [[S::Vector; VECTORS]; HEIGHT],
    starts: [*const f32; HEIGHT],
    at: usize,
    weights: &mut *const f32,
) {
    // SAFETY: this reads that line and those floats.
    unsafe {
        let line = next_line::<S, VECTORS>(simd, weights);
        unroll!(HEIGHT, |row| {
            let value = simd.splat(*starts[row].add(at));
            unroll!(VECTORS, |v| sums[row][v] =
                line[v].mul_add(value, sums[row][v]));
        });
    }
}

/// Reads one line of a panel, and moves `weights` past it.
///
/// # Safety
/// `weights` must be readable for `VECTORS` vectors.
#[inline(always)]
unsafe fn next_line<S: FloatSimd, const VECTORS: usize>(
    simd: S,
    weights: &mut *const f32,
) -> [S::Vector; VECTORS] {
    let mut line = [simd.splat(0.0); VECTORS];
    // SAFETY: `weights` has these `VECTORS` vectors.
    unsafe {
        unroll!(VECTORS, |v| line[v] = simd.read(weights.add(v * S::LANES)));
        *weights = weights.add(VECTORS * S::LANES);
    }
    line
}

/// The products of `HEIGHT` rows with one column, whose lanes are still to be added up.
///
/// # Safety
/// The runs of `rows` must be readable from each of `starts` plus `offset`, and `weights` for as
/// many floats as they have.
#[inline(always)]
pub unsafe fn dot_products<S: FloatSimd, const HEIGHT: usize>(
    simd: S,
    starts: [*const f32; HEIGHT],
    rows: &Rows,
    offset: usize,
    mut weights: *const f32,
) -> [S::Vector; HEIGHT] {
    let whole = rows.run_len / S::LANES;
    let rest = rows.run_len % S::LANES;
    let mut sums = [simd.splat(0.0); HEIGHT];
    // SAFETY: the whole vectors and the rest add up to `run_len` floats of each run, and as many
    // weights.
    unsafe {
        for &run in rows.runs {
            let mut at = run + offset;
            for _ in 0..whole {
                let weight = simd.read(weights);
                unroll!(HEIGHT, |row| {
                    sums[row] = simd.read(starts[row].add(at)).mul_add(weight, sums[row]);
                });
                at += S::LANES;
                weights = weights.add(S::LANES);
            }
            if rest > 0 {
                let weight = simd.read_first(weights, rest);
                unroll!(HEIGHT, |row| {
                    let values = simd.read_first(starts[row].add(at), rest);
                    sums[row] = values.mul_add(weight, sums[row]);
                });
                weights = weights.add(rest);
            }
        }
    }
    sums
}
