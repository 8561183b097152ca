//! AVX-512, alone and with VNNI.

use std::{
    arch::{asm, x86_64::*},
    ops::RangeInclusive,
};

use bytemuck::cast;

use crate::isa::{Cpu, Isa};
use crate::multiplier::Multiplier;
use crate::simd::avx2;
use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::int::{Clamp, IntSimd, load};
use crate::simd::macros::{intrinsics, operators, unroll};
use crate::simd::proof::{Simd, map_vectors};

/// Proof that the CPU has AVX-512.
#[derive(Clone, Copy)]
pub struct Avx512(pub(super) ());

impl Simd for Avx512 {
    const LANES: usize = 16;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    fn look_up(
        self,
        cpu: Cpu,
        table: &[u8; 256],
        input: Option<&[u8]>,
        output: &mut [u8],
    ) -> usize {
        if cpu.isa() == Isa::Avx512Vnni && is_x86_feature_detected!("avx512vbmi") {
            // SAFETY: `self` proves AVX-512 F and BW, and VBMI was just detected.
            return unsafe { look_up_bytes(table, input, output) };
        }
        // SAFETY: `self` proves AVX-512 F and BW.
        unsafe { look_up_pairs(table, input, output) }
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
fn look_up_bytes(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
    let [a, b, c, d]: [__m512i; 4] = cast(*table);
    map_vectors::<64>(input, output, |bytes| {
        let bytes = cast(bytes);
        let low = _mm512_permutex2var_epi8(a, bytes, b);
        let high = _mm512_permutex2var_epi8(c, bytes, d);
        cast(_mm512_mask_blend_epi8(
            _mm512_movepi8_mask(bytes),
            low,
            high,
        ))
    })
}

/// Fetches the pair of entries that holds each result, and then the right half of it.
#[target_feature(enable = "avx512f,avx512bw")]
fn look_up_pairs(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
    let [a, b, c, d]: [__m512i; 4] = cast(*table);
    map_vectors::<32>(input, output, |bytes| {
        let words = _mm512_cvtepu8_epi16(cast(bytes));
        let index = _mm512_srli_epi16::<1>(words);
        let has = |bit| _mm512_test_epi16_mask(words, _mm512_set1_epi16(bit));
        let low = _mm512_permutex2var_epi16(a, index, b);
        let high = _mm512_permutex2var_epi16(c, index, d);
        let pairs = _mm512_mask_blend_epi16(has(128), low, high);
        cast(_mm512_cvtepi16_epi8(_mm512_mask_srli_epi16::<8>(
            pairs,
            has(1),
            pairs,
        )))
    })
}

#[derive(Clone, Copy)]
pub struct F32x16(__m512);

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    1u32.wrapping_shl(count as u32).wrapping_sub(1) as __mmask16
}

impl FloatSimd for Avx512 {
    type Vector = F32x16;

    const REGISTERS: usize = 32;

    intrinsics!(
        fn splat(self, value: f32) -> F32x16 {
            F32x16(_mm512_set1_ps(value))
        }
    );

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x16 {
        // SAFETY: `self` proves AVX-512. `from` is valid for `LANES` floats.
        F32x16(unsafe { from.cast::<__m512>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> F32x16 {
        // SAFETY: `self` proves AVX-512. `from` is valid for `count` floats, and no others are
        // touched.
        F32x16(unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) })
    }
}

operators!(
    F32x16,
    _mm512_add_ps,
    _mm512_sub_ps,
    _mm512_mul_ps,
    _mm512_div_ps
);

impl FloatVector for F32x16 {
    const LANES: usize = 16;

    intrinsics!(
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            F32x16(_mm512_fmadd_ps(self.0, factor.0, addend.0))
        }

        fn min(self, other: Self) -> Self {
            F32x16(_mm512_min_ps(other.0, self.0))
        }

        fn max(self, other: Self) -> Self {
            F32x16(_mm512_max_ps(other.0, self.0))
        }

        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            F32x16(_mm512_mask_blend_ps(
                _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0),
                otherwise.0,
                then.0,
            ))
        }

        fn sum(self) -> f32 {
            _mm512_reduce_add_ps(self.0)
        }

