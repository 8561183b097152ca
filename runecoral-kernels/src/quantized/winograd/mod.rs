//! Dense 3x3 convolution by Winograd's F(4x4, 3x3), in integers and exactly: 36 multiplies for 16
//! outputs instead of 144.
//!
//! The weights' transform is scaled by 24 along each axis, so that it has no fractions. Points and
//! their weights then fit 16 bits, and all that follows wraps at 32, to give 576 = 9 * 64 times
//! each sum. Nine has an inverse there, so only six bits are lost: the result is exact for weights
//! whose sums can never need more than the other 26.

pub mod loops;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use loops::{InputTile, OutputTile, Products};

use super::{
    Code, ConvShape, Finish, Layer,
    kernels::{Kernels, Transforms},
    layers::Job,
    pack::{Columns, Packer, Steps, block_ranges},
    rescale::Clamp,
    stage::{SLACK, Staging},
    tile::{Block, Pixel},
    tiled::WORTH_SHARING,
};
use crate::{
    Aligned, Axis, interrupt,
    scratch::{bytes, take},
};

/// Pixels along a tile of the output.
const SIDE: usize = 4;
/// Pixels along a tile of the input.
const SPAN: usize = 6;
/// Values in a transformed tile, for each channel.
const POINTS: usize = SPAN * SPAN;

/// The weights' transform along one axis.
const MIXES: [[i16; 3]; SPAN] = [
    [6, 0, 0],
    [-4, -4, -4],
    [-4, 4, -4],
    [1, 2, 4],
    [1, -2, 4],
    [0, 0, 6],
];
/// The largest weight that stays within 16 bits when it is mixed twice.
const MAX_WEIGHT: u8 = (i16::MAX / (12 * 12)) as u8;
/// The magnitude of sums that 26 bits hold.
const MAX_SUM: u32 = (1 << 25) - 1;

/// Tiles that are transformed together: enough to share each reading of the weights, and few enough
/// for the cache.
const BATCH_TILES: usize = 24;
/// Reading the weights takes about as long as multiplying so many tiles by them.
const FETCH_TILES: f64 = 8.0;
/// The same for vectors of 16 lanes, which use weights up far sooner than a Xeon's shared cache
/// delivers them.
const WIDE_FETCH_TILES: f64 = 24.0;
/// Bytes of staged input that a band aims for.
const BAND_BYTES: usize = 96 << 10;
/// Limits on a layer. Larger weights come from too far away to gain anything.
const MAX_PACKED_BYTES: usize = 5 << 20;
const MAX_ROW_BYTES: usize = 1 << 22;

#[derive(Debug)]
pub struct Winograd {
    transforms: &'static Transforms,
    shape: ConvShape,
    input: Code,
    clamp: Clamp,
    lanes: usize,
    /// Blocks whose steps are those of each point in turn.
    packed: Aligned<u8>,
    /// Where each block starts.
    blocks: Vec<usize>,
}

impl Winograd {
    /// Whether a shape can be computed in this way, and its weights are small beside the work on
    /// them.
    pub fn fits(shape: &ConvShape) -> bool {
        let axes = [shape.window.rows, shape.window.columns];
        let channels = [shape.input_channels, shape.output_channels];
        let is_plain = |axis: &Axis| {
            (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1)
                && axis.padding <= 2
                && (SIDE..=axis.input.saturating_add(2)).contains(&axis.output)
        };
        let row_len =
            |channels: &usize| axes[1].input.max(axes[1].output).saturating_mul(*channels);
        axes.iter().all(is_plain)
            && channels
                .iter()
                .all(|channels| (1..=MAX_ROW_BYTES).contains(&row_len(channels)))
            && channels[0].saturating_mul(channels[1]) <= MAX_PACKED_BYTES / (2 * POINTS)
    }

