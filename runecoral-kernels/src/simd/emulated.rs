//! The integer traits on plain arrays, so that tests cover every width and format on any CPU.

use std::{array::from_fn, ops::RangeInclusive};

use crate::multiplier::{Multiplier, doubling_high_product};
use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::int::{Clamp, IntSimd, SMALL_RESULT, load};
use crate::simd::proof::Simd;

#[derive(Clone, Copy)]
pub struct Emulated<const LANES: usize>;

impl<const LANES: usize> Simd for Emulated<LANES> {
    const LANES: usize = LANES;

    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
}

impl<const LANES: usize> IntSimd for Emulated<LANES> {
    const EXPONENTS: RangeInclusive<i32> = -14..=0;
    const FACTOR_VECTORS: usize = 2;
    const FUSES: bool = LANES == 4;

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
        factors[LANES + lane] = multiplier.exponent;
    }

    #[inline(never)]
    unsafe fn rescale<const RECTIFIED: bool>(
        sums: [i32; LANES],
        factors: *const [i32; LANES],
    ) -> [i32; LANES] {
        // SAFETY: `factors` has two vectors.
        unsafe {
            let [mantissas, exponents]: [[i32; LANES]; 2] = load(factors, 0);
            from_fn(|lane| {
                Multiplier {
                    mantissa: mantissas[lane],
                    exponent: exponents[lane],
                }
                .apply(sums[lane])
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

/// The formats of the real instruction sets, in pairs of dense and depthwise.
const FORMATS: [Format; 8] = [
    Format {
        input: Staged::U8,
        weight_size: 1,
        depth: 4,
        adjacent: 4,
        depthwise: false,
    },
    Format {
        input: Staged::U8,
        weight_size: 1,
        depth: 4,
        adjacent: 4,
        depthwise: true,
    },
    Format {
        input: Staged::I8,
        weight_size: 1,
        depth: 8,
        adjacent: 8,
        depthwise: false,
    },
    Format {
        input: Staged::U16,
        weight_size: 2,
        depth: 2,
        adjacent: 2,
        depthwise: true,
    },
    Format {
        input: Staged::U16,
        weight_size: 2,
        depth: 4,
        adjacent: 1,
        depthwise: false,
    },
    Format {
        input: Staged::U16,
        weight_size: 2,
        depth: 1,
        adjacent: 1,
        depthwise: true,
    },
    Format {
        input: Staged::I8,
        weight_size: 1,
        depth: 4,
        adjacent: 2,
        depthwise: false,
    },
    Format {
        input: Staged::I8,
        weight_size: 1,
        depth: 1,
        adjacent: 1,
        depthwise: true,
    },
];

/// Products in one of the [`FORMATS`], straight from its definition.
pub struct EmulatedDot<const LANES: usize, const FORMAT: usize>;

impl<const LANES: usize, const FORMAT: usize> Dot for EmulatedDot<LANES, FORMAT> {
    type Simd = Emulated<LANES>;
    const FORMAT: Format = FORMATS[FORMAT];

    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[[i32; LANES]; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    ) {
        // SAFETY: `inputs` and `weights` each have one step.
        unsafe {
            for (sums, input) in sums.iter_mut().zip(inputs) {
                add_products(Self::FORMAT, sums.as_flattened_mut(), input, weights);
            }
        }
    }

    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8) {
        // SAFETY: each row has `4 * LANES` bytes, and `to` has room for their staged form.
        unsafe {
            let count = Self::FORMAT.interleaved();
            for index in 0..4 * LANES * count {
                let byte = load::<u8, _>(rows[index % count], index / count) ^ flip;
                match Self::FORMAT.input {
                    Staged::U16 => to.cast::<u16>().add(index).write_unaligned(byte.into()),
                    Staged::U8 | Staged::I8 => to.add(index).write(byte),
                }
            }
        }
    }
}

/// # Safety
/// `inputs` and `weights` must be readable for one step of `format`, as wide as `sums`.
#[inline(never)]
unsafe fn add_products(format: Format, sums: &mut [i32], inputs: *const u8, weights: *const u8) {
    // SAFETY: every index lies within one step.
    unsafe {
        let Format {
            depth, adjacent, ..
        } = format;
        for element in 0..depth {
            let first = element / adjacent * sums.len() * adjacent + element % adjacent;
            for (column, sum) in sums.iter_mut().enumerate() {
                let at = if format.depthwise {
                    column * depth + element
                } else {
                    element
                };
                let input: i32 = match format.input {
                    Staged::U8 => load::<u8, _>(inputs, at).into(),
                    Staged::I8 => load::<i8, _>(inputs, at).into(),
                    Staged::U16 => load::<i16, _>(inputs, at).into(),
                };
                let at = first + column * adjacent;
                let weight = if format.weight_size == 1 {
                    let byte: i8 = load(weights, at);
                    assert!(byte >= format.lowest_byte_weight());
                    byte.into()
                } else {
                    load::<i16, _>(weights, at)
                };
                *sum = sum.wrapping_add(input * i32::from(weight));
            }
        }
    }
}
