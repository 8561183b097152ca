//! Four floats with NEON.

use std::arch::aarch64::*;

use super::{Simd, Vector};

#[derive(Clone, Copy)]
pub struct Neon(pub(super) ());

#[derive(Clone, Copy)]
pub struct F32x4(float32x4_t);

impl Simd for Neon {
    type Vector = F32x4;
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    const LANE_FACTORS: bool = true;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "neon")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` is made only for a `Cpu` that has this feature.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x4 { F32x4(vdupq_n_f32(value)) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x4 {
        // SAFETY: the caller vouches for the memory.
        F32x4(unsafe { vld1q_f32(from) })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> F32x4 {
        // SAFETY: each arm reads `count` floats, for which the caller vouches.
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

arithmetic!(F32x4: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

impl Vector for F32x4 {
    const LANES: usize = 4;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { F32x4(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn min(self, other: Self) -> Self { F32x4(vminq_f32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { F32x4(vmaxq_f32(self.0, other.0)) }
        fn abs(self) -> Self { F32x4(vabsq_f32(self.0)) }
        fn sqrt(self) -> Self { F32x4(vsqrtq_f32(self.0)) }
        fn round_ties_even(self) -> Self { F32x4(vrndnq_f32(self.0)) }
        fn power_of_two(self) -> Self {
            F32x4(vreinterpretq_f32_s32(vshlq_n_s32::<23>(vaddq_s32(vcvtq_s32_f32(self.0), vdupq_n_s32(127)))))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            F32x4(vbslq_f32(vcltq_f32(self.0, other.0), then.0, otherwise.0))
        }
        fn sum(self) -> f32 { vaddvq_f32(self.0) }
        fn largest(self) -> f32 { vmaxvq_f32(self.0) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { vst1q_f32(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        // SAFETY: each arm writes `count` floats, for which the caller vouches.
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
