//! 64-bit Arm: plain NEON, and with the `sdot` and `smmla` instructions.

use std::{
    arch::{aarch64::*, asm},
    ops::RangeInclusive,
};

use bytemuck::cast;

use crate::isa::Cpu;
use crate::multiplier::Multiplier;
use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::int::{Clamp, IntSimd, load};
use crate::simd::macros::{intrinsics, operators, unroll};
use crate::simd::proof::{Simd, map_vectors};

/// Proof that the CPU has NEON.
#[derive(Clone, Copy)]
pub struct Neon(pub(super) ());

impl Simd for Neon {
    const LANES: usize = 4;

    #[inline(never)]
    #[target_feature(enable = "neon")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    fn look_up(self, _: Cpu, table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
        // SAFETY: `self` proves NEON.
        unsafe { look_up_quarters(table, input, output) }
    }
}

#[target_feature(enable = "neon")]
fn look_up_quarters(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
    let quarters: [uint8x16x4_t; 4] = cast(*table);
    map_vectors::<16>(input, output, |bytes| {
        let mut index = cast(bytes);
        let mut result = vqtbl4q_u8(quarters[0], cast(bytes));
        for &quarter in &quarters[1..] {
            index = vsubq_u8(index, vdupq_n_u8(64));
            result = vqtbx4q_u8(result, quarter, index);
        }
        cast(result)
    })
}

#[derive(Clone, Copy)]
pub struct F32x4(float32x4_t);

impl FloatSimd for Neon {
    type Vector = F32x4;

    const REGISTERS: usize = 32;
    const LANE_FACTORS: bool = true;

    intrinsics!(
        fn splat(self, value: f32) -> F32x4 {
            F32x4(vdupq_n_f32(value))
        }
    );

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x4 {
        // SAFETY: `self` proves NEON. `from` is valid for `LANES` floats.
        F32x4(unsafe { vld1q_f32(from) })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> F32x4 {
        // SAFETY: `self` proves NEON. `from` is valid for `count` floats, and no others are
        // touched.
        unsafe {
            F32x4(match count {
                0 => vdupq_n_f32(0.0),
                1 => vld1q_lane_f32::<0>(from, vdupq_n_f32(0.0)),
                2 => vcombine_f32(vld1_f32(from), vdup_n_f32(0.0)),
                3 => {
                    vld1q_lane_f32::<2>(from.add(2), vcombine_f32(vld1_f32(from), vdup_n_f32(0.0)))
                }
                _ => vld1q_f32(from),
            })
        }
    }
}

operators!(F32x4, vaddq_f32, vsubq_f32, vmulq_f32, vdivq_f32);

impl FloatVector for F32x4 {
    const LANES: usize = 4;

    intrinsics!(
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            F32x4(vfmaq_f32(addend.0, self.0, factor.0))
        }

        fn min(self, other: Self) -> Self {
            F32x4(vminq_f32(self.0, other.0))
        }

        fn max(self, other: Self) -> Self {
            F32x4(vmaxq_f32(self.0, other.0))
        }

        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            F32x4(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0))
        }

        fn sum(self) -> f32 {
            vaddvq_f32(self.0)
        }

        fn largest(self) -> f32 {
            vmaxvq_f32(self.0)
        }
    );

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: `self` proves NEON. `to` is valid for `LANES` floats.
        unsafe { vst1q_f32(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        // SAFETY: `self` proves NEON. `to` is valid for `count` floats, and no others are touched.
        unsafe {
            match count {
                0 => {}
                1 => vst1q_lane_f32::<0>(to, self.0),
                2 => vst1_f32(to, vget_low_f32(self.0)),
                3 => {
                    vst1_f32(to, vget_low_f32(self.0));
                    vst1q_lane_f32::<2>(to.add(2), self.0);
                }
                _ => vst1q_f32(to, self.0),
            }
        }
    }
}

impl IntSimd for Neon {
    const EXPONENTS: RangeInclusive<i32> = -31..=-1;
    const FACTOR_VECTORS: usize = 2;

    type Vector = int32x4_t;

    #[inline(always)]
    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [int32x4_t; 4] {
        // SAFETY: the CPU has NEON, and the reads cover the `4 * LANES` bytes at `bytes`.
        unsafe {
            let halves = if SIGNED {
                [vmovl_s8(load(bytes, 0)), vmovl_s8(load(bytes, 1))]
            } else {
                [
                    vreinterpretq_s16_u16(vmovl_u8(load(bytes, 0))),
                    vreinterpretq_s16_u16(vmovl_u8(load(bytes, 1))),
                ]
            };
            let [low, high] = halves;
            [
                vmovl_s16(vget_low_s16(low)),
                vmovl_high_s16(low),
                vmovl_s16(vget_low_s16(high)),
                vmovl_high_s16(high),
            ]
        }
    }

