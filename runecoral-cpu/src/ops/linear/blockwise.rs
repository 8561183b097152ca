//! Floats times weights whose rows have a scale for each block of elements.

use itertools::izip;
use runecoral_kernels::{
    float::functions::clamp,
    mixed::{Symmetry, quantize_dynamically},
    simd::vectorize,
};
use runecoral_model::tensor::BlockScales;

use super::layer::{Geometry, Numbers, System};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

pub(super) fn product(
    node: &Node,
    geometry: Geometry,
    numbers: Numbers,
    blocks: BlockScales,
) -> OpResult<Kernel> {
    if numbers.system()? != System::Hybrid {
        return Err(unsupported!(
            "blockwise quantization with {}",
            numbers.input
        ));
    }
    let (cpu, (low, high), has_bias) = (
        node.cpu(),
        numbers.activation.bounds()?,
        numbers.bias.is_some(),
    );
    let (depth, columns) = (
        geometry.shape.input_channels,
        geometry.shape.output_channels,
    );
    let kernel = Kernel::new(move |run| {
        let (weights, codes) = (
            run.inputs.get::<i8>(1)?,
            bytemuck::cast_slice_mut::<_, i8>(run.scratch),
        );
        let bias = if has_bias {
            run.inputs.get(2)?
        } else {
            &[0.0f32][..]
        };
        for (row, results) in run
            .inputs
            .get::<f32>(0)?
            .chunks(depth)
            .zip(run.outputs.get::<f32>(0)?.chunks_mut(columns))
        {
            run.session.check_interrupt()?;
            let (scale, zero_point) = quantize_dynamically(cpu, row, Symmetry::Asymmetric, codes);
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
                        for (codes, weights, scale) in izip!(
                            codes.chunks(blocks.size),
                            weights.chunks(blocks.size),
                            scales
                        ) {
                            total += dot(codes, zero_point as i16, weights) as f32 * scale;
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
fn dot(codes: &[i8], zero_point: i16, weights: &[i8]) -> i32 {
    /// Blocks are short, so their loop is spelled in whole vectors.
    const LANES: usize = 32;
    let term = |sum: i32, (&code, &weight): (&i8, &i8)| {
        sum.wrapping_add(i32::from(i16::from(code) - zero_point) * i32::from(weight))
    };
    let ((codes, last_codes), (weights, last_weights)) =
        (codes.as_chunks::<LANES>(), weights.as_chunks::<LANES>());
    let mut sum = izip!(last_codes, last_weights).fold(0, term);
    for (codes, weights) in izip!(codes, weights) {
        sum = izip!(codes, weights).fold(sum, term);
    }
    sum
}
