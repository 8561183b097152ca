//! Depthwise convolution, with channels across the lanes.
//!
//! Common kernels work on tiles of neighbouring pixels, so that each input is loaded once for all
//! the taps of a row. Taps that fall in the padding are skipped.

use std::ops::Range;

use super::{
    band,
    simd::{self, Simd, Task, Vector, opaque, unroll},
    sink::{Place, Sink},
};
use crate::{
    Aligned, Axis, Cpu, ThreadPool, interrupt,
    quantized::ConvShape,
    scratch::{bytes, take},
};

/// Pixels in a tile.
const TILE: usize = 8;
/// Pixels that are treated as one when their channels cannot fill a vector.
pub const MERGED: usize = 32;
/// Taps so few that a line is soon done.
const FEW_TAPS: usize = 1000;

#[derive(Debug)]
pub struct Depthwise {
    cpu: Cpu,
    shape: ConvShape,
    /// A row of biases, then one of weights for each tap.
    packed: Aligned,
    row_len: usize,
    /// Whether each row repeats its channels for [`MERGED`] pixels.
    merges: bool,
}

impl Depthwise {
    pub fn new(cpu: Cpu, shape: ConvShape, weights: &[f32], bias: &[f32]) -> Depthwise {
        let channels = shape.output_channels;
        let cpu = simd::fitted(cpu, if channels < 16 { 8 } else { channels });
        let merges = channels < simd::lanes(cpu) && shape.window.columns.stride == 1;
        let row_len =
            if merges { channels * MERGED } else { channels }.next_multiple_of(simd::lanes(cpu));
        let mut packed = Aligned::zeroed((weights.len() / channels + 1) * row_len);
        for (row, values) in packed
            .chunks_exact_mut(row_len)
            .zip([bias].into_iter().chain(weights.chunks_exact(channels)))
        {
            row.iter_mut()
                .zip(values.iter().cycle())
                .for_each(|(to, from)| *to = *from);
        }
        Depthwise {
            cpu,
            shape,
            packed,
            row_len,
            merges,
        }
    }

    /// Floats in an image whose channels are repeated by the depth multiplier.
    fn repeated_len(&self) -> usize {
        let ConvShape {
            window,
            input_channels,
            output_channels,
        } = self.shape;
        if input_channels == output_channels {
            0
        } else {
            window.rows.input * window.columns.input * output_channels
        }
    }

    pub fn scratch_len(&self) -> usize {
        bytes::<f32>(self.repeated_len())
    }

    pub fn run(&self, input: &[f32], sink: Sink, mut scratch: &mut [u8], pool: &ThreadPool) {
        /// A depthwise multiply-add takes about as long as this many dense ones.
        const COST: usize = 2;
        let ConvShape {
            window,
            input_channels,
            output_channels,
        } = self.shape;
        let (rows, columns) = (window.rows, window.columns);
        let image_len = rows.input * columns.input * input_channels;
        let work = (rows.output * columns.output * output_channels)
            .saturating_mul(COST * rows.kernel * columns.kernel);
        let bands = band::pieces(work, pool).min(rows.output);
        let repeated = take::<f32>(&mut scratch, self.repeated_len());
        for index in 0..sink.pixels() / (rows.output * columns.output) {
            let mut image = &input[index * image_len..][..image_len];
            if !repeated.is_empty() {
                let copies = repeated.chunks_exact_mut(output_channels / input_channels);
                copies
                    .zip(image)
                    .for_each(|(copies, value)| copies.fill(*value));
                image = repeated;
            }
            band::spread(pool, bands, bands, &mut [], &|part, _| {
                let (lines, pixel) = (
                    band::part(rows.output, bands, part),
                    index * rows.output * columns.output,
                );
                simd::dispatch_fast(
                    self.cpu,
                    &Lines {
                        layer: self,
                        image,
                        lines,
                        sink,
                        pixel,
                    },
                );
            });
        }
    }
}

/// The steps of `0..count` for which `start + step * distance` lies in the input, `start` being a
/// padded position.
#[inline(always)]
fn inside(axis: &Axis, start: usize, distance: usize, count: usize) -> Range<usize> {
    let (before, until) = (
        axis.padding.saturating_sub(start),
        (axis.padding + axis.input).saturating_sub(start),
    );
    if distance == 1 {
        before..until.min(count)
    } else {
        before.div_ceil(distance)..until.div_ceil(distance).min(count)
    }
}

/// Adds the products of one `column` of a tile's input to the sums of the pixels whose kernels
/// cover it.
#[inline(always)]
fn spread<S: Simd, const KERNEL: usize, const STRIDE: usize>(
    value: S::Vector,
    column: usize,
    taps: &[S::Vector; KERNEL],
    sums: &mut [[S::Vector; 1]; TILE],
) {
    unroll!(tap in KERNEL => {
            let distance = column.wrapping_sub(tap);
            if distance % STRIDE == 0 && distance / STRIDE < TILE {
                let [sum] = &mut sums[distance / STRIDE];
    *sum = value.mul_add(taps[tap], *sum);
            }
        });
}

