//! Vectors of `i32`, and their requantization to bytes.

use std::{ops::RangeInclusive, slice};

use crate::multiplier::Multiplier;
use crate::simd::proof::{MAX_LANES, Simd};

/// The magnitude below which a result fits 16 bits, with any zero point added.
pub const SMALL_RESULT: i32 = 32_000;

/// The magnitude below which adding a sum to the bits of [`NO_FRACTION`] adds it to that float.
pub const SMALL_SUM: i32 = 1 << 22;
/// Floats within [`SMALL_SUM`] of this are whole numbers. Its low 16 bits are zero.
pub const NO_FRACTION: f32 = 12_582_912.0;

/// Vectors of `i32`. Arithmetic wraps.
///
/// Every unsafe method needs a CPU that has the instruction set. Those that need more say so. No
/// pointer has to be aligned, except to the `f64` of [`rescale_real`](Self::rescale_real).
pub trait IntSimd: Simd {
    /// Whether [`store`](Self::store) can write part of a quarter.
    const MASKED_STORES: bool = false;
    /// The exponents of the multipliers that [`rescale`](Self::rescale) takes.
    const EXPONENTS: RangeInclusive<i32>;
    /// Vectors of constants that [`rescale`](Self::rescale) reads.
    const FACTOR_VECTORS: usize;
    /// Whether it has the methods for results that fit 16 bits:
    /// [`mul_add_floats`](Self::mul_add_floats), [`narrow_halves`](Self::narrow_halves) and
    /// [`narrow_small_to_even`](Self::narrow_small_to_even).
    const FUSES: bool = false;

    /// [`LANES`](Simd::LANES) integers.
    type Vector: Copy;