        fn largest(self) -> f32 {
            _mm512_reduce_max_ps(self.0)
        }
    );

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: `self` proves AVX-512. `to` is valid for `LANES` floats.
        unsafe { _mm512_storeu_ps(to, self.0) }
    }

    #[inline(always)]
    unsafe fn write_first(self, to: *mut f32, count: usize) {
        // SAFETY: `self` proves AVX-512. `to` is valid for `count` floats, and no others are
        // touched.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), self.0) }
    }
}

impl IntSimd for Avx512 {
    const MASKED_STORES: bool = true;
    const EXPONENTS: RangeInclusive<i32> = -17..=8;
    const FACTOR_VECTORS: usize = 3;

    type Vector = __m512i;

    #[inline(always)]
    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [__m512i; 4] {
        // SAFETY: the CPU has AVX-512, and the reads cover the `4 * LANES` bytes at `bytes`.
        unsafe {
            let mut values = [_mm512_set1_epi32(0); 4];
            unroll!(4, |index| {
                let quarter = load(bytes, index);
                values[index] = if SIGNED {
                    _mm512_cvtepi8_epi32(quarter)
                } else {
                    _mm512_cvtepu8_epi32(quarter)
                };
            });
            values
        }
    }

    intrinsics!(
        unsafe fn splat(value: i32) -> __m512i {
            _mm512_set1_epi32(value)
        }

        unsafe fn add(a: __m512i, b: __m512i) -> __m512i {
            _mm512_add_epi32(a, b)
        }

        unsafe fn sub(a: __m512i, b: __m512i) -> __m512i {
            _mm512_sub_epi32(a, b)
        }

        unsafe fn add_halves(a: __m512i, b: __m512i) -> __m512i {
            _mm512_add_epi16(a, b)
        }

        unsafe fn sub_halves(a: __m512i, b: __m512i) -> __m512i {
            _mm512_sub_epi16(a, b)
        }

        unsafe fn mul(a: __m512i, b: __m512i) -> __m512i {
            _mm512_mullo_epi32(a, b)
        }

        unsafe fn rescale_to_even(sums: __m512i, scales: __m512i) -> __m512i {
            _mm512_cvtps_epi32(_mm512_mul_ps(
                _mm512_cvtepi32_ps(sums),
                _mm512_castsi512_ps(scales),
            ))
        }

        unsafe fn and(a: __m512i, b: __m512i) -> __m512i {
            _mm512_and_si512(a, b)
        }

        unsafe fn shift_left(a: __m512i, counts: __m512i) -> __m512i {
            _mm512_sllv_epi32(a, counts)
        }

        unsafe fn shift_right(a: __m512i, counts: __m512i) -> __m512i {
            _mm512_srav_epi32(a, counts)
        }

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
    );

