//! Turning the shape of a convolution into bands, pixel offsets and step offsets.

use crate::quantized::microkernel::output_stage::Pixel;
use crate::quantized::microkernel::sets::MicroKernel;
use crate::quantized::microkernel::stage::SLACK;
use crate::quantized::pack::{Steps, WeightRun};
use crate::quantized::spec::{Layer, QuantizedType};
use crate::simd::dot::{Format, Staged};
use crate::weights::Strides;
use crate::window::{Axis, ConvShape, Window};

/// Bytes of staged input and of output that a band aims for, so that it stays in the nearest cache.
const BAND_BYTES: usize = 24 << 10;
/// A multiple of the pixels in most tiles.
const TILE_PIXELS: usize = 24;
/// Limits on one band, far beyond real layers. They keep offsets within 32 bits and hostile shapes
/// from costing memory.
const MAX_BAND_BYTES: usize = 1 << 28;
const MAX_BAND_PIXELS: usize = 1 << 22;

/// How a layer's images are cut into bands of output rows, and how a band is staged.
#[derive(Debug)]
pub struct Geometry {
    pub shape: ConvShape,
    format: Format,
    /// Whether each output pixel reads only the same input pixel. Then a "row" is one pixel, of
    /// any image.
    pub is_pointwise: bool,
    /// Whether tiles read the input where it is.
    pub reads_in_place: bool,
    /// Neighbouring output pixels that are computed as one, to fill vectors that one pixel's
    /// channels would not.
    pub fold: usize,
    /// See [`IgemmArgs::slides`](crate::quantized::microkernel::igemm::IgemmArgs::slides).
    pub slides: bool,
    /// Image rows between staged rows.
    pub advance: usize,
    /// Elements of padding, image and padding in a staged row.
    pub parts: [usize; 3],
    /// Bytes between staged rows.
    pub pitch: usize,
    /// The most output rows in a band.
    pub band_rows: usize,
}

/// The input positions that `outputs` of an axis span, if that is a number.
fn extent(axis: &Axis, outputs: usize) -> Option<usize> {
    let reach = (axis.kernel - 1).checked_mul(axis.dilation)?;
    (outputs - 1)
        .checked_mul(axis.stride)?
        .checked_add(reach)?
        .checked_add(1)
}

/// Whether an axis whose outputs span `extent` positions reaches far beyond its input.
fn is_mostly_padding(axis: &Axis, extent: usize) -> bool {
    let reach = extent.max(axis.padding).max(axis.stride).max(axis.dilation);
    reach / 4 > axis.input.saturating_add(64)
}

impl Geometry {
    /// `shape` has no zeros. Gives none for shapes that are mostly padding or too large for a band.
    pub fn new(
        kernel: &MicroKernel,
        shape: ConvShape,
        groups: usize,
        layer: &Layer,
    ) -> Option<Geometry> {
        let format = kernel.format;
        let Window { rows, columns } = shape.window;
        let channels = shape.input_channels;
        let height = extent(&rows, rows.output)?;
        let width = extent(&columns, columns.output)?;
        let is_pointwise = rows.is_pointwise() && columns.is_pointwise() && !format.depthwise;
        let is_sparse = is_mostly_padding(&rows, height) || is_mostly_padding(&columns, width);
        if is_sparse && !is_pointwise {
            return None;
        }
        let width = if is_pointwise { 1 } else { width };
        let before = columns.padding.min(width);
        let copied = columns.input.min(width - before);
        let staged_row = width
            .checked_mul(channels)?
            .checked_mul(format.staged_size())
            .filter(|&len| len <= MAX_BAND_BYTES)?;
        let shares_staged_rows = format.interleaved() > 1 && rows.dilation == 1;
        let mut geometry = Geometry {
            shape,
            format,
            is_pointwise,
            reads_in_place: false,
            fold: 1,
            slides: false,
            advance: if shares_staged_rows { 2 } else { 1 },
            parts: [before, copied, width - before - copied].map(|pixels| pixels * channels),
            pitch: if is_pointwise {
                staged_row
            } else {
                staged_row.next_multiple_of(64)
            },
            band_rows: 0,
        };
        let outputs = geometry.outputs();
        let output_row = outputs
            .checked_mul(shape.output_channels)?
            .checked_mul(layer.result_size())?;
        let folds = |&fold: &usize| geometry.can_fold(fold, groups, kernel.vectors.lanes);
        geometry.fold = [2, 4].into_iter().find(folds).unwrap_or(1);
        geometry.slides = format.depthwise
            && columns.kernel == 3
            && columns.stride == columns.dilation
            && outputs.is_multiple_of(2)
            && geometry.fold == 1
            && rows.kernel == 3;

        let is_unpadded =
            is_pointwise || (rows.padding == 0 && height <= rows.input && copied == width);
        if is_unpadded && geometry.needs_no_conversion(groups, layer.input) {
            let pixels = if is_pointwise { 1 } else { columns.input };
            geometry.reads_in_place = true;
            geometry.pitch = pixels.checked_mul(channels)?;
        }
        geometry.band_rows = geometry.best_band_rows(output_row, outputs);
        let staged = geometry
            .staged_rows(geometry.band_rows)
            .checked_mul(geometry.pitch)?;
        let fits = staged.max(geometry.band_rows.checked_mul(output_row)?) <= MAX_BAND_BYTES;
        (fits && geometry.band_rows * outputs <= MAX_BAND_PIXELS).then_some(geometry)
    }

