//! Dense 3x3 convolution by Winograd's F(2x2, 3x3): 16 multiplies for four outputs instead of 36.
//!
//! Its transforms only add, subtract and halve, so it rounds about as well as the direct sum.
//! Larger tiles do not.

mod transforms;

use std::ops::Range;

use crate::float::args::RunArgs;
use crate::float::band;
use crate::float::epilogue::{Activation, Epilogue};
use crate::float::gemm::layout::Layout;
use crate::float::gemm::product::{BLOCK, Product, Repeats};
use crate::float::gemm::rows::Rows;
use crate::float::winograd::transforms::{
    InputTransform, OutputTransform, POINTS, point_len, tile_len,
};
use crate::float::writer::OutputWriter;
use crate::isa::Cpu;
use crate::memory::Aligned;
use crate::scratch::{bytes, take};
use crate::weights::WeightOrder;
use crate::window::ConvShape;

/// The weights' transform along one axis.
const WEIGHT_TRANSFORM: [[f32; 3]; 4] = [
    [1.0, 0.0, 0.0],
    [0.5, 0.5, 0.5],
    [0.5, -0.5, 0.5],
    [0.0, 0.0, 1.0],
];

#[derive(Debug)]
pub struct Winograd {
    cpu: Cpu,
    shape: ConvShape,
    layout: Layout,
    /// One matrix for each point.
    packed: Aligned,
    /// Tiles in a row of tiles.
    across: usize,
    /// The most rows of tiles in a band.
    band_rows: usize,
    /// Tiles that are transformed at a time.
    block: usize,
}

impl Winograd {
    /// Whether the multiplies saved outweigh the transforms and the larger weights.
    pub fn suits(shape: &ConvShape) -> bool {
        let axes = [shape.window.rows, shape.window.columns];
        axes.iter()
            .all(|axis| axis.is_dense_three() && axis.output >= 6)
            && shape.input_channels.min(shape.output_channels) >= 16
    }

    pub fn new(cpu: Cpu, shape: ConvShape, weights: &[f32], bias: &[f32]) -> Winograd {
        let depth = shape.input_channels;
        let filters = shape.output_channels;
        let layout = Layout::new(cpu, 1, depth, filters);
        let mut packed = Aligned::zeroed(POINTS * layout.len());
        let mut matrix = vec![0.0; filters * depth];

        for point in 0..POINTS {
            for (transformed, filter) in matrix
                .chunks_exact_mut(depth)
                .zip(weights.chunks_exact(9 * depth))
            {
                transformed.fill(0.0);
                for (tap, weights) in filter.chunks_exact(depth).enumerate() {
                    let factor =
                        WEIGHT_TRANSFORM[point / 4][tap / 3] * WEIGHT_TRANSFORM[point % 4][tap % 3];
                    if factor != 0.0 {
                        for (sum, weight) in transformed.iter_mut().zip(weights) {
                            *sum += factor * weight;
                        }
                    }
                }
            }
            // Point (1, 1) enters each of the four outputs once.
            layout.pack(
                &matrix,
                WeightOrder::ColumnMajor,
                if point == 5 { bias } else { &[] },
                &mut packed[point * layout.len()..],
            );
        }
        let across = shape.window.columns.output.div_ceil(2);
        let band_rows = (2 * BLOCK)
            .div_ceil(across)
            .min(shape.window.rows.output.div_ceil(2));
        // Thin layers keep a block in the first-level cache; deep ones need more tiles for each
        // weight that they read.
        let block = if depth + filters <= 64 { 8 } else { BLOCK }.min(band_rows * across);
        Winograd {
            cpu,
            shape,
            layout,
            packed,
            across,
            band_rows,
            block,
        }
    }

    fn band_len(&self, tile_rows: usize) -> usize {
        (2 * tile_rows + 2) * (2 * self.across + 2) * self.shape.input_channels
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        let blocks = [self.shape.input_channels, self.shape.output_channels]
            .map(|channels| self.block * tile_len(channels));
        (bytes::<f32>(self.band_len(self.band_rows)) + bytes::<f32>(blocks[0] + blocks[1]))
            .saturating_mul(threads)
    }

    /// Panics if the input or the scratch memory is too short.
    pub fn run(&self, args: RunArgs) {
        let RunArgs {
            input,
            epilogue,
            output,
            scratch,
            pool,
        } = args;
        let shape = &self.shape;
        let down = shape.window.rows.output.div_ceil(2);
        let images = output.len() / shape.output_len();
        let pieces = band::pieces(output.len().saturating_mul(4 * shape.input_channels), pool);
        let wanted_bands = pieces.min(pool.threads()).div_ceil(images).min(down);
        let bands = down.div_ceil(self.band_rows).max(wanted_bands);
        let writer = OutputWriter::new(output, shape.output_channels, epilogue);
        band::parallelize(pool, pieces, images * bands, scratch, &|index, scratch| {
            let tile_rows = band::part(down, bands, index % bands);
            // SAFETY: the output is borrowed uniquely, and each index has its own image or its own
            // rows.
            unsafe { self.compute_band(input, index / bands, tile_rows, writer, scratch) }
        });
    }

    /// Computes some rows of tiles of one `image`.
    ///
    /// # Safety
    /// No other thread may use their pixels of the output.
    unsafe fn compute_band(
        &self,
        input: &[f32],
        image: usize,
        tile_rows: Range<usize>,
        writer: OutputWriter,
        mut scratch: &mut [u8],
    ) {
        let ConvShape {
            window,
            input_channels: depth,
            output_channels: filters,
        } = self.shape;
        let padded = take::<f32>(&mut scratch, self.band_len(tile_rows.len()));
        let floats = &input[image * self.shape.input_len()..];
        let width = 2 * self.across + 2;
        band::pad(&self.shape, floats, 2 * tile_rows.start, width, padded);
        let points = take::<f32>(&mut scratch, self.block * tile_len(depth));
        let sums = take::<f32>(&mut scratch, self.block * tile_len(filters));
        let tiles = tile_rows.len() * self.across;
        for first in (0..tiles).step_by(self.block) {
            let count = self.block.min(tiles - first);
            let points = &mut points[..count * tile_len(depth)];
            let sums = &mut sums[..count * tile_len(filters)];
            let inputs = InputTransform {
                padded,
                channels: depth,
                across: self.across,
                first,
                points,
            };
            inputs.run(self.cpu);
            self.multiply(points, count, sums);
            let outputs = OutputTransform {
                sums,
                height: window.rows.output,
                width: window.columns.output,
                first: tile_rows.start * self.across + first,
                writer,
                pixel: image * window.rows.output * window.columns.output,
            };
            // SAFETY: these tiles lie in `tile_rows`, which are this thread's.
            unsafe { outputs.run(self.cpu) };
        }
    }

    fn multiply(&self, points: &[f32], count: usize, sums: &mut [f32]) {
        let depth = self.shape.input_channels;
        let filters = self.shape.output_channels;
        let product = Product {
            layout: &self.layout,
            packed: &self.packed,
            panels: 0..self.layout.panels(),
            rows: Rows::strided(points, count, tile_len(depth), depth),
            writer: OutputWriter::new(sums, tile_len(filters), Epilogue::of(&Activation::Identity)),
            pixel: 0,
            repeats: Repeats {
                count: POINTS,
                input_step: point_len(depth),
                channel_step: point_len(filters),
            },
        };
        // SAFETY: `sums` is borrowed uniquely.
        unsafe { product.compute() }
    }
}
