//! Antialiased resizing of pictures with one to four bytes in a pixel.
//!
//! Video needs what general image libraries lack: rows with any stride, and no allocation after the
//! first frame.

use std::f64::consts::PI;

use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::proof::Simd;

/// The vertical pass keeps this many sums in registers.
const BLOCK: usize = 64;
/// The horizontal pass works on this many rows at once, one in each lane of a vector.
const BAND: usize = 8;
/// Weights are multiples of one over this. Sums of weighted bytes are then exact in an `f32`, fused
/// or not.
const WEIGHT_STEPS: f64 = 32768.0;
/// Above this many pixels the filter has two lobes in place of three, which is slightly softer and
/// a third less work.
const LARGE_PICTURE: usize = 1_500_000;

/// A Lanczos filter from one picture size to another. Every CPU gives the same bytes.
#[derive(Debug)]
pub struct Resampler {
    cpu: Cpu,
    channels: usize,
    rows: Vec<Taps>,
    columns: Vec<Taps>,
    /// One block of each source row under a band. Several target rows read each, so it is
    /// converted only once.
    staged: Vec<Line>,
    /// A band between the two passes: for each byte of a source row, its value in every row of the
    /// band.
    between: Vec<[f32; BAND]>,
}

#[derive(Debug, Clone)]
#[repr(align(64))]
struct Line([f32; BLOCK]);

/// The weights of the consecutive source pixels that make one target pixel.
#[derive(Debug)]
struct Taps {
    first: usize,
    weights: Vec<f32>,
}

impl Resampler {
    /// Sizes are `[width, height]`.
    ///
    /// # Panics
    ///
    /// Unless a pixel has 1 to 4 `channels`.
    pub fn new(cpu: Cpu, channels: usize, source: [usize; 2], target: [usize; 2]) -> Resampler {
        assert!((1..=4).contains(&channels), "a pixel has 1 to 4 channels");
        let lobes = if source[0].saturating_mul(source[1]) > LARGE_PICTURE {
            2.0
        } else {
            3.0
        };
        let rows: Vec<Taps> = taps(source[1], target[1], lobes).collect();
        Resampler {
            cpu,
            channels,
            staged: vec![Line([0.0; BLOCK]); rows.chunks(BAND).map(source_rows).max().unwrap_or(0)],
            rows,
            columns: taps(source[0], target[0], lobes).collect(),
            between: vec![[0.0; BAND]; channels * source[0]],
        }
    }

    /// Strides are the bytes from one row to the next.
    ///
    /// # Panics
    ///
    /// If either buffer is too short for its size and stride.
    pub fn run(
        &mut self,
        source: &[u8],
        source_stride: usize,
        target: &mut [u8],
        target_stride: usize,
    ) {
        // A band fills a 256-bit vector, and wider ones measure slower.
        dispatch!(
            self.cpu.narrowed(),
            |simd| self.run_fused(simd, source, source_stride, target, target_stride),
            |_| self.resize::<false>(source, source_stride, target, target_stride)
        );
    }

    fn run_fused<S: Simd>(
        &mut self,
        simd: S,
        source: &[u8],
        source_stride: usize,
        target: &mut [u8],
        target_stride: usize,
    ) {
        if const { S::LANES > BAND } {
            unreachable!("the vectors were narrowed");
        } else {
            simd.vectorize(
                #[inline(always)]
                || self.resize::<true>(source, source_stride, target, target_stride),
            );
        }
    }

    /// `FUSED` says that the CPU multiplies and adds in one instruction.
    #[inline(always)]
    fn resize<const FUSED: bool>(
        &mut self,
        source: &[u8],
        stride: usize,
        target: &mut [u8],
        target_stride: usize,
    ) {
        let Resampler {
            channels,
            rows,
            columns,
            staged,
            between,
            ..
        } = self;
        for (index, band) in rows.chunks(BAND).enumerate() {
            let staged = &mut staged[..source_rows(band)];
            for (block, between) in between.chunks_mut(BLOCK).enumerate() {
                for (y, line) in (band[0].first..).zip(staged.iter_mut()) {
                    let bytes = &source[y * stride + block * BLOCK..][..between.len()];
                    match <&[u8; BLOCK]>::try_from(bytes) {
                        Ok(whole) => widen(whole, line),
                        Err(_) => widen(bytes, line),
                    }
                }
                blend_rows::<FUSED>(staged, band, between);
            }
            let target = &mut target[index * BAND * target_stride..];
            let rows = band.len();
            match channels {
                1 => blend_columns::<1>(between, columns, rows, target, target_stride),
                2 => blend_columns::<2>(between, columns, rows, target, target_stride),
                3 => blend_columns::<3>(between, columns, rows, target, target_stride),
                _ => blend_columns::<4>(between, columns, rows, target, target_stride),
            }
        }
    }
}

fn source_rows(band: &[Taps]) -> usize {
    band.last()
        .map_or(0, |last| last.first + last.weights.len() - band[0].first)
}

fn taps(source: usize, target: usize, lobes: f64) -> impl Iterator<Item = Taps> {
    let sinc = |x: f64| {
        if x == 0.0 {
            1.0
        } else {
            (PI * x).sin() / (PI * x)
        }
    };
    let step = source as f64 / target as f64;
    // Shrinking widens the filter, so that every source pixel counts.
    let spread = step.max(1.0);
    (0..target).map(move |index| {
        let centre = (index as f64 + 0.5) * step;
        let reach = (centre - lobes * spread).round() as usize
            ..source.min((centre + lobes * spread).round() as usize);
        let distances = reach.clone().map(|at| (at as f64 + 0.5 - centre) / spread);
        let weights: Vec<f64> = distances
            .map(|distance| sinc(distance) * sinc(distance / lobes))
            .collect();
        let total: f64 = weights.iter().sum();
        // Rounding the running sum keeps the total at exactly 1.
        let rounded = weights.iter().scan(0.0, |sum: &mut f64, weight| {
            let before = sum.round();
            *sum += weight / total * WEIGHT_STEPS;
            Some(((sum.round() - before) / WEIGHT_STEPS) as f32)
        });
        Taps {
            first: reach.start,
            weights: rounded.collect(),
        }
    })
}

