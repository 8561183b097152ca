//! Bilinear resizing, in the arithmetic of `docs/numerics.md`.

use std::ops::{Add, Mul};

use bytemuck::Pod;

use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::scratch::{bytes, take};
use crate::simd::dispatch::vectorize;

/// Channels that are computed at once. Rows have this much slack, so that no pixel needs a partial
/// group.
const GROUP: usize = 16;
/// Output elements below which waking other threads costs more than it saves.
const PARALLEL_THRESHOLD: usize = 100_000;

/// Where output pixels lie among the input's.
#[derive(Debug, Clone, Copy)]
pub struct Sampling {
    /// The outermost pixels of both images coincide.
    pub align_corners: bool,
    /// A pixel lies in the middle of its square, not at its corner.
    pub half_pixel_centers: bool,
}

impl Sampling {
    /// The lengths of the input and of the output whose ratio is the step.
    pub fn spans(self, input: usize, output: usize) -> (usize, usize) {
        let trim = usize::from(self.align_corners && output > 1);
        (input - trim, output - trim)
    }
}

/// The numbers that a [`Bilinear`] interpolates in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Interpolation {
    /// For `f32` and `u8`.
    Float,
    /// For `i8` and `i16`, with ten fraction bits.
    FixedPoint,
}

/// The two neighbours of an output position, and their weights in both number systems.
#[derive(Debug, Clone, Copy)]
struct Neighbours {
    at: [usize; 2],
    weights: [f32; 2],
    fixed_weights: [i32; 2],
}

fn neighbours(
    input: usize,
    output: usize,
    sampling: Sampling,
    interpolation: Interpolation,
) -> Vec<Neighbours> {
    let (from, to) = sampling.spans(input, output);
    let half = sampling.half_pixel_centers;
    let inside = |at: i64| at.clamp(0, input as i64 - 1) as usize;
    let real = |index: usize| {
        let step = from as f32 / to as f32;
        let position = if half {
            (index as f32 + 0.5) * step - 0.5
        } else {
            index as f32 * step
        };
        let at = [position.floor(), position.ceil()].map(|at| inside(at as i64));
        // Only an absurd size or sampling lands further from the edge.
        let beyond = (position - at[0] as f32).clamp(-1.0, 2.0);
        Neighbours {
            at,
            weights: [1.0 - beyond, beyond],
            fixed_weights: [0; 2],
        }
    };
    let fixed = |index: usize| {
        let step = (1024 * from as i64 + to as i64 / 2) / to as i64;
        let position = index as i64 * step + if half { step / 2 - 512 } else { 0 };
        let at = [position / 1024, (position + 1023) / 1024].map(inside);
        // At an edge both neighbours are one pixel, so the split of the weight does not matter.
        let beyond = (position - 1024 * at[0] as i64).clamp(0, 1024) as i32;
        Neighbours {
            at,
            weights: [0.0; 2],
            fixed_weights: [1024 - beyond, beyond],
        }
    };
    (0..output)
        .map(|index| match interpolation {
            Interpolation::Float => real(index),
            Interpolation::FixedPoint => fixed(index),
        })
        .collect()
}

/// A resize of images of one shape.
#[derive(Debug)]
pub struct Bilinear {
    cpu: Cpu,
    /// Height, width and channels of the input.
    shape: [usize; 3],
    rows: Vec<Neighbours>,
    columns: Vec<Neighbours>,
    /// The lengths of the runs of columns that have the same neighbours.
    runs: Vec<usize>,
}

impl Bilinear {
    /// Resizes images of `shape`, which has no zeros, to `size`.
    pub fn new(
        cpu: Cpu,
        shape: [usize; 3],
        size: [usize; 2],
        sampling: Sampling,
        interpolation: Interpolation,
    ) -> Bilinear {
        assert!(!shape.contains(&0), "the image is empty");
        let [rows, columns] =
            [0, 1].map(|axis| neighbours(shape[axis], size[axis], sampling, interpolation));
        let runs = columns
            .chunk_by(|a, b| a.at == b.at)
            .map(<[_]>::len)
            .collect();
        Bilinear {
            cpu,
            shape,
            rows,
            columns,
            runs,
        }
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        bytes::<i64>(self.shape[1] * self.shape[2] + GROUP).saturating_mul(2 * threads)
    }

