//! Packing weights, bias and factors into [`Block`]s. Nothing here allocates once a [`Packer`]
//! exists.

mod factors;
mod fused;
mod panel;

use std::{
    iter::successors,
    ops::{Range, RangeInclusive},
};

use crate::quantized::microkernel::block::{Block, HEADER_LEN, Requantization};
use crate::quantized::microkernel::rescale::GENERAL_VECTORS;
use crate::quantized::microkernel::sets::VectorInfo;
use crate::quantized::pack::factors::{BlockMultipliers, Factors};
use crate::quantized::pack::panel::{BATCH, MAX_TERMS, Panel, always_fits};
use crate::quantized::spec::{Layer, QuantizedType};
use crate::scratch::{bytes, take};
use crate::simd::dot::{Format, Staged};
use crate::simd::int::Clamp;

/// The steps of a pixel, and which of an output channel's weights they take.
#[derive(Debug, Default)]
pub struct Steps {
    /// Bytes from the pixel to each step's input.
    pub offsets: Vec<u32>,
    /// Where the steps' weights come from. The rest are zero.
    pub runs: Vec<WeightRun>,
    /// Distance in the source between the weights of a run.
    pub source_stride: usize,
    /// How much later the weights of each further pixel of a fold come.
    pub fold_shift: usize,
}

/// Weights of a channel that follow each other in the steps.
#[derive(Debug, Clone, Copy)]
pub struct WeightRun {
    /// The first one's position among the steps' weights.
    pub to: usize,
    /// Its position in the source.
    pub from: usize,
    pub len: usize,
}

/// The output channels of one block, counted through all pixels of a fold.
#[derive(Debug, Clone, Copy)]
pub struct Columns {
    pub first: usize,
    pub len: usize,
    /// Bytes added to every step's offset.
    pub input: usize,
}

/// Cuts `channels` into blocks of at most `widest` vectors.
pub fn block_ranges(
    channels: usize,
    lanes: usize,
    widest: usize,
) -> impl Iterator<Item = Range<usize>> {
    let from = move |done: usize| {
        // A lone vector makes a poor tile, so it takes one from the block before.
        let lone = widest > 2 && (channels - done).div_ceil(lanes) == widest + 1;
        (done < channels).then(|| done..channels.min(done + lanes * (widest - usize::from(lone))))
    };
    successors(from(0), move |block| from(block.end))
}

/// A [`Layer`] in the terms of one kernel.
#[derive(Debug)]
pub struct Packer {
    format: Format,
    vectors: &'static VectorInfo,
    channels: usize,
    /// Distance in the source between output channels.
    channel_stride: usize,
    input: QuantizedType,
    weights: QuantizedType,
    bias: Vec<i32>,
    factors: Factors,
}

/// The sum of one channel's weights, and of their magnitudes.
#[derive(Clone, Copy, Default)]
struct Totals {
    signed: i64,
    magnitude: i64,
}

impl Packer {
    /// Every zero point must be within its type's range.
    pub fn new(
        format: Format,
        vectors: &'static VectorInfo,
        channels: usize,
        channel_stride: usize,
        layer: &Layer,
    ) -> Packer {
        Packer {
            format,
            vectors,
            channels,
            channel_stride,
            input: layer.input,
            weights: layer.weights,
            bias: layer.bias.to_vec(),
            factors: Factors::new(vectors, layer.output_stage),
        }
    }

    /// Lets packing spend about a microsecond on each channel, to requantize it more quickly.
    pub fn tune(&mut self) {
        self.factors.tune();
    }

    #[inline]
    pub fn clamp(&self) -> &Clamp {
        &self.factors.clamp
    }

    /// The most steps that `steps` can become. A weight less its zero point can be too large for an
    /// `i8`, and then its step is repeated for the remainder. Few are, so this costs less than
    /// correcting every sum.
    fn max_steps(&self, steps: &Steps) -> usize {
        let fits = always_fits(self.weights.unsigned_zero(), self.format);
        steps.offsets.len() * if fits { 1 } else { MAX_TERMS }
    }

