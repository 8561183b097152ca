//! Turning the shape of a convolution into bands, pixel offsets and step offsets.

use super::{
    ConvShape, kernels::Kernel, pack::Steps, reference::Strides, simd::Format, stage::SLACK,
    tile::Pixel,
};
use crate::Axis;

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
    pub flat: bool,
    /// Whether tiles read the input where it is.
    pub direct: bool,
    /// Neighbouring output pixels that are computed as one, to fill vectors that one pixel's
    /// channels would not.
    pub fold: usize,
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

impl Geometry {
    /// `shape` has no zeros, and its input is `converted` unless the kernel can read its bytes as
    /// they are. Gives none for shapes that are mostly padding or too large for a band.
    pub fn new(
        kernel: &Kernel,
        shape: ConvShape,
        groups: usize,
        converted: bool,
        element: usize,
    ) -> Option<Geometry> {
        let (format, rows, columns, channels) = (
            kernel.format,
            shape.window.rows,
            shape.window.columns,
            shape.input_channels,
        );
        let (height, width) = (
            extent(&rows, rows.output)?,
            extent(&columns, columns.output)?,
        );
        let sane = |axis: &Axis, extent: usize| {
            extent.max(axis.padding).max(axis.stride).max(axis.dilation) / 4
                <= axis.input.saturating_add(64)
        };
        let same = |axis: &Axis| {
            axis.kernel == 1
                && axis.padding == 0
                && axis.input == axis.output
                && (axis.stride == 1 || axis.input == 1)
        };
        let flat = same(&rows) && same(&columns) && !format.depthwise;
        if !(flat || sane(&rows, height) && sane(&columns, width)) {
            return None;
        }
        let (width, outputs) = if flat {
            (1, 1)
        } else {
            (width, columns.output)
        };
        let before = columns.padding.min(width);
        let copied = columns.input.min(width - before);
        let staged_row = width
            .checked_mul(channels)?
            .checked_mul(format.staged_size())
            .filter(|&len| len <= MAX_BAND_BYTES)?;
        let output_row = outputs
            .checked_mul(shape.output_channels)?
            .checked_mul(element)?;

        let (lanes, wanted) = (kernel.vectors.lanes, shape.output_channels);
        let folds = |&fold: &usize| match format.depthwise {
            true => {
                columns.stride == 1
                    && !wanted.is_multiple_of(lanes)
                    && (fold * wanted).is_multiple_of(lanes)
            }
            false => {
                groups == 1
                    && columns.dilation == 1
                    && fold * wanted <= lanes
                    && (fold - 1) * columns.stride < columns.kernel
            }
        };
        let fold = [2, 4]
            .into_iter()
            .filter(|&fold| outputs.is_multiple_of(fold))
            .find(folds)
            .unwrap_or(1);

        let mut geometry = Geometry {
            shape,
            format,
            flat,
            direct: false,
            fold,
            advance: if format.interleaved() > 1 && rows.dilation == 1 {
                2
            } else {
                1
            },
            parts: [before, copied, width - before - copied].map(|pixels| pixels * channels),
            pitch: if flat {
                staged_row
            } else {
                staged_row.next_multiple_of(64)
            },
            band_rows: 0,
        };
        let unpadded = flat || (rows.padding == 0 && height <= rows.input && copied == width);
        if unpadded
            && !converted
            && !format.depthwise
            && geometry.run_len(groups).is_multiple_of(format.depth)
        {
            (geometry.direct, geometry.pitch) = (
                true,
                if flat {
                    channels
                } else {
                    columns.input.checked_mul(channels)?
                },
            );
        }
        geometry.band_rows = geometry.best_band_rows(output_row, outputs);
        let staged = geometry
            .staged_rows(geometry.band_rows)
            .checked_mul(geometry.pitch)?;
        let fits = staged.max(geometry.band_rows.checked_mul(output_row)?) <= MAX_BAND_BYTES;
        (fits && geometry.band_rows * outputs <= MAX_BAND_PIXELS).then_some(geometry)
    }

    fn best_band_rows(&self, output_row: usize, outputs: usize) -> usize {
        let (rows, shape) = (self.shape.window.rows, &self.shape);
        let stride = if self.flat { 1 } else { rows.stride };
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
        if self.flat {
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
    fn outputs(&self) -> usize {
        if self.flat {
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

    /// The staged row and the phase in which an output row of a band starts.
    fn start(&self, row: usize) -> (usize, usize) {
        let top = if self.flat {
            row
        } else {
            row * self.shape.window.rows.stride
        };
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
        if self.direct {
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

    /// The pixels of a band that have `phase`, in order, for results of `element` bytes.
    pub fn pixels(&self, phase: usize, element: usize) -> Vec<Pixel> {
        let step = if self.flat {
            0
        } else {
            self.shape.window.columns.stride * self.shape.input_channels * self.format.staged_size()
        };
        let pixel = |row: usize, column: usize| Pixel {
            input: (self.start(row).0 * self.pitch + column * step) as u32,
            output: ((row * self.outputs() + column) * self.shape.output_channels * element) as u32,
        };
        let rows = (0..self.band_rows).filter(|&row| self.start(row).1 == phase);
        rows.flat_map(|row| {
            (0..self.outputs())
                .step_by(self.fold)
                .map(move |column| pixel(row, column))
        })
        .collect()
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
        let (format, rows, columns) = (
            self.format,
            self.shape.window.rows,
            self.shape.window.columns,
        );
        let (channels, size) = (self.shape.input_channels, format.staged_size());
        let corner = |row: usize, column: usize| {
            row * self.tap_spacing() * self.pitch + column * columns.dilation * channels * size
        };
        let mut steps = Steps::default();
        if format.depthwise {
            steps.source_stride = columns.kernel * strides.tap;
            for (row, column) in (0..self.tap_rows(phase))
                .flat_map(|row| (0..columns.kernel).map(move |column| (row, column)))
            {
                let first = (row * format.depth).max(phase);
                let len = ((row + 1) * format.depth).min(phase + rows.kernel) - first;
                let source = ((first - phase) * columns.kernel + column) * strides.tap;
                steps.runs.push((
                    steps.offsets.len() * format.depth + first % format.depth,
                    source,
                    len,
                ));
                steps.offsets.push(corner(row, column) as u32);
            }
            return steps;
        }
        let joined = if self.joins_taps(groups) {
            columns.kernel
        } else {
            1
        };
        (steps.source_stride, steps.fold_shift) = (
            strides.input,
            if self.fold > 1 {
                columns.stride * channels
            } else {
                0
            },
        );
        for tap in (0..self.shape.taps()).step_by(joined) {
            steps.runs.push((
                steps.offsets.len() * format.depth,
                tap * strides.tap,
                joined * channels / groups,
            ));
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