    unsafe fn splat(value: i32) -> Self::Vector;
    unsafe fn add(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn sub(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Takes each lane as two `i16`.
    unsafe fn add_halves(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Takes each lane as two `i16`.
    unsafe fn sub_halves(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn mul(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    unsafe fn and(a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Counts are below 32.
    unsafe fn shift_left(a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    /// Keeps the sign. Counts are below 32.
    unsafe fn shift_right(a: Self::Vector, counts: Self::Vector) -> Self::Vector;
    /// [`doubling_high_product`](crate::multiplier::doubling_high_product), for mantissas that are
    /// not negative.
    unsafe fn high_product(a: Self::Vector, mantissas: Self::Vector) -> Self::Vector;

    /// Multiplies `sums` in `f32` by the floats whose bits are `scales`, and rounds halves to even.
    /// The results must fit.
    unsafe fn rescale_to_even(sums: Self::Vector, scales: Self::Vector) -> Self::Vector;

    /// The magnitude of sums below which [`rescale`](Self::rescale) is exact, for one of its
    /// exponents.
    fn exact_sum_bound(_exponent: i32) -> i64 {
        i64::MAX
    }

    /// Writes one lane's constants for [`rescale`](Self::rescale).
    fn write_factor(multiplier: Multiplier, lane: usize, factors: &mut [i32]);

    /// Extends one vector's bytes to four vectors.
    ///
    /// # Safety
    /// `bytes` must be readable for `4 * LANES` bytes.
    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [Self::Vector; 4];

    /// The products of a vector's bytes from each of two `operands`, less their `zero_points`,
    /// which are values of their type.
    ///
    /// # Safety
    /// Each operand must be readable for `4 * LANES` bytes.
    #[inline(always)]
    unsafe fn centred_products<const SIGNED: bool>(
        operands: [*const u8; 2],
        zero_points: [i32; 2],
    ) -> [Self::Vector; 4] {
        // SAFETY: the CPU has the instruction set, and each operand has a vector's bytes.
        unsafe {
            let mut products = Self::widen::<SIGNED>(operands[0]);
            let right = Self::widen::<SIGNED>(operands[1]);
            for index in 0..4 {
                products[index] = Self::mul(
                    Self::add(products[index], Self::splat(-zero_points[0])),
                    Self::add(right[index], Self::splat(-zero_points[1])),
                );
            }
            products
        }
    }

    /// Like [`narrow`](Self::narrow) for `values` that are first shifted right by 16 to 31 bits.
    #[inline(always)]
    unsafe fn shift_and_narrow(
        mut values: [Self::Vector; 4],
        shift: i32,
        clamp: &Clamp,
    ) -> Self::Vector {
        // SAFETY: the CPU has the instruction set.
        unsafe {
            for index in 0..4 {
                values[index] = Self::shift_right(values[index], Self::splat(shift));
            }
            Self::narrow::<false>(values, clamp)
        }
    }

    /// The quickest form of [`Multiplier::apply`]. It may round the magnitude and restore the sign,
    /// and results beyond ±255 need only stay beyond. If `RECTIFIED`, negative results need
    /// only not be positive.
    ///
    /// # Safety
    /// `factors` must be readable for [`FACTOR_VECTORS`](Self::FACTOR_VECTORS) vectors.
    unsafe fn rescale<const RECTIFIED: bool>(
        sums: Self::Vector,
        factors: *const Self::Vector,
    ) -> Self::Vector;

    /// [`rescale_real`], with a factor for each lane.
    ///
    /// # Safety
    /// `factors` must be aligned, and readable for `LANES` numbers.
    #[inline(always)]
    unsafe fn rescale_real(sums: Self::Vector, factors: *const f64) -> Self::Vector {
        let mut lanes = [0; MAX_LANES];
        // SAFETY: `lanes` holds any vector, and `factors` has `LANES` aligned numbers.
        unsafe {
            lanes
                .as_mut_ptr()
                .cast::<Self::Vector>()
                .write_unaligned(sums);
            let factors = slice::from_raw_parts(factors, Self::LANES);
            rescale_real(&mut lanes[..Self::LANES], factors);
            load(lanes.as_ptr(), 0)
        }
    }

    /// Asks for a cache line, where the multiply-adds leave time for that. Any address will do.
    #[inline(always)]
    unsafe fn prefetch(_address: *const u8) {}

    /// Adds the zero point, clamps, and packs four vectors in order into the bytes of one.
    /// `RECTIFIED` promises that the lower bound is the zero point.
    unsafe fn narrow<const RECTIFIED: bool>(
        values: [Self::Vector; 4],
        clamp: &Clamp,
    ) -> Self::Vector;

    /// Like [`rescale`](Self::rescale), but may leave some of the work to
    /// [`finish_narrowing`](Self::finish_narrowing), which alone can read the result.
    ///
    /// # Safety
    /// `factors` must be readable for [`FACTOR_VECTORS`](Self::FACTOR_VECTORS) vectors.
    #[inline(always)]
    unsafe fn start_rescaling<const RECTIFIED: bool>(
        sums: Self::Vector,
        factors: *const Self::Vector,
    ) -> Self::Vector {
        // SAFETY: the CPU has the instruction set, and `factors` has its vectors.
        unsafe { Self::rescale::<RECTIFIED>(sums, factors) }
    }

    /// Like [`narrow`](Self::narrow), for results of [`start_rescaling`](Self::start_rescaling).
    #[inline(always)]
    unsafe fn finish_narrowing<const RECTIFIED: bool>(
        values: [Self::Vector; 4],
        clamp: &Clamp,
    ) -> Self::Vector {
        // SAFETY: the CPU has the instruction set.
        unsafe { Self::narrow::<RECTIFIED>(values, clamp) }
    }

    /// `values * scales + addends`, rounded once. All are the bits of floats.
    ///
    /// # Safety
    /// `addends` must be aligned and readable.
    #[inline(always)]
    unsafe fn mul_add_floats(
        _values: Self::Vector,
        _scales: Self::Vector,
        _addends: *const Self::Vector,
    ) -> Self::Vector {
        unreachable!("nothing is packed for it")
    }

    /// Saturates the signed low half of each lane to a byte, and packs four vectors in order.
    #[inline(always)]
    unsafe fn narrow_halves<const SIGNED: bool>(_values: [Self::Vector; 4]) -> Self::Vector {
        unreachable!("nothing is packed for it")
    }

    /// [`rescale_to_even`](Self::rescale_to_even) and then [`narrow`](Self::narrow), for results
    /// within [`SMALL_RESULT`] of sums within [`SMALL_SUM`], to which the bits of [`NO_FRACTION`]
    /// have been added.
    #[inline(always)]
    unsafe fn narrow_small_to_even(
        _sums: [Self::Vector; 4],
        _scales: [Self::Vector; 4],
        _clamp: &Clamp,
    ) -> Self::Vector {
        unreachable!("nothing is packed for it")
    }

    /// Stores `len` bytes from `count` quarters of a vector, starting with quarter `first`.
    ///
    /// # Safety
    /// `first` must be a multiple of `count`, and their sum at most 4. `to` must be writable for
    /// `len` bytes. `len` must be `count * LANES`, or with [`MASKED_STORES`](Self::MASKED_STORES)
    /// from 1 to that.
    #[inline(always)]
    unsafe fn store(bytes: Self::Vector, first: usize, count: usize, _len: usize, to: *mut u8) {
        // SAFETY: the quarters lie within the vector, and `to` is writable for all of them.
        unsafe {
            let from = (&raw const bytes).cast::<u8>().add(first * Self::LANES);
            to.copy_from_nonoverlapping(from, count * Self::LANES);
        }
    }
}

/// What [`IntSimd::narrow`] computes: `lowest + clamp(value + lift, 0, span)`. Each field is a
/// pattern that fills 32 bits.
#[derive(Debug, Clone, Copy, Default)]
pub struct Clamp {
    /// Two `i16`.
    pub lift: i32,
    /// Four `u8`.
    pub span: i32,
    /// Four bytes.
    pub lowest: i32,
}

impl Clamp {
    /// All three are values of one 8-bit type, and `min` is at most `max`.
    pub fn new(zero_point: i32, min: i32, max: i32) -> Clamp {
        let bytes = |value: i32| i32::from_ne_bytes([value as u8; 4]);
        Clamp {
            lift: bytemuck::cast([(zero_point - min) as i16; 2]),
            span: bytes(max - min),
            lowest: bytes(min),
        }
    }

    /// Whether the lower bound is the zero point, as after a ReLU.
    #[inline]
    pub fn rectifies(&self) -> bool {
        self.lift == 0
    }

    /// Whether the bounds are those of the type.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.span == -1
    }
}

/// Multiplies `sums` by finite `factors` and rounds halves away from zero. Results beyond a byte's
/// reach are cut short.
#[inline(always)]
fn rescale_real(sums: &mut [i32], factors: &[f64]) {
    for (sum, factor) in sums.iter_mut().zip(factors) {
        let product = f64::from(*sum) * factor;
        let bounded = if product.abs() < 512.0 {
            product
        } else {
            512f64.copysign(product)
        };
        // SAFETY: the value is a number no larger than 513. Adding just under a half and truncating
        // rounds it exactly.
        *sum = unsafe { (bounded + 0.5f64.next_down().copysign(product)).to_int_unchecked() };
    }
}

/// Reads a `T` at `index` times its size from `base`, which need not be aligned.
///
/// # Safety
/// `base` must be readable for `index + 1` values of `T`, and the last must be a valid `T`.
#[inline(always)]
pub unsafe fn load<T: Copy, P>(base: *const P, index: usize) -> T {
    /// One load from the start, where `read_unaligned` is a copy for the compiler to remove.
    #[repr(C, packed)]
    struct Unaligned<T>(T);
    // SAFETY: `base` is readable up to and including the value at `index`.
    unsafe { (*base.cast::<Unaligned<T>>().add(index)).0 }
}