    /// Computes as many images as `output` holds.
    pub fn run_f32(
        &self,
        input: &[f32],
        output: &mut [f32],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let weights = |neighbours: &Neighbours| neighbours.weights;
        let narrow = |sum| sum;
        self.run::<f32, f32, true>(input, output, scratch, pool, weights, narrow);
    }

    /// Computes as many images as `output` holds.
    pub fn run_u8(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        let weights = |neighbours: &Neighbours| neighbours.weights;
        let narrow = |sum: f32| {
            // SAFETY: four bytes times finite weights between -2 and 4 add up to far less than an
            // `i32` holds.
            unsafe { (sum + 0.5).to_int_unchecked::<i32>() as u8 }
        };
        self.run::<u8, f32, false>(input, output, scratch, pool, weights, narrow);
    }

    /// Computes as many images as `output` holds.
    pub fn run_i8(&self, input: &[i8], output: &mut [i8], scratch: &mut [u8], pool: &ThreadPool) {
        let weights = |neighbours: &Neighbours| neighbours.fixed_weights;
        let narrow = |sum: i32| ((sum + (1 << 19) + (sum >> 31)) >> 20) as i8;
        self.run::<i8, i32, true>(input, output, scratch, pool, weights, narrow);
    }

    /// Computes as many images as `output` holds.
    pub fn run_i16(
        &self,
        input: &[i16],
        output: &mut [i16],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let weights = |neighbours: &Neighbours| neighbours.fixed_weights.map(i64::from);
        let narrow = |sum: i64| ((sum + (1 << 19) + (sum >> 63)) >> 20) as i16;
        self.run::<i16, i64, true>(input, output, scratch, pool, weights, narrow);
    }

    /// Unless `SEPARABLE`, the four products are added one by one, since the order of rounding
    /// shows in the result.
    fn run<
        T: Pod + Send + Sync,
        S: Pod + From<T> + Add<Output = S> + Mul<Output = S>,
        const SEPARABLE: bool,
    >(
        &self,
        input: &[T],
        output: &mut [T],
        scratch: &mut [u8],
        pool: &ThreadPool,
        weights: impl Fn(&Neighbours) -> [S; 2] + Copy + Sync,
        narrow: impl Fn(S) -> T + Copy + Sync,
    ) {
        let [height, width, channels] = self.shape;
        let row_len = width * channels;
        let line_len = self.columns.len() * channels;
        if output.is_empty() {
            return;
        }
        let parts = if output.len() < PARALLEL_THRESHOLD {
            1
        } else {
            pool.threads()
        };
        let lines = (output.len() / line_len).div_ceil(parts);
        pool.for_each(
            output.chunks_mut(lines * line_len).enumerate(),
            scratch,
            |(part, output), mut scratch| {
                let upper = take::<S>(&mut scratch, row_len + GROUP);
                let lower = take::<S>(&mut scratch, row_len + GROUP);
                upper[row_len..].fill(S::zeroed());
                lower[row_len..].fill(S::zeroed());
                vectorize(
                    self.cpu,
                    #[inline(always)]
                    move || {
                        for (line, output) in
                            (part * lines..).zip(output.chunks_exact_mut(line_len))
                        {
                            let image = line / self.rows.len();
                            let y = &self.rows[line % self.rows.len()];
                            let source = |side: usize| {
                                &input[(image * height + y.at[side]) * row_len..][..row_len]
                            };
                            let [up, down] = weights(y);
                            let pairs = source(0).iter().zip(source(1));
                            for ((upper, lower), (&above, &below)) in
                                upper.iter_mut().zip(&mut *lower).zip(pairs)
                            {
                                if SEPARABLE {
                                    *upper = S::from(above) * up + S::from(below) * down;
                                } else {
                                    *upper = S::from(above) * up;
                                    *lower = S::from(below) * down;
                                }
                            }
                            // A pixel's last group overhangs the next pixel, whose first group must
                            // be written later.
                            for first in (0..channels).step_by(GROUP).rev() {
                                let rows = [&upper[first..], &lower[first..]];
                                let output = &mut output[first..];
                                self.across::<T, S, SEPARABLE>(rows, output, weights, narrow);
                            }
                        }
                    },
                );
            },
        );
    }

