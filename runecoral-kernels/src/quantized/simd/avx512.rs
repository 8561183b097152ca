//! AVX-512, alone and with VNNI.

use std::{
    arch::{asm, x86_64::*},
    ops::RangeInclusive,
};

use super::{Clamp, Dot, Format, Simd, Staged, load, unroll};
use crate::Multiplier;

pub struct Avx512;

impl Simd for Avx512 {
    const LANES: usize = 16;
    const MASKED_STORES: bool = true;
    const EXPONENTS: RangeInclusive<i32> = -17..=8;
    const FACTOR_VECTORS: usize = 3;

    type Vector = __m512i;

    #[inline]
    #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    unsafe fn splat(value: i32) -> __m512i {
        _mm512_set1_epi32(value)
    }

    #[inline(always)]
    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [__m512i; 4] {
        let mut values = [Self::splat(0); 4];
        unroll!(index in 4 => {
            let quarter = load(bytes, index);
            values[index] = if SIGNED { _mm512_cvtepi8_epi32(quarter) } else { _mm512_cvtepu8_epi32(quarter) };
        });
        values
    }

    #[inline(always)]
    unsafe fn add(a: __m512i, b: __m512i) -> __m512i {
        _mm512_add_epi32(a, b)
    }

    #[inline(always)]
    unsafe fn sub(a: __m512i, b: __m512i) -> __m512i {
        _mm512_sub_epi32(a, b)
    }

    #[inline(always)]
    unsafe fn add_halves(a: __m512i, b: __m512i) -> __m512i {
        _mm512_add_epi16(a, b)
    }

    #[inline(always)]
    unsafe fn sub_halves(a: __m512i, b: __m512i) -> __m512i {
        _mm512_sub_epi16(a, b)
    }

    #[inline(always)]
    unsafe fn mul(a: __m512i, b: __m512i) -> __m512i {
        _mm512_mullo_epi32(a, b)
    }

    #[inline(always)]
    unsafe fn and(a: __m512i, b: __m512i) -> __m512i {
        _mm512_and_si512(a, b)
    }

    #[inline(always)]
    unsafe fn shift_left(a: __m512i, counts: __m512i) -> __m512i {
        _mm512_sllv_epi32(a, counts)
    }

    #[inline(always)]
    unsafe fn shift_right(a: __m512i, counts: __m512i) -> __m512i {
        _mm512_srav_epi32(a, counts)
    }

    #[inline(always)]
    unsafe fn high_product(a: __m512i, mantissas: __m512i) -> __m512i {
        let half = _mm512_set1_epi64(1 << 30);
        let even = _mm512_add_epi64(_mm512_mul_epi32(a, mantissas), half);
        let odd = _mm512_mul_epi32(
            _mm512_srli_epi64::<32>(a),
            _mm512_srli_epi64::<32>(mantissas),
        );
        let odd = _mm512_add_epi64(odd, half);
        _mm512_mask_blend_epi32(
            0xAAAA,
            _mm512_srli_epi64::<31>(even),
            _mm512_slli_epi64::<1>(odd),
        )
    }

    /// Below -14, sums that [`rescale`](Self::rescale) cannot take no longer saturate. The rounding
    /// takes up part of 2^48.
    fn exact_reach(exponent: i32) -> i64 {
        if exponent < -14 {
            (1 << 24) - (1 << (6 - exponent)) - (1 << 6)
        } else {
            i64::MAX
        }
    }

    fn write_factor(
        Multiplier { mantissa, exponent }: Multiplier,
        lane: usize,
        factors: &mut [i32],
    ) {
        let power = |exponent: i32| f32::from_bits(((127 + exponent) as u32) << 23);
        let [low, high] = [mantissa & 0xFF_FFFF, mantissa & !0xFF_FFFF]
            .map(|part| part as f32 * power(exponent - 31));
        let rounding = 0.5
            + if exponent < 0 {
                power(exponent - 1)
            } else {
                0.0
            };
        for (vector, factor) in [low, high, rounding].into_iter().enumerate() {
            factors[16 * vector + lane] = factor.to_bits() as i32;
        }
    }

    /// Two truncating multiply-adds give the exact integer. Counted in units of the mantissa's last
    /// bit, the second product and every rounding boundary are multiples of 2^24, so only that
    /// much of the first result matters. It is below 2^48 while the output is in range, so a
    /// float keeps that much.
    #[inline(always)]
    unsafe fn rescale<const RECTIFIED: bool>(sums: __m512i, factors: *const __m512i) -> __m512i {
        const TRUNCATE: i32 = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC;
        let values = _mm512_cvtepi32_ps(sums);
        let mut rounding = load(factors, 2);
        if !RECTIFIED {
            const A_AND_B_OR_C: i32 = 0xEA;
            rounding =
                _mm512_ternarylogic_epi32::<A_AND_B_OR_C>(sums, Self::splat(i32::MIN), rounding);
        }
        let low = _mm512_fmadd_round_ps::<TRUNCATE>(
            values,
            load(factors, 0),
            _mm512_castsi512_ps(rounding),
        );
        _mm512_cvttps_epi32(_mm512_fmadd_round_ps::<TRUNCATE>(
            values,
            load(factors, 1),
            low,
        ))
    }

    #[inline(always)]
    unsafe fn rescale_real(sums: __m512i, factors: *const f64) -> __m512i {
        const SMALLER_MAGNITUDE_WITH_FIRST_SIGN: i32 = 0b0010;
        const A_AND_B_OR_C: i32 = 0xEA;
        let (sign, nearly_half) = (
            _mm512_set1_epi64(i64::MIN),
            _mm512_set1_epi64(0.5f64.next_down().to_bits() as i64),
        );
        let mut halves = [
            _mm512_castsi512_si256(sums),
            _mm512_extracti64x4_epi64::<1>(sums),
        ];
        unroll!(half in 2 => {
            let product = _mm512_mul_pd(_mm512_cvtepi32_pd(halves[half]), load(factors, half));
            let bounded = _mm512_range_pd::<SMALLER_MAGNITUDE_WITH_FIRST_SIGN>(product, _mm512_set1_pd(512.0));
            let nudge = _mm512_ternarylogic_epi64::<A_AND_B_OR_C>(_mm512_castpd_si512(product), sign, nearly_half);
            halves[half] = _mm512_cvttpd_epi32(_mm512_add_pd(bounded, _mm512_castsi512_pd(nudge)));
        });
        _mm512_inserti64x4::<1>(_mm512_castsi256_si512(halves[0]), halves[1])
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }

    #[inline(always)]
    unsafe fn narrow<const RECTIFIED: bool>([a, b, c, d]: [__m512i; 4], clamp: &Clamp) -> __m512i {
        let (mut first, mut second) = (_mm512_packs_epi32(a, b), _mm512_packs_epi32(c, d));
        if !RECTIFIED {
            let lift = Self::splat(clamp.lift);
            (first, second) = (
                _mm512_adds_epi16(first, lift),
                _mm512_adds_epi16(second, lift),
            );
        }
        let bytes = _mm512_min_epu8(_mm512_packus_epi16(first, second), Self::splat(clamp.span));
        transpose(_mm512_add_epi8(bytes, Self::splat(clamp.lowest)))
    }

    #[inline(always)]
    unsafe fn store(bytes: __m512i, first: usize, count: usize, len: usize, to: *mut u8) {
        let (mask, to) = (u64::MAX >> (64 - len), to.cast());
        match (count, first) {
            (1, 0) => _mm_mask_storeu_epi8(to, mask as u16, _mm512_castsi512_si128(bytes)),
            (1, 1) => _mm_mask_storeu_epi8(to, mask as u16, _mm512_extracti32x4_epi32::<1>(bytes)),
            (1, 2) => _mm_mask_storeu_epi8(to, mask as u16, _mm512_extracti32x4_epi32::<2>(bytes)),
            (1, _) => _mm_mask_storeu_epi8(to, mask as u16, _mm512_extracti32x4_epi32::<3>(bytes)),
            (2, 0) => _mm256_mask_storeu_epi8(to, mask as u32, _mm512_castsi512_si256(bytes)),
            (2, _) => {
                _mm256_mask_storeu_epi8(to, mask as u32, _mm512_extracti64x4_epi64::<1>(bytes))
            }
            _ => _mm512_mask_storeu_epi8(to, mask, bytes),
        }
    }
}

