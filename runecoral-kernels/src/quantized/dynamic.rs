//! Matrix products whose weights are not constant.

use super::{
    Code, ConvShape, Layer,
    kernels::Kernels,
    layers::Job,
    reference::{Reference, Strides},
    tiled::Tiled,
};
use crate::{Cpu, ThreadPool, scratch::take};

/// The product of `[rows, depth]` inputs and weights that arrive with each call and are packed into
/// the scratch memory.
#[derive(Debug)]
pub struct DynamicMatMul {
    depth: usize,
    row_len: usize,
    input: Code,
    engine: Unpacked,
}

#[derive(Debug)]
enum Unpacked {
    Plain(Box<Reference>),
    Tiled(Box<Tiled>),
}

impl DynamicMatMul {
    /// The weights will have shape `[depth, columns]` if `depth_major`, or else `[columns, depth]`.
    pub fn new(
        cpu: Cpu,
        depth: usize,
        columns: usize,
        depth_major: bool,
        layer: &Layer,
    ) -> DynamicMatMul {
        DynamicMatMul::on(Kernels::of(cpu), depth, columns, depth_major, layer)
    }

    pub(super) fn on(
        kernels: Option<&'static Kernels>,
        depth: usize,
        columns: usize,
        depth_major: bool,
        layer: &Layer,
    ) -> DynamicMatMul {
        let (output, input) = if depth_major {
            (1, columns)
        } else {
            (depth, 1)
        };
        let (shape, strides) = (
            ConvShape::of_row(depth, columns),
            Strides {
                output,
                tap: 0,
                input,
            },
        );
        let engine = match kernels
            .and_then(|kernels| Tiled::new(&kernels.dense, shape, 1, strides, layer))
        {
            Some(tiled) => Unpacked::Tiled(Box::new(tiled)),
            None => Unpacked::Plain(Reference::new(shape, 1, strides, layer).into()),
        };
        DynamicMatMul {
            depth,
            row_len: columns.saturating_mul(layer.element()),
            input: layer.input,
            engine,
        }
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        let Unpacked::Tiled(tiled) = &self.engine else {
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
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        match &self.engine {
            Unpacked::Tiled(tiled) => {
                let packed = tiled.pack(weights, take(&mut scratch, tiled.packing_len()));
                tiled.run(packed, Job::new(input, output, scratch, pool));
            }
            Unpacked::Plain(plain) => {
                for (row, output) in output.chunks_exact_mut(self.row_len.max(1)).enumerate() {
                    plain.run(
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
