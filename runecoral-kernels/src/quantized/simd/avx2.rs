//! AVX2, alone and with 256-bit VNNI.

use std::{arch::x86_64::*, ops::RangeInclusive};

use super::{Clamp, Dot, Format, Simd, Staged, load, unroll};
use crate::Multiplier;

pub struct Avx2;

impl Simd for Avx2 {
    const LANES: usize = 8;
    const EXPONENTS: RangeInclusive<i32> = -31..=-1;
    const FACTOR_VECTORS: usize = 5;

    type Vector = __m256i;

    #[inline]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn splat(value: i32) -> __m256i {
        _mm256_set1_epi32(value)
    }

    #[inline(always)]
    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [__m256i; 4] {
        let mut values = [Self::splat(0); 4];
        unroll!(index in 4 => {
            let quarter = _mm_cvtsi64_si128(load(bytes, index));
            values[index] = if SIGNED { _mm256_cvtepi8_epi32(quarter) } else { _mm256_cvtepu8_epi32(quarter) };
        });
        values
    }

    #[inline(always)]
    unsafe fn add(a: __m256i, b: __m256i) -> __m256i {
        _mm256_add_epi32(a, b)
    }

    #[inline(always)]
    unsafe fn sub(a: __m256i, b: __m256i) -> __m256i {
        _mm256_sub_epi32(a, b)
    }

    #[inline(always)]
    unsafe fn add_halves(a: __m256i, b: __m256i) -> __m256i {
        _mm256_add_epi16(a, b)
    }

    #[inline(always)]
    unsafe fn sub_halves(a: __m256i, b: __m256i) -> __m256i {
        _mm256_sub_epi16(a, b)
    }

    #[inline(always)]
    unsafe fn mul(a: __m256i, b: __m256i) -> __m256i {
        _mm256_mullo_epi32(a, b)
    }

    #[inline(always)]
    unsafe fn and(a: __m256i, b: __m256i) -> __m256i {
        _mm256_and_si256(a, b)
    }

    #[inline(always)]
    unsafe fn shift_left(a: __m256i, counts: __m256i) -> __m256i {
        _mm256_sllv_epi32(a, counts)
    }

    #[inline(always)]
    unsafe fn shift_right(a: __m256i, counts: __m256i) -> __m256i {
        _mm256_srav_epi32(a, counts)
    }

    #[inline(always)]
    unsafe fn high_product(a: __m256i, mantissas: __m256i) -> __m256i {
        let half = _mm256_set1_epi64x(1 << 30);
        let even = _mm256_add_epi64(_mm256_mul_epi32(a, mantissas), half);
        let odd = _mm256_add_epi64(_mm256_mul_epi32(odd_down(a), odd_down(mantissas)), half);
        _mm256_blend_epi32::<0xAA>(_mm256_srli_epi64::<31>(even), _mm256_slli_epi64::<1>(odd))
    }

    /// The even lanes' 64-bit mantissas and roundings, then the odd lanes', then the shifts.
    fn write_factor(
        Multiplier { mantissa, exponent }: Multiplier,
        lane: usize,
        factors: &mut [i32],
    ) {
        let (rounding, at) = (
            (1i64 << 30) + (1 << (30 - exponent)),
            16 * (lane % 2) + lane / 2 * 2,
        );
        factors[at..][..2].copy_from_slice(&[mantissa, 0]);
        factors[at + 8..][..2].copy_from_slice(&[rounding as i32, (rounding >> 32) as i32]);
        factors[32 + lane] = -exponent - 1;
    }

    /// For a sum that is not negative, both roundings are one 64-bit addition before one shift.
    #[inline(always)]
    unsafe fn rescale<const RECTIFIED: bool>(sums: __m256i, factors: *const __m256i) -> __m256i {
        let (even, odd) = if RECTIFIED {
            (
                _mm256_mul_epi32(sums, load(factors, 0)),
                _mm256_mul_epi32(odd_down(sums), load(factors, 2)),
            )
        } else {
            let sizes = _mm256_abs_epi32(sums);
            (
                _mm256_mul_epu32(sizes, load(factors, 0)),
                _mm256_mul_epu32(odd_down(sizes), load(factors, 2)),
            )
        };
        let (even, odd) = (
            _mm256_add_epi64(even, load(factors, 1)),
            _mm256_add_epi64(odd, load(factors, 3)),
        );
        let results = _mm256_srav_epi32(
            _mm256_blend_epi32::<0xAA>(odd_down(even), odd),
            load(factors, 4),
        );
        if RECTIFIED {
            results
        } else {
            _mm256_sign_epi32(results, sums)
        }
    }

    #[inline(always)]
    unsafe fn narrow<const RECTIFIED: bool>([a, b, c, d]: [__m256i; 4], clamp: &Clamp) -> __m256i {
        let (mut first, mut second) = (_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d));
        if !RECTIFIED {
            let lift = Self::splat(clamp.lift);
            (first, second) = (
                _mm256_adds_epi16(first, lift),
                _mm256_adds_epi16(second, lift),
            );
        }
        let bytes = _mm256_min_epu8(_mm256_packus_epi16(first, second), Self::splat(clamp.span));
        let bytes = _mm256_add_epi8(bytes, Self::splat(clamp.lowest));
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
    }
}