    /// Computes one group of channels for each pixel of a line, from two weighted rows or from
    /// their sum in the first.
    #[inline(always)]
    fn across<T: Pod, S: Pod + Add<Output = S> + Mul<Output = S>, const SEPARABLE: bool>(
        &self,
        [upper, lower]: [&[S]; 2],
        output: &mut [T],
        weights: impl Fn(&Neighbours) -> [S; 2],
        narrow: impl Fn(S) -> T,
    ) {
        let channels = self.shape[2];
        let mut at = 0;
        let mut columns = &self.columns[..];
        let group = |row: &[S], pixel: usize| -> [S; GROUP] {
            row[pixel * channels..][..GROUP].as_chunks().0[0]
        };
        for &len in &self.runs {
            let run = columns.split_off(..len).unwrap_or_default();
            let [a, b] = run[0].at;
            let top_left = group(upper, a);
            let top_right = group(upper, b);
            let low_left = if SEPARABLE { top_left } else { group(lower, a) };
            let low_right = if SEPARABLE {
                top_right
            } else {
                group(lower, b)
            };
            for x in run {
                let [left, right] = weights(x);
                let mut results = [T::zeroed(); GROUP];
                for lane in 0..GROUP {
                    results[lane] = narrow(if SEPARABLE {
                        top_left[lane] * left + top_right[lane] * right
                    } else {
                        top_left[lane] * left
                            + low_left[lane] * left
                            + top_right[lane] * right
                            + low_right[lane] * right
                    });
                }
                match output[at..].first_chunk_mut() {
                    Some(whole) => *whole = results,
                    None => store_start(results, &mut output[at..]),
                }
                at += channels;
            }
        }
    }
}

/// Kept apart, so that the usual store does not become a call to `memcpy` as well.
#[cold]
#[inline(never)]
fn store_start<T: Copy>(results: [T; GROUP], to: &mut [T]) {
    to.copy_from_slice(&results[..to.len()]);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Aligned;

    proptest! {
        #[test]
        fn it_matches_a_plain_loop(
            shape in [1..6usize, 1..6usize, 1..40usize],
            size in [1..12usize, 1..12usize],
            mode in 0..3,
            seed: u32,
        ) {
            let sampling = Sampling {
                align_corners: mode == 1,
                half_pixel_centers: mode == 2,
            };
            let [_, width, channels] = shape;
            let input: Vec<u8> = (0..shape.iter().product::<usize>() as u32)
                .map(|at| ((at * at).wrapping_add(seed).wrapping_mul(2654435761) >> 24) as u8)
                .collect();
            for (cpu, is_signed) in Cpu::available().flat_map(|cpu| [(cpu, false), (cpu, true)]) {
                let resize = Bilinear::new(
                    cpu,
                    shape,
                    size,
                    sampling,
                    if is_signed {
                        Interpolation::FixedPoint
                    } else {
                        Interpolation::Float
                    },
                );
                let mut output = vec![0u8; size[0] * size[1] * channels];
                let mut scratch = Aligned::<f32>::zeroed(resize.scratch_len(1));
                let scratch = bytemuck::cast_slice_mut(&mut scratch);
                let pool = &ThreadPool::default();
                if is_signed {
                    let input = bytemuck::cast_slice(&input);
                    resize.run_i8(input, bytemuck::cast_slice_mut(&mut output), scratch, pool);
                } else {
                    resize.run_u8(&input, &mut output, scratch, pool);
                }
                for (at, &result) in output.iter().enumerate() {
                    let y = resize.rows[at / channels / size[1]];
                    let x = resize.columns[at / channels % size[1]];
                    let mut real = 0.0;
                    let mut fixed = 0;
                    for (down, across) in [(0, 0), (1, 0), (0, 1), (1, 1)] {
                        let value =
                            input[(y.at[down] * width + x.at[across]) * channels + at % channels];
                        real += f32::from(value) * y.weights[down] * x.weights[across];
                        fixed += i32::from(value as i8)
                            * y.fixed_weights[down]
                            * x.fixed_weights[across];
                    }
                    prop_assert_eq!(
                        result,
                        if is_signed {
                            crate::shift_right_rounded(fixed, 20) as u8
                        } else {
                            (real + 0.5) as u8
                        }
                    );
                }
            }
        }
    }
}
