//! Dense 3x3 convolution by Winograd's F(2x2, 3x3): 16 multiplies for four outputs instead of 36.
//!
//! Its transforms only add, subtract and halve, so it rounds about as well as the direct sum.
//! Larger tiles do not.

use super::{
    Activation, band,
    gemm::{BLOCK, Layout, Product, Repeats, Rows},
    simd::{self, Simd, Task, Vector, unroll},
    sink::{Place, Sink},
};
use crate::{
    Aligned, Cpu, ThreadPool,
    quantized::ConvShape,
    scratch::{LINE, bytes, take},
};

/// Values in a transformed tile.
const POINTS: usize = 16;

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
            .all(|axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) && axis.output >= 6)
            && shape.input_channels.min(shape.output_channels) >= 16
    }

    pub fn new(cpu: Cpu, shape: ConvShape, weights: &[f32], bias: &[f32]) -> Winograd {
        let (depth, filters) = (shape.input_channels, shape.output_channels);
        let layout = Layout::new(cpu, 1, depth, filters);
        let mut packed = Aligned::zeroed(POINTS * layout.len());
        let mut matrix = vec![0.0; filters * depth];
        const MIXES: [[f32; 3]; 4] = [
            [1.0, 0.0, 0.0],
            [0.5, 0.5, 0.5],
            [0.5, -0.5, 0.5],
            [0.0, 0.0, 1.0],
        ];
        for point in 0..POINTS {
            for (mixed, filter) in matrix
                .chunks_exact_mut(depth)
                .zip(weights.chunks_exact(9 * depth))
            {
                mixed.fill(0.0);
                for (tap, weights) in filter.chunks_exact(depth).enumerate() {
                    let factor = MIXES[point / 4][tap / 3] * MIXES[point % 4][tap % 3];
                    if factor != 0.0 {
                        mixed
                            .iter_mut()
                            .zip(weights)
                            .for_each(|(sum, weight)| *sum += factor * weight);
                    }
                }
            }
            // Point (1, 1) enters each of the four outputs once.
            layout.pack(
                &matrix,
                false,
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

    pub fn run(&self, input: &[f32], sink: Sink, scratch: &mut [u8], pool: &ThreadPool) {
        let ConvShape {
            window,
            input_channels: depth,
            output_channels: filters,
        } = self.shape;
        let (image_pixels, down) = (
            window.rows.output * window.columns.output,
            window.rows.output.div_ceil(2),
        );
        let images = sink.pixels() / image_pixels;
        let pieces = band::pieces((sink.pixels() * filters).saturating_mul(4 * depth), pool);
        let bands = down
            .div_ceil(self.band_rows)
            .max(pieces.min(pool.threads()).div_ceil(images).min(down));
        band::spread(
            pool,
            pieces,
            images * bands,
            scratch,
            &|index, mut scratch| {
                let (image, tile_rows) = (index / bands, band::part(down, bands, index % bands));
                let padded = take::<f32>(&mut scratch, self.band_len(tile_rows.len()));
                let floats = &input[image * window.rows.input * window.columns.input * depth..];
                band::pad(
                    &self.shape,
                    floats,
                    2 * tile_rows.start,
                    2 * self.across + 2,
                    padded,
                );
                let points = take::<f32>(&mut scratch, self.block * tile_len(depth));
                let sums = take::<f32>(&mut scratch, self.block * tile_len(filters));
                let tiles = tile_rows.len() * self.across;
                for first in (0..tiles).step_by(self.block) {
                    let count = self.block.min(tiles - first);
                    let (points, sums) = (
                        &mut points[..count * tile_len(depth)],
                        &mut sums[..count * tile_len(filters)],
                    );
                    simd::dispatch_fast(
                        simd::fitted(self.cpu, depth),
                        Forward {
                            layer: self,
                            padded,
                            first,
                            points,
                        },
                    );
                    self.multiply(points, count, sums);
                    let (first, pixel) =
                        (tile_rows.start * self.across + first, image * image_pixels);
                    simd::dispatch_fast(
                        simd::fitted(self.cpu, filters),
                        Backward {
                            layer: self,
                            sums,
                            first,
                            sink,
                            pixel,
                        },
                    );
                }
            },
        );
    }

    fn multiply(&self, points: &[f32], count: usize, sums: &mut [f32]) {
        let (depth, filters, layout) = (
            self.shape.input_channels,
            self.shape.output_channels,
            &self.layout,
        );
        let sink = Sink::new(sums, tile_len(filters), &[], &Activation::Identity);
        let (rows, panels) = (
            Rows::strided(points, count, tile_len(depth), depth),
            0..layout.panels(),
        );
        let repeats = Repeats {
            count: POINTS,
            input_step: point_len(depth),
            channel_step: point_len(filters),
        };
        // SAFETY: `sums` is this thread's own.
        unsafe {
            Product {
                layout,
                packed: &self.packed,
                panels,
                rows,
                sink,
                pixel: 0,
                repeats,
            }
            .compute()
        }
    }
}

/// Floats that the channels of one point take.
#[inline(always)]
fn point_len(channels: usize) -> usize {
    channels.next_multiple_of(LINE)
}

/// Floats that one transformed tile takes. The extra line keeps neighbouring tiles in different
/// cache sets.
#[inline(always)]
fn tile_len(channels: usize) -> usize {
    POINTS * point_len(channels) + LINE
}

/// Transforms tiles of a padded band, from its `first`, until `points` is full.
struct Forward<'a> {
    layer: &'a Winograd,
    padded: &'a [f32],
    first: usize,
    points: &'a mut [f32],
}

impl Task for Forward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        #[inline(always)]
        fn mix<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 4] {
            [a - c, b + c, c - b, b - d]
        }
        let (across, depth) = (self.layer.across, self.layer.shape.input_channels);
        let (line, mut y, mut x) = (
            (2 * across + 2) * depth,
            self.first / across,
            self.first % across,
        );
        for points in self.points.chunks_exact_mut(tile_len(depth)) {
            let patch =
                self.padded[2 * y * line + 2 * x * depth..][..3 * line + 4 * depth].as_ptr();
            for vector in 0..depth.div_ceil(S::LANES) {
                // The last vector overlaps the one before it.
                let channel = (vector * S::LANES).min(depth - S::LANES);
                let mut values = [[simd.splat(0.0); 4]; 4];
                // SAFETY: `suits` admits no fewer channels than lanes, so these stay in `patch` and
                // in `points`.
                unsafe {
                    unroll!(row in 4 => {
                        unroll!(column in 4 => values[row][column] = simd.read(patch.add(row * line + column * depth + channel)));
                        values[row] = mix(values[row]);
                    });
                    unroll!(column in 4 => {
                        let mixed = mix([values[0][column], values[1][column], values[2][column], values[3][column]]);
                        unroll!(row in 4 => mixed[row].write(points.as_mut_ptr().add((4 * row + column) * point_len(depth) + channel)));
                    });
                }
            }
            (y, x) = if x + 1 == across {
                (y + 1, 0)
            } else {
                (y, x + 1)
            };
        }
    }
}

