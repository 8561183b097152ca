//! The loops over the lines of a depthwise layer's output.

use std::ops::Range;

use crate::float::band;
use crate::float::depthwise::filter::PackedFilter;
use crate::float::epilogue::MERGED_PIXELS;
use crate::float::writer::{OutputWriter, TilePosition};
use crate::interrupt;
use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::macros::{opaque, unroll};
use crate::simd::proof::Simd;
use crate::window::{Axis, ConvShape};

/// Pixels in a tile.
const TILE: usize = 8;
/// Taps so few that a line is soon done.
const FEW_TAPS: usize = 1000;

/// The steps of `0..count` for which `start + step * distance` lies in the input, `start` being a
/// padded position.
#[inline(always)]
fn inside(axis: &Axis, start: usize, distance: usize, count: usize) -> Range<usize> {
    let before = axis.padding.saturating_sub(start);
    let until = (axis.padding + axis.input).saturating_sub(start);
    if distance == 1 {
        before..until.min(count)
    } else {
        before.div_ceil(distance)..until.div_ceil(distance).min(count)
    }
}

/// Adds the products of one `column` of a tile's input to the sums of the pixels whose kernels
/// cover it.
#[inline(always)]
fn accumulate<S: FloatSimd, const KERNEL: usize, const STRIDE: usize>(
    value: S::Vector,
    column: usize,
    taps: &[S::Vector; KERNEL],
    sums: &mut [[S::Vector; 1]; TILE],
) {
    unroll!(KERNEL, |tap| {
        let distance = column.wrapping_sub(tap);
        if distance % STRIDE == 0 && distance / STRIDE < TILE {
            let [sum] = &mut sums[distance / STRIDE];
            *sum = value.mul_add(taps[tap], *sum);
        }
    });
}

/// Output lines of one image.
///
/// They are valid for an instruction set if the filter was packed for it and for a vectorizable
/// shape, `image` is a whole image, and the writer has the shape's channels and, from `pixel`,
/// these lines, which no other thread uses.
pub struct Lines<'a> {
    pub filter: &'a PackedFilter,
    /// It has as many channels as the output.
    pub image: &'a [f32],
    pub lines: Range<usize>,
    pub writer: OutputWriter<'a>,
    /// The image's first pixel in the output.
    pub pixel: usize,
}

/// The input of one tile, in one vector of channels.
struct TileWindow<'a> {
    /// Its first column, in the first row that is not padding.
    corner: *const f32,
    /// A bit for each column that is not padding.
    inside_mask: u32,
    patch: &'a Patch,
}

