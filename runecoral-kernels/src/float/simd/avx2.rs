//! Eight floats with AVX2 and FMA.

use std::arch::x86_64::*;

use super::{Simd, Vector};

#[derive(Clone, Copy)]
pub struct Avx2(pub(super) ());

#[derive(Clone, Copy)]
pub struct F32x8(__m256);

impl Simd for Avx2 {
    type Vector = F32x8;
    const LANES: usize = 8;
    const REGISTERS: usize = 16;

    #[inline(always)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma")]
        #[inline(never)]
        fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` is made only for a `Cpu` that has these features.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn splat(self, value: f32) -> F32x8 { F32x8(_mm256_set1_ps(value)) }
    }

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x8 {
        // SAFETY: the caller vouches for the memory.
        F32x8(unsafe { from.cast::<__m256>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: the caller vouches for the lanes that the mask selects, and no others are
        // touched.
        unsafe {
            let mask = _mm256_cmpgt_epi32(
                _mm256_set1_epi32(count as i32),
                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
            );
            F32x8(_mm256_maskload_ps(from, mask))
        }
    }
}

arithmetic!(F32x8: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Vector for F32x8 {
    const LANES: usize = 8;

    intrinsics! {
        fn mul_add(self, factor: Self, addend: Self) -> Self { F32x8(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn min(self, other: Self) -> Self { F32x8(_mm256_min_ps(other.0, self.0)) }
        fn max(self, other: Self) -> Self { F32x8(_mm256_max_ps(other.0, self.0)) }
        fn abs(self) -> Self { F32x8(_mm256_andnot_ps(_mm256_set1_ps(-0.0), self.0)) }
        fn sqrt(self) -> Self { F32x8(_mm256_sqrt_ps(self.0)) }
        fn round_ties_even(self) -> Self {
            F32x8(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0))
        }
        fn power_of_two(self) -> Self {
            let biased = _mm256_add_epi32(_mm256_cvtps_epi32(self.0), _mm256_set1_epi32(127));
            F32x8(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(biased)))
        }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            F32x8(_mm256_blendv_ps(otherwise.0, then.0, _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)))
        }
        fn sum(self) -> f32 {
            let four = _mm_add_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn largest(self) -> f32 {
            let four = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    /// Writes in pieces, because the masked store takes dozens of cycles on AMD CPUs.
    #[inline(always)]
    unsafe fn write_first(self, mut to: *mut f32, count: usize) {
        // SAFETY: the pieces add up to `count` floats, for which the caller vouches.
        unsafe {
            if count == 8 {
                return self.write(to);
            }
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                (rest, to) = (_mm256_extractf128_ps::<1>(self.0), to.add(4));
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                (rest, to) = (_mm_movehl_ps(rest, rest), to.add(2));
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}
