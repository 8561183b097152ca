//! Matrix products, as convolutions of single pixels.

use crate::float::args::RunArgs;
use crate::float::conv::Conv;
use crate::float::dense;
use crate::float::epilogue::{Activation, Epilogue};
use crate::float::gemm::layout::Layout;
use crate::float::limits::is_vectorizable;
use crate::float::reference::Reference;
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
            self.multiply(input, self.pack(weights, &mut scratch), output, pool);
        }
    }

    /// The weights as [`multiply`](Self::multiply) reads them, taken off the front of `scratch`.
    pub(super) fn pack<'a, 's: 'a>(
        &self,
        weights: &'a [f32],
        scratch: &mut &'s mut [u8],
    ) -> &'a [f32] {
        let Some(layout) = &self.layout else {
            return weights;
        };
        let packed = take::<f32>(scratch, layout.len());
        layout.pack_strided(weights, self.reference.strides, &[], packed);
        packed
    }

    /// Computes as many rows as `output` holds, which is at least one.
    pub(super) fn multiply(
        &self,
        input: &[f32],
        packed: &[f32],
        output: &mut [f32],
        pool: &ThreadPool,
    ) {
        let epilogue = Epilogue::of(&Activation::Identity);
        let Some(layout) = &self.layout else {
            return self.reference.run(input, packed, epilogue, output);
        };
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