/// Swaps the roles of the 128-bit lanes and of the words in them, since packing and unpacking work
/// lane by lane.
#[inline(always)]
unsafe fn transpose(words: __m512i) -> __m512i {
    /// A compiler that knows the order makes three shuffles of this one.
    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn hidden(mut order: __m512i) -> __m512i {
        asm!("/* {0} */", inout(zmm_reg) order, options(pure, nomem, nostack, preserves_flags));
        order
    }
    _mm512_permutexvar_epi32(
        hidden(_mm512_setr_epi32(
            0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15,
        )),
        words,
    )
}

/// `vpmaddwd`, as in [`avx2::Pairs`](super::avx2::Pairs).
pub struct Pairs<const DEPTHWISE: bool, const WEIGHT_SIZE: usize>;

impl<const DEPTHWISE: bool, const WEIGHT_SIZE: usize> Dot for Pairs<DEPTHWISE, WEIGHT_SIZE> {
    type Simd = Avx512;
    const FORMAT: Format = super::avx2::Pairs::<DEPTHWISE, WEIGHT_SIZE>::FORMAT;

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m512i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        unroll!(row in ROWS => unroll!(vector in VECTORS => {
            let input = if DEPTHWISE { load(inputs[row], vector) } else { Avx512::splat(load(inputs[row], 0)) };
            let pairs = if WEIGHT_SIZE == 1 { _mm512_cvtepi8_epi16(load(weights, vector)) } else { load(weights, vector) };
            sums[row][vector] = _mm512_add_epi32(sums[row][vector], _mm512_madd_epi16(input, pairs));
        }));
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        let to = to.cast::<__m512i>();
        if !DEPTHWISE {
            return unroll!(half in 2 => {
                let bytes = _mm256_xor_si256(load(rows[0], half), _mm256_set1_epi8(flip as i8));
                to.add(half).write_unaligned(_mm512_cvtepu8_epi16(bytes));
            });
        }
        let (mut bytes, zero) = ([_mm512_set1_epi8(flip as i8); 2], _mm512_setzero_si512());
        unroll!(row in 2 => bytes[row] = transpose(_mm512_xor_si512(load(rows[row], 0), bytes[row])));
        let pairs = [
            _mm512_unpacklo_epi8(bytes[0], bytes[1]),
            _mm512_unpackhi_epi8(bytes[0], bytes[1]),
        ];
        unroll!(half in 2 => {
            to.add(2 * half).write_unaligned(_mm512_unpacklo_epi8(pairs[half], zero));
            to.add(2 * half + 1).write_unaligned(_mm512_unpackhi_epi8(pairs[half], zero));
        });
    }
}

