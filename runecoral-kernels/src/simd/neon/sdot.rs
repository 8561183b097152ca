//! Products of bytes by the dot product and matrix extensions.

use std::arch::{aarch64::*, asm};

use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::int::load;
use crate::simd::macros::unroll;
use crate::simd::neon::{Neon, flipped};

/// Defines a function for one accumulating instruction that stable Rust has no intrinsic for.
macro_rules! instruction {
    ($name:ident, $feature:literal, $text:literal, $right:ty) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut sum: int32x4_t, left: int8x16_t, right: $right) -> int32x4_t {
            // SAFETY: the instruction touches only these registers, and its feature is enabled.
            unsafe {
                asm!(
                    $text,
                    inout(vreg) sum,
                    in(vreg) left,
                    in(vreg) right,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sum
        }
    };
}

instruction!(
    sdot,
    "dotprod",
    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
    int8x16_t
);
instruction!(
    sdot_shared,
    "dotprod",
    "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]",
    f32
);
instruction!(
    smmla,
    "i8mm",
    "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
    int8x16_t
);

/// `sdot`: four products of two `i8` in each lane.
pub struct Sdot<const DEPTHWISE: bool>;

impl<const DEPTHWISE: bool> Dot for Sdot<DEPTHWISE> {
    type Simd = Neon;
    const FORMAT: Format = Format {
        input: Staged::I8,
        weight_size: 1,
        depth: 4,
        adjacent: 4,
        depthwise: DEPTHWISE,
    };

    #[inline(never)]
    #[target_feature(enable = "neon,dotprod")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            let mut quads = [vdupq_n_s8(0); VECTORS];
            let mut shared = [0.0; ROWS];
            unroll!(VECTORS, |vector| quads[vector] = load(weights, vector));
            if DEPTHWISE {
                return unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                    sums[row][vector] =
                        sdot(sums[row][vector], quads[vector], load(inputs[row], vector));
                }));
            }
            // Four bytes typed as a float are loaded straight into a vector register.
            unroll!(ROWS, |row| shared[row] = load(inputs[row], 0));
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                sums[row][vector] = sdot_shared(sums[row][vector], quads[vector], shared[row]);
            }));
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            let a = flipped(rows[0], flip);
            if !DEPTHWISE {
                return vst1q_u8(to, a);
            }
            // Zipping first is quicker than a four-way store on most cores.
            let b = flipped(rows[1], flip);
            let c = flipped(rows[2], flip);
            let d = flipped(rows[3], flip);
            let even = vzipq_u8(a, c);
            let odd = vzipq_u8(b, d);
            to.cast::<[uint8x16x2_t; 2]>()
                .write_unaligned([vzipq_u8(even.0, odd.0), vzipq_u8(even.1, odd.1)]);
        }
    }
}

/// `smmla`: two pixels by two channels by eight inputs. While summing, a pair of rows holds both
/// pixels' first two channels in its first vector and their last two in its second.
pub struct Smmla;

impl Dot for Smmla {
    type Simd = Neon;
    const FORMAT: Format = Format {
        input: Staged::I8,
        weight_size: 1,
        depth: 8,
        adjacent: 8,
        depthwise: false,
    };

    #[inline(never)]
    #[target_feature(enable = "neon,dotprod,i8mm")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            if ROWS == 1 {
                let input = vcombine_s8(load(inputs[0], 0), load(inputs[0], 0));
                let zero = vdupq_n_s32(0);
                return unroll!(VECTORS, |vector| {
                    let [first, second]: [int8x16_t; 2] = load(weights, vector);
                    sums[0][vector] = vaddq_s32(
                        sums[0][vector],
                        vpaddq_s32(sdot(zero, input, first), sdot(zero, input, second)),
                    );
                });
            }
            let mut pairs = [vdupq_n_s8(0); ROWS];
            unroll!(ROWS, |row| pairs[row] =
                vcombine_s8(load(inputs[row & !1], 0), load(inputs[row | 1], 0)));
            unroll!(VECTORS, |vector| unroll!(ROWS, |row| {
                sums[row][vector] = smmla(
                    sums[row][vector],
                    pairs[row],
                    load(weights, 2 * vector + row % 2),
                );
            }));
        }
    }

    #[inline(always)]
    unsafe fn rearrange<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[int32x4_t; VECTORS]; ROWS],
    ) {
        // SAFETY: the CPU has NEON.
        unsafe {
            const { assert!(ROWS == 1 || ROWS.is_multiple_of(2)) };
            for pair in 0..ROWS / 2 {
                unroll!(VECTORS, |vector| {
                    let upper = sums[2 * pair][vector];
                    let lower = sums[2 * pair + 1][vector];
                    sums[2 * pair][vector] = vcombine_s32(vget_low_s32(upper), vget_low_s32(lower));
                    sums[2 * pair + 1][vector] =
                        vcombine_s32(vget_high_s32(upper), vget_high_s32(lower));
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            Sdot::<false>::stage(rows, flip, to);
        }
    }
}