    /// Bytes of one step's weights.
    fn step_len(&self, vectors: usize) -> usize {
        self.format.step_len(vectors * self.vectors.lanes)
    }

    /// The most bytes that a block of `channels` can take.
    pub fn block_len(&self, steps: &Steps, channels: usize) -> usize {
        self.len_of(self.max_steps(steps), channels)
    }

    /// About the bytes that it takes if no step is repeated.
    pub fn least_len(&self, steps: &Steps, channels: usize) -> usize {
        self.len_of(steps.offsets.len(), channels)
    }

    fn len_of(&self, steps: usize, channels: usize) -> usize {
        let lanes = self.vectors.lanes;
        let vectors = channels.div_ceil(lanes);
        let constants = 1 + GENERAL_VECTORS;
        // The bias and the factors each start on a cache line.
        HEADER_LEN
            + bytes::<i32>(vectors * lanes * constants)
            + 64
            + bytes::<u8>(steps * self.step_len(vectors))
            + bytes::<u32>(steps)
    }

    /// Bytes of working memory for [`pack`](Self::pack).
    pub fn scratch_len(&self, steps: &Steps) -> usize {
        let weights = steps.offsets.len() * self.format.depth;
        bytes::<i16>(BATCH * weights)
            + bytes::<i8>(weights)
            + bytes::<[u32; MAX_TERMS - 1]>(steps.offsets.len())
    }

    /// Packs one block into the aligned `memory`, and returns its header. The sum of each channel's
    /// weights goes into `weight_sums`, unless that is empty.
    pub fn pack(
        &self,
        source: &[u8],
        steps: &Steps,
        columns: Columns,
        memory: &mut [u8],
        mut scratch: &mut [u8],
        weight_sums: &mut [i32],
    ) -> Block {
        let format = self.format;
        let lanes = self.vectors.lanes;
        let count = steps.offsets.len();
        let vectors = columns.len.div_ceil(lanes);
        let column_len = count * format.depth * format.weight_size;
        // Taken as `i16`, so that it is aligned for them even in a phase that has no steps.
        let batch = bytemuck::cast_slice_mut::<i16, u8>(take(&mut scratch, BATCH * column_len / 2));
        let row = take::<u8>(&mut scratch, count * format.depth);
        let zero = self.weights.unsigned_zero();
        let repeats = take::<[u32; MAX_TERMS - 1]>(&mut scratch, count);
        repeats.fill([0; MAX_TERMS - 1]);
        row.fill(zero);

        let (header, mut rest) = memory.split_at_mut(HEADER_LEN);
        let bias = take::<i32>(&mut rest, vectors * lanes);
        let factors = take::<i32>(&mut rest, self.factors.words(vectors));
        let mut panel = Panel {
            weights: rest,
            step_len: self.step_len(vectors),
            columns: vectors * lanes,
            count,
            repeats,
        };
        if columns.len < vectors * lanes {
            panel.weights[..count * panel.step_len].fill(0);
        }

        let mut multipliers = BlockMultipliers::new();
        for column in 0..columns.len {
            let pixel = (columns.first + column) / self.channels;
            let channel = (columns.first + column) % self.channels;
            if steps.fold_shift > 0 {
                row.fill(zero);
            }
            self.gather(
                &source[channel * self.channel_stride..],
                steps,
                &mut row[pixel * steps.fold_shift..],
            );
            let mut totals = Totals::of(row, zero);
            let mut own_bias = self.bias.get(channel).copied().unwrap_or(0);
            if let Some(sum) = weight_sums.get_mut(channel) {
                *sum = totals.signed as i32;
            }
            let sums = self.range(totals, own_bias);
            if let Some(constant) = self.factors.choose(&mut multipliers, column, channel, sums) {
                row.fill(zero);
                totals = Totals::default();
                own_bias = constant;
            }
            bias[column] =
                own_bias.wrapping_sub(self.staged_zero().wrapping_mul(totals.signed as i32));
            let (centred, later) = batch[column % BATCH * column_len..].split_at_mut(column_len);
            if format.weight_size == 1 {
                panel.narrow(column, row, zero, centred, format);
            } else {
                let centred = bytemuck::cast_slice_mut::<_, i16>(centred);
                for (to, &weight) in centred.iter_mut().zip(&*row) {
                    *to = i16::from(weight) - i16::from(zero);
                }
            }
            if column % BATCH == BATCH - 1 || column == columns.len - 1 {
                later.fill(0);
                panel.write(column / BATCH, batch, format.weight_size * format.adjacent);
            }
        }
        // Narrow vectors have a loop for depthwise blocks that are general throughout.
        if format.depthwise && lanes == 4 && multipliers.general != 0 {
            multipliers.general = (1 << vectors) - 1;
        }
        let channels = (columns.first..).map(|column| column % self.channels);
        let requantization = self.factors.write(&multipliers, channels, factors, bias);

        let weights = HEADER_LEN + bytes::<i32>(bias.len()) + bytes::<i32>(factors.len());
        let count = panel.count;
        let weights_len = bytes::<u8>(panel.count * panel.step_len);
        let offsets = take::<u32>(&mut &mut panel.weights[weights_len..], count);
        for (step, (&offset, repeats)) in steps.offsets.iter().zip(&*panel.repeats).enumerate() {
            offsets[step] = offset + columns.input as u32;
            for &repeat in repeats.iter().filter(|&&repeat| repeat > 0) {
                offsets[repeat as usize] = offsets[step];
            }
        }
        let result_size = if requantization == Requantization::None {
            4
        } else {
            1
        };
        let block = Block {
            output: columns.first as u32 * result_size,
            channels: columns.len as u32,
            vectors: vectors as u32,
            steps: count as u32,
            requantization,
            general: multipliers.general,
            real_step: self.factors.real_step() as u32,
            factors: (HEADER_LEN + bytes::<i32>(bias.len())) as u32,
            weights: weights as u32,
            offsets: (weights + weights_len) as u32,
        };
        header[..size_of::<Block>()].copy_from_slice(bytemuck::bytes_of(&block));
        block
    }

