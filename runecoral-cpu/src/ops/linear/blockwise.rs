//! Floats times weights whose rows have a scale for each block of elements.

use itertools::izip;
use runecoral_kernels::{
    float::functions::clamp,
    mixed::{Symmetry, quantize_dynamically},
    simd::vectorize,
};
use runecoral_model::tensor::BlockScales;

use super::{
    geometry::Geometry,
    params::{ComputeType, LayerParams},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node, check_interrupt},
};

pub(super) fn product(
    node: &Node,
    geometry: Geometry,
    params: LayerParams,
    blocks: BlockScales,
) -> OpResult<Kernel> {
    if params.compute_type()? != ComputeType::Hybrid {
        return Err(unsupported!("blockwise quantization with {}", params.input));
    }
    let cpu = node.cpu();
    let (low, high) = params.activation.bounds()?;
    let has_bias = params.bias.is_some();
    let depth = geometry.shape.input_channels;
    let columns = geometry.shape.output_channels;
    let kernel = Kernel::new(move |run| {
        let weights = run.inputs.get::<i8>(1)?;
        let quantized = bytemuck::cast_slice_mut::<_, i8>(run.scratch);
        let bias = if has_bias {
            run.inputs.get(2)?
        } else {
            &[0.0f32][..]
        };
        let rows = run.inputs.get::<f32>(0)?.chunks(depth);
        for (row, results) in rows.zip(run.outputs.get::<f32>(0)?.chunks_mut(columns)) {
            check_interrupt()?;
            let (scale, zero_point) =
                quantize_dynamically(cpu, row, Symmetry::Asymmetric, quantized);
            let lines = izip!(
                results,
                weights.chunks(depth),
                blocks.scales.chunks(depth / blocks.size),
                bias.iter().cycle()
            );
            vectorize(
                cpu,
                #[inline(always)]
                || {
                    for (result, weights, scales, bias) in lines {
                        let mut total = 0.0;
                        let inputs = quantized.chunks(blocks.size);
                        let weights = weights.chunks(blocks.size);
                        for (quantized, weights, scale) in izip!(inputs, weights, scales) {
                            total += dot(quantized, zero_point as i16, weights) as f32 * scale;
                        }
                        *result = clamp(total * scale + bias, low, high);
                    }
                },
            );
        }
        Ok(())
    });
    Ok(kernel
        .with_scratch(depth)
        .with_multiply_adds(geometry.multiply_adds()))
}

#[inline(always)]
fn dot(quantized: &[i8], zero_point: i16, weights: &[i8]) -> i32 {
    /// Blocks are short, so their loop is spelled in whole vectors.
    const LANES: usize = 32;
    let term = |sum: i32, (&value, &weight): (&i8, &i8)| {
        sum.wrapping_add(i32::from(i16::from(value) - zero_point) * i32::from(weight))
    };
    let (quantized, last_values) = quantized.as_chunks::<LANES>();
    let (weights, last_weights) = weights.as_chunks::<LANES>();
    let mut sum = izip!(last_values, last_weights).fold(0, term);
    for (quantized, weights) in izip!(quantized, weights) {
        // Keeps the compiler from vectorising across groups too, which makes long, slow code.
        std::hint::black_box(());

        sum = izip!(quantized, weights).fold(sum, term);
    }
    sum
}
