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
use crate::weights::WeightOrder;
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
    order: WeightOrder,
}

impl DynamicMatMul {
    /// The weights will arrive in `order`.
    pub fn new(cpu: Cpu, depth: usize, columns: usize, order: WeightOrder) -> DynamicMatMul {
        let shape = ConvShape::of_row(depth, columns);
        let strides = order.strides(depth, columns);
        let layout = is_vectorizable(cpu, &shape).then(|| Layout::new(cpu, 1, depth, columns));
        DynamicMatMul {
            reference: Reference {
                shape,
                groups: 1,
                strides,
                bias: Vec::new(),
            },
            layout,
            order,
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
        let ConvShape {
            input_channels: depth,
            output_channels: columns,
            ..
        } = self.reference.shape;
        if output.is_empty() {
            return;
        }
        let epilogue = Epilogue::of(&Activation::Identity);
        let Some(layout) = &self.layout else {
            return self.reference.run(input, weights, epilogue, output);
        };
        let packed = take::<f32>(&mut scratch, layout.len());
        layout.pack(&weights[..depth * columns], self.order, &[], packed);
        dense::multiply(
            layout,
            packed,
            RunArgs {
                input,
                epilogue,
                output,
                scratch,
                pool,
            },
        );
    }
}
