//! AVX2 with FMA, alone and with 256-bit VNNI.

use std::{
    arch::{asm, x86_64::*},
    array::from_fn,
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

/// Proof that the CPU has AVX2.
#[derive(Clone, Copy)]
pub struct Avx2(pub(super) ());

impl Simd for Avx2 {
    const LANES: usize = 8;

    #[inline(never)]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    fn look_up(self, _: Cpu, table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
        // SAFETY: `self` proves AVX2.
        unsafe { look_up_by_shuffles(table, input, output) }
    }
}

/// A shuffle gives zero for a negative index. So while an index counts down by 16, it gathers
/// all the rows of its half up to its own, and those are stored as differences.
#[target_feature(enable = "avx2")]
fn look_up_by_shuffles(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) -> usize {
    let rows = cast::<_, [__m128i; 16]>(*table).map(|row| _mm256_broadcastsi128_si256(row));
    let rows: [_; 16] = from_fn(|at| {
        if at % 8 == 0 {
            rows[at]
        } else {
            _mm256_xor_si256(rows[at], rows[at - 1])
        }
    });
    map_vectors::<32>(input, output, |bytes| {
        let mut index = _mm256_and_si256(cast(bytes), _mm256_set1_epi8(127));
        let mut low = _mm256_setzero_si256();
        let mut high = _mm256_setzero_si256();
        for at in 0..8 {
            low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows[at], index));
            high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows[at + 8], index));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        cast(_mm256_blendv_epi8(low, high, cast(bytes)))
    })
}

#[derive(Clone, Copy)]
pub struct F32x8(__m256);

impl FloatSimd for Avx2 {
    type Vector = F32x8;

    const REGISTERS: usize = 16;

    intrinsics!(
        fn splat(self, value: f32) -> F32x8 {
            F32x8(_mm256_set1_ps(value))
        }
    );

