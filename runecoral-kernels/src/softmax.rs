//! The softmax of 8-bit values, in the fixed point of `docs/numerics.md`.

use crate::fixed::{exp_of_negative, reciprocal};
use crate::isa::Cpu;
use crate::multiplier::Multiplier;
use crate::scratch::{bytes, take};
use crate::simd::dispatch::vectorize;

const LANES: usize = 16;
/// Rows whose sums are inverted together.
const BLOCK_ROWS: usize = 32;
const BLOCK_LEN: usize = 4096;
/// So many terms cannot overflow a `u32`.
const SAFE_TERMS: usize = 4096;

/// The tables for one input scale.
#[derive(Debug, Clone)]
pub struct Softmax {
    /// For each distance of a value below the largest of its row, in Q5.26; the lowest `i32` if
    /// out of range.
    pub exponents: [i32; 256],
    /// Their powers of `e`, in Q0.31.
    pub powers: [i32; 256],
}

impl Softmax {
    /// `scale` is that of the input, times beta.
    pub fn new(scale: f64) -> Softmax {
        let factor = Multiplier::new((scale * f64::from(1 << 26)).min(i32::MAX.into()));
        let radius = (31 << 26) >> factor.exponent.max(0);
        let exponents = std::array::from_fn(|distance| match distance as i32 {
            near if near <= radius => factor.apply(-near),
            _ => i32::MIN,
        });
        Softmax {
            exponents,
            powers: exponents.map(|exponent| {
                if exponent == i32::MIN {
                    0
                } else {
                    exp_of_negative(exponent)
                }
            }),
        }
    }

    /// What a power adds to its row's sum, in Q12.19.
    #[inline(always)]
    pub fn term(power: i32) -> u32 {
        (power as u32 + (1 << 11)) >> 12
    }

    fn block_len(len: usize) -> usize {
        (BLOCK_LEN / len.max(1)).clamp(1, BLOCK_ROWS) * len
    }

    /// Bytes of scratch memory for rows of `len`.
    pub fn scratch_len(len: usize) -> usize {
        bytes::<i32>(Softmax::block_len(len)).saturating_add(bytes::<u8>(Softmax::block_len(len)))
    }

    /// Computes rows of `len` values, whose bytes are in order once exclusive-ored with `flip`.
    /// `encode` gets each share in units of the least bit of a `T`, from 0 to all ones.
    #[allow(clippy::too_many_arguments)]
    pub fn run<T>(
        &self,
        cpu: Cpu,
        len: usize,
        flip: u8,
        input: &[u8],
        output: &mut [T],
        mut scratch: &mut [u8],
        encode: impl Fn(u32) -> T + Copy,
    ) {
        let block_len = Softmax::block_len(len);
        let bits = 8 * size_of::<T>() as u32;
        let powers = take::<i32>(&mut scratch, block_len);
        let distances = take::<u8>(&mut scratch, block_len);
        vectorize(
            cpu,
            #[inline(always)]
            move || {
                for (values, results) in input.chunks(block_len).zip(output.chunks_mut(block_len)) {
                    for (values, distances) in values
                        .chunks_exact(len)
                        .zip(distances.chunks_exact_mut(len))
                    {
                        let largest = fold_lanes(values, 0, |value| value ^ flip, u8::max);
                        map_lanes(values, distances, |value| {
                            largest.wrapping_sub(value ^ flip)
                        });
                    }
                    self.look_up(&distances[..values.len()], powers);
                    let mut sums = [1 << 19; BLOCK_ROWS];
                    for (powers, sum) in powers[..values.len()].chunks_exact(len).zip(&mut sums) {
                        *sum = 0;
                        for part in powers.chunks(SAFE_TERMS) {
                            let terms = fold_lanes(part, 0, Softmax::term, u32::wrapping_add);
                            *sum = u32::saturating_add(*sum, terms).min(i32::MAX as u32);
                        }
                    }
                    let mut inverses = [0; BLOCK_ROWS];
                    let mut shifts = [0; BLOCK_ROWS];
                    for row in 0..BLOCK_ROWS {
                        (inverses[row], shifts[row]) = reciprocal(sums[row]);
                    }
                    for (row, (powers, results)) in powers
                        .chunks_exact(len)
                        .zip(results.chunks_exact_mut(len))
                        .enumerate()
                    {
                        // Nothing is negative, so both roundings are one addition. Only the
                        // product's upper half is shifted, in lanes of 32 bits.
                        let mut inverse = u64::from(inverses[row] as u32);
                        let mut shift = shifts[row] + 11 - bits;
                        if shift >= 31 {
                            inverse = 0;
                            shift = 0;
                        }
                        let share = move |power: i32| {
                            let product = u64::from(power as u32) * inverse + (1 << 30);
                            let upper = (product >> 32) as u32 + (1 << shift >> 1);
                            encode((upper >> shift).min((1 << bits) - 1))
                        };
                        map_lanes(powers, results, share);
                    }
                }
            },
        );
    }

