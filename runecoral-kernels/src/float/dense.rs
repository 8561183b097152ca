//! Convolution as a matrix product whose rows are read straight from the image, or from a padded
//! band of it.

use super::{
    band,
    gemm::{BLOCK, Layout, Product, Repeats, Rows},
    sink::Sink,
};
use crate::{
    Aligned, Cpu, ThreadPool,
    quantized::ConvShape,
    scratch::{bytes, take},
};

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
        let (rows, columns, channels) = (
            shape.window.rows,
            shape.window.columns,
            shape.input_channels,
        );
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
        let (run_len, filters) = (
            taps_per_run * (channels / groups),
            shape.output_channels / groups,
        );
        assert!(runs.is_sorted());

        let layout = Layout::new(cpu, runs.len(), run_len, filters);
        let mut packed = Aligned::zeroed(groups * layout.len());
        for (group, weights) in weights
            .chunks_exact(filters * runs.len() * run_len)
            .enumerate()
        {
            let bias = bias.get(group * filters..).unwrap_or_default();
            layout.pack(weights, false, bias, &mut packed[group * layout.len()..]);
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

    pub fn run(&self, input: &[f32], sink: Sink, scratch: &mut [u8], pool: &ThreadPool) {
        let (rows, columns, channels) = (
            self.shape.window.rows,
            self.shape.window.columns,
            self.shape.input_channels,
        );
        let is_pointwise = [rows, columns].iter().all(|axis| {
            axis.kernel == 1
                && axis.padding == 0
                && axis.input == axis.output
                && (axis.stride == 1 || axis.input == 1)
        });
        if is_pointwise && self.groups == 1 {
            return multiply(&self.layout, &self.packed, channels, input, sink, pool);
        }
        let images = sink.pixels() / (rows.output * columns.output);
        let work = (sink.pixels() * sink.channels()).saturating_mul(self.runs.len() * self.run_len);
        let pieces = band::pieces(work, pool);
        let most_bands = rows.output.min(rows.output * columns.output / BLOCK).max(1);
        let bands = rows
            .output
            .div_ceil(self.band_rows)
            .max(pieces.div_ceil(images).min(most_bands));
        let strips = pieces.div_ceil(images * bands).min(self.layout.panels());
        let repeats = Repeats {
            count: self.groups,
            input_step: channels / self.groups,
            channel_step: sink.channels() / self.groups,
        };
        band::spread(
            pool,
            pieces,
            images * bands * strips,
            scratch,
            &|index, mut scratch| {
                let (image, lines) = (
                    index / strips / bands,
                    band::part(rows.output, bands, index / strips % bands),
                );
                let mut floats = &input[image * rows.input * columns.input * channels..];
                if self.band_len > 0 {
                    let padded = take::<f32>(
                        &mut scratch,
                        band::span(&rows, lines.len()) * self.width * channels,
                    );
                    band::pad(
                        &self.shape,
                        floats,
                        lines.start * rows.stride,
                        self.width,
                        padded,
                    );
                    floats = padded;
                } else {
                    floats = &floats[lines.start * rows.stride * self.width * channels..];
                }

                let product = Product {
                    layout: &self.layout,
                    packed: &self.packed,
                    panels: band::part(self.layout.panels(), strips, index % strips),
                    rows: Rows {
                        floats,
                        count: lines.len() * columns.output,
                        per_line: columns.output,
                        step: columns.stride * channels,
                        line_step: rows.stride * self.width * channels,
                        runs: &self.runs,
                        run_len: self.run_len,
                    },
                    sink,
                    pixel: (image * rows.output + lines.start) * columns.output,
                    repeats,
                };
                // SAFETY: each index has its own lines or its own panels.
                unsafe { product.compute() }
            },
        );
    }
}

/// Fills `sink` with the product of `input`, whose rows are `depth` long, and a packed matrix.
pub fn multiply(
    layout: &Layout,
    packed: &[f32],
    depth: usize,
    input: &[f32],
    sink: Sink,
    pool: &ThreadPool,
) {
    /// Rows that fill tiles of every height.
    const STEP: usize = BLOCK / 2;
    let pieces = band::pieces(
        (sink.pixels() * sink.channels()).saturating_mul(depth),
        pool,
    );
    let bands = pieces.min(sink.pixels() / BLOCK).max(1);
    let strips = pieces.div_ceil(bands).min(layout.panels());
    band::spread(pool, pieces, bands * strips, &mut [], &|index, _| {
        let steps = band::part(sink.pixels().div_ceil(STEP), bands, index / strips);
        let (pixel, end) = (steps.start * STEP, sink.pixels().min(steps.end * STEP));
        let rows = Rows::strided(&input[pixel * depth..], end - pixel, depth, depth);
        let panels = band::part(layout.panels(), strips, index % strips);
        // SAFETY: each index has its own rows or its own panels.
        unsafe {
            Product {
                layout,
                packed,
                panels,
                rows,
                sink,
                pixel,
                repeats: Repeats::ONCE,
            }
            .compute()
        }
    });
}
