//! How fast one core can multiply and add at all.

use std::{hint::black_box, time::Instant};

use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;

/// Measures the `f32` multiply-adds per second of one thread that never waits for memory. Takes
/// some milliseconds.
pub fn peak_rate(cpu: Cpu) -> f64 {
    let measure = || {
        dispatch!(cpu, |simd| simd.vectorize(
            #[inline(always)]
            move || multiply_add_rate(simd)
        ))
    };
    (0..20).map(|_| measure()).fold(0.0, f64::max)
}

#[inline(always)]
fn multiply_add_rate<S: FloatSimd>(simd: S) -> f64 {
    /// Enough independent sums to hide the latency.
    const SUMS: usize = 14;
    const ROUNDS: usize = 50_000;
    let start = Instant::now();
    let factor = simd.splat(black_box(0.5));
    let mut sums = [simd.splat(0.0); SUMS];
    unroll!(SUMS, |index| sums[index] = simd.splat(black_box(1.0)));

    for _ in 0..ROUNDS {
        unroll!(SUMS, |index| sums[index] =
            factor.mul_add(factor, sums[index]));
    }
    unroll!(SUMS, |index| _ = black_box(sums[index].sum()));
    (ROUNDS * SUMS * S::LANES) as f64 / start.elapsed().as_secs_f64().max(1e-9)
}