    /// Below -14, sums that [`rescale`](Self::rescale) cannot take no longer saturate. The rounding
    /// takes up part of 2^48.
    fn exact_sum_bound(exponent: i32) -> i64 {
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
        // SAFETY: the CPU has AVX-512, and `factors` has `FACTOR_VECTORS` vectors.
        unsafe {
            const TRUNCATE: i32 = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC;
            let values = _mm512_cvtepi32_ps(sums);
            let mut rounding = load(factors, 2);
            if !RECTIFIED {
                const A_AND_B_OR_C: i32 = 0xEA;
                rounding = _mm512_ternarylogic_epi32::<A_AND_B_OR_C>(
                    sums,
                    _mm512_set1_epi32(i32::MIN),
                    rounding,
                );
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
    }

    #[inline(always)]
    unsafe fn rescale_real(sums: __m512i, factors: *const f64) -> __m512i {
        // SAFETY: the CPU has AVX-512, and `factors` has two vectors of eight numbers.
        unsafe {
            const SMALLER_MAGNITUDE_WITH_FIRST_SIGN: i32 = 0b0010;
            const A_AND_B_OR_C: i32 = 0xEA;
            let sign = _mm512_set1_epi64(i64::MIN);
            let nearly_half = _mm512_set1_epi64(0.5f64.next_down().to_bits() as i64);
            let mut halves = [
                _mm512_castsi512_si256(sums),
                _mm512_extracti64x4_epi64::<1>(sums),
            ];
            unroll!(2, |half| {
                let product = _mm512_mul_pd(_mm512_cvtepi32_pd(halves[half]), load(factors, half));
                let bounded = _mm512_range_pd::<SMALLER_MAGNITUDE_WITH_FIRST_SIGN>(
                    product,
                    _mm512_set1_pd(512.0),
                );
                let nudge = _mm512_ternarylogic_epi64::<A_AND_B_OR_C>(
                    _mm512_castpd_si512(product),
                    sign,
                    nearly_half,
                );
                halves[half] =
                    _mm512_cvttpd_epi32(_mm512_add_pd(bounded, _mm512_castsi512_pd(nudge)));
            });
            _mm512_inserti64x4::<1>(_mm512_castsi256_si512(halves[0]), halves[1])
        }
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u8) {
        // SAFETY: the CPU has AVX-512, and a prefetch never faults.
        unsafe {
            _mm_prefetch::<_MM_HINT_T1>(address.cast());
        }
    }

    #[inline(always)]
    unsafe fn narrow<const RECTIFIED: bool>([a, b, c, d]: [__m512i; 4], clamp: &Clamp) -> __m512i {
        // SAFETY: the CPU has AVX-512.
        unsafe {
            let mut first = _mm512_packs_epi32(a, b);
            let mut second = _mm512_packs_epi32(c, d);
            if !RECTIFIED {
                let lift = _mm512_set1_epi32(clamp.lift);
                first = _mm512_adds_epi16(first, lift);
                second = _mm512_adds_epi16(second, lift);
            }
            let bytes = _mm512_min_epu8(
                _mm512_packus_epi16(first, second),
                _mm512_set1_epi32(clamp.span),
            );
            transpose(_mm512_add_epi8(bytes, _mm512_set1_epi32(clamp.lowest)))
        }
    }

    #[inline(always)]
    unsafe fn store(bytes: __m512i, first: usize, count: usize, len: usize, to: *mut u8) {
        // SAFETY: the CPU has AVX-512, and the mask selects the `len` bytes that `to` has.
        unsafe {
            let mask = u64::MAX >> (64 - len);
            let to = to.cast();
            match (count, first) {
                (1, 0) => _mm_mask_storeu_epi8(to, mask as u16, _mm512_castsi512_si128(bytes)),
                (1, 1) => {
                    _mm_mask_storeu_epi8(to, mask as u16, _mm512_extracti32x4_epi32::<1>(bytes))
                }
                (1, 2) => {
                    _mm_mask_storeu_epi8(to, mask as u16, _mm512_extracti32x4_epi32::<2>(bytes))
                }
                (1, _) => {
                    _mm_mask_storeu_epi8(to, mask as u16, _mm512_extracti32x4_epi32::<3>(bytes))
                }
                (2, 0) => _mm256_mask_storeu_epi8(to, mask as u32, _mm512_castsi512_si256(bytes)),
                (2, _) => {
                    _mm256_mask_storeu_epi8(to, mask as u32, _mm512_extracti64x4_epi64::<1>(bytes))
                }
                _ => _mm512_mask_storeu_epi8(to, mask, bytes),
            }
        }
    }
}

/// Swaps the roles of the 128-bit lanes and of the words in them, since packing and unpacking work
/// lane by lane.
///
/// # Safety
/// The CPU must have AVX-512.
#[inline(always)]
unsafe fn transpose(words: __m512i) -> __m512i {
    // SAFETY: the CPU has AVX-512.
    unsafe {
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        _mm512_permutexvar_epi32(hidden(order), words)
    }
}

/// `vpmaddwd`, as in [`avx2::Vpmaddwd`].
pub struct Vpmaddwd<const DEPTHWISE: bool, const WEIGHT_SIZE: usize>;

impl<const DEPTHWISE: bool, const WEIGHT_SIZE: usize> Dot for Vpmaddwd<DEPTHWISE, WEIGHT_SIZE> {
    type Simd = Avx512;
    const FORMAT: Format = avx2::Vpmaddwd::<DEPTHWISE, WEIGHT_SIZE>::FORMAT;

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m512i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                let input = if DEPTHWISE {
                    load(inputs[row], vector)
                } else {
                    _mm512_set1_epi32(load(inputs[row], 0))
                };
                let pairs = if WEIGHT_SIZE == 1 {
                    _mm512_cvtepi8_epi16(load(weights, vector))
                } else {
                    load(weights, vector)
                };
                sums[row][vector] =
                    _mm512_add_epi32(sums[row][vector], _mm512_madd_epi16(input, pairs));
            }));
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            let to = to.cast::<__m512i>();
            if !DEPTHWISE {
                return unroll!(2, |half| {
                    let bytes = _mm256_xor_si256(load(rows[0], half), _mm256_set1_epi8(flip as i8));
                    to.add(half).write_unaligned(_mm512_cvtepu8_epi16(bytes));
                });
            }
            let mut bytes = [_mm512_set1_epi8(flip as i8); 2];
            let zero = _mm512_setzero_si512();
            unroll!(2, |row| bytes[row] =
                transpose(_mm512_xor_si512(load(rows[row], 0), bytes[row])));
            let pairs = [
                _mm512_unpacklo_epi8(bytes[0], bytes[1]),
                _mm512_unpackhi_epi8(bytes[0], bytes[1]),
            ];
            unroll!(2, |half| {
                to.add(2 * half)
                    .write_unaligned(_mm512_unpacklo_epi8(pairs[half], zero));
                to.add(2 * half + 1)
                    .write_unaligned(_mm512_unpackhi_epi8(pairs[half], zero));
            });
        }
    }
}

