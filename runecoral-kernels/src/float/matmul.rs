//! Matrix products, as convolutions of single pixels.

use crate::float::args::RunArgs;
use crate::float::conv::Conv;
use crate::float::dense;
use crate::float::epilogue::{Activation, Epilogue};
use crate::float::gemm::layout::Layout;
use crate::float::limits::is_vectorizable;
use crate::float::reference::Reference;
use crate::float::unpacked;
use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::scratch::{bytes, take};
use crate::weights::{Strides, WeightOrder};
use crate::window::ConvShape;

/// The product of `[rows, depth]` inputs and constant weights, for any number of rows. It needs no
/// scratch memory.
#[derive(Debug)]
pub struct MatMul(Conv);

impl MatMul {
    /// Packs `weights` of shape `[columns, depth]`. `bias` has one float for each column, or none.
    pub fn new(
        cpu: Cpu,
        depth: usize,
        columns: usize,
        weights: &[f32],
        bias: &[f32],
        activation: Activation,
    ) -> MatMul {
        MatMul(Conv::new(
            cpu,
            ConvShape::of_row(depth, columns),
            1,
            weights,
            bias,
            activation,
        ))
    }

    /// Computes as many rows as `output` holds.
    pub fn run(&self, input: &[f32], output: &mut [f32], pool: &ThreadPool) {
        self.0.run(input, output, &mut [], pool);
    }
}

/// A [`MatMul`] whose weights arrive with each call and are packed into the scratch memory.
#[derive(Debug)]
pub struct DynamicMatMul {
    reference: Reference,
    layout: Option<Layout>,
}

impl DynamicMatMul {
    /// The weights will arrive in `order`.
    pub fn new(cpu: Cpu, depth: usize, columns: usize, order: WeightOrder) -> DynamicMatMul {
        let strides = order.strides(depth, columns);
        DynamicMatMul::strided(cpu, [depth, columns], [strides.input, strides.output])
    }

    /// The weights of `[depth, columns]` will lie so far apart along each of those.
    pub(super) fn strided(
        cpu: Cpu,
        [depth, columns]: [usize; 2],
        [input, output]: [usize; 2],
    ) -> DynamicMatMul {
        let shape = ConvShape::of_row(depth, columns);
        let strides = Strides {
            output,
            tap: 0,
            input,
        };
        DynamicMatMul {
            reference: Reference {
                shape,
                groups: 1,
                strides,
                bias: Vec::new(),
            },
            layout: is_vectorizable(cpu, &shape).then(|| Layout::new(cpu, 1, depth, columns)),
        }
    }

    /// Bytes of scratch memory.
    pub fn scratch_len(&self) -> usize {
        self.layout.map_or(0, |layout| bytes::<f32>(layout.len()))
    }

    /// Computes as many rows as `output` holds.
    pub fn run(
        &self,
        input: &[f32],
        weights: &[f32],
        output: &mut [f32],
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        if !output.is_empty() {
            let rows = output.len() / self.reference.shape.output_channels;
            self.multiply(input, self.pack(weights, rows, &mut scratch), output, pool);
        }
    }

    /// The weights for so many `rows` in all. Packed ones are taken off the front of `scratch`.
    pub(super) fn pack<'a, 's: 'a>(
        &'a self,
        weights: &'a [f32],
        rows: usize,
        scratch: &mut &'s mut [u8],
    ) -> Weights<'a> {
        let strides = self.reference.strides;
        match &self.layout {
            None => Weights::Plain(weights),
            Some(layout) if unpacked::suits(rows, strides) => Weights::Unpacked(layout, weights),
            Some(layout) => {
                let packed = take::<f32>(scratch, layout.len());
                layout.pack_strided(weights, strides, &[], packed);
                Weights::Packed(layout, packed)
            }
        }
    }

    /// Computes as many rows as `output` holds, which is at least one.
    pub(super) fn multiply(
        &self,
        input: &[f32],
        weights: Weights,
        output: &mut [f32],
        pool: &ThreadPool,
    ) {
        let epilogue = Epilogue::of(&Activation::Identity);
        match weights {
            Weights::Plain(weights) => self.reference.run(input, weights, epilogue, output),
            Weights::Unpacked(layout, weights) => {
                let shape = [layout.depth(), layout.columns()];
                unpacked::multiply(
                    layout.cpu(),
                    shape,
                    input,
                    (weights, self.reference.strides),
                    output,
                );
            }
            Weights::Packed(layout, packed) => {
                let args = RunArgs {
                    input,
                    epilogue,
                    output,
                    scratch: &mut [],
                    pool,
                };
                dense::multiply(layout, packed, args);
            }
        }
    }
}

/// The weights of a [`DynamicMatMul`], as one of its kernels reads them.
#[derive(Clone, Copy)]
pub(super) enum Weights<'a> {
    Plain(&'a [f32]),
    Unpacked(&'a Layout, &'a [f32]),
    Packed(&'a Layout, &'a [f32]),
}