    /// Whether the multiplies saved outweigh the transforms and the larger weights.
    pub fn pays(kernels: &Kernels, shape: &ConvShape) -> bool {
        let (Some(transforms), true) = (&kernels.winograd, Winograd::fits(shape)) else {
            return false;
        };
        let (rows, columns) = (shape.window.rows.output, shape.window.columns.output);
        let (tiles, lanes) = (
            rows.div_ceil(SIDE) as f64 * columns.div_ceil(SIDE) as f64,
            kernels.dense.vectors.lanes,
        );
        let (depth, vectors) = (shape.input_channels, shape.output_channels.div_ceil(lanes));
        let direct = rows as f64 * columns as f64 * (9 * depth * vectors) as f64
            / kernels.dense.format.depth as f64;
        let products = POINTS * depth.div_ceil(transforms.format.depth) * vectors;
        let mixing = transforms.mixing_steps * (depth.div_ceil(2 * lanes) + vectors);
        let fetch_tiles = if lanes < 16 {
            FETCH_TILES
        } else {
            WIDE_FETCH_TILES
        };
        tiles.max(fetch_tiles) * products as f64 + tiles * mixing as f64 <= 0.95 * direct
    }

    /// Packs `weights` of shape `[output channels, 3, 3, input channels]`, or gives none unless the
    /// results are exact.
    pub fn new(
        kernels: &'static Kernels,
        shape: ConvShape,
        weights: &[u8],
        layer: &Layer,
    ) -> Option<Winograd> {
        let (transforms, depth) = (kernels.winograd.as_ref()?, shape.input_channels);
        let suits = Winograd::fits(&shape) && layer.is_regular() && layer.finish != Finish::Sums;
        if !(suits
            && weights
                .chunks_exact(9 * depth)
                .all(|filter| stays_exact(filter, layer.weights)))
        {
            return None;
        }
        let (format, lanes) = (transforms.format, kernels.dense.vectors.lanes);
        let packer = Packer::new(
            format,
            &kernels.dense.vectors,
            shape.output_channels,
            9 * depth,
            layer,
        );
        let padded = depth.next_multiple_of(format.depth);
        let runs = (0..9)
            .map(|tap| (tap * padded, tap * depth, depth))
            .collect();
        let steps = Steps {
            offsets: vec![0; 9 * padded / format.depth],
            runs,
            source_stride: 1,
            fold_shift: 0,
        };
        let widest = transforms.multiply.len();
        let mut direct = Aligned::<u8>::zeroed(packer.block_len(&steps, widest * lanes));
        let mut scratch = Aligned::<u8>::zeroed(packer.scratch_len(&steps));

        let point_len = |channels: &Range<usize>| channels.len().next_multiple_of(lanes) * padded;
        // A step may read a little past its weights.
        let block_len = |channels: &Range<usize>| {
            packer.block_len(&Steps::default(), channels.len())
                + bytes::<i16>(POINTS * point_len(channels))
                + 64
        };
        let ranges = || block_ranges(shape.output_channels, lanes, widest);
        let mut packed = Aligned::<u8>::zeroed(ranges().map(|channels| block_len(&channels)).sum());
        let (mut blocks, mut start) = (Vec::new(), 0);
        for channels in ranges() {
            let columns = Columns {
                first: channels.start,
                len: channels.len(),
                input: 0,
            };
            let block = packer.pack(weights, &steps, columns, &mut direct, &mut scratch, &mut []);
            let (head, len) = (block.weights as usize, point_len(&channels));
            let (constants, points) = packed[start..].split_at_mut(head);
            constants.copy_from_slice(&direct[..head]);
            mix_weights(
                &cast_slice(&direct[head..])[..9 * len],
                &mut cast_slice_mut(points)[..POINTS * len],
            );
            blocks.push(start);
            start += block_len(&channels);
        }
        Some(Winograd {
            transforms,
            shape,
            input: layer.input,
            clamp: packer.clamp,
            lanes,
            packed,
            blocks,
        })
    }

    /// Tiles in a row of tiles.
    fn across(&self) -> usize {
        self.shape.window.columns.output.div_ceil(SIDE)
    }

    /// Bytes between staged rows.
    fn pitch(&self) -> usize {
        bytes::<u16>((self.shape.window.columns.output + 2) * self.shape.input_channels)
    }

    /// The most rows of tiles in a band.
    fn band_len(&self) -> usize {
        let wanted = (BAND_BYTES / (SIDE * self.pitch())).max(BATCH_TILES.div_ceil(self.across()));
        let all = self.shape.window.rows.output.div_ceil(SIDE);
        all.div_ceil((all / wanted).max(1))
    }

