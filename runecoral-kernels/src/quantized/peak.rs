//! How fast one core can multiply and add 8-bit numbers at all.

use std::{hint::black_box, time::Instant};

use super::{
    kernels::Kernels,
    simd::{Dot, Simd},
};
use crate::Cpu;

/// Measures the multiply-adds per second of one thread whose operands are all in the nearest cache.
/// Takes some milliseconds.
pub fn peak_rate(cpu: Cpu) -> f64 {
    // SAFETY: the table's instructions were detected.
    let trial =
        || Kernels::of(cpu).map_or_else(scalar_trial, |kernels| unsafe { (kernels.peak)() });
    (0..20).map(|_| trial()).fold(0.0, f64::max)
}

const ROUNDS: usize = 40_000;

fn rate(products_per_round: usize, start: Instant) -> f64 {
    (ROUNDS * products_per_round) as f64 / start.elapsed().as_secs_f64().max(1e-9)
}

/// # Safety
///
/// The CPU has the instructions of `D`, which is dense.
pub(super) unsafe fn trial<D: Dot>() -> f64 {
    #[repr(align(64))]
    struct Operands([u8; 1024]);
    let operands = Operands([1; 1024]);
    let (base, start) = (black_box(operands.0.as_ptr()), Instant::now());
    // SAFETY: the caller's contract. A step reads at most 128 bytes from each pointer.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                // Enough independent sums to hide the latency, and few enough for any register
                // file.
                let mut sums = black_box([[D::Simd::splat(0); 2]; 6]);
                for round in 0..ROUNDS {
                    let at = base.add(round % 8 * 64);
                    D::step(
                        &mut sums,
                        [
                            at,
                            at.add(8),
                            at.add(16),
                            at.add(24),
                            at.add(32),
                            at.add(40),
                        ],
                        at.add(64),
                    );
                }
                black_box(sums);
            },
        );
    }
    rate(12 * D::Simd::LANES * D::FORMAT.depth, start)
}

fn scalar_trial() -> f64 {
    let (mut sums, start) = ([0i32; 4], Instant::now());
    for round in 0..ROUNDS as i32 {
        sums = sums.map(|sum| sum.wrapping_add(black_box(3i32).wrapping_mul(round)));
    }
    rate(black_box(sums).len(), start)
}