/// Output lines of one image, which belong to this thread alone.
struct Lines<'a> {
    layer: &'a Depthwise,
    /// A whole image with as many channels as the output.
    image: &'a [f32],
    lines: Range<usize>,
    sink: Sink<'a>,
    /// The image's first pixel in the sink.
    pixel: usize,
}

impl Task for &Lines<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let columns = self.layer.shape.window.columns;
        let is_tiled =
            self.sink.channels() >= S::LANES && (columns.dilation == 1 || columns.stride == 1);
        match (columns.kernel, columns.stride) {
            (3, 1) if is_tiled => self.tiled::<S, 3, 1, { TILE + 2 }>(simd),
            (3, 2) if is_tiled => self.tiled::<S, 3, 2, { 2 * TILE + 1 }>(simd),
            (5, 1) if is_tiled => self.tiled::<S, 5, 1, { TILE + 4 }>(simd),
            (5, 2) if is_tiled => self.tiled::<S, 5, 2, { 2 * TILE + 3 }>(simd),
            (7, 1) if is_tiled => self.tiled::<S, 7, 1, { TILE + 6 }>(simd),
            _ => self.pixelwise(simd),
        }
    }
}

/// The part of the image under a tile or a pixel.
#[derive(Clone)]
struct Patch {
    /// Where its top left corner is, or would be if the padding were stored.
    corner: *const f32,
    /// The kernel rows, and the columns of the patch, that are not padding.
    rows: Range<usize>,
    columns: Range<usize>,
    row_step: usize,
    column_step: usize,
}

