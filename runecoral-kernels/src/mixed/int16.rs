//! Layers with 16-bit results.

use crate::interrupt;
use crate::isa::Cpu;
use crate::multiplier::Multiplier;
use crate::pool::ThreadPool;
use crate::quantized::conv::Conv;
use crate::scratch::{bytes, take};
use crate::simd::dispatch::vectorize;
use crate::window::ConvShape;

/// How a sum is multiplied by a real factor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// By [`Multiplier::apply`], on the low 32 bits.
    Double,
    /// By [`Multiplier::apply_short`].
    ReducedMultiplier,
    /// In double precision, halves away from zero.
    Float,
}

/// Turns the sums of each output channel into `i16`.
#[derive(Debug, Clone)]
pub struct Requantizer {
    rounding: Rounding,
    factors: Vec<f64>,
    multipliers: Vec<Multiplier>,
    bias: Vec<i64>,
    zero_point: i32,
    bounds: (i16, i16),
}

impl Requantizer {
    /// `factors` and `bias` have one entry for each channel. `bounds` are the lowest and the
    /// highest result.
    pub fn new(
        rounding: Rounding,
        factors: Vec<f64>,
        bias: Vec<i64>,
        zero_point: i32,
        bounds: (i16, i16),
    ) -> Requantizer {
        let multipliers = factors
            .iter()
            .map(|&factor| Multiplier::new(factor))
            .collect();
        Requantizer {
            rounding,
            factors,
            multipliers,
            bias,
            zero_point,
            bounds,
        }
    }

    /// Requantizes the sums of one pixel.
    #[inline(always)]
    fn pixel(&self, sums: impl Iterator<Item = i64>, results: &mut [i16]) {
        let min = i32::from(self.bounds.0);
        let max = i32::from(self.bounds.1);
        let store = |result: &mut i16, value: i32| {
            *result = value.saturating_add(self.zero_point).max(min).min(max) as i16
        };
        let channels = results.iter_mut().zip(
            sums.zip(&self.bias)
                .map(|(sum, bias)| sum.wrapping_add(*bias)),
        );
        match self.rounding {
            Rounding::Double => {
                for ((result, sum), multiplier) in channels.zip(&self.multipliers) {
                    store(result, multiplier.apply(sum as i32));
                }
            }
            Rounding::ReducedMultiplier => {
                for ((result, sum), multiplier) in channels.zip(&self.multipliers) {
                    store(result, multiplier.apply_short(sum));
                }
            }
            Rounding::Float => {
                for ((result, sum), factor) in channels.zip(&self.factors) {
                    store(result, (sum as f64 * factor).round() as i32);
                }
            }
        }
    }
}

/// A convolution with 8-bit weights and 16-bit results.
///
/// A 16-bit image goes through the 8-bit kernel as two, its high bytes and its low bytes. That is
/// exact while each half of a sum fits 32 bits, which 65,000 products always do.
#[derive(Debug)]
pub struct Conv16x8 {
    cpu: Cpu,
    shape: ConvShape,
    sums: Conv,
    requantizer: Requantizer,
}

impl Conv16x8 {
    /// `sums` has `shape` and a [`sums_layer`](super::sums_layer), whose input must be signed for
    /// [`run`](Self::run).
    pub fn new(cpu: Cpu, shape: ConvShape, sums: Conv, requantizer: Requantizer) -> Conv16x8 {
        Conv16x8 {
            cpu,
            shape,
            sums,
            requantizer,
        }
    }

    /// Bytes of scratch memory for a batch of `images` and a pool of `threads`.
    pub fn scratch_len(&self, images: usize, threads: usize) -> usize {
        let [inputs, outputs, halves] = [self.shape.input_len(), self.shape.output_len(), 1]
            .map(|len| len.saturating_mul(images).saturating_mul(2));
        [
            bytes::<u8>(inputs),
            bytes::<i32>(outputs),
            bytes::<i32>(halves),
        ]
        .into_iter()
        .fold(self.sums.scratch_len(threads), usize::saturating_add)
    }

    /// Computes as many images as `output` holds.
    pub fn run(
        &self,
        input: &[i16],
        zero_point: i16,
        output: &mut [i16],
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        if output.is_empty() {
            return;
        }
        // The low byte is unsigned, so it is stored less 128, as is its zero point.
        let split = |value: i16| ((value >> 8) as i8, (value as i8) ^ i8::MIN);
        let images = output.len() / self.shape.output_len();
        let channels = self.shape.output_channels;
        let halves = take::<i8>(&mut scratch, 2 * images * self.shape.input_len());
        let sums = take::<i32>(&mut scratch, 2 * output.len());
        let zero_points = take::<i32>(&mut scratch, 2 * images);
        zero_points[..images].fill(split(zero_point).0.into());
        zero_points[images..].fill(split(zero_point).1.into());
        let (highs, lows) = halves.split_at_mut(images * self.shape.input_len());
        for ((high, low), &value) in highs.iter_mut().zip(lows).zip(input) {
            (*high, *low) = split(value);
        }
        self.sums.sums(
            bytemuck::cast_slice(halves),
            zero_points,
            sums,
            scratch,
            pool,
        );
        let (highs, lows) = sums.split_at(output.len());
        vectorize(
            self.cpu,
            #[inline(always)]
            || {
                let sums = highs
                    .chunks_exact(channels)
                    .zip(lows.chunks_exact(channels));
                for ((highs, lows), results) in sums.zip(output.chunks_exact_mut(channels)) {
                    let joined = highs
                        .iter()
                        .zip(lows)
                        .map(|(&high, &low)| 256 * i64::from(high) + i64::from(low));
                    self.requantizer.pixel(joined, results);
                }
            },
        );
    }

    /// Like [`run`](Self::run), for an input of bytes of the layer's type.
    pub fn run_on_bytes(
        &self,
        input: &[u8],
        output: &mut [i16],
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let sums = take::<i32>(&mut scratch, output.len());
        let channels = self.shape.output_channels.max(1);
        self.sums.sums(input, &[], sums, scratch, pool);
        for (sums, results) in sums
            .chunks_exact(channels)
            .zip(output.chunks_exact_mut(channels))
        {
            self.requantizer
                .pixel(sums.iter().map(|&sum| sum.into()), results);
        }
    }
}

/// The product of `[rows, depth]` and `[columns, depth]` matrices of `i16` whose zero points are 0.
/// `requantizer` has a channel for each column.
pub fn matmul_i16(
    cpu: Cpu,
    left: &[i16],
    right: &[i16],
    depth: usize,
    requantizer: &Requantizer,
    output: &mut [i16],
) {
    let columns = requantizer.factors.len();
    let dot = |row: usize, column: usize| {
        let pairs = left[row * depth..][..depth]
            .iter()
            .zip(&right[column * depth..][..depth]);
        vectorize(
            cpu,
            #[inline(always)]
            || {
                pairs.fold(0i64, |sum, (&a, &b)| {
                    sum.wrapping_add((i32::from(a) * i32::from(b)).into())
                })
            },
        )
    };
    for (row, results) in output
        .chunks_exact_mut(columns.max(1))
        .enumerate()
        .take_while(|_| !interrupt::is_requested())
    {
        requantizer.pixel((0..columns).map(|column| dot(row, column)), results);
    }
}