#[inline(always)]
fn widen(bytes: &[u8], line: &mut Line) {
    for (real, &byte) in line.0.iter_mut().zip(bytes) {
        *real = byte.into();
    }
}

#[inline(always)]
fn blend_rows<const FUSED: bool>(staged: &[Line], band: &[Taps], between: &mut [[f32; BAND]]) {
    let mut rows = [[0.0; BLOCK]; BAND];
    for (row, taps) in rows.iter_mut().zip(band) {
        let mut sums = [0.0; BLOCK];
        for (line, &weight) in staged[taps.first - band[0].first..]
            .iter()
            .zip(&taps.weights)
        {
            for (sum, &real) in sums.iter_mut().zip(&line.0) {
                *sum = if FUSED {
                    weight.mul_add(real, *sum)
                } else {
                    weight * real + *sum
                };
            }
        }
        *row = sums;
    }
    for (at, lanes) in (0..BLOCK).zip(between) {
        for (lane, row) in lanes.iter_mut().zip(&rows) {
            *lane = row[at];
        }
    }
}

/// The horizontal pass over the first `rows` rows of a band.
#[inline(always)]
fn blend_columns<const CHANNELS: usize>(
    between: &[[f32; BAND]],
    columns: &[Taps],
    rows: usize,
    target: &mut [u8],
    stride: usize,
) {
    let pixels = between.as_chunks::<CHANNELS>().0;
    for (x, column) in columns.iter().enumerate() {
        let bytes = blend_pixels(&pixels[column.first..], &column.weights);
        for y in 0..rows {
            let pixel = &mut target[y * stride + CHANNELS * x..][..CHANNELS];
            for (byte, channel) in pixel.iter_mut().zip(&bytes) {
                *byte = channel[y];
            }
        }
    }
}

/// One target pixel in each row of the band: all the rows' first channel, then their second.
#[inline(always)]
fn blend_pixels<const CHANNELS: usize>(
    pixels: &[[[f32; BAND]; CHANNELS]],
    weights: &[f32],
) -> [[u8; BAND]; CHANNELS] {
    // Adding this leaves a value from 0 to 255, rounded, in the low byte. It vectorises, unlike `as
    // u8`.
    const ROUNDER: f32 = (1 << 23) as f32;
    let mut sums = [[0.0; BAND]; CHANNELS];
    for (pixel, weight) in pixels.iter().zip(weights) {
        for (sum, value) in sums.as_flattened_mut().iter_mut().zip(pixel.as_flattened()) {
            *sum += weight * value;
        }
    }
    let mut bytes = [[0; BAND]; CHANNELS];
    for (byte, sum) in bytes.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
        *byte = (sum.clamp(0.0, 255.0) + ROUNDER).to_bits() as u8;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn resize(
        cpu: Cpu,
        channels: usize,
        pixels: &[u8],
        stride: usize,
        source: [usize; 2],
        target: [usize; 2],
    ) -> Vec<u8> {
        let mut result = vec![0; channels * target[0] * target[1]];
        let mut resampler = Resampler::new(cpu, channels, source, target);
        resampler.run(pixels, stride, &mut result, channels * target[0]);
        result
    }

    #[test]
    fn an_equal_size_changes_nothing() {
        let pixels: Vec<u8> = (0..3 * 30 * 7).map(|at| (at * 89) as u8).collect();
        assert_eq!(
            resize(Cpu::best(), 3, &pixels, 90, [30, 7], [30, 7]),
            pixels
        );
    }

    #[test]
    fn fine_stripes_turn_grey() {
        for side in [90, 1300] {
            let stripes = [0, 0, 0, 200, 200, 200].repeat(side * side / 2);
            let small = resize(Cpu::best(), 3, &stripes, 3 * side, [side, side], [10, 10]);
            assert!(
                small.iter().all(|value| value.abs_diff(100) <= 6),
                "{small:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]
        #[test]
        fn every_cpu_gives_the_plain_double_sum(
            source in [1..70usize, 1..20usize],
            target in [1..30usize, 1..12usize],
            channels in 1..=4usize,
            padding in 0..5usize,
            seed: u8,
        ) {
            let stride = channels * source[0] + padding;
            let noise = |at: usize| (at * at / 7 + at * usize::from(seed)) as u8;
            let pixels: Vec<u8> = (0..stride * source[1] - padding).map(noise).collect();
            let result = resize(Cpu::SCALAR, channels, &pixels, stride, source, target);
            for cpu in Cpu::available() {
                let same = resize(cpu, channels, &pixels, stride, source, target);
                prop_assert_eq!(&same, &result);
            }
            let mut bytes = result.iter();
            for row in taps(source[1], target[1], 3.0) {
                for column in taps(source[0], target[0], 3.0) {
                    for channel in 0..channels {
                        let mut sum = 0.0;
                        for (y, down) in (row.first..).zip(&row.weights) {
                            for (x, across) in (column.first..).zip(&column.weights) {
                                sum += f64::from(down * across)
                                    * f64::from(pixels[y * stride + channels * x + channel]);
                            }
                        }
                        prop_assert!(
                            (f64::from(*bytes.next().unwrap()) - sum.clamp(0.0, 255.0)).abs()
                                < 0.501
                        );
                    }
                }
            }
        }
    }
}