/// Like [`Simd::enter`], with VNNI.
#[inline]
#[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub(super) fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// `vpdpbusd`: four products of a `u8` and an `i8` in each lane.
pub struct Quads<const DEPTHWISE: bool>;

impl<const DEPTHWISE: bool> Dot for Quads<DEPTHWISE> {
    type Simd = Avx512;
    const FORMAT: Format = Format {
        input: Staged::U8,
        weight_size: 1,
        depth: 4,
        adjacent: 4,
        depthwise: DEPTHWISE,
    };

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        with_vnni(work)
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m512i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        unroll!(row in ROWS => unroll!(vector in VECTORS => {
            let input = if DEPTHWISE { load(inputs[row], vector) } else { Avx512::splat(load(inputs[row], 0)) };
            sums[row][vector] = _mm512_dpbusd_epi32(sums[row][vector], input, load(weights, vector));
        }));
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        let (to, mut bytes) = (to.cast::<__m512i>(), [_mm512_set1_epi8(flip as i8); 4]);
        if !DEPTHWISE {
            return to.write_unaligned(_mm512_xor_si512(load(rows[0], 0), bytes[0]));
        }
        unroll!(row in 4 => bytes[row] = transpose(_mm512_xor_si512(load(rows[row], 0), bytes[row])));
        let [a, b, c, d] = bytes;
        let (upper, lower) = (_mm512_unpacklo_epi8(a, b), _mm512_unpacklo_epi8(c, d));
        to.write_unaligned(_mm512_unpacklo_epi16(upper, lower));
        to.add(1)
            .write_unaligned(_mm512_unpackhi_epi16(upper, lower));
        let (upper, lower) = (_mm512_unpackhi_epi8(a, b), _mm512_unpackhi_epi8(c, d));
        to.add(2)
            .write_unaligned(_mm512_unpacklo_epi16(upper, lower));
        to.add(3)
            .write_unaligned(_mm512_unpackhi_epi16(upper, lower));
    }
}

/// `vpdpwssd`: [`Pairs`] in one instruction.
pub struct SummedPairs;

impl Dot for SummedPairs {
    type Simd = Avx512;
    const FORMAT: Format = Pairs::<false, 2>::FORMAT;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        with_vnni(work)
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m512i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        /// The compiler would split the intrinsic into a multiply and an add.
        #[inline]
        #[target_feature(enable = "avx512f,avx512vnni")]
        unsafe fn add_products(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
            asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
            sum
        }
        unroll!(row in ROWS => unroll!(vector in VECTORS => {
            sums[row][vector] = add_products(sums[row][vector], Avx512::splat(load(inputs[row], 0)), load(weights, vector));
        }));
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        Pairs::<false, 2>::stage(rows, flip, to);
    }
}
