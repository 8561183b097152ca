//! A fast convolution: packed blocks of channels, multiplied by staged bands of pixels.
//!
//! This file plans a layer, with the help of `geometry`. `weights` packs its blocks, `schedule`
//! cuts a run into bands for one thread or several, and `band` computes one of those.

mod band;
mod geometry;
mod schedule;
mod weights;

use bytemuck::{Pod, Zeroable};

use crate::quantized::microkernel::output_stage::Pixel;
use crate::quantized::microkernel::sets::MicroKernel;
use crate::quantized::pack::{Columns, Packer, Steps, block_ranges};
use crate::quantized::spec::{Layer, QuantizedType};
use crate::quantized::tiled::geometry::Geometry;
use crate::simd::dot::Staged;
use crate::weights::Strides;
use crate::window::{ConvShape, Window};

/// What the output stage costs for a vector of sums, in steps.
const OUTPUT_STAGE_STEPS: usize = 5;
/// The most weights of one channel, which keeps a block within 32 bits.
const MAX_DEPTH: usize = 1 << 21;

#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct CacheLine([u8; 64]);

/// The pixels of a band that use one set of weights.
#[derive(Debug)]
pub(super) struct Phase {
    pixels: Vec<Pixel>,
    steps: Steps,
    /// Where each block starts, in bytes.
    blocks: Vec<usize>,
}

#[derive(Debug)]
pub struct Tiled {
    kernel: &'static MicroKernel,
    geometry: Geometry,
    packer: Packer,
    columns: Vec<Columns>,
    phases: Vec<Phase>,
    input: QuantizedType,
    /// Bytes of one row of the output.
    output_row: usize,
    /// Vector multiply-adds for one row of the output.
    row_work: usize,
    /// The blocks, if the weights are constant.
    prepacked: Vec<CacheLine>,
    packed_len: usize,
    staged_len: usize,
}

impl Tiled {
    /// Plans a layer, or gives none if it is empty or so odd that the plain kernel should have it.
    pub fn new(
        kernel: &'static MicroKernel,
        shape: ConvShape,
        groups: usize,
        strides: Strides,
        layer: &Layer,
    ) -> Option<Tiled> {
        if !is_well_formed(&shape, groups) || !layer.is_regular() || !is_addressable(&shape, groups)
        {
            return None;
        }
        let is_depthwise = shape.input_channels == groups && shape.output_channels == groups;
        assert!(is_depthwise || !kernel.format.depthwise);

        let geometry = Geometry::new(kernel, shape, groups, layer)?;
        let packer = Packer::new(
            kernel.format,
            &kernel.vectors,
            shape.output_channels,
            strides.output,
            layer,
        );
        let columns = split_columns(kernel, &geometry, groups);
        let mut packed_len = 0usize;
        let mut phases = Vec::new();
        for phase in 0..geometry.phases() {
            let steps = geometry.steps(phase, groups, strides);
            let mut blocks = Vec::new();
            for columns in &columns {
                blocks.push(packed_len);
                packed_len = packed_len.checked_add(packer.block_len(&steps, columns.len))?;
            }
            let pixels = geometry.pixels(phase, layer.result_size());
            phases.push(Phase {
                pixels,
                steps,
                blocks,
            });
        }
        let vectors: usize = columns
            .iter()
            .map(|columns| columns.len.div_ceil(kernel.vectors.lanes))
            .sum();
        let steps = phases[0].steps.offsets.len() + OUTPUT_STAGE_STEPS;
        let row_work = (geometry.outputs() / geometry.fold * vectors).saturating_mul(steps);
        Some(Tiled {
            staged_len: geometry.staged_len(),
            output_row: geometry.outputs() * shape.output_channels * layer.result_size(),
            kernel,
            geometry,
            packer,
            columns,
            phases,
            input: layer.input,
            row_work,
            prepacked: Vec::new(),
            packed_len,
        })
    }

    /// Vector multiply-adds for one image.
    pub fn work(&self) -> f64 {
        let Window { rows, columns } = self.geometry.shape.window;
        let pixels = rows.output * columns.output;
        self.row_work as f64 * (pixels / self.geometry.outputs()) as f64
    }

    /// Bytes of scratch memory for one thread.
    pub fn scratch_len(&self) -> usize {
        self.staged_len
    }

    /// What makes the input's bytes those that the kernel multiplies.
    #[inline]
    fn flip(&self) -> u8 {
        match self.kernel.format.input {
            Staged::I8 => self.input.flip() ^ 0x80,
            Staged::U8 | Staged::U16 => self.input.flip(),
        }
    }
}

/// Whether no size is zero, and the groups divide the channels.
fn is_well_formed(shape: &ConvShape, groups: usize) -> bool {
    let Window { rows, columns } = shape.window;
    let divides = |channels: usize| channels > 0 && channels.is_multiple_of(groups);
    !rows.is_degenerate()
        && !columns.is_degenerate()
        && divides(shape.input_channels)
        && divides(shape.output_channels)
}

/// Whether the bytes of whole images can be counted, and a channel's weights fit a block.
fn is_addressable(shape: &ConvShape, groups: usize) -> bool {
    let sums_len = shape.output_len().saturating_mul(size_of::<i32>());
    let depth = shape.taps().saturating_mul(shape.input_channels / groups);
    shape.input_len().max(sums_len) < usize::MAX && depth <= MAX_DEPTH
}

/// Cuts the output channels into blocks that lie within one group and are as wide as the kernel's
/// tiles allow.
fn split_columns(kernel: &MicroKernel, geometry: &Geometry, groups: usize) -> Vec<Columns> {
    let format = kernel.format;
    let lanes = kernel.vectors.lanes;
    let widest = kernel.igemms.len();
    let groups = if format.depthwise { 1 } else { groups };
    let inputs = geometry.shape.input_channels / groups;
    let outputs = geometry.fold * geometry.shape.output_channels / groups;
    let mut columns = Vec::new();
    for group in 0..groups {
        for block in block_ranges(outputs, lanes, widest) {
            let first_input = if format.depthwise {
                block.start
            } else {
                group * inputs
            };
            columns.push(Columns {
                first: group * outputs + block.start,
                len: block.len(),
                input: first_input * format.staged_size(),
            });
        }
    }
    columns
}