    /// The most tiles in a batch. The last of a band takes in what would be too few for another.
    fn batch_len(&self) -> usize {
        (self.band_len() * self.across()).min(BATCH_TILES * 3 / 2)
    }

    /// Steps of one point.
    fn steps(&self) -> usize {
        self.shape
            .input_channels
            .div_ceil(self.transforms.format.depth)
    }

    /// Bytes between a point of one tile and of the next, and between points. The odd number of
    /// cache lines spreads a tile's points over the cache's sets.
    fn strides(&self) -> (usize, usize) {
        let tile = self.steps() * self.transforms.format.depth * size_of::<i16>();
        (tile, (bytes::<u8>(self.batch_len() * tile) + 64) | 64)
    }

    /// Bytes of the staged band, the points and the sums.
    fn scratch_parts(&self) -> [usize; 3] {
        let vectors = self
            .transforms
            .multiply
            .len()
            .min(self.shape.output_channels.div_ceil(self.lanes));
        let sums = bytes::<i32>(self.batch_len() * POINTS * vectors * self.lanes);
        [
            (self.band_len() * SIDE + 2) * self.pitch() + SLACK,
            POINTS * self.strides().1,
            sums,
        ]
    }

    /// Bytes of scratch memory for one thread.
    pub fn scratch_len(&self) -> usize {
        self.scratch_parts().iter().sum()
    }

    /// Computes the whole images that the output holds.
    pub fn run(
        &self,
        Job {
            input,
            output,
            scratch,
            pool,
            afterwards,
            ..
        }: Job,
    ) {
        let (shape, down) = (&self.shape, self.shape.window.rows.output.div_ceil(SIDE));
        let row_work =
            self.across() * POINTS * self.steps() * shape.output_channels.div_ceil(self.lanes);
        let threads = if down.saturating_mul(row_work) < WORTH_SHARING {
            1
        } else {
            pool.threads()
        };
        let rows = SIDE * down.div_ceil(down.div_ceil(self.band_len()).next_multiple_of(threads));
        let row_len = shape.window.columns.output * shape.output_channels;
        for (index, output) in output.chunks_exact_mut(shape.output_len()).enumerate() {
            let image = &input[index * shape.input_len()..][..shape.input_len()];
            pool.for_each(
                output.chunks_mut(rows * row_len).enumerate(),
                scratch,
                |(band, output), scratch| {
                    self.band(image, band * rows, output, scratch);
                    afterwards.inspect(|afterwards| afterwards(output));
                },
            );
        }
    }

