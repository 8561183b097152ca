//! Matrix products whose weights are not constant.

use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::quantized::args::ConvArgs;
use crate::quantized::microkernel::sets::KernelSet;
use crate::quantized::reference::Reference;
use crate::quantized::spec::{Layer, QuantizedType};
use crate::quantized::tiled::Tiled;
use crate::weights::WeightOrder;
use crate::window::ConvShape;

/// The product of `[rows, depth]` inputs and weights that arrive with each call and are packed into
/// the scratch memory.
#[derive(Debug)]
pub struct DynamicMatMul {
    depth: usize,
    row_len: usize,
    input: QuantizedType,
    algorithm: DynamicAlgorithm,
}

#[derive(Debug)]
enum DynamicAlgorithm {
    Reference(Box<Reference>),
    Tiled(Box<Tiled>),
}

impl DynamicMatMul {
    /// The weights will arrive in `order`.
    pub fn new(
        cpu: Cpu,
        depth: usize,
        columns: usize,
        order: WeightOrder,
        layer: &Layer,
    ) -> DynamicMatMul {
        DynamicMatMul::on(KernelSet::of(cpu), depth, columns, order, layer)
    }

    pub(super) fn on(
        kernels: Option<&'static KernelSet>,
        depth: usize,
        columns: usize,
        order: WeightOrder,
        layer: &Layer,
    ) -> DynamicMatMul {
        let shape = ConvShape::of_row(depth, columns);
        let strides = order.strides(depth, columns);
        let algorithm = match kernels
            .and_then(|kernels| Tiled::new(&kernels.dense, shape, 1, strides, layer))
        {
            Some(tiled) => DynamicAlgorithm::Tiled(Box::new(tiled)),
            None => DynamicAlgorithm::Reference(Reference::new(shape, 1, strides, layer).into()),
        };
        DynamicMatMul {
            depth,
            row_len: columns.saturating_mul(layer.result_size()),
            input: layer.input,
            algorithm,
        }
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        let DynamicAlgorithm::Tiled(tiled) = &self.algorithm else {
            return 0;
        };
        tiled
            .scratch_len()
            .saturating_mul(threads.max(1))
            .saturating_add(tiled.packing_len())
    }

    /// Computes as many rows as `output` holds.
    pub fn run(
        &self,
        input: &[u8],
        weights: &[u8],
        output: &mut [u8],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        match &self.algorithm {
            DynamicAlgorithm::Tiled(tiled) => {
                tiled.run_with_weights(weights, ConvArgs::new(input, output, scratch, pool));
            }
            DynamicAlgorithm::Reference(reference) => {
                for (row, output) in output.chunks_exact_mut(self.row_len.max(1)).enumerate() {
                    reference.run(
                        &input[row * self.depth..][..self.depth],
                        self.input,
                        weights,
                        output,
                    );
                }
            }
        }
    }
}
