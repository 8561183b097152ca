//! Packing weights, bias and factors into [`Block`]s. Nothing here allocates once a [`Packer`]
//! exists.

use std::{iter::successors, ops::Range};

use super::{
    Code, Finish, Layer, Output,
    kernels::Vectors,
    rescale::{Clamp, GENERAL_VECTORS, general_factor, quick_reach},
    simd::{Format, MAX_LANES, Staged},
    tile::{Block, Ending, HEADER_LEN, MAX_VECTORS},
};
use crate::{
    Multiplier,
    scratch::{bytes, take},
};

/// A weight of ±255 is the sum of three `i8`.
const MAX_TERMS: usize = 3;
const MAX_CHANNELS: usize = MAX_VECTORS * MAX_LANES;
/// Columns that are dealt into the steps together, since each write misses the nearest cache. It
/// divides any vector.
const BATCH: usize = 4;

/// The steps of a pixel, and which of an output channel's weights they take.
#[derive(Debug, Default)]
pub struct Steps {
    /// Bytes from the pixel to each step's input.
    pub offsets: Vec<u32>,
    /// The position among the steps' weights, the position in the source, and the number of
    /// weights. The rest are zero.
    pub runs: Vec<(usize, usize, usize)>,
    /// Distance in the source between the weights of a run.
    pub source_stride: usize,
    /// How much later the weights of each further pixel of a fold come.
    pub fold_shift: usize,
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
    vectors: &'static Vectors,
    channels: usize,
    /// Distance in the source between output channels.
    channel_stride: usize,
    input: Code,
    weights: Code,
    bias: Vec<i32>,
    factors: Vec<f64>,
    /// [`Ending::General`] stands for any way of rounding twice.
    ending: Ending,
    output: Option<Output>,
    pub clamp: Clamp,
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
        vectors: &'static Vectors,
        channels: usize,
        channel_stride: usize,
        layer: &Layer,
    ) -> Packer {
        let (ending, factors, output) = match layer.finish {
            Finish::Sums => (Ending::Sums, &[][..], None),
            Finish::Twice(factors, output) => (Ending::General, factors, Some(output)),
            Finish::Real(factors, output) => (Ending::Real, factors, Some(output)),
        };
        let (bias, factors, clamp) = (
            layer.bias.to_vec(),
            factors.to_vec(),
            output.map(Clamp::new).unwrap_or_default(),
        );
        Packer {
            format,
            vectors,
            channels,
            channel_stride,
            input: layer.input,
            weights: layer.weights,
            bias,
            factors,
            ending,
            output,
            clamp,
        }
    }

    /// The most steps that `steps` can become. A weight less its zero point can be too large for an
    /// `i8`, and then its step is repeated for the remainder. Few are, so this costs less than
    /// correcting every sum.
    fn max_steps(&self, steps: &Steps) -> usize {
        let fits = self.format.weight_size == 2 || self.weights.unsigned_zero() == 128;
        steps.offsets.len() * if fits { 1 } else { MAX_TERMS }
    }

    /// Bytes of one step's weights.
    fn step_len(&self, vectors: usize) -> usize {
        vectors * self.vectors.lanes * self.format.depth * self.format.weight_size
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
        let (format, lanes, count) = (self.format, self.vectors.lanes, steps.offsets.len());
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
        let real_step = if self.factors.len() == 1 { 0 } else { lanes };
        let factors_len = match self.ending {
            Ending::Sums => 0,
            Ending::Real => 2 * (lanes + (vectors - 1) * real_step),
            _ => vectors * lanes * GENERAL_VECTORS,
        };
        let factors = take::<i32>(&mut rest, factors_len);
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

        let (mut multipliers, mut general, mut last) = ([STAND_IN; MAX_CHANNELS], 0, None);
        for column in 0..columns.len {
            let (pixel, channel) = (
                (columns.first + column) / self.channels,
                (columns.first + column) % self.channels,
            );
            if steps.fold_shift > 0 {
                row.fill(zero);
            }
            self.gather(
                &source[channel * self.channel_stride..],
                steps,
                &mut row[pixel * steps.fold_shift..],
            );
            let (mut totals, mut own_bias) = (
                Totals::of(row, zero),
                self.bias.get(channel).copied().unwrap_or(0),
            );
            if let Some(sum) = weight_sums.get_mut(channel) {
                *sum = totals.signed as i32;
            }
            if self.ending == Ending::General {
                let (multiplier, quick_reach) =
                    last.filter(|_| self.factors.len() == 1).unwrap_or_else(|| {
                        let multiplier = Multiplier::new(self.factor(channel));
                        (
                            multiplier,
                            quick_reach(multiplier, self.vectors, &self.clamp),
                        )
                    });
                last = Some((multiplier, quick_reach));
                let range = self.range(totals, own_bias);
                if range.1.max(-range.0) < quick_reach {
                    multipliers[column] = multiplier;
                } else if let Some(constant) = self.constant(multiplier, range) {
                    // Training leaves dead channels with tiny factors, which need not slow their
                    // neighbours.
                    row.fill(zero);
                    (totals, own_bias) = (Totals::default(), 4 * constant);
                } else {
                    (multipliers[column], general) = (multiplier, general | 1 << (column / lanes));
                }
            }
            bias[column] =
                own_bias.wrapping_sub(self.staged_zero().wrapping_mul(totals.signed as i32));
            let (centred, later) = batch[column % BATCH * column_len..].split_at_mut(column_len);
            if format.weight_size == 1 {
                panel.narrow(column, row, zero, centred, format);
            } else {
                let centred = bytemuck::cast_slice_mut::<_, i16>(centred);
                centred
                    .iter_mut()
                    .zip(&*row)
                    .for_each(|(to, &code)| *to = i16::from(code) - i16::from(zero));
            }
            if column % BATCH == BATCH - 1 || column == columns.len - 1 {
                later.fill(0);
                panel.write(column / BATCH, batch, format.weight_size * format.adjacent);
            }
        }
        let ending = self.write_factors(columns, &multipliers[..vectors * lanes], general, factors);

        let weights = HEADER_LEN + bytes::<i32>(bias.len()) + bytes::<i32>(factors.len());
        let (count, weights_len) = (panel.count, bytes::<u8>(panel.count * panel.step_len));
        let offsets = take::<u32>(&mut &mut panel.weights[weights_len..], count);
        for (step, (&offset, repeats)) in steps.offsets.iter().zip(&*panel.repeats).enumerate() {
            offsets[step] = offset + columns.input as u32;
            repeats
                .iter()
                .filter(|&&repeat| repeat > 0)
                .for_each(|&repeat| offsets[repeat as usize] = offsets[step]);
        }
        let block = Block {
            output: columns.first as u32 * if ending == Ending::Sums { 4 } else { 1 },
            channels: columns.len as u32,
            vectors: vectors as u32,
            steps: count as u32,
            ending,
            general,
            real_step: real_step as u32,
            factors: (HEADER_LEN + bytes::<i32>(bias.len())) as u32,
            weights: weights as u32,
            offsets: (weights + weights_len) as u32,
        };
        header[..size_of::<Block>()].copy_from_slice(bytemuck::bytes_of(&block));
        block
    }

    /// Copies one channel's weights, as unsigned codes, to their places in `row`.
    fn gather(&self, source: &[u8], steps: &Steps, row: &mut [u8]) {
        let flip = self.weights.flip();
        for &(to, from, len) in &steps.runs {
            let (row, source) = (&mut row[to..][..len], &source[from..]);
            match steps.source_stride {
                1 => row
                    .iter_mut()
                    .zip(&source[..len])
                    .for_each(|(code, &byte)| *code = byte ^ flip),
                stride => row
                    .iter_mut()
                    .enumerate()
                    .for_each(|(at, code)| *code = source[at * stride] ^ flip),
            }
        }
    }

    fn factor(&self, channel: usize) -> f64 {
        self.factors[if self.factors.len() == 1 { 0 } else { channel }]
    }

    /// The input's zero point as the kernel sees it.
    fn staged_zero(&self) -> i32 {
        i32::from(self.input.unsigned_zero())
            - if self.format.input == Staged::I8 {
                128
            } else {
                0
            }
    }

    /// The lowest and the highest sum that any input gives, before it wraps.
    fn range(&self, Totals { signed, magnitude }: Totals, bias: i32) -> (i64, i64) {
        let (positive, negative) = ((magnitude + signed) / 2, (magnitude - signed) / 2);
        let centre = i64::from(bias) - i64::from(self.input.unsigned_zero()) * signed;
        (centre - 255 * negative, centre + 255 * positive)
    }

    /// The rescaled value, clamped, if it is the same for all sums in `range`.
    fn constant(&self, multiplier: Multiplier, range: (i64, i64)) -> Option<i32> {
        let output = self.output.filter(|_| multiplier.exponent <= 0)?;
        let result = |sum: i64| {
            Some(
                output
                    .code
                    .centred(output.encode(multiplier.apply(sum.try_into().ok()?))),
            )
        };
        result(range.0).filter(|&lowest| Some(lowest) == result(range.1))
    }

    fn write_factors(
        &self,
        columns: Columns,
        multipliers: &[Multiplier],
        general: u32,
        factors: &mut [i32],
    ) -> Ending {
        let (vectors, lanes) = (&self.vectors, self.vectors.lanes);
        match self.ending {
            Ending::Real => {
                for (column, factor) in bytemuck::cast_slice_mut::<_, f64>(factors)
                    .iter_mut()
                    .enumerate()
                {
                    let real = self.factor((columns.first + column) % self.channels);
                    *factor = if real.is_nan() {
                        0.0
                    } else {
                        real.clamp(-1e10, 1e10)
                    };
                }
            }
            Ending::General => {
                let room = lanes
                    * if general == 0 {
                        vectors.factor_vectors
                    } else {
                        GENERAL_VECTORS
                    };
                for (vector, (multipliers, factors)) in multipliers
                    .chunks(lanes)
                    .zip(factors.chunks_mut(room))
                    .enumerate()
                {
                    for (lane, &multiplier) in multipliers.iter().enumerate() {
                        if general >> vector & 1 == 0 {
                            (vectors.write_factor)(multiplier, lane, factors);
                            continue;
                        }
                        let places = factors[lane..].iter_mut().step_by(lanes);
                        places
                            .zip(general_factor(multiplier))
                            .for_each(|(to, word)| *to = word);
                    }
                }
                if general == 0 {
                    return if self.clamp.rectifies() {
                        Ending::Rectified
                    } else {
                        Ending::Signed
                    };
                }
            }
            _ => {}
        }
        self.ending
    }
}