    /// Whether computing `fold` pixels as one fills vectors of `lanes` better.
    fn can_fold(&self, fold: usize, groups: usize, lanes: usize) -> bool {
        let columns = self.shape.window.columns;
        let channels = self.shape.output_channels;
        if !self.outputs().is_multiple_of(fold) {
            return false;
        }
        if self.format.depthwise {
            let fills_vectors = |channels: usize| channels.is_multiple_of(lanes);
            return columns.stride == 1
                && !fills_vectors(channels)
                && fills_vectors(fold * channels);
        }
        let windows_overlap = (fold - 1) * columns.stride < columns.kernel;
        self.joins_taps(groups) && fold * channels <= lanes && windows_overlap
    }

    /// Whether the kernel multiplies the input's bytes as they are, in steps that end with each
    /// run.
    fn needs_no_conversion(&self, groups: usize, input: QuantizedType) -> bool {
        let stored = if input.signed { Staged::I8 } else { Staged::U8 };
        self.format.input == stored
            && !self.format.depthwise
            && self.run_len(groups).is_multiple_of(self.format.depth)
    }

    fn best_band_rows(&self, output_row: usize, outputs: usize) -> usize {
        let rows = self.shape.window.rows;
        let shape = &self.shape;
        let stride = if self.is_pointwise { 1 } else { rows.stride };
        let cached = BAND_BYTES
            / (self.pitch.saturating_mul(stride) / self.advance).saturating_add(output_row);
        // Each band reads all the weights, from further away the more there are.
        let weights = if self.format.depthwise {
            0
        } else {
            shape.taps() * shape.input_channels * shape.output_channels
        };
        let pixels = (weights / 1024)
            .clamp(2 * TILE_PIXELS, 11 * TILE_PIXELS)
            .div_ceil(outputs);
        if self.is_pointwise {
            return cached.max(pixels).next_multiple_of(TILE_PIXELS);
        }
        // Neighbouring bands both stage the rows between them.
        let shared = (self.staged_rows(2) * self.advance).saturating_sub(2 * stride);
        let wanted = cached.max(pixels).max(3 * shared / stride).max(1);
        rows.output
            .div_ceil((rows.output / wanted).max(1))
            .next_multiple_of(self.advance)
    }

    /// Output columns of one row.
    pub fn outputs(&self) -> usize {
        if self.is_pointwise {
            1
        } else {
            self.shape.window.columns.output
        }
    }

    /// Staged rows that the taps of one output row use, when it starts `phase` image rows into the
    /// first.
    fn tap_rows(&self, phase: usize) -> usize {
        (phase + self.shape.window.rows.kernel).div_ceil(self.format.interleaved())
    }

    /// Staged rows between those that the taps use.
    fn tap_spacing(&self) -> usize {
        self.format.interleaved() * self.shape.window.rows.dilation / self.advance
    }

    /// The padded input row at which an output row starts reading.
    #[inline]
    pub fn first_input_row(&self, row: usize) -> usize {
        if self.is_pointwise {
            row
        } else {
            row * self.shape.window.rows.stride
        }
    }

