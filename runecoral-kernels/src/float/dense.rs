//! Convolution as a matrix product whose rows are read straight from the image, or from a padded
//! band of it.

use std::ops::Range;

use crate::float::args::RunArgs;
use crate::float::band;
use crate::float::gemm::layout::Layout;
use crate::float::gemm::product::{BLOCK, Product, Repeats};
use crate::float::gemm::rows::Rows;
use crate::float::writer::OutputWriter;
use crate::isa::Cpu;
use crate::memory::Aligned;
use crate::scratch::{bytes, take};
use crate::weights::WeightOrder;
use crate::window::{ConvShape, Window};

/// Pixels in a band: enough that the rows shared with the next band and the short tiles at the end
/// cost little.
const BAND_PIXELS: usize = 8 * BLOCK;

#[derive(Debug)]
pub struct Dense {
    shape: ConvShape,
    groups: usize,
    layout: Layout,
    /// One matrix for each group.
    packed: Aligned,
    runs: Vec<usize>,
    run_len: usize,
    /// Pixels in a line of what the product reads.
    width: usize,
    /// The most output rows in a band.
    band_rows: usize,
    /// Floats in a padded band, or zero when no padding is read.
    band_len: usize,
}

impl Dense {
    pub fn new(cpu: Cpu, shape: ConvShape, groups: usize, weights: &[f32], bias: &[f32]) -> Dense {
        let rows = shape.window.rows;
        let columns = shape.window.columns;
        let channels = shape.input_channels;
        let is_padded = band::is_padded(&rows) || band::is_padded(&columns);
        let width = if is_padded {
            band::span(&columns, columns.output)
        } else {
            columns.input
        };
        let band_rows = if is_padded {
            BAND_PIXELS
                .div_ceil(columns.output)
                .max(rows.kernel)
                .min(rows.output)
        } else {
            rows.output
        };
        let band_len = if is_padded {
            band::span(&rows, band_rows) * width * channels
        } else {
            0
        };

        let taps_per_run = if groups == 1 && columns.dilation == 1 {
            columns.kernel
        } else {
            1
        };
        let start = |tap| {
            (tap / columns.kernel * rows.dilation * width + tap % columns.kernel * columns.dilation)
                * channels
        };
        let runs: Vec<usize> = (0..rows.kernel * columns.kernel)
            .step_by(taps_per_run)
            .map(start)
            .collect();
        let run_len = taps_per_run * (channels / groups);
        let filters = shape.output_channels / groups;

        let layout = Layout::new(cpu, runs.len(), run_len, filters);
        let mut packed = Aligned::zeroed(groups * layout.len());
        for (group, weights) in weights
            .chunks_exact(filters * runs.len() * run_len)
            .enumerate()
        {
            let bias = bias.get(group * filters..).unwrap_or_default();
            layout.pack(
                weights,
                WeightOrder::ColumnMajor,
                bias,
                &mut packed[group * layout.len()..],
            );
        }
        Dense {
            shape,
            groups,
            layout,
            packed,
            runs,
            run_len,
            width,
            band_rows,
            band_len,
        }
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        bytes::<f32>(self.band_len).saturating_mul(threads)
    }

    /// Panics if the input or the scratch memory is too short.
    pub fn run(&self, args: RunArgs) {
        let Window { rows, columns } = self.shape.window;
        if rows.is_pointwise() && columns.is_pointwise() && self.groups == 1 {
            return multiply(&self.layout, &self.packed, args);
        }
        let RunArgs {
            input,
            epilogue,
            output,
            scratch,
            pool,
        } = args;
        let work = output.len().saturating_mul(self.layout.depth());
        let writer = OutputWriter::new(output, self.shape.output_channels, epilogue);
        let images = writer.pixels() / (rows.output * columns.output);
        let pieces = band::pieces(work, pool);
        let most_bands = rows.output.min(rows.output * columns.output / BLOCK).max(1);
        let wanted_bands = pieces.div_ceil(images).min(most_bands);
        let bands = rows.output.div_ceil(self.band_rows).max(wanted_bands);
        let strips = pieces.div_ceil(images * bands).min(self.layout.panels());
        let repeats = Repeats {
            count: self.groups,
            input_step: self.shape.input_channels / self.groups,
            channel_step: self.shape.output_channels / self.groups,
        };
        let compute = |index: usize, scratch: &mut [u8]| {
            let image = index / strips / bands;
            let lines = band::part(rows.output, bands, index / strips % bands);
            let product = Product {
                layout: &self.layout,
                packed: &self.packed,
                panels: band::part(self.layout.panels(), strips, index % strips),
                pixel: (image * rows.output + lines.start) * columns.output,
                rows: self.rows(&input[image * self.shape.input_len()..], lines, scratch),
                writer,
                repeats,
            };
            // SAFETY: the output is borrowed uniquely, and each index has its own lines or its own
            // panels.
            unsafe { product.compute() }
        };
        band::parallelize(pool, pieces, images * bands * strips, scratch, &compute);
    }

    /// The rows of the product for some `lines` of the output. They are in `scratch` if they need
    /// padding.
    #[inline]
    fn rows<'a>(
        &'a self,
        image: &'a [f32],
        lines: Range<usize>,
        mut scratch: &'a mut [u8],
    ) -> Rows<'a> {
        let Window { rows, columns } = self.shape.window;
        let line_len = self.width * self.shape.input_channels;
        let top = lines.start * rows.stride;
        let floats = if self.band_len > 0 {
            let padded = take::<f32>(&mut scratch, band::span(&rows, lines.len()) * line_len);
            band::pad(&self.shape, image, top, self.width, padded);
            padded
        } else {
            &image[top * line_len..]
        };
        Rows {
            floats,
            count: lines.len() * columns.output,
            per_line: columns.output,
            step: columns.stride * self.shape.input_channels,
            line_step: rows.stride * line_len,
            runs: &self.runs,
            run_len: self.run_len,
        }
    }
}

/// Fills the output with the product of the input and a packed matrix. Panics if either is too
/// short.
pub fn multiply(layout: &Layout, packed: &[f32], args: RunArgs) {
    /// Rows that fill tiles of every height.
    const STEP: usize = BLOCK / 2;
    let RunArgs {
        input,
        epilogue,
        output,
        pool,
        ..
    } = args;
    let depth = layout.depth();
    let pieces = band::pieces(output.len().saturating_mul(depth), pool);
    let writer = OutputWriter::new(output, layout.columns(), epilogue);
    let bands = pieces.min(writer.pixels() / BLOCK).max(1);
    let strips = pieces.div_ceil(bands).min(layout.panels());
    band::parallelize(pool, pieces, bands * strips, &mut [], &|index, _| {
        let steps = band::part(writer.pixels().div_ceil(STEP), bands, index / strips);
        let pixel = steps.start * STEP;
        let end = writer.pixels().min(steps.end * STEP);
        let product = Product {
            layout,
            packed,
            panels: band::part(layout.panels(), strips, index % strips),
            rows: Rows::strided(&input[pixel * depth..], end - pixel, depth, depth),
            writer,
            pixel,
            repeats: Repeats::ONCE,
        };
        // SAFETY: the output is borrowed uniquely, and each index has its own rows or its own
        // panels.
        unsafe { product.compute() }
    });
}