/// A quarter, in a form that every instruction set rescales quickly, for unused and constant
/// channels.
const STAND_IN: Multiplier = Multiplier {
    mantissa: (1 << 30) + 1,
    exponent: -1,
};

impl Totals {
    fn of(codes: &[u8], zero: u8) -> Totals {
        let mut totals = Totals::default();
        // So few that the sums fit 16 bits, which vectorises best.
        for chunk in codes.chunks(256) {
            let (above, below) = chunk.iter().fold((0u16, 0u16), |(above, below), &code| {
                (
                    above.wrapping_add(code.saturating_sub(zero).into()),
                    below.wrapping_add(zero.saturating_sub(code).into()),
                )
            });
            totals.signed += i64::from(above) - i64::from(below);
            totals.magnitude += i64::from(above) + i64::from(below);
        }
        totals
    }
}

/// The weights of a block while they are written.
struct Panel<'a> {
    weights: &'a mut [u8],
    step_len: usize,
    columns: usize,
    /// Steps so far, repeats included.
    count: usize,
    /// For each original step, the steps that repeat it, or zeros.
    repeats: &'a mut [[u32; MAX_TERMS - 1]],
}

impl Panel<'_> {
    /// Deals the weights of one [`BATCH`] of columns into the original steps, `adjacent` bytes at a
    /// time.
    fn write(&mut self, index: usize, batch: &[u8], adjacent: usize) {
        fn deal<const N: usize>(weights: &mut [u8], index: usize, columns: usize, batch: &[u8]) {
            let (pieces, len) = (batch.as_chunks::<N>().0, batch.len() / N / BATCH);
            let [a, b, c, d] = std::array::from_fn(|column| &pieces[column * len..][..len]);
            let places = weights
                .as_chunks_mut::<N>()
                .0
                .as_chunks_mut::<BATCH>()
                .0
                .chunks_exact_mut(columns / BATCH);
            for (at, places) in (0..len).zip(places) {
                places[index] = [a[at], b[at], c[at], d[at]];
            }
        }
        let deal = match adjacent {
            1 => deal::<1>,
            2 => deal::<2>,
            4 => deal::<4>,
            _ => deal::<8>,
        };
        deal(self.weights, index, self.columns, batch);
    }

    /// Converts one column of codes to `i8` in `narrow`, and writes what does not fit into repeated
    /// steps.
    fn narrow(&mut self, column: usize, row: &[u8], zero: u8, narrow: &mut [u8], format: Format) {
        let Format {
            depth, adjacent, ..
        } = format;
        let fitting = |code: u8| {
            code.max(zero.saturating_sub(128))
                .min(zero.saturating_add(127))
        };
        let excess = |codes: &[u8]| {
            codes
                .iter()
                .fold(0, |any, &code| any | (code ^ fitting(code)))
                != 0
        };
        narrow
            .iter_mut()
            .zip(row)
            .for_each(|(byte, &code)| *byte = fitting(code).wrapping_sub(zero));
        if zero == 128 || !excess(row) {
            return;
        }
        let clamped = |weight: i16| weight.clamp(-128, 127);
        let suspects = row
            .chunks(64)
            .enumerate()
            .filter(|(_, codes)| excess(codes));
        for (at, &code) in suspects.flat_map(|(chunk, codes)| (64 * chunk..).zip(codes)) {
            let (mut remainder, mut term) = (i16::from(code) - i16::from(fitting(code)), 0);
            while remainder != 0 {
                let (repeat, element) = (&mut self.repeats[at / depth][term], at % depth);
                if *repeat == 0 {
                    *repeat = self.count as u32;
                    self.weights[self.count * self.step_len..][..self.step_len].fill(0);
                    self.count += 1;
                }
                let within =
                    (element / adjacent * self.columns + column) * adjacent + element % adjacent;
                self.weights[*repeat as usize * self.step_len + within] = clamped(remainder) as u8;
                (remainder, term) = (remainder - clamped(remainder), term + 1);
            }
        }
    }
}