/// Turns `sums` into the outputs of tiles from an image's `first`, which belong to this thread
/// alone.
struct Backward<'a> {
    layer: &'a Winograd,
    sums: &'a [f32],
    first: usize,
    sink: Sink<'a>,
    /// The image's first pixel.
    pixel: usize,
}

impl Task for Backward<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        #[inline(always)]
        fn mix<V: Vector>([a, b, c, d]: [V; 4]) -> [V; 2] {
            [a + b + c, b - c - d]
        }
        let (across, filters, window) = (
            self.layer.across,
            self.layer.shape.output_channels,
            self.layer.shape.window,
        );
        let (height, width) = (window.rows.output, window.columns.output);
        let (mut y, mut x) = (self.first / across * 2, self.first % across * 2);
        for sums in self.sums.chunks_exact(tile_len(filters)) {
            for vector in 0..filters.div_ceil(S::LANES) {
                let channel = (vector * S::LANES).min(filters - S::LANES);
                let mut halves = [[simd.splat(0.0); 2]; 4];
                // SAFETY: the reads stay in `sums`, and the pixels and channels are cut to those of
                // the image.
                unsafe {
                    unroll!(column in 4 => {
                        let mut values = [simd.splat(0.0); 4];
                        unroll!(row in 4 => values[row] = simd.read(sums.as_ptr().add((4 * row + column) * point_len(filters) + channel)));
                        halves[column] = mix(values);
                    });
                    unroll!(row in 2 => if y + row < height {
                        let [left, right] = mix([halves[0][row], halves[1][row], halves[2][row], halves[3][row]]);
                        let pixel = self.pixel + (y + row) * width + x;
                        let at = Place { pixel, pixel_step: 1, pixels: width - x, channel, last_lanes: S::LANES };
                        self.sink.put(simd, [[left], [right]], at);
                    });
                }
            }
            (y, x) = if x + 2 >= width {
                (y + 2, 0)
            } else {
                (y, x + 2)
            };
        }
    }
}
