//! Dense 3x3 convolution by Winograd's F(4x4, 3x3), in integers and exactly: 36 multiplies for 16
//! outputs instead of 144.
//!
//! The weights' transform is scaled by 24 along each axis, so that it has no fractions. Points and
//! their weights then fit 16 bits, and all that follows wraps at 32, to give 576 = 9 * 64 times
//! each sum. Nine has an inverse there, so only six bits are lost: the result is exact for weights
//! whose sums can never need more than the other 26.

mod run;
mod weights;

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::memory::Aligned;
use crate::quantized::microkernel::sets::{KernelSet, WinogradKernel};
use crate::quantized::microkernel::stage::SLACK;
use crate::quantized::microkernel::winograd::{POINTS, SIDE};
use crate::quantized::pack::{Columns, Packer, Steps, WeightRun, block_ranges};
use crate::quantized::spec::{Layer, OutputStage, QuantizedType};
use crate::quantized::winograd::weights::{stays_exact, transform_weights};
use crate::scratch::bytes;
use crate::simd::int::Clamp;
use crate::window::{Axis, ConvShape};

/// Tiles that are transformed together: enough to share each reading of the weights, and few enough
/// for the cache.
pub(super) const BATCH_TILES: usize = 24;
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
    transforms: &'static WinogradKernel,
    shape: ConvShape,
    input: QuantizedType,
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
            let outputs = SIDE..=axis.input.saturating_add(2);
            axis.is_dense_three() && axis.padding <= 2 && outputs.contains(&axis.output)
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
    pub fn pays(kernels: &KernelSet, shape: &ConvShape) -> bool {
        let Some(transforms) = &kernels.winograd else {
            return false;
        };
        if !Winograd::fits(shape) {
            return false;
        }
        let rows = shape.window.rows.output;
        let columns = shape.window.columns.output;
        let tiles = rows.div_ceil(SIDE) as f64 * columns.div_ceil(SIDE) as f64;
        let lanes = kernels.dense.vectors.lanes;
        let depth = shape.input_channels;
        let vectors = shape.output_channels.div_ceil(lanes);
        let direct = rows as f64 * columns as f64 * (9 * depth * vectors) as f64
            / kernels.dense.format.depth as f64
            * transforms.dense_step;
        let products = POINTS * depth.div_ceil(transforms.format.depth) * vectors;
        let transforming = transforms.transform_steps * (depth.div_ceil(2 * lanes) + vectors);
        let fetch_tiles = if lanes < 16 {
            FETCH_TILES
        } else {
            WIDE_FETCH_TILES
        };
        tiles.max(fetch_tiles) * products as f64 + tiles * transforming as f64 <= 0.95 * direct
    }

    /// Packs `weights` of shape `[output channels, 3, 3, input channels]`, or gives none unless the
    /// results are exact.
    pub fn new(
        kernels: &'static KernelSet,
        shape: ConvShape,
        weights: &[u8],
        layer: &Layer,
    ) -> Option<Winograd> {
        let transforms = kernels.winograd.as_ref()?;
        let depth = shape.input_channels;
        let suits = Winograd::fits(&shape)
            && layer.is_regular()
            && layer.output_stage != OutputStage::Accumulators;
        let is_exact = |filter| stays_exact(filter, layer.weights);
        if !suits || !weights.chunks_exact(9 * depth).all(is_exact) {
            return None;
        }
        let format = transforms.format;
        let lanes = kernels.dense.vectors.lanes;
        let mut packer = Packer::new(
            format,
            &kernels.dense.vectors,
            shape.output_channels,
            9 * depth,
            layer,
        );
        packer.tune();
        let padded = depth.next_multiple_of(format.depth);
        let runs = (0..9)
            .map(|tap| WeightRun {
                to: tap * padded,
                from: tap * depth,
                len: depth,
            })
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
        let mut blocks = Vec::new();
        let mut start = 0;
        for channels in ranges() {
            let columns = Columns {
                first: channels.start,
                len: channels.len(),
                input: 0,
            };
            let block = packer.pack(weights, &steps, columns, &mut direct, &mut scratch, &mut []);
            let head = block.weights as usize;
            let len = point_len(&channels);
            let (constants, points) = packed[start..].split_at_mut(head);
            constants.copy_from_slice(&direct[..head]);
            transform_weights(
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
            clamp: *packer.clamp(),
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
}