/// Copies each odd lane into the even one below.
#[inline(always)]
unsafe fn odd_down(words: __m256i) -> __m256i {
    _mm256_shuffle_epi32::<0xF5>(words)
}

/// 32 flipped bytes, ordered so that unpacking, which works on each half alone, leaves them in
/// order.
#[inline(always)]
unsafe fn dealt(row: *const u8, flip: u8) -> __m256i {
    let bytes = _mm256_xor_si256(load(row, 0), _mm256_set1_epi8(flip as i8));
    _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7))
}

/// `vpmaddwd`: two 16-bit products in each lane, since the 8-bit `vpmaddubsw` saturates. Weights of
/// `WEIGHT_SIZE` 1 are extended as they are loaded, which suits layers that wait for memory.
pub struct Pairs<const DEPTHWISE: bool, const WEIGHT_SIZE: usize>;

impl<const DEPTHWISE: bool, const WEIGHT_SIZE: usize> Dot for Pairs<DEPTHWISE, WEIGHT_SIZE> {
    type Simd = Avx2;
    const FORMAT: Format = Format {
        input: Staged::U16,
        weight_size: WEIGHT_SIZE,
        depth: 2,
        adjacent: 2,
        depthwise: DEPTHWISE,
    };

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m256i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        unroll!(row in ROWS => unroll!(vector in VECTORS => {
            let input = if DEPTHWISE { load(inputs[row], vector) } else { Avx2::splat(load(inputs[row], 0)) };
            let pairs = if WEIGHT_SIZE == 1 { _mm256_cvtepi8_epi16(load(weights, vector)) } else { load(weights, vector) };
            sums[row][vector] = _mm256_add_epi32(sums[row][vector], _mm256_madd_epi16(input, pairs));
        }));
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        let to = to.cast::<__m256i>();
        if !DEPTHWISE {
            return unroll!(half in 2 => {
                let bytes = _mm_xor_si128(load(rows[0], half), _mm_set1_epi8(flip as i8));
                to.add(half).write_unaligned(_mm256_cvtepu8_epi16(bytes));
            });
        }
        let (a, b, zero) = (
            dealt(rows[0], flip),
            dealt(rows[1], flip),
            _mm256_setzero_si256(),
        );
        let pairs = [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)];
        unroll!(half in 2 => {
            to.add(2 * half).write_unaligned(_mm256_unpacklo_epi8(pairs[half], zero));
            to.add(2 * half + 1).write_unaligned(_mm256_unpackhi_epi8(pairs[half], zero));
        });
    }
}

/// 256-bit `vpdpbusd`. With `EVEX` it has AVX-512's encoding, so that CPUs with only that one can
/// test these kernels.
pub struct Quads<const DEPTHWISE: bool, const EVEX: bool>;

impl<const DEPTHWISE: bool, const EVEX: bool> Dot for Quads<DEPTHWISE, EVEX> {
    type Simd = Avx2;
    const FORMAT: Format = Format {
        input: Staged::U8,
        weight_size: 1,
        depth: 4,
        adjacent: 4,
        depthwise: DEPTHWISE,
    };

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "avx2,fma,avxvnni")]
        fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if EVEX {
            super::avx512::with_vnni(work)
        } else {
            with_vnni(work)
        }
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m256i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        unroll!(row in ROWS => unroll!(vector in VECTORS => {
            let input = if DEPTHWISE { load(inputs[row], vector) } else { Avx2::splat(load(inputs[row], 0)) };
            let (sum, quads) = (sums[row][vector], load(weights, vector));
            sums[row][vector] =
                if EVEX { _mm256_dpbusd_epi32(sum, input, quads) } else { _mm256_dpbusd_avx_epi32(sum, input, quads) };
        }));
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        let to = to.cast::<__m256i>();
        if !DEPTHWISE {
            return to.write_unaligned(_mm256_xor_si256(
                load(rows[0], 0),
                _mm256_set1_epi8(flip as i8),
            ));
        }
        let (a, b, c, d) = (
            dealt(rows[0], flip),
            dealt(rows[1], flip),
            dealt(rows[2], flip),
            dealt(rows[3], flip),
        );
        let upper = [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)];
        let lower = [_mm256_unpacklo_epi8(c, d), _mm256_unpackhi_epi8(c, d)];
        unroll!(half in 2 => {
            to.add(2 * half).write_unaligned(_mm256_unpacklo_epi16(upper[half], lower[half]));
            to.add(2 * half + 1).write_unaligned(_mm256_unpackhi_epi16(upper[half], lower[half]));
        });
    }
}

/// 256-bit `vpdpwssd`: [`Pairs`] in one instruction. `EVEX` is as for [`Quads`].
pub struct SummedPairs<const EVEX: bool>;

impl<const EVEX: bool> Dot for SummedPairs<EVEX> {
    type Simd = Avx2;
    const FORMAT: Format = Pairs::<false, 2>::FORMAT;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        Quads::<false, EVEX>::enter(work)
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m256i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        unroll!(row in ROWS => unroll!(vector in VECTORS => {
            let (sum, input, pairs) = (sums[row][vector], Avx2::splat(load(inputs[row], 0)), load(weights, vector));
            sums[row][vector] =
                if EVEX { _mm256_dpwssd_epi32(sum, input, pairs) } else { _mm256_dpwssd_avx_epi32(sum, input, pairs) };
        }));
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        Pairs::<false, 2>::stage(rows, flip, to);
    }
}
