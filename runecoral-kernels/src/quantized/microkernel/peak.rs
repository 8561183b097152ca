//! A loop of nothing but multiply-adds, to time.

use std::{hint::black_box, time::Instant};

use crate::simd::dot::Dot;
use crate::simd::int::IntSimd;
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;

const ROUNDS: usize = 40_000;

fn rate(products_per_round: usize, start: Instant) -> f64 {
    (ROUNDS * products_per_round) as f64 / start.elapsed().as_secs_f64().max(1e-9)
}

/// Multiply-adds per second.
///
/// # Safety
/// The CPU has the instructions of `D`, which is dense.
pub unsafe fn multiply_add_rate<D: Dot>() -> f64 {
    #[repr(align(64))]
    struct Operands([u8; 1024]);
    let operands = Operands([1; 1024]);
    let base = black_box(operands.0.as_ptr());
    let start = Instant::now();
    // SAFETY: the CPU has `D`. A step reads at most 128 bytes from each pointer, and none is more
    // than 512 into the 1024.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                // Enough independent sums to hide the latency, and few enough for any register
                // file.
                let mut sums = [[black_box(D::Simd::splat(0)); 2]; 6];
                for round in 0..ROUNDS {
                    let at = base.add(round % 8 * 64);
                    let inputs = [
                        at,
                        at.add(8),
                        at.add(16),
                        at.add(24),
                        at.add(32),
                        at.add(40),
                    ];
                    D::step(&mut sums, inputs, at.add(64));
                }
                // One by one, or the whole tile would be kept in memory.
                unroll!(6, |row| unroll!(2, |vector| _ =
                    black_box(sums[row][vector])));
            },
        );
    }
    rate(12 * D::Simd::LANES * D::FORMAT.depth, start)
}

/// Like [`multiply_add_rate`], without vectors.
pub fn scalar_trial() -> f64 {
    let mut sums = [0i32; 4];
    let start = Instant::now();
    for round in 0..ROUNDS as i32 {
        sums = sums.map(|sum| sum.wrapping_add(black_box(3i32).wrapping_mul(round)));
    }
    rate(black_box(sums).len(), start)
}
