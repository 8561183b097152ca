//! Matrix products whose right matrix is not packed at load.

use bytemuck::cast_slice_mut;
use runecoral_kernels::{
    Cpu, ThreadPool, WeightOrder, float,
    mixed::{Requantizer, matmul_i16},
    quantized,
    scratch::bytes,
};

use super::{
    geometry::Geometry,
    params::{ComputeType, LayerParams},
};
use crate::{
    elementwise::Layout,
    error::OpResult,
    ops::common::{StridedCopy, typed},
};

/// Exchanges the last two axes of `shape`.
pub(super) fn transposition(shape: &[usize]) -> OpResult<StridedCopy> {
    let mut order: Vec<_> = (0..shape.len()).collect();
    order.swap(shape.len() - 2, shape.len() - 1);
    StridedCopy::gather(Layout::contiguous(shape)?.permuted(&order)?)
}

/// A product that reads its right matrix as it is in the tensor. One of floats has no bias or
/// activation.
pub(super) enum DynamicProduct {
    Float(float::DynamicMatMul),
    Int8(quantized::DynamicMatMul),
    Int16 {
        cpu: Cpu,
        depth: usize,
        columns: usize,
        requantizer: Requantizer,
        transpose: Option<StridedCopy>,
    },
}

impl DynamicProduct {
    /// `None` where the weights are better packed.
    pub fn new(
        cpu: Cpu,
        geometry: &Geometry,
        params: &LayerParams,
        order: WeightOrder,
    ) -> OpResult<Option<DynamicProduct>> {
        let depth = geometry.shape.input_channels;
        let columns = geometry.shape.output_channels;
        let product = match params.compute_type()? {
            ComputeType::Int16 => {
                let LayerParams { input, weights, .. } = params;
                let mut channels = weights.channel_quantization().iter();
                let is_symmetric = input.quantized()?.zero_point == 0
                    && channels.all(|channel| channel.zero_point == 0);
                ensure!(
                    is_symmetric,
                    "{input} and {weights} should have a zero point of 0"
                );
                let transpose = match order {
                    WeightOrder::DepthMajor => Some(transposition(&[depth, columns])?),
                    WeightOrder::ColumnMajor => None,
                };
                DynamicProduct::Int16 {
                    cpu,
                    depth,
                    columns,
                    requantizer: params.requantizer(columns)?,
                    transpose,
                }
            }
            _ if params.is_constant() => return Ok(None),
            ComputeType::Float => {
                DynamicProduct::Float(float::DynamicMatMul::new(cpu, depth, columns, order))
            }
            ComputeType::Int8 | ComputeType::Int8ToInt32 => {
                DynamicProduct::Int8(params.with_byte_layer(columns, |layer| {
                    quantized::DynamicMatMul::new(cpu, depth, columns, order, layer)
                })?)
            }
            _ => return Ok(None),
        };
        Ok(Some(product))
    }

    pub fn scratch_len(&self, threads: usize) -> usize {
        match self {
            DynamicProduct::Float(product) => product.scratch_len(),
            DynamicProduct::Int8(product) => product.scratch_len(threads),
            DynamicProduct::Int16 { depth, columns, .. } => bytes::<i16>(depth * columns),
        }
    }

    pub fn run(
        &self,
        left: &[u8],
        right: &[u8],
        output: &mut [u8],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        match self {
            DynamicProduct::Float(product) => {
                let output = cast_slice_mut(output);
                product.run(typed(left), typed(right), output, scratch, pool);
            }
            DynamicProduct::Int8(product) => product.run(left, right, output, scratch, pool),
            DynamicProduct::Int16 {
                cpu,
                depth,
                requantizer,
                transpose,
                ..
            } => {
                let transposed = &mut scratch[..right.len()];
                let is_transposed = transpose
                    .as_ref()
                    .is_some_and(|copy| copy.run(2, right, transposed).is_ok());
                let right = typed(if is_transposed { transposed } else { right });
                let output = cast_slice_mut(output);
                matmul_i16(*cpu, typed(left), right, *depth, requantizer, output);
            }
        }
    }
}