impl Lines<'_> {
    /// The patch of `width` dilated columns whose first output is at `x` of line `y`.
    #[inline(always)]
    fn patch(&self, y: usize, x: usize, width: usize) -> Patch {
        let ConvShape {
            window,
            output_channels: channels,
            ..
        } = self.layer.shape;
        let (rows, columns) = (&window.rows, &window.columns);
        let (top, left, line) = (
            y * rows.stride,
            x * columns.stride,
            columns.input * channels,
        );
        let origin = self
            .image
            .as_ptr()
            .wrapping_sub(rows.padding * line + columns.padding * channels);
        Patch {
            corner: origin.wrapping_add(top * line + left * channels),
            rows: inside(rows, top, rows.dilation, rows.kernel),
            columns: inside(columns, left, columns.dilation, width),
            row_step: rows.dilation * line,
            column_step: columns.dilation * channels,
        }
    }

    /// Works on tiles that read `WIDTH` columns. Under dilation a tile's pixels are as far apart as
    /// the taps.
    #[inline(always)]
    fn tiled<S: Simd, const KERNEL: usize, const STRIDE: usize, const WIDTH: usize>(
        &self,
        simd: S,
    ) {
        let columns = self.layer.shape.window.columns;
        for y in self.lines.clone() {
            for phase in 0..columns.dilation.min(columns.output) {
                // The whole line as one patch, which the tiles then walk along.
                let count = (columns.output - phase).div_ceil(columns.dilation);
                let line = self.patch(y, phase, (count - 1) * STRIDE + KERNEL);
                let pixel = self.pixel + y * columns.output + phase;
                let at = Place {
                    pixel,
                    pixel_step: columns.dilation,
                    pixels: count,
                    channel: 0,
                    last_lanes: S::LANES,
                };
                let inner_end =
                    (line.columns.end + TILE * STRIDE).saturating_sub(WIDTH) / (TILE * STRIDE);
                let inner = line.columns.start.div_ceil(TILE * STRIDE).min(inner_end)..inner_end;
                for edge in [0..inner.start, inner.end..count.div_ceil(TILE)] {
                    self.tiles::<S, KERNEL, STRIDE, WIDTH, true>(simd, &line, edge, at);
                }
                self.tiles::<S, KERNEL, STRIDE, WIDTH, false>(simd, &line, inner, at);
            }
        }
    }

    /// Computes some tiles of a line. Unless at an `EDGE`, they are whole and read no padding.
    #[inline(always)]
    fn tiles<
        S: Simd,
        const KERNEL: usize,
        const STRIDE: usize,
        const WIDTH: usize,
        const EDGE: bool,
    >(
        &self,
        simd: S,
        line: &Patch,
        tiles: Range<usize>,
        at: Place,
    ) {
        if tiles.is_empty() {
            return;
        }
        simd.vectorize(
            #[inline(always)]
            move || {
                let (sink, row_len, packed) = (self.sink, self.layer.row_len, self.layer.packed.as_ptr());
                let (line, last_vector) = (line.clone(), sink.channels() - S::LANES);
                let first_weights = packed.wrapping_add((1 + line.rows.start * KERNEL) * row_len);
                let top = line.corner.wrapping_add(line.rows.start * line.row_step);
                for first in tiles.map(|tile| tile * TILE) {
                    let below = |column: usize| (1u32 << column.saturating_sub(first * STRIDE).min(WIDTH)) - 1;
                    let is_inside = if EDGE { below(line.columns.end) & !below(line.columns.start) } else { u32::MAX };
                    let (pixel, pixels) =
                        (at.pixel + first * at.pixel_step, if EDGE { at.pixels - first } else { TILE });
                    let mut channel = 0;
                    loop {
                        // SAFETY: only the rows and columns that lie in the image are read, the vector lies within
                        // the channels, and the pixels are cut to the line.
                        unsafe {
                            let mut sums = [[simd.read(packed.add(channel))]; TILE];
                            let mut weights = first_weights.wrapping_add(channel);
                            let mut start = top.wrapping_add(first * STRIDE * line.column_step + channel);
                            for _ in line.rows.clone() {
                                let (mut taps, mut from) = ([simd.splat(0.0); KERNEL], start);
                                unroll!(tap in KERNEL => {
                                    taps[tap] = simd.read(weights);
                                    weights = opaque(weights.wrapping_add(row_len));
                                });
                                unroll!(column in WIDTH => {
                                    if is_inside >> column & 1 != 0 {
                                        spread::<S, KERNEL, STRIDE>(simd.read(from), column, &taps, &mut sums);
                                    }
                                    from = opaque(from.wrapping_add(line.column_step));
                                });
                                start = start.wrapping_add(line.row_step);
                            }
                            sink.put(simd, sums, Place { pixel, pixels, channel, last_lanes: S::LANES, ..at });
                        }
                        if channel == last_vector {
                            break;
                        }
                        // The last vector overlaps the one before it.
                        channel = last_vector.min(channel + S::LANES);
                    }
                }
            },
        );
    }

    /// Works on one pixel at a time, or on merged ones where no column is padding.
    #[inline(always)]
    fn pixelwise<S: Simd>(&self, simd: S) {
        let columns = self.layer.shape.window.columns;
        let unpadded_end = (columns.input + columns.padding + 1)
            .saturating_sub(band::span(&columns, 1))
            .min(columns.output);
        let merges = self.layer.merges && self.sink.is_flat();
        let is_slow = self.layer.packed.len() / self.layer.row_len > FEW_TAPS;
        for y in self.lines.clone() {
            let mut x = 0;
            while x < columns.output && !(is_slow && interrupt::is_requested()) {
                let (patch, pixel) = (
                    self.patch(y, x, columns.kernel),
                    self.pixel + y * columns.output + x,
                );
                let count = if merges && x >= columns.padding {
                    unpadded_end.saturating_sub(x).clamp(1, MERGED)
                } else {
                    1
                };
                let (sink, pixel) = if count > 1 {
                    (self.sink.merged(pixel, count), 0)
                } else {
                    (self.sink, pixel)
                };
                let mut at = Place {
                    pixel,
                    pixel_step: 1,
                    pixels: 1,
                    channel: 0,
                    last_lanes: S::LANES,
                };
                while at.channel + 4 * S::LANES <= sink.channels() {
                    self.vectors::<S, 4>(simd, &patch, &sink, at);
                    at.channel += 4 * S::LANES;
                }
                while at.channel < sink.channels() {
                    self.vectors::<S, 1>(
                        simd,
                        &patch,
                        &sink,
                        Place {
                            last_lanes: S::LANES.min(sink.channels() - at.channel),
                            ..at
                        },
                    );
                    at.channel += S::LANES;
                }
                x += count;
            }
        }
    }

    #[inline(always)]
    fn vectors<S: Simd, const VECTORS: usize>(
        &self,
        simd: S,
        patch: &Patch,
        sink: &Sink,
        at: Place,
    ) {
        let (row_len, kernel) = (self.layer.row_len, self.layer.shape.window.columns.kernel);
        // SAFETY: only the taps that lie in the image are read, as far as `at` reaches in the
        // sink's channels. Rows of `packed` are whole vectors.
        unsafe {
            let (packed, mut sums) = (
                self.layer.packed.as_ptr().add(at.channel),
                [simd.splat(0.0); VECTORS],
            );
            unroll!(v in VECTORS => sums[v] = simd.read(packed.add(v * S::LANES)));
            for row in patch.rows.clone() {
                for column in patch.columns.clone() {
                    let from = patch.corner.wrapping_add(
                        row * patch.row_step + column * patch.column_step + at.channel,
                    );
                    let weights = packed.add((1 + row * kernel + column) * row_len);
                    unroll!(v in VECTORS => {
                        let value = if VECTORS > 1 { simd.read(from.add(v * S::LANES)) } else { simd.read_first(from, at.last_lanes) };
                        sums[v] = value.mul_add(simd.read(weights.add(v * S::LANES)), sums[v]);
                    });
                }
            }
            sink.put(simd, [sums], at);
        }
    }
}
