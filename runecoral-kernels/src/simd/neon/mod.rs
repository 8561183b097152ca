//! The vectors of 64-bit Arm. Each kind of integer multiply-add has a module.

pub mod sdot;
pub mod smlal;
pub mod smull;

use std::{arch::aarch64::*, ops::RangeInclusive};

use bytemuck::cast;

use crate::isa::Cpu;
use crate::multiplier::Multiplier;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::int::{Clamp, IntSimd, NO_FRACTION, load};
use crate::simd::macros::{intrinsics, operators};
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
    // `tbl` gives zero beyond its table. With `orr`, it takes less than `tbx`, and forms no chain.
    let look_up = |index: uint8x16_t| {
        let part = |quarter: u8| {
            let within = veorq_u8(index, vdupq_n_u8(64 * quarter));
            vqtbl4q_u8(quarters[usize::from(quarter)], within)
        };
        vorrq_u8(vorrq_u8(part(0), part(1)), vorrq_u8(part(2), part(3)))
    };
    let done = map_vectors::<64>(input, output, |bytes| {
        let [a, b, c, d] = cast(bytes);
        cast([look_up(a), look_up(b), look_up(c), look_up(d)])
    });
    let input = input.map(|input| &input[done..]);
    done + map_vectors::<16>(input, &mut output[done..], |bytes| {
        cast(look_up(cast(bytes)))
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
    const FUSES: bool = true;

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

    #[inline(always)]
    unsafe fn centred_products<const SIGNED: bool>(
        operands: [*const u8; 2],
        zero_points: [i32; 2],
    ) -> [int32x4_t; 4] {
        // SAFETY: the CPU has NEON, and each operand has 16 bytes.
        unsafe {
            let [a, b] = centred::<SIGNED>(load(operands[0], 0), zero_points[0]);
            let [c, d] = centred::<SIGNED>(load(operands[1], 0), zero_points[1]);
            [
                vmull_s16(vget_low_s16(a), vget_low_s16(c)),
                vmull_high_s16(a, c),
                vmull_s16(vget_low_s16(b), vget_low_s16(d)),
                vmull_high_s16(b, d),
            ]
        }
    }

    #[inline(always)]
    unsafe fn shift_and_narrow(values: [int32x4_t; 4], shift: i32, clamp: &Clamp) -> int32x4_t {
        // SAFETY: the CPU has NEON.
        unsafe {
            let counts = vdupq_n_s16(16 - shift as i16);
            let lift = vreinterpretq_s16_s32(vdupq_n_s32(clamp.lift));
            let [first, second] = upper_halves(values);
            let first = vqaddq_s16(vshlq_s16(first, counts), lift);
            let second = vqaddq_s16(vshlq_s16(second, counts), lift);
            into_range(vqmovun_high_s16(vqmovun_s16(first), second), clamp)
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
        factors[4 + lane] = multiplier.exponent + FRACTION_BITS;
    }

    #[inline(always)]
    unsafe fn rescale<const RECTIFIED: bool>(
        sums: int32x4_t,
        factors: *const int32x4_t,
    ) -> int32x4_t {
        // SAFETY: the CPU has NEON, and `factors` has `FACTOR_VECTORS` vectors.
        unsafe {
            let exponents = vsubq_s32(load(factors, 1), vdupq_n_s32(FRACTION_BITS));
            vrshlq_s32(
                first_rounding::<RECTIFIED>(sums, load(factors, 0)),
                exponents,
            )
        }
    }

    /// Narrowing shares a pipe with the shifts, and taking the upper half of each lane does not. So
    /// the shift saturates, and leaves the result there with one bit to round by.
    #[inline(always)]
    unsafe fn start_rescaling<const RECTIFIED: bool>(
        sums: int32x4_t,
        factors: *const int32x4_t,
    ) -> int32x4_t {
        // SAFETY: the CPU has NEON, and `factors` has `FACTOR_VECTORS` vectors.
        unsafe {
            let high = first_rounding::<RECTIFIED>(sums, load(factors, 0));
            vqshlq_s32(high, load(factors, 1))
        }
    }

    #[inline(always)]
    unsafe fn finish_narrowing<const RECTIFIED: bool>(
        values: [int32x4_t; 4],
        clamp: &Clamp,
    ) -> int32x4_t {
        // SAFETY: the CPU has NEON.
        unsafe {
            let [mut first, mut second] = upper_halves(values);
            if !RECTIFIED {
                let lift = vreinterpretq_s16_s32(vdupq_n_s32(clamp.lift));
                let twice = vaddq_s16(lift, lift);
                first = vqaddq_s16(first, twice);
                second = vqaddq_s16(second, twice);
            }
            let bytes = vqrshrun_high_n_s16::<1>(vqrshrun_n_s16::<1>(first), second);
            into_range(bytes, clamp)
        }
    }

    #[inline(always)]
    unsafe fn mul_add_floats(
        values: int32x4_t,
        scales: int32x4_t,
        addends: *const int32x4_t,
    ) -> int32x4_t {
        // SAFETY: the CPU has NEON, and `addends` is an aligned vector.
        unsafe {
            // The addends are overwritten. Loading them each time leaves the vector pipes free, and
            // copying them would not.
            let addends = addends.cast::<float32x4_t>().read_volatile();
            cast(vfmaq_f32(addends, cast(values), cast(scales)))
        }
    }

    #[inline(always)]
    unsafe fn narrow_halves<const SIGNED: bool>(values: [int32x4_t; 4]) -> int32x4_t {
        // SAFETY: the CPU has NEON.
        unsafe {
            let [first, second] = lower_halves(values);
            if SIGNED {
                cast(vqmovn_high_s16(vqmovn_s16(first), second))
            } else {
                cast(vqmovun_high_s16(vqmovun_s16(first), second))
            }
        }
    }

    /// Additions do what the conversions would, in either pipe and in half the time.
    #[inline(always)]
    unsafe fn narrow_small_to_even(
        mut sums: [int32x4_t; 4],
        scales: [int32x4_t; 4],
        clamp: &Clamp,
    ) -> int32x4_t {
        // SAFETY: the CPU has NEON.
        unsafe {
            for index in 0..4 {
                let sum = vsubq_f32(cast(sums[index]), vdupq_n_f32(NO_FRACTION));
                let scaled = vmulq_f32(sum, cast(scales[index]));
                sums[index] = cast(vaddq_f32(scaled, vdupq_n_f32(NO_FRACTION)));
            }
            let lift = vreinterpretq_s16_s32(vdupq_n_s32(clamp.lift));
            let [first, second] = lower_halves(sums);
            let bytes = vqmovun_s16(vaddq_s16(first, lift));
            into_range(vqmovun_high_s16(bytes, vaddq_s16(second, lift)), clamp)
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
            into_range(vqmovun_high_s16(vqmovun_s16(first), second), clamp)
        }
    }
}

/// The bits below the point in a result of [`IntSimd::start_rescaling`].
const FRACTION_BITS: i32 = 17;

/// Multiplies by `mantissas`. The second rounding takes halves upward, so negative values are
/// lowered by one for it.
///
/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn first_rounding<const RECTIFIED: bool>(
    sums: int32x4_t,
    mantissas: int32x4_t,
) -> int32x4_t {
    // SAFETY: the CPU has NEON.
    unsafe {
        let high = vqrdmulhq_s32(sums, mantissas);
        if RECTIFIED {
            high
        } else {
            vsraq_n_s32::<31>(high, high)
        }
    }
}

/// `bytes` less `zero_point`, in 16 bits.
///
/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn centred<const SIGNED: bool>(bytes: uint8x16_t, zero_point: i32) -> [int16x8_t; 2] {
    // SAFETY: the CPU has NEON.
    unsafe {
        if SIGNED {
            let bytes = vreinterpretq_s8_u8(bytes);
            let zero = vdupq_n_s8(zero_point as i8);
            [
                vsubl_s8(vget_low_s8(bytes), vget_low_s8(zero)),
                vsubl_high_s8(bytes, zero),
            ]
        } else {
            let zero = vdupq_n_u8(zero_point as u8);
            cast([
                vsubl_u8(vget_low_u8(bytes), vget_low_u8(zero)),
                vsubl_high_u8(bytes, zero),
            ])
        }
    }
}

/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn upper_halves(values: [int32x4_t; 4]) -> [int16x8_t; 2] {
    let [a, b, c, d] = cast(values);
    // SAFETY: the CPU has NEON.
    unsafe { [vuzp2q_s16(a, b), vuzp2q_s16(c, d)] }
}

/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn lower_halves(values: [int32x4_t; 4]) -> [int16x8_t; 2] {
    let [a, b, c, d] = cast(values);
    // SAFETY: the CPU has NEON.
    unsafe { [vuzp1q_s16(a, b), vuzp1q_s16(c, d)] }
}

/// Applies the rest of `clamp` to bytes that count from its lower bound.
///
/// # Safety
/// The CPU must have NEON.
#[inline(always)]
unsafe fn into_range(bytes: uint8x16_t, clamp: &Clamp) -> int32x4_t {
    // SAFETY: the CPU has NEON.
    unsafe {
        let span = vreinterpretq_u8_s32(vdupq_n_s32(clamp.span));
        let lowest = vreinterpretq_u8_s32(vdupq_n_s32(clamp.lowest));
        vreinterpretq_s32_u8(vaddq_u8(vminq_u8(bytes, span), lowest))
    }
}

/// # Safety
/// The CPU must have NEON, and `row` must be readable for 16 bytes.
#[inline(always)]
unsafe fn flipped(row: *const u8, flip: u8) -> uint8x16_t {
    // SAFETY: the CPU has NEON, and `row` has 16 bytes.
    unsafe { veorq_u8(load(row, 0), vdupq_n_u8(flip)) }
}