    /// Plain loads are quicker than any vector form, which the compiler would try if this were
    /// inlined.
    #[inline(never)]
    fn look_up(&self, distances: &[u8], powers: &mut [i32]) {
        for (power, &distance) in powers.iter_mut().zip(distances) {
            *power = self.powers[usize::from(distance)];
        }
    }
}

/// Combines a function of each element, a vector at a time.
#[inline(always)]
fn fold_lanes<T: Copy, U: Copy>(
    row: &[T],
    neutral: U,
    map: impl Fn(T) -> U,
    combine: impl Fn(U, U) -> U,
) -> U {
    let (groups, rest) = row.as_chunks::<LANES>();
    let mut lanes = [neutral; LANES];
    for group in groups {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], map(group[lane]));
        }
    }
    let whole = if groups.is_empty() {
        neutral
    } else {
        lanes.into_iter().fold(neutral, &combine)
    };
    rest.iter()
        .fold(whole, |total, &element| combine(total, map(element)))
}

/// Maps a row to one as long, a vector at a time. The last vector overlaps the one before.
#[inline(always)]
fn map_lanes<T: Copy, U>(from: &[T], to: &mut [U], map: impl Fn(T) -> U) {
    let Some(last) = from.len().checked_sub(LANES) else {
        for (to, &from) in to.iter_mut().zip(from) {
            *to = map(from);
        }
        return;
    };
    let mut done = 0;
    while done < from.len() {
        let group: [T; LANES] = from[done.min(last)..].as_chunks().0[0];
        let to = &mut to[done.min(last)..][..LANES];
        for lane in 0..LANES {
            to[lane] = map(group[lane]);
        }
        done += LANES;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Aligned, doubling_high_product, shift_right_rounded};

    proptest! {
        #[test]
        fn it_matches_the_definition(
            len in 1..70usize,
            rows in 1..70usize,
            scale in 0.001..2.0,
            seed: u32,
        ) {
            let values: Vec<u8> = (0..(len * rows) as u32)
                .map(|at| ((at * at).wrapping_add(seed).wrapping_mul(2654435761) >> 24) as u8)
                .collect();
            let softmax = Softmax::new(scale);
            let mut expected = Vec::new();
            for row in values.chunks(len) {
                let powers = row
                    .iter()
                    .map(|value| softmax.powers[usize::from(row.iter().max().unwrap() - value)]);
                let (inverse, bits) = reciprocal(
                    powers
                        .clone()
                        .map(|power| shift_right_rounded(power, 12) as u32)
                        .sum(),
                );
                expected.extend(powers.map(|power| {
                    shift_right_rounded(doubling_high_product(inverse, power), bits + 4).min(255)
                        as u8
                }));
            }
            for cpu in Cpu::available() {
                let mut results = vec![0; values.len()];
                let mut scratch = Aligned::<f32>::zeroed(Softmax::scratch_len(len));
                softmax.run(
                    cpu,
                    len,
                    0,
                    &values,
                    &mut results,
                    bytemuck::cast_slice_mut(&mut scratch),
                    |share| share as u8,
                );
                prop_assert_eq!(&results, &expected);
            }
        }
    }
}