    /// Copies one channel's weights, as unsigned bytes, to their places in `row`.
    fn gather(&self, source: &[u8], steps: &Steps, row: &mut [u8]) {
        let flip = self.weights.flip();
        for &WeightRun { to, from, len } in &steps.runs {
            let row = &mut row[to..][..len];
            let source = &source[from..];
            if steps.source_stride == 1 {
                for (weight, &byte) in row.iter_mut().zip(&source[..len]) {
                    *weight = byte ^ flip;
                }
            } else {
                for (at, weight) in row.iter_mut().enumerate() {
                    *weight = source[at * steps.source_stride] ^ flip;
                }
            }
        }
    }

    /// The input's zero point as the kernel sees it.
    fn staged_zero(&self) -> i32 {
        let unsigned = i32::from(self.input.unsigned_zero());
        match self.format.input {
            Staged::I8 => unsigned - 128,
            Staged::U8 | Staged::U16 => unsigned,
        }
    }

    /// The lowest and the highest sum that any input gives, before it wraps.
    fn range(&self, Totals { signed, magnitude }: Totals, bias: i32) -> RangeInclusive<i64> {
        let positive = (magnitude + signed) / 2;
        let negative = (magnitude - signed) / 2;
        let centre = i64::from(bias) - i64::from(self.input.unsigned_zero()) * signed;
        centre - 255 * negative..=centre + 255 * positive
    }
}

impl Totals {
    fn of(weights: &[u8], zero: u8) -> Totals {
        let mut totals = Totals::default();
        // So few that the sums fit 16 bits, which vectorises best.
        for chunk in weights.chunks(256) {
            let mut above = 0u16;
            let mut below = 0u16;
            for &weight in chunk {
                above = above.wrapping_add(weight.saturating_sub(zero).into());
                below = below.wrapping_add(zero.saturating_sub(weight).into());
            }
            totals.signed += i64::from(above) - i64::from(below);
            totals.magnitude += i64::from(above) + i64::from(below);
        }
        totals
    }
}