    intrinsics!(
        unsafe fn splat(value: i32) -> int32x4_t {
            vdupq_n_s32(value)
        }

        unsafe fn add(a: int32x4_t, b: int32x4_t) -> int32x4_t {
            vaddq_s32(a, b)
        }

        unsafe fn sub(a: int32x4_t, b: int32x4_t) -> int32x4_t {
            vsubq_s32(a, b)
        }

        unsafe fn add_halves(a: int32x4_t, b: int32x4_t) -> int32x4_t {
            vreinterpretq_s32_s16(vaddq_s16(
                vreinterpretq_s16_s32(a),
                vreinterpretq_s16_s32(b),
            ))
        }

        unsafe fn sub_halves(a: int32x4_t, b: int32x4_t) -> int32x4_t {
            vreinterpretq_s32_s16(vsubq_s16(
                vreinterpretq_s16_s32(a),
                vreinterpretq_s16_s32(b),
            ))
        }

        unsafe fn mul(a: int32x4_t, b: int32x4_t) -> int32x4_t {
            vmulq_s32(a, b)
        }

        unsafe fn rescale_to_even(sums: int32x4_t, scales: int32x4_t) -> int32x4_t {
            vcvtnq_s32_f32(vmulq_f32(
                vcvtq_f32_s32(sums),
                vreinterpretq_f32_s32(scales),
            ))
        }

        unsafe fn and(a: int32x4_t, b: int32x4_t) -> int32x4_t {
            vandq_s32(a, b)
        }

        unsafe fn shift_left(a: int32x4_t, counts: int32x4_t) -> int32x4_t {
            vshlq_s32(a, counts)
        }

        unsafe fn shift_right(a: int32x4_t, counts: int32x4_t) -> int32x4_t {
            vshlq_s32(a, vnegq_s32(counts))
        }

        unsafe fn high_product(a: int32x4_t, mantissas: int32x4_t) -> int32x4_t {
            vqrdmulhq_s32(a, mantissas)
        }
    );

    fn write_factor(multiplier: Multiplier, lane: usize, factors: &mut [i32]) {
        factors[lane] = multiplier.mantissa;
        factors[4 + lane] = multiplier.exponent;
    }

    /// The rounding shift takes halves upward, so negative values are first lowered by one.
    #[inline(always)]
    unsafe fn rescale<const RECTIFIED: bool>(
        sums: int32x4_t,
        factors: *const int32x4_t,
    ) -> int32x4_t {
        // SAFETY: the CPU has NEON, and `factors` has `FACTOR_VECTORS` vectors.
        unsafe {
            let high = vqrdmulhq_s32(sums, load(factors, 0));
            vrshlq_s32(
                if RECTIFIED {
                    high
                } else {
                    vsraq_n_s32::<31>(high, high)
                },
                load(factors, 1),
            )
        }
    }

    #[inline(always)]
    unsafe fn narrow<const RECTIFIED: bool>(
        [a, b, c, d]: [int32x4_t; 4],
        clamp: &Clamp,
    ) -> int32x4_t {
        // SAFETY: the CPU has NEON.
        unsafe {
            let mut first = vqmovn_high_s32(vqmovn_s32(a), b);
            let mut second = vqmovn_high_s32(vqmovn_s32(c), d);
            if !RECTIFIED {
                let lift = vreinterpretq_s16_s32(vdupq_n_s32(clamp.lift));
                first = vqaddq_s16(first, lift);
                second = vqaddq_s16(second, lift);
            }
            let bytes = vqmovun_high_s16(vqmovun_s16(first), second);
            let bytes = vminq_u8(bytes, vreinterpretq_u8_s32(vdupq_n_s32(clamp.span)));
            vreinterpretq_s32_u8(vaddq_u8(
                bytes,
                vreinterpretq_u8_s32(vdupq_n_s32(clamp.lowest)),
            ))
        }
    }
}

/// `smlal` by element: four 16-bit inputs from one 64-bit load, each times a row of weights. Every
/// sum is used once before any is used again, which an in-order core needs. Weights of
/// `WEIGHT_SIZE` 1 are extended as they are loaded.
pub struct Smlal<const WEIGHT_SIZE: usize>;

impl<const WEIGHT_SIZE: usize> Smlal<WEIGHT_SIZE> {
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
            let weights = weights.add(LANE as usize * VECTORS * 4 * WEIGHT_SIZE);
            unroll!(VECTORS, |vector| {
                // An odd last vector reads past its weights, into the rest of the block.
                let pair = if WEIGHT_SIZE == 1 {
                    vmovl_s8(load(weights, vector / 2))
                } else {
                    load(weights, vector / 2)
                };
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

impl<const WEIGHT_SIZE: usize> Dot for Smlal<WEIGHT_SIZE> {
    type Simd = Neon;
    const FORMAT: Format = Format {
        input: Staged::U16,
        weight_size: WEIGHT_SIZE,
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

/// # Safety
/// The CPU must have NEON, and `row` must be readable for 16 bytes.
#[inline(always)]
unsafe fn flipped(row: *const u8, flip: u8) -> uint8x16_t {
    // SAFETY: the CPU has NEON, and `row` has 16 bytes.
    unsafe { veorq_u8(load(row, 0), vdupq_n_u8(flip)) }
}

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
