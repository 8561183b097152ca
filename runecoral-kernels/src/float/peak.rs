//! How fast one core can multiply and add at all.

use std::{hint::black_box, time::Instant};

use super::simd::{self, Simd, Task, Vector, unroll};
use crate::Cpu;

/// Measures the `f32` multiply-adds per second of one thread that never waits for memory. Takes
/// some milliseconds.
pub fn peak_rate(cpu: Cpu) -> f64 {
    (0..20)
        .map(|_| simd::dispatch(cpu, Trial))
        .fold(0.0, f64::max)
}

struct Trial;

impl Task for Trial {
    type Output = f64;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f64 {
        /// Enough independent sums to hide the latency.
        const SUMS: usize = 14;
        const ROUNDS: usize = 50_000;
        let start = Instant::now();
        let (factor, mut sums) = (simd.splat(black_box(0.5)), [simd.splat(0.0); SUMS]);
        unroll!(index in SUMS => sums[index] = simd.splat(black_box(1.0)));

        for _ in 0..ROUNDS {
            unroll!(index in SUMS => sums[index] = factor.mul_add(factor, sums[index]));
        }
        unroll!(index in SUMS => _ = black_box(sums[index].sum()));
        (ROUNDS * SUMS * S::LANES) as f64 / start.elapsed().as_secs_f64().max(1e-9)
    }
}