    /// Fills `output`, which is at most a band of rows and starts with row `top`.
    fn band(&self, image: &[u8], top: usize, output: &mut [u8], mut scratch: &mut [u8]) {
        let (
            transforms,
            ConvShape {
                window,
                input_channels,
                output_channels,
            },
        ) = (self.transforms, self.shape);
        let [staged, points, sums] = self
            .scratch_parts()
            .map(|len| take::<u8>(&mut scratch, len).as_mut_ptr());
        let (row_len, pitch, across) = (
            window.columns.output * output_channels,
            self.pitch(),
            self.across(),
        );
        let (rows, width) = (output.len() / row_len, window.columns.output + 2);
        assert!(rows <= SIDE * self.band_len() && image.len() == self.shape.input_len());
        let copied = window.columns.input.min(width - window.columns.padding);
        let parts = [
            window.columns.padding,
            copied,
            width - window.columns.padding - copied,
        ];
        let staging = Staging {
            image,
            height: window.rows.input,
            row_len: window.columns.input * input_channels,
            first: top as isize - window.rows.padding as isize,
            count: rows.next_multiple_of(SIDE) + 2,
            advance: 1,
            spacing: 1,
            parts: parts.map(|pixels| pixels * input_channels),
            pitch,
            flip: self.input.flip(),
            zero: self.input.zero_point as u8,
        };
        // SAFETY: the instructions were detected, the image was just checked, and `staged` holds a
        // band and the slack.
        unsafe { (transforms.stage)(&staging, staged) };

        // The last tile of a row overlaps the one before.
        let corner = |tile: usize| {
            (
                tile / across * SIDE,
                (tile % across * SIDE).min(window.columns.output - SIDE),
            )
        };
        let pixels = &std::array::from_fn(|column| Pixel {
            input: 0,
            output: (column * output_channels) as u32,
        });
        let ((tile_stride, point_stride), pixel_len) =
            (self.strides(), input_channels * size_of::<u16>());
        let (mut rest, output) = (0..rows.div_ceil(SIDE) * across, output.as_mut_ptr());
        while !rest.is_empty() && !interrupt::is_requested() {
            let tiles = if rest.len() <= self.batch_len() {
                rest.len()
            } else {
                BATCH_TILES
            };
            let corners = || rest.clone().take(tiles).map(corner).enumerate();
            // SAFETY: the instructions were detected, and the blocks were packed for them. Tiles
            // lie within the staged rows and the output, and the scratch memory holds a
            // batch, with a vector to spare after each point.
            unsafe {
                for (tile, (row, column)) in corners() {
                    let (corner, points) = (
                        staged.add(row * pitch + column * pixel_len),
                        points.add(tile * tile_stride),
                    );
                    (transforms.spread)(&InputTile {
                        corner,
                        pitch,
                        pixel_len,
                        points,
                        point_stride,
                    });
                }
                for &start in &self.blocks {
                    let (block, steps, clamp) = (
                        self.packed[start..].as_ptr().cast::<Block>(),
                        self.steps(),
                        &self.clamp,
                    );
                    let (vectors, weights) = (
                        (*block).vectors as usize,
                        block.byte_add((*block).weights as usize).cast(),
                    );
                    let products = Products {
                        points,
                        point_stride,
                        tile_stride,
                        tiles,
                        weights,
                        steps,
                        sums,
                    };
                    transforms.multiply[vectors - 1](&products);
                    for (tile, (row, column)) in corners() {
                        let sums =
                            sums.add(tile * POINTS * vectors * self.lanes * size_of::<i32>());
                        let (corner, rows) = (
                            output.add(row * row_len + column * output_channels),
                            rows - row,
                        );
                        transforms.gather[vectors - 1](&OutputTile {
                            block,
                            clamp,
                            sums,
                            corner,
                            row_len,
                            rows,
                            pixels,
                        });
                    }
                }
            }
            rest.start += tiles;
        }
    }
}

/// Whether one output channel's weights keep every point within 16 bits and every sum within 26.
fn stays_exact(filter: &[u8], code: Code) -> bool {
    let (flip, zero) = (code.flip(), code.unsigned_zero());
    let (mut above, mut below, mut largest) = (0, 0, 0);
    for &byte in filter {
        above += u32::from((byte ^ flip).saturating_sub(zero));
        below += u32::from(zero.saturating_sub(byte ^ flip));
        largest = largest.max(zero.abs_diff(byte ^ flip));
    }
    largest <= MAX_WEIGHT && above.max(below) <= MAX_SUM / 255
}

/// Turns the weights of nine taps into those of each point, in the order of [`loops::spread`]:
/// column by column.
fn mix_weights(taps: &[i16], points: &mut [i16]) {
    let len = taps.len() / 9;
    let mix = |[p, q, r]: [i16; 3], from: &[i16], to: &mut [i16]| {
        let (first, second, third) = (&from[..len], &from[len..][..len], &from[2 * len..][..len]);
        for (((to, a), b), c) in to.iter_mut().zip(first).zip(second).zip(third) {
            *to = p
                .wrapping_mul(*a)
                .wrapping_add(q.wrapping_mul(*b))
                .wrapping_add(r.wrapping_mul(*c));
        }
    };
    let mut column = vec![0; 3 * len];
    for (across, points) in MIXES.into_iter().zip(points.chunks_exact_mut(SPAN * len)) {
        taps.chunks_exact(3 * len)
            .zip(column.chunks_exact_mut(len))
            .for_each(|(row, to)| mix(across, row, to));
        MIXES
            .into_iter()
            .zip(points.chunks_exact_mut(len))
            .for_each(|(down, to)| mix(down, &column, to));
    }
}