/// Like [`Simd::enter`], with VNNI.
#[inline(never)]
#[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
pub(super) fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// `vpdpbusd`: four products of a `u8` and an `i8` in each lane.
pub struct Vpdpbusd<const DEPTHWISE: bool>;

impl<const DEPTHWISE: bool> Dot for Vpdpbusd<DEPTHWISE> {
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
        // SAFETY: the CPU has AVX-512 and this form of VNNI.
        unsafe { with_vnni(work) }
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m512i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                let input = if DEPTHWISE {
                    load(inputs[row], vector)
                } else {
                    _mm512_set1_epi32(load(inputs[row], 0))
                };
                sums[row][vector] =
                    _mm512_dpbusd_epi32(sums[row][vector], input, load(weights, vector));
            }));
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            let to = to.cast::<__m512i>();
            let mut bytes = [_mm512_set1_epi8(flip as i8); 4];
            if !DEPTHWISE {
                return to.write_unaligned(_mm512_xor_si512(load(rows[0], 0), bytes[0]));
            }
            unroll!(4, |row| bytes[row] =
                transpose(_mm512_xor_si512(load(rows[row], 0), bytes[row])));
            let [a, b, c, d] = bytes;
            let upper = _mm512_unpacklo_epi8(a, b);
            let lower = _mm512_unpacklo_epi8(c, d);
            to.write_unaligned(_mm512_unpacklo_epi16(upper, lower));
            to.add(1)
                .write_unaligned(_mm512_unpackhi_epi16(upper, lower));
            let upper = _mm512_unpackhi_epi8(a, b);
            let lower = _mm512_unpackhi_epi8(c, d);
            to.add(2)
                .write_unaligned(_mm512_unpacklo_epi16(upper, lower));
            to.add(3)
                .write_unaligned(_mm512_unpackhi_epi16(upper, lower));
        }
    }
}

/// `vpdpwssd`: [`Vpmaddwd`] in one instruction.
pub struct Vpdpwssd;

impl Dot for Vpdpwssd {
    type Simd = Avx512;
    const FORMAT: Format = Vpmaddwd::<false, 2>::FORMAT;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: the CPU has AVX-512 and this form of VNNI.
        unsafe { with_vnni(work) }
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m512i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                sums[row][vector] = add_products(
                    sums[row][vector],
                    _mm512_set1_epi32(load(inputs[row], 0)),
                    load(weights, vector),
                );
            }));
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            Vpmaddwd::<false, 2>::stage(rows, flip, to);
        }
    }
}

/// A compiler that knows the order makes three shuffles of the one in [`transpose`].
#[inline]
#[target_feature(enable = "avx512f")]
fn hidden(mut order: __m512i) -> __m512i {
    // SAFETY: the assembly is only a comment.
    unsafe {
        asm!(
            "/* {0} */",
            inout(zmm_reg) order,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    order
}

/// The compiler would split the intrinsic into a multiply and an add.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add_products(mut sum: __m512i, a: __m512i, b: __m512i) -> __m512i {
    // SAFETY: the instruction touches only these registers, and its feature is enabled.
    unsafe {
        asm!(
            "vpdpwssd {}, {}, {}",
            inout(zmm_reg) sum,
            in(zmm_reg) a,
            in(zmm_reg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}
