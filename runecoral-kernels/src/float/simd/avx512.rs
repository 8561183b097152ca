//! Sixteen floats with AVX-512.

use std::arch::x86_64::*;

use super::{Simd, Vector};

#[derive(Clone, Copy)]
pub struct Avx512(pub(super) ());

#[derive(Clone, Copy)]
pub struct F32x16(__m512);

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    1u32.wrapping_shl(count as u32).wrapping_sub(1) as __mmask16
}

impl Simd for Avx512 {
    type Vector = F32x16;
    const LANES: usize = 16;
    const REGISTERS: usize = 32;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` is made only for a `Cpu` that has these features.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x16 { F32x16(_mm512_set1_ps(value)) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x16 {
        // SAFETY: the caller vouches for the memory.
        F32x16(unsafe { from.cast::<__m512>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> F32x16 {
        // SAFETY: the caller vouches for the lanes that the mask selects, and no others are
        // touched.
        F32x16(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) })
    }
}

arithmetic!(F32x16: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Vector for F32x16 {
    const LANES: usize = 16;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { F32x16(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn min(self, other: Self) -> Self { F32x16(_mm512_min_ps(other.0, self.0)) }
        fn max(self, other: Self) -> Self { F32x16(_mm512_max_ps(other.0, self.0)) }
        fn abs(self) -> Self { F32x16(_mm512_abs_ps(self.0)) }
        fn sqrt(self) -> Self { F32x16(_mm512_sqrt_ps(self.0)) }
        fn round_ties_even(self) -> Self {
            F32x16(_mm512_roundscale_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn power_of_two(self) -> Self {
            let biased = _mm512_add_epi32(_mm512_cvtps_epi32(self.0), _mm512_set1_epi32(127));
            F32x16(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(biased)))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            F32x16(_mm512_mask_blend_ps(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0), otherwise.0, then.0))
        }
        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn largest(self) -> f32 { _mm512_reduce_max_ps(self.0) }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        // SAFETY: the caller vouches for the lanes that the mask selects, and no others are
        // touched.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), self.0) }
    }
}