    #[inline(always)]
    unsafe fn read(self, from: *const f32) -> F32x8 {
        // SAFETY: `self` proves AVX2. `from` is valid for `LANES` floats.
        F32x8(unsafe { from.cast::<__m256>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn read_first(self, from: *const f32, count: usize) -> F32x8 {
        // SAFETY: `self` proves AVX2. `from` is valid for `count` floats, and no others are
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

operators!(
    F32x8,
    _mm256_add_ps,
    _mm256_sub_ps,
    _mm256_mul_ps,
    _mm256_div_ps
);

impl FloatVector for F32x8 {
    const LANES: usize = 8;

    intrinsics!(
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            F32x8(_mm256_fmadd_ps(self.0, factor.0, addend.0))
        }

        fn min(self, other: Self) -> Self {
            F32x8(_mm256_min_ps(other.0, self.0))
        }

        fn max(self, other: Self) -> Self {
            F32x8(_mm256_max_ps(other.0, self.0))
        }

        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            F32x8(_mm256_blendv_ps(
                otherwise.0,
                then.0,
                _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0),
            ))
        }

        fn sum(self) -> f32 {
            let four = _mm_add_ps(
                _mm256_castps256_ps128(self.0),
                _mm256_extractf128_ps::<1>(self.0),
            );
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }

        fn largest(self) -> f32 {
            let four = _mm_max_ps(
                _mm256_castps256_ps128(self.0),
                _mm256_extractf128_ps::<1>(self.0),
            );
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }
    );

    #[inline(always)]
    unsafe fn write(self, to: *mut f32) {
        // SAFETY: `self` proves AVX2. `to` is valid for `LANES` floats.
        unsafe { _mm256_storeu_ps(to, self.0) }
    }

    /// Writes in pieces, because the masked store takes dozens of cycles on AMD CPUs.
    #[inline(always)]
    unsafe fn write_first(self, mut to: *mut f32, count: usize) {
        // SAFETY: `self` proves AVX2. `to` is valid for `count` floats, and no others are touched.
        unsafe {
            if count == 8 {
                return self.write(to);
            }
            let mut rest = _mm256_castps256_ps128(self.0);
            if count & 4 != 0 {
                _mm_storeu_ps(to, rest);
                rest = _mm256_extractf128_ps::<1>(self.0);
                to = to.add(4);
            }
            if count & 2 != 0 {
                _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
                rest = _mm_movehl_ps(rest, rest);
                to = to.add(2);
            }
            if count & 1 != 0 {
                _mm_store_ss(to, rest);
            }
        }
    }
}

impl IntSimd for Avx2 {
    const EXPONENTS: RangeInclusive<i32> = -31..=-1;
    const FACTOR_VECTORS: usize = 5;

    type Vector = __m256i;

    #[inline(always)]
    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [__m256i; 4] {
        // SAFETY: the CPU has AVX2, and the reads cover the `4 * LANES` bytes at `bytes`.
        unsafe {
            let mut values = [_mm256_set1_epi32(0); 4];
            unroll!(4, |index| {
                let quarter = _mm_cvtsi64_si128(load(bytes, index));
                values[index] = if SIGNED {
                    _mm256_cvtepi8_epi32(quarter)
                } else {
                    _mm256_cvtepu8_epi32(quarter)
                };
            });
            values
        }
    }

    intrinsics!(
        unsafe fn splat(value: i32) -> __m256i {
            _mm256_set1_epi32(value)
        }

        unsafe fn add(a: __m256i, b: __m256i) -> __m256i {
            _mm256_add_epi32(a, b)
        }

        unsafe fn sub(a: __m256i, b: __m256i) -> __m256i {
            _mm256_sub_epi32(a, b)
        }

        unsafe fn add_halves(a: __m256i, b: __m256i) -> __m256i {
            _mm256_add_epi16(a, b)
        }

        unsafe fn sub_halves(a: __m256i, b: __m256i) -> __m256i {
            _mm256_sub_epi16(a, b)
        }

        unsafe fn mul(a: __m256i, b: __m256i) -> __m256i {
            _mm256_mullo_epi32(a, b)
        }

        unsafe fn rescale_to_even(sums: __m256i, scales: __m256i) -> __m256i {
            _mm256_cvtps_epi32(_mm256_mul_ps(
                _mm256_cvtepi32_ps(sums),
                _mm256_castsi256_ps(scales),
            ))
        }

        unsafe fn and(a: __m256i, b: __m256i) -> __m256i {
            _mm256_and_si256(a, b)
        }

        unsafe fn shift_left(a: __m256i, counts: __m256i) -> __m256i {
            _mm256_sllv_epi32(a, counts)
        }

        unsafe fn shift_right(a: __m256i, counts: __m256i) -> __m256i {
            _mm256_srav_epi32(a, counts)
        }

        unsafe fn high_product(a: __m256i, mantissas: __m256i) -> __m256i {
            let half = _mm256_set1_epi64x(1 << 30);
            let even = _mm256_add_epi64(_mm256_mul_epi32(a, mantissas), half);
            let odd = _mm256_add_epi64(_mm256_mul_epi32(odd_down(a), odd_down(mantissas)), half);
            _mm256_blend_epi32::<0xAA>(_mm256_srli_epi64::<31>(even), _mm256_slli_epi64::<1>(odd))
        }
    );

    /// The even lanes' 64-bit mantissas and roundings, then the odd lanes', then the shifts.
    fn write_factor(
        Multiplier { mantissa, exponent }: Multiplier,
        lane: usize,
        factors: &mut [i32],
    ) {
        let rounding = (1i64 << 30) + (1 << (30 - exponent));
        let at = 16 * (lane % 2) + lane / 2 * 2;
        factors[at..][..2].copy_from_slice(&[mantissa, 0]);
        factors[at + 8..][..2].copy_from_slice(&[rounding as i32, (rounding >> 32) as i32]);
        factors[32 + lane] = -exponent - 1;
    }

    /// For a sum that is not negative, both roundings are one 64-bit addition before one shift.
    #[inline(always)]
    unsafe fn rescale<const RECTIFIED: bool>(sums: __m256i, factors: *const __m256i) -> __m256i {
        // SAFETY: the CPU has AVX2, and `factors` has `FACTOR_VECTORS` vectors.
        unsafe {
            let even;
            let odd;
            if RECTIFIED {
                even = _mm256_mul_epi32(sums, load(factors, 0));
                odd = _mm256_mul_epi32(odd_down(sums), load(factors, 2));
            } else {
                let sizes = _mm256_abs_epi32(sums);
                even = _mm256_mul_epu32(sizes, load(factors, 0));
                odd = _mm256_mul_epu32(odd_down(sizes), load(factors, 2));
            }
            let factors = reloaded(factors);
            let even = _mm256_add_epi64(even, load(factors, 1));
            let odd = _mm256_add_epi64(odd, load(factors, 3));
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
    }

    #[inline(always)]
    unsafe fn narrow<const RECTIFIED: bool>([a, b, c, d]: [__m256i; 4], clamp: &Clamp) -> __m256i {
        // SAFETY: the CPU has AVX2.
        unsafe {
            let mut first = _mm256_packs_epi32(a, b);
            let mut second = _mm256_packs_epi32(c, d);
            if !RECTIFIED {
                let lift = _mm256_set1_epi32(clamp.lift);
                first = _mm256_adds_epi16(first, lift);
                second = _mm256_adds_epi16(second, lift);
            }
            let bytes = _mm256_min_epu8(
                _mm256_packus_epi16(first, second),
                _mm256_set1_epi32(clamp.span),
            );
            let bytes = _mm256_add_epi8(bytes, _mm256_set1_epi32(clamp.lowest));
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        }
    }
}

/// Makes what is read through `pointer` an operand in memory at each use. Beside a tile only the
/// mantissas fit in registers, but the compiler would keep all factors there and spill the sums.
#[inline(always)]
#[allow(clippy::pointers_in_nomem_asm_block, reason = "it reads nothing")]
fn reloaded(mut pointer: *const __m256i) -> *const __m256i {
    // SAFETY: the assembly is only a comment.
    unsafe { asm!("/* {0} */", inout(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Copies each odd lane into the even one below.
///
/// # Safety
/// The CPU must have AVX2.
#[inline(always)]
unsafe fn odd_down(words: __m256i) -> __m256i {
    // SAFETY: the CPU has AVX2.
    unsafe { _mm256_shuffle_epi32::<0xF5>(words) }
}

/// 32 flipped bytes, ordered so that unpacking, which works on each half alone, leaves them in
/// order.
///
/// # Safety
/// The CPU must have AVX2, and `row` must be readable for 32 bytes.
#[inline(always)]
unsafe fn load_for_unpacking(row: *const u8, flip: u8) -> __m256i {
    // SAFETY: the CPU has AVX2, and `row` has 32 bytes.
    unsafe {
        let bytes = _mm256_xor_si256(load(row, 0), _mm256_set1_epi8(flip as i8));
        _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7))
    }
}

/// `vpmaddwd`: two 16-bit products in each lane, since the 8-bit `vpmaddubsw` saturates. Weights of
/// `WEIGHT_SIZE` 1 are extended as they are loaded, which suits layers that wait for memory.
pub struct Vpmaddwd<const DEPTHWISE: bool, const WEIGHT_SIZE: usize>;

impl<const DEPTHWISE: bool, const WEIGHT_SIZE: usize> Dot for Vpmaddwd<DEPTHWISE, WEIGHT_SIZE> {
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
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                let input = if DEPTHWISE {
                    load(inputs[row], vector)
                } else {
                    _mm256_set1_epi32(load(inputs[row], 0))
                };
                let pairs = if WEIGHT_SIZE == 1 {
                    _mm256_cvtepi8_epi16(load(weights, vector))
                } else {
                    load(weights, vector)
                };
                sums[row][vector] =
                    _mm256_add_epi32(sums[row][vector], _mm256_madd_epi16(input, pairs));
            }));
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            let to = to.cast::<__m256i>();
            if !DEPTHWISE {
                return unroll!(2, |half| {
                    let bytes = _mm_xor_si128(load(rows[0], half), _mm_set1_epi8(flip as i8));
                    to.add(half).write_unaligned(_mm256_cvtepu8_epi16(bytes));
                });
            }
            let a = load_for_unpacking(rows[0], flip);
            let b = load_for_unpacking(rows[1], flip);
            let zero = _mm256_setzero_si256();
            let pairs = [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)];
            unroll!(2, |half| {
                to.add(2 * half)
                    .write_unaligned(_mm256_unpacklo_epi8(pairs[half], zero));
                to.add(2 * half + 1)
                    .write_unaligned(_mm256_unpackhi_epi8(pairs[half], zero));
            });
        }
    }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,avxvnni")]
