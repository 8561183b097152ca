//! Products of 16-bit numbers.

use std::arch::aarch64::*;

use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::int::load;
use crate::simd::macros::unroll;
use crate::simd::neon::{Neon, flipped};

/// `smlal` by element: four 16-bit inputs from one 64-bit load, each times a row of weights. Every
/// sum is used once before any is used again, which an in-order core needs.
pub struct Smlal;

impl Smlal {
    /// Adds the products of each row's input `LANE`.
    ///
    /// # Safety
    /// The CPU must have NEON, and `weights` must be readable for a step and one vector more.
    #[inline(always)]
    unsafe fn element<const LANE: i32, const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: &[int16x4_t; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has NEON, and the reads end at most a vector after the step's weights.
        unsafe {
            let weights = weights.add(LANE as usize * VECTORS * 4 * size_of::<i16>());
            unroll!(VECTORS, |vector| {
                // An odd last vector reads past its weights, into the rest of the block.
                let pair = load(weights, vector / 2);
                let four = if vector.is_multiple_of(2) {
                    vget_low_s16(pair)
                } else {
                    vget_high_s16(pair)
                };
                unroll!(ROWS, |row| sums[row][vector] =
                    vmlal_lane_s16::<LANE>(sums[row][vector], four, inputs[row]));
            });
        }
    }
}

impl Dot for Smlal {
    type Simd = Neon;
    const FORMAT: Format = Format {
        input: Staged::U16,
        weight_size: 2,
        depth: 4,
        adjacent: 1,
        depthwise: false,
    };

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            let mut fours = [vdup_n_s16(0); ROWS];
            unroll!(ROWS, |row| fours[row] = load(inputs[row], 0));
            Self::element::<0, ROWS, VECTORS>(sums, &fours, weights);
            Self::element::<1, ROWS, VECTORS>(sums, &fours, weights);
            Self::element::<2, ROWS, VECTORS>(sums, &fours, weights);
            Self::element::<3, ROWS, VECTORS>(sums, &fours, weights);
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            SmlalLanewise::stage(rows, flip, to);
        }
    }
}

/// `smlal` lane by lane, for depthwise layers.
pub struct SmlalLanewise;

impl Dot for SmlalLanewise {
    type Simd = Neon;
    const FORMAT: Format = Format {
        input: Staged::U16,
        weight_size: 2,
        depth: 1,
        adjacent: 1,
        depthwise: true,
    };

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                let sum = sums[row][vector];
                let input = load(inputs[row], vector / 2);
                let pair = load(weights, vector / 2);
                sums[row][vector] = match vector % 2 {
                    0 => vmlal_s16(sum, vget_low_s16(input), vget_low_s16(pair)),
                    _ => vmlal_high_s16(sum, input, pair),
                };
            }));
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            let bytes = flipped(rows[0], flip);
            to.cast::<[uint16x8_t; 2]>()
                .write_unaligned([vmovl_u8(vget_low_u8(bytes)), vmovl_high_u8(bytes)]);
        }
    }
}
