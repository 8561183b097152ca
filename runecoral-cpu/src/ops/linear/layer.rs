//! Packed weights for every combination of types, which all operators of the family come down to.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use runecoral_kernels::{
    Cpu, ThreadPool, float,
    mixed::{Conv16x8, Hybrid, HybridLayer, sums_layer},
    quantized,
};

use super::{
    geometry::{ConvKind, Geometry},
    params::{ComputeType, LayerParams, SYMMETRIC},
};
use crate::{error::OpResult, operator::Node, ops::common::typed};

/// Weights in the order that a kernel reads them.
pub(super) enum Layer {
    Float(float::Conv),
    Hybrid(Hybrid),
    Int8(Arc<quantized::Conv>),
    Int8ToInt16(Conv16x8),
    /// With the zero point of the input.
    Int16x8(Conv16x8, i16),
}

impl Layer {
    /// `weights` are aligned for their type, and laid out as the geometry's kind says.
    pub fn new(
        cpu: Cpu,
        geometry: &Geometry,
        params: &LayerParams,
        weights: &[u8],
    ) -> OpResult<Layer> {
        let Geometry {
            shape,
            kind,
            images,
        } = *geometry;
        let count = shape.output_channels;
        let pack = |images: usize, layer: &quantized::Layer| match kind {
            ConvKind::Grouped(groups) => {
                quantized::Conv::batched(cpu, shape, groups, images, weights, layer)
            }
            ConvKind::Depthwise => quantized::Conv::depthwise(cpu, shape, weights, layer),
        };
        Ok(match params.compute_type()? {
            ComputeType::Float => {
                let weights = cast_slice(weights);
                let bias = params.float_bias(count)?;
                let activation = params.activation.for_floats()?;
                Layer::Float(match kind {
                    ConvKind::Grouped(groups) => {
                        float::Conv::new(cpu, shape, groups, weights, &bias, activation)
                    }
                    ConvKind::Depthwise => {
                        float::Conv::depthwise(cpu, shape, weights, &bias, activation)
                    }
                })
            }
            ComputeType::Hybrid => {
                let layer = HybridLayer {
                    scales: params.weight_scales(count)?,
                    bias: params.float_bias(count)?,
                    symmetry: params.symmetry,
                    bounds: params.activation.bounds()?,
                };
                // Old converters declared these signed weights as `u8`.
                let sums = pack(images, &sums_layer(SYMMETRIC, SYMMETRIC));
                Layer::Hybrid(Hybrid::new(cpu, shape, sums, layer))
            }
            ComputeType::Int8 | ComputeType::Int8ToInt32 => {
                let conv = params.with_byte_layer(count, |layer| pack(images, layer))?;
                Layer::Int8(Arc::new(conv))
            }
            ComputeType::Int8ToInt16 => {
                let sums = pack(
                    images,
                    &sums_layer(params.input.quantized_type()?, params.weight_type()?),
                );
                Layer::Int8ToInt16(Conv16x8::new(cpu, shape, sums, params.requantizer(count)?))
            }
            ComputeType::Int16x8 => {
                let sums = pack(
                    images.saturating_mul(2),
                    &sums_layer(SYMMETRIC, params.weight_type()?),
                );
                Layer::Int16x8(
                    Conv16x8::new(cpu, shape, sums, params.requantizer(count)?),
                    params.input.quantized()?.zero_point as i16,
                )
            }
            ComputeType::Int16 => return Err(unsupported!("the type of {}", params.weights)),
        })
    }

    pub fn scratch_len(&self, images: usize, threads: usize) -> usize {
        match self {
            Layer::Float(layer) => layer.scratch_len(threads),
            Layer::Int8(layer) => layer.scratch_len(threads),
            Layer::Hybrid(layer) => layer.scratch_len(images, threads),
            Layer::Int8ToInt16(layer) | Layer::Int16x8(layer, _) => {
                layer.scratch_len(images, threads)
            }
        }
    }

    /// Computes as many images as `output` holds. Both tensors are aligned for their types.
    pub fn run(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        match self {
            Layer::Int8(layer) => layer.run(input, output, scratch, pool),
            Layer::Float(layer) => layer.run(typed(input), cast_slice_mut(output), scratch, pool),
            Layer::Hybrid(layer) => layer.run(typed(input), cast_slice_mut(output), scratch, pool),
            Layer::Int8ToInt16(layer) => {
                layer.run_on_bytes(input, cast_slice_mut(output), scratch, pool)
            }
            Layer::Int16x8(layer, zero) => {
                layer.run(typed(input), *zero, cast_slice_mut(output), scratch, pool)
            }
        }
    }
}

/// Packs constant weights once for all contexts. Others are packed for each run, which prepares the
/// node again.
pub(super) fn packed<T: Send + Sync + 'static>(
    node: &Node,
    params: &LayerParams,
    pack: impl FnOnce() -> OpResult<T>,
) -> OpResult<Arc<T>> {
    if params.is_constant() {
        node.shared(pack)
    } else {
        pack().map(Arc::new)
    }
}