fn with_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,avx512f,avx512vl,avx512vnni")]
fn with_evex_vnni<R>(work: impl FnOnce() -> R) -> R {
    work()
}

/// 256-bit `vpdpbusd`. With `EVEX` it has AVX-512's encoding, so that CPUs with only that one can
/// test these kernels.
pub struct Vpdpbusd<const DEPTHWISE: bool, const EVEX: bool>;

impl<const DEPTHWISE: bool, const EVEX: bool> Dot for Vpdpbusd<DEPTHWISE, EVEX> {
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
        // SAFETY: the CPU has AVX2 and this form of VNNI.
        unsafe {
            if EVEX {
                with_evex_vnni(work)
            } else {
                with_vnni(work)
            }
        }
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m256i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                let input = if DEPTHWISE {
                    load(inputs[row], vector)
                } else {
                    _mm256_set1_epi32(load(inputs[row], 0))
                };
                let sum = sums[row][vector];
                let quads = load(weights, vector);
                sums[row][vector] = if EVEX {
                    _mm256_dpbusd_epi32(sum, input, quads)
                } else {
                    _mm256_dpbusd_avx_epi32(sum, input, quads)
                };
            }));
        }
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the CPU has `Self`, each row has `4 * LANES` bytes, and `to` has room.
        unsafe {
            let to = to.cast::<__m256i>();
            if !DEPTHWISE {
                return to.write_unaligned(_mm256_xor_si256(
                    load(rows[0], 0),
                    _mm256_set1_epi8(flip as i8),
                ));
            }
            let a = load_for_unpacking(rows[0], flip);
            let b = load_for_unpacking(rows[1], flip);
            let c = load_for_unpacking(rows[2], flip);
            let d = load_for_unpacking(rows[3], flip);
            let upper = [_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)];
            let lower = [_mm256_unpacklo_epi8(c, d), _mm256_unpackhi_epi8(c, d)];
            unroll!(2, |half| {
                to.add(2 * half)
                    .write_unaligned(_mm256_unpacklo_epi16(upper[half], lower[half]));
                to.add(2 * half + 1)
                    .write_unaligned(_mm256_unpackhi_epi16(upper[half], lower[half]));
            });
        }
    }
}

/// 256-bit `vpdpwssd`: [`Vpmaddwd`] in one instruction. `EVEX` is as for [`Vpdpbusd`].
pub struct Vpdpwssd<const EVEX: bool>;

impl<const EVEX: bool> Dot for Vpdpwssd<EVEX> {
    type Simd = Avx2;
    const FORMAT: Format = Vpmaddwd::<false, 2>::FORMAT;

    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: the CPU has AVX2 and this form of VNNI.
        unsafe { Vpdpbusd::<false, EVEX>::enter(work) }
    }

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[__m256i; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: the CPU has `Self`, and `inputs` and `weights` each have one step.
        unsafe {
            unroll!(ROWS, |row| unroll!(VECTORS, |vector| {
                let sum = sums[row][vector];
                let input = _mm256_set1_epi32(load(inputs[row], 0));
                let pairs = load(weights, vector);
                sums[row][vector] = if EVEX {
                    _mm256_dpwssd_epi32(sum, input, pairs)
                } else {
                    _mm256_dpwssd_avx_epi32(sum, input, pairs)
                };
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