impl TileWindow<'_> {
    /// # Safety
    /// In each of the patch's rows, a vector must be readable at each column of the mask. `weights`
    /// must be readable for a vector of each of those rows' taps, which are `tap_step` apart.
    #[inline(always)]
    unsafe fn sums<S: FloatSimd, const KERNEL: usize, const STRIDE: usize, const WIDTH: usize>(
        &self,
        simd: S,
        bias: S::Vector,
        mut weights: *const f32,
        tap_step: usize,
    ) -> [[S::Vector; 1]; TILE] {
        let mut sums = [[bias]; TILE];
        let mut start = self.corner;
        for _ in self.patch.rows.clone() {
            let mut taps = [bias; KERNEL];
            for tap in 0..KERNEL {
                // SAFETY: this is a tap of one of the patch's rows.
                taps[tap] = unsafe { simd.read(weights) };
                weights = opaque(weights.wrapping_add(tap_step));
            }
            let mut from = start;
            unroll!(WIDTH, |column| {
                if self.inside_mask >> column & 1 != 0 {
                    // SAFETY: this is a column of the mask, in one of the patch's rows.
                    let value = unsafe { simd.read(from) };
                    accumulate::<S, KERNEL, STRIDE>(value, column, &taps, &mut sums);
                }
                from = opaque(from.wrapping_add(self.patch.column_step));
            });
            start = start.wrapping_add(self.patch.row_step);
        }
        sums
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
    /// # Safety
    /// The lines must be [valid](Lines) for `cpu`.
    #[inline]
    pub unsafe fn compute(&self, cpu: Cpu) {
        dispatch!(
            cpu,
            |simd| simd.vectorize(
                #[inline(always)]
                move || {
                    // SAFETY: the lines are valid for `cpu`, whose proof this is.
                    unsafe { self.compute_with(simd) }
                }
            ),
            |_| unreachable!("the plain kernel packs nothing")
        );
    }

    /// # Safety
    /// The lines must be [valid](Lines) for `S`.
    #[inline(always)]
    unsafe fn compute_with<S: FloatSimd>(&self, simd: S) {
        // SAFETY: the lines are valid.
        #[cfg(target_arch = "aarch64")]
        if unsafe { self.try_three_by_three(simd) } {
            return;
        }
        let columns = self.filter.shape.window.columns;
        let has_even_steps = columns.dilation == 1 || columns.stride == 1;
        let is_tiled = self.writer.channels() >= S::LANES && has_even_steps;
        // SAFETY: the lines are valid. Each tiled arm has a vector of channels, and the shape's
        // kernel and stride.
        unsafe {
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

    /// The patch of `width` dilated columns whose first output is at `x` of line `y`.
    #[inline(always)]
    fn patch(&self, y: usize, x: usize, width: usize) -> Patch {
        let ConvShape {
            window,
            output_channels: channels,
            ..
        } = self.filter.shape;
        let rows = &window.rows;
        let columns = &window.columns;
        let top = y * rows.stride;
        let left = x * columns.stride;
        let line = columns.input * channels;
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
    ///
    /// # Safety
    /// The lines must be [valid](Lines) for `S`, with at least `LANES` channels. Their columns must
    /// have this `KERNEL` and `STRIDE`, and not both a stride and a dilation. `WIDTH` must be
    /// `(TILE - 1) * STRIDE + KERNEL`.
    #[inline(always)]
    unsafe fn tiled<S: FloatSimd, const KERNEL: usize, const STRIDE: usize, const WIDTH: usize>(
        &self,
        simd: S,
    ) {
        let columns = self.filter.shape.window.columns;
        for y in self.lines.clone() {
            for phase in 0..columns.dilation.min(columns.output) {
                // The whole line as one patch, which the tiles then walk along.
                let count = (columns.output - phase).div_ceil(columns.dilation);
                let line = self.patch(y, phase, (count - 1) * STRIDE + KERNEL);
                let pixel = self.pixel + y * columns.output + phase;
                let at = TilePosition {
                    pixel,
                    pixel_step: columns.dilation,
                    pixels: count,
                    channel: 0,
                    last_lanes: S::LANES,
                };
                let inner_end =
                    (line.columns.end + TILE * STRIDE).saturating_sub(WIDTH) / (TILE * STRIDE);
                let inner = line.columns.start.div_ceil(TILE * STRIDE).min(inner_end)..inner_end;
                // SAFETY: `line` and `at` are the same line, and all these tiles start in it. The
                // inner ones read only columns of the image.
                unsafe {
                    for edge in [0..inner.start, inner.end..count.div_ceil(TILE)] {
                        self.tiles::<S, KERNEL, STRIDE, WIDTH, true>(simd, &line, edge, at);
                    }
                    self.tiles::<S, KERNEL, STRIDE, WIDTH, false>(simd, &line, inner, at);
                }
            }
        }
    }

    /// Computes some tiles of a line.
    ///
    /// # Safety
    /// The bounds of [`tiled`](Self::tiled) must hold. `line` must be the patch of the output
    /// pixels `at`, and each tile must start among those. Unless at an `EDGE`, each must be whole
    /// and read no padding.
    #[inline(always)]
    unsafe fn tiles<
        S: FloatSimd,
        const KERNEL: usize,
        const STRIDE: usize,
        const WIDTH: usize,
        const EDGE: bool,
    >(
        &self,
        simd: S,
        line: &Patch,
        tiles: Range<usize>,
        at: TilePosition,
    ) {
        if tiles.is_empty() {
            return;
        }
        simd.vectorize(
            #[inline(always)]
            move || {
                let writer = self.writer;
                let row_len = self.filter.row_len;
                let packed = self.filter.packed.as_ptr();
                let line = line.clone();
                let last_vector = writer.channels() - S::LANES;
                let first_weights = packed.wrapping_add((1 + line.rows.start * KERNEL) * row_len);
                let top = line.corner.wrapping_add(line.rows.start * line.row_step);
                for first in tiles.map(|tile| tile * TILE) {
                    let below = |column: usize| {
                        let count = column.saturating_sub(first * STRIDE).min(WIDTH);
                        (1u32 << count) - 1
                    };
                    let inside_mask = if EDGE {
                        below(line.columns.end) & !below(line.columns.start)
                    } else {
                        u32::MAX
                    };
                    let pixel = at.pixel + first * at.pixel_step;
                    let pixels = if EDGE { at.pixels - first } else { TILE };
                    let corner = top.wrapping_add(first * STRIDE * line.column_step);
                    let mut channel = 0;
                    loop {
                        let window = TileWindow {
                            corner: corner.wrapping_add(channel),
                            inside_mask,
                            patch: &line,
                        };
                        let at = TilePosition {
                            pixel,
                            pixels,
                            channel,
                            last_lanes: S::LANES,
                            ..at
                        };
                        // SAFETY: the vector lies within the channels, the patch's rows and the
                        // mask's columns lie in the image, and the pixels are cut to the line.
                        unsafe {
                            let bias = simd.read(packed.add(channel));
                            let weights = first_weights.wrapping_add(channel);
                            let sums = window
                                .sums::<S, KERNEL, STRIDE, WIDTH>(simd, bias, weights, row_len);
                            writer.write_tile(simd, sums, at);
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
    ///
    /// # Safety
    /// The lines must be [valid](Lines) for `S`.
    #[inline(always)]
    unsafe fn pixelwise<S: FloatSimd>(&self, simd: S) {
        let columns = self.filter.shape.window.columns;
        let unpadded_end = (columns.input + columns.padding + 1)
            .saturating_sub(band::span(&columns, 1))
            .min(columns.output);
        let merges = self.filter.merges && self.writer.is_contiguous();
        let is_slow = self.filter.packed.len() / self.filter.row_len > FEW_TAPS;
        for y in self.lines.clone() {
            let mut x = 0;
            while x < columns.output && !(is_slow && interrupt::is_requested()) {
                let patch = self.patch(y, x, columns.kernel);
                let mut pixel = self.pixel + y * columns.output + x;
                let count = if merges && x >= columns.padding {
                    unpadded_end.saturating_sub(x).clamp(1, MERGED_PIXELS)
                } else {
                    1
                };
                let mut writer = self.writer;
                if count > 1 {
                    writer = writer.merged(pixel, count);
                    pixel = 0;
                }
                let mut at = TilePosition {
                    pixel,
                    pixel_step: 1,
                    pixels: 1,
                    channel: 0,
                    last_lanes: S::LANES,
                };
                while at.channel + 4 * S::LANES <= writer.channels() {
                    // SAFETY: the patch is that of `at`, which has four more whole vectors.
                    unsafe { self.vectors::<S, 4>(simd, &patch, &writer, at) };
                    at.channel += 4 * S::LANES;
                }
                while at.channel < writer.channels() {
                    at.last_lanes = S::LANES.min(writer.channels() - at.channel);
                    // SAFETY: the patch is that of `at`, whose lanes stop at the last channel.
                    unsafe { self.vectors::<S, 1>(simd, &patch, &writer, at) };
                    at.channel += S::LANES;
                }
                x += count;
            }
        }
    }

    /// Computes `VECTORS` vectors of one pixel, which may be a merged one.
    ///
    /// # Safety
    /// The lines must be [valid](Lines) for `S`. `at` must lie in `writer`, with whole vectors
    /// unless there is only one, and `patch` must be its input. If it is merged, the filter must
    /// merge and none of its columns be padding.
    #[inline(always)]
    unsafe fn vectors<S: FloatSimd, const VECTORS: usize>(
        &self,
        simd: S,
        patch: &Patch,
        writer: &OutputWriter,
        at: TilePosition,
    ) {
        let row_len = self.filter.row_len;
        let kernel = self.filter.shape.window.columns.kernel;
        // SAFETY: only the taps that lie in the image are read, as far as `at` reaches in the
        // writer's channels. Rows of `packed` are whole vectors.
        unsafe {
            let packed = self.filter.packed.as_ptr().add(at.channel);
            let mut sums = [simd.splat(0.0); VECTORS];
            for v in 0..VECTORS {
                sums[v] = simd.read(packed.add(v * S::LANES));
            }
            for row in patch.rows.clone() {
                for column in patch.columns.clone() {
                    let from = patch.corner.wrapping_add(
                        row * patch.row_step + column * patch.column_step + at.channel,
                    );
                    let weights = packed.add((1 + row * kernel + column) * row_len);
                    for v in 0..VECTORS {
                        let value = if VECTORS > 1 {
                            simd.read(from.add(v * S::LANES))
                        } else {
                            simd.read_first(from, at.last_lanes)
                        };
                        sums[v] = value.mul_add(simd.read(weights.add(v * S::LANES)), sums[v]);
                    }
                }
            }
            writer.write_tile(simd, [sums], at);
        }
    }
}
