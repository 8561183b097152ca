//! The integer traits on plain arrays, for architectures without vectors of their own here. Tests
//! also take them at every width.

use std::{array::from_fn, ops::RangeInclusive};

use crate::multiplier::{Multiplier, doubling_high_product};
use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::int::{Clamp, IntSimd, NO_FRACTION, SMALL_RESULT, SMALL_SUM, load};
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;

#[derive(Clone, Copy)]
pub struct Arrays<const LANES: usize>;

impl<const LANES: usize> Simd for Arrays<LANES> {
    const LANES: usize = LANES;

    #[inline(never)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}

impl<const LANES: usize> IntSimd for Arrays<LANES> {
    const EXPONENTS: RangeInclusive<i32> = -14..=-1;
    const FACTOR_VECTORS: usize = 2;
    /// Only to test that: most of these architectures have no fused multiply-add.
    const FUSES: bool = cfg!(test) && LANES == 4;

    type Vector = [i32; LANES];

    unsafe fn splat(value: i32) -> [i32; LANES] {
        [value; LANES]
    }

    unsafe fn widen<const SIGNED: bool>(bytes: *const u8) -> [[i32; LANES]; 4] {
        // SAFETY: `bytes` has four groups of `LANES`.
        unsafe {
            let value = |byte: u8| {
                if SIGNED {
                    i32::from(byte as i8)
                } else {
                    i32::from(byte)
                }
            };
            from_fn(|vector| load::<[u8; LANES], _>(bytes, vector).map(value))
        }
    }

    unsafe fn add(a: [i32; LANES], b: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| a[lane].wrapping_add(b[lane]))
    }

    unsafe fn sub(a: [i32; LANES], b: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| a[lane].wrapping_sub(b[lane]))
    }

    unsafe fn add_halves(a: [i32; LANES], b: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| by_halves(a[lane], b[lane], i16::wrapping_add))
    }

    unsafe fn sub_halves(a: [i32; LANES], b: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| by_halves(a[lane], b[lane], i16::wrapping_sub))
    }

    unsafe fn mul(a: [i32; LANES], b: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| a[lane].wrapping_mul(b[lane]))
    }

    unsafe fn rescale_to_even(sums: [i32; LANES], scales: [i32; LANES]) -> [i32; LANES] {
        let scales = scales.map(|bits| f32::from_bits(bits as u32));
        from_fn(|lane| (sums[lane] as f32 * scales[lane]).round_ties_even() as i32)
    }

    unsafe fn and(a: [i32; LANES], b: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| a[lane] & b[lane])
    }

    unsafe fn shift_left(a: [i32; LANES], counts: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| a[lane] << counts[lane])
    }

    unsafe fn shift_right(a: [i32; LANES], counts: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| a[lane] >> counts[lane])
    }

    unsafe fn high_product(a: [i32; LANES], mantissas: [i32; LANES]) -> [i32; LANES] {
        from_fn(|lane| doubling_high_product(a[lane], mantissas[lane]))
    }

    fn write_factor(multiplier: Multiplier, lane: usize, factors: &mut [i32]) {
        factors[lane] = multiplier.mantissa;
        factors[LANES + lane] = -multiplier.exponent - 1;
    }

    #[inline(never)]
    unsafe fn rescale<const RECTIFIED: bool>(
        sums: [i32; LANES],
        factors: *const [i32; LANES],
    ) -> [i32; LANES] {
        // SAFETY: `factors` has two vectors.
        unsafe {
            let [mantissas, shifts_but_one]: [[i32; LANES]; 2] = load(factors, 0);
            from_fn(|lane| {
                let product = i64::from(sums[lane]) * i64::from(mantissas[lane]);
                let high = ((product + (1 << 30)) >> 31) as i32;
                // Rounding just before the last bit is shifted out cannot overflow.
                (((high + (high >> 31)) >> shifts_but_one[lane]) + 1) >> 1
            })
        }
    }

    #[inline(never)]
    unsafe fn mul_add_floats(
        values: [i32; LANES],
        scales: [i32; LANES],
        addends: *const [i32; LANES],
    ) -> [i32; LANES] {
        // SAFETY: `addends` is readable.
        let operands = [values, scales, unsafe { *addends }];
        from_fn(|lane| {
            let [value, scale, addend] = operands.map(|bits| f32::from_bits(bits[lane] as u32));
            value.mul_add(scale, addend).to_bits() as i32
        })
    }

    #[inline(never)]
    unsafe fn narrow_halves<const SIGNED: bool>(values: [[i32; LANES]; 4]) -> [i32; LANES] {
        let lowest = if SIGNED { -128 } else { 0 };
        let halves = values.map(|vector| vector.map(|lane| i32::from(lane as i16)));
        // SAFETY: arrays need no instructions.
        unsafe { Self::narrow::<false>(halves, &Clamp::new(0, lowest, lowest + 255)) }
    }

    #[inline(never)]
    unsafe fn narrow_small_to_even(
        sums: [[i32; LANES]; 4],
        scales: [[i32; LANES]; 4],
        clamp: &Clamp,
    ) -> [i32; LANES] {
        // SAFETY: arrays need no instructions.
        unsafe {
            let offset = Self::splat(NO_FRACTION.to_bits() as i32);
            let sums = sums.map(|sums| Self::sub(sums, offset));
            assert!(sums.as_flattened().iter().all(|sum| sum.abs() < SMALL_SUM));
            let results = from_fn(|index| Self::rescale_to_even(sums[index], scales[index]));
            assert!(
                results
                    .as_flattened()
                    .iter()
                    .all(|result| result.abs() < SMALL_RESULT)
            );
            Self::narrow::<false>(results, clamp)
        }
    }

    #[inline(never)]
    unsafe fn narrow<const RECTIFIED: bool>(
        values: [[i32; LANES]; 4],
        clamp: &Clamp,
    ) -> [i32; LANES] {
        let byte = |value: i32| {
            let above_lowest = value
                .saturating_add((clamp.lift as i16).into())
                .clamp(0, clamp.span & 0xFF);
            (above_lowest as u8).wrapping_add(clamp.lowest as u8)
        };
        from_fn(|word| {
            i32::from_ne_bytes(from_fn(|index| {
                byte(values.as_flattened()[4 * word + index])
            }))
        })
    }
}