    /// The staged row and the phase in which an output row of a band starts.
    fn start(&self, row: usize) -> (usize, usize) {
        let top = self.first_input_row(row);
        (top / self.advance, top % self.advance)
    }

    /// Staged rows for a band of `rows` output rows.
    pub fn staged_rows(&self, rows: usize) -> usize {
        let end = |row| {
            let (first, phase) = self.start(row);
            first + (self.tap_rows(phase) - 1) * self.tap_spacing() + 1
        };
        end(rows - 1).max(end(rows.saturating_sub(2)))
    }

    /// Bytes of scratch memory for one band.
    pub fn staged_len(&self) -> usize {
        if self.reads_in_place {
            0
        } else {
            (self.staged_rows(self.band_rows) * self.pitch + SLACK).next_multiple_of(64)
        }
    }

    /// Sets of weights. Output rows that share interleaved rows use different parts of them.
    pub fn phases(&self) -> usize {
        if self.shape.window.rows.output > 1 {
            self.start(1).1 + 1
        } else {
            1
        }
    }

    /// The pixels of a band that have `phase`, in order, for results of `result_size` bytes.
    pub fn pixels(&self, phase: usize, result_size: usize) -> Vec<Pixel> {
        let step = if self.is_pointwise {
            0
        } else {
            self.shape.window.columns.stride * self.shape.input_channels * self.format.staged_size()
        };
        let pixel = |row: usize, column: usize| Pixel {
            input: (self.start(row).0 * self.pitch + column * step) as u32,
            output: ((row * self.outputs() + column) * self.shape.output_channels * result_size)
                as u32,
        };
        let mut pixels = Vec::with_capacity(self.band_rows * self.outputs() / self.fold);
        for row in (0..self.band_rows).filter(|&row| self.start(row).1 == phase) {
            for column in (0..self.outputs()).step_by(self.fold) {
                pixels.push(pixel(row, column));
            }
        }
        pixels
    }

    /// Whether a dense kernel's taps in one row read consecutive elements.
    fn joins_taps(&self, groups: usize) -> bool {
        groups == 1 && self.shape.window.columns.dilation == 1
    }

    /// Consecutive elements that a dense kernel reads.
    fn run_len(&self, groups: usize) -> usize {
        let columns = self.shape.window.columns;
        let pixels = if self.joins_taps(groups) {
            columns.kernel + (self.fold - 1) * columns.stride
        } else {
            1
        };
        pixels * self.shape.input_channels / groups
    }

    /// The steps of one pixel in `phase`, and where their weights come from.
    pub fn steps(&self, phase: usize, groups: usize, strides: Strides) -> Steps {
        let format = self.format;
        let rows = self.shape.window.rows;
        let columns = self.shape.window.columns;
        let channels = self.shape.input_channels;
        let size = format.staged_size();
        let corner = |row: usize, column: usize| {
            row * self.tap_spacing() * self.pitch + column * columns.dilation * channels * size
        };
        let mut steps = Steps::default();
        if format.depthwise {
            steps.source_stride = columns.kernel * strides.tap;
            for row in 0..self.tap_rows(phase) {
                for column in 0..columns.kernel {
                    let first = (row * format.depth).max(phase);
                    let len = ((row + 1) * format.depth).min(phase + rows.kernel) - first;
                    let source = ((first - phase) * columns.kernel + column) * strides.tap;
                    steps.runs.push(WeightRun {
                        to: steps.offsets.len() * format.depth + first % format.depth,
                        from: source,
                        len,
                    });
                    steps.offsets.push(corner(row, column) as u32);
                }
            }
            return steps;
        }
        let joined = if self.joins_taps(groups) {
            columns.kernel
        } else {
            1
        };
        steps.source_stride = strides.input;
        steps.fold_shift = if self.fold > 1 {
            columns.stride * channels
        } else {
            0
        };
        for tap in (0..self.shape.taps()).step_by(joined) {
            steps.runs.push(WeightRun {
                to: steps.offsets.len() * format.depth,
                from: tap * strides.tap,
                len: joined * channels / groups,
            });
            let start = corner(tap / columns.kernel, tap % columns.kernel);
            steps.offsets.extend(
                (0..self.run_len(groups))
                    .step_by(format.depth)
                    .map(|at| (start + at * size) as u32),
            );
        }
        steps
    }
}
