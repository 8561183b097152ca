//! Every format of multiply-add on plain arrays, so that tests cover them all on any CPU.

use crate::simd::arrays::Arrays;
use crate::simd::dot::{Dot, Format, Staged};
use crate::simd::int::load;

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
    type Simd = Arrays<LANES>;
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