fn by_halves(a: i32, b: i32, combine: fn(i16, i16) -> i16) -> i32 {
    let [a, b]: [[i16; 2]; 2] = bytemuck::cast([a, b]);
    bytemuck::cast([combine(a[0], b[0]), combine(a[1], b[1])])
}

/// Products in ordinary registers, of bytes or else of `WIDE` numbers with 16 bits.
pub struct Products<const DEPTHWISE: bool, const WIDE: bool>;

impl<const DEPTHWISE: bool, const WIDE: bool> Products<DEPTHWISE, WIDE> {
    /// # Safety
    /// `numbers` must be readable up to and including the one at `index`.
    #[inline(always)]
    unsafe fn read(numbers: *const u8, index: usize) -> i32 {
        // SAFETY: `numbers` has that one.
        unsafe {
            if WIDE {
                load::<i16, _>(numbers, index).into()
            } else {
                load::<i8, _>(numbers, index).into()
            }
        }
    }
}

impl<const DEPTHWISE: bool, const WIDE: bool> Dot for Products<DEPTHWISE, WIDE> {
    type Simd = Arrays<4>;
    const FORMAT: Format = Format {
        input: if WIDE { Staged::U16 } else { Staged::I8 },
        weight_size: if WIDE { 2 } else { 1 },
        depth: if DEPTHWISE { 1 } else { 4 },
        adjacent: if DEPTHWISE { 1 } else { 4 },
        depthwise: DEPTHWISE,
    };

    #[inline(always)]
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[[i32; 4]; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        let depth = Self::FORMAT.depth;
        unroll!(VECTORS, |vector| for lane in 0..4 {
            let first = (4 * vector + lane) * depth;
            for element in 0..depth {
                let at = if DEPTHWISE { first } else { element };
                // SAFETY: `weights` has one step.
                let weight = unsafe { Self::read(weights, first + element) };
                for row in 0..ROWS {
                    // SAFETY: each input has one step.
                    let input = unsafe { Self::read(inputs[row], at) };
                    let sum = &mut sums[row][vector][lane];
                    *sum = sum.wrapping_add(input * weight);
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: the row has 16 bytes, and `to` has room for their staged form.
        unsafe {
            let words: [u32; 4] = load(rows[0], 0);
            let words = words.map(|word| word ^ u32::from_ne_bytes([flip; 4]));
            if WIDE {
                let bytes: [u8; 16] = bytemuck::cast(words);
                to.cast::<[u16; 16]>().write_unaligned(bytes.map(u16::from));
            } else {
                to.cast::<[u32; 4]>().write_unaligned(words);
            }
        }
    }
}
