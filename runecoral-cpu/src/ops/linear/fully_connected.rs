//! Rows of an input times a matrix of weights.

use runecoral_kernels::{WeightOrder, float::functions::clamp};

use super::{
    blockwise,
    dynamic_matmul::DynamicProduct,
    fused::layer_kernel,
    geometry::Geometry,
    params::{ComputeType, LayerParams, Requantization, input_symmetry},
    shuffled,
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

/// The schema's `FullyConnectedOptionsWeightsFormat`.
const DEFAULT: i64 = 0;
const SHUFFLED: i64 = 1;

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let [columns, depth] = weights.dimensions()?;
    ensure!(
        depth > 0 && input.element_count() % depth == 0,
        "{input} does not divide into rows for the weights {weights}"
    );
    let rows = input.element_count() / depth;
    let mut shape = vec![rows, columns];
    if node.option("keep_num_dims")? {
        ensure!(
            input.shape().last() == Some(&depth),
            "the last dimension of {input} does not fit the weights {weights}"
        );
        shape = input.shape().to_vec();
        shape[input.rank() - 1] = columns;
    }
    node.set_output_shape(0, &shape)?;
    let params = LayerParams {
        symmetry: input_symmetry(node)?,
        requantization: Requantization::Float,
        ..LayerParams::new(node, [input, weights], 2, columns)?
    };
    let geometry = Geometry::product(rows, depth, columns);
    match node.option("weights_format")? {
        DEFAULT => {}
        SHUFFLED if weights.blocks.is_none() => return shuffled::product(node, geometry, params),
        format => return Err(unsupported!("the weights_format {format} of {weights}")),
    }
    if let Some(blocks) = &weights.blocks {
        return blockwise::product(node, geometry, params, blocks.clone());
    }
    let lease = node.lease(geometry.packed_size(weights.element_type().size()))?;
    let order = WeightOrder::ColumnMajor;
    let Some(product) = DynamicProduct::new(node.cpu(), &geometry, &params, order)? else {
        drop(lease);
        return layer_kernel(node, geometry, params);
    };
    let scratch = product.scratch_len(node.threads());
    let has_bias = params.bias.is_some();
    let is_float = params.compute_type()? == ComputeType::Float;
    let (low, high) = params.activation.bounds()?;
    let kernel = Kernel::new(move |run| {
        product.run(
            run.inputs.bytes(0)?,
            run.inputs.bytes(1)?,
            run.outputs.bytes(0)?,
            run.scratch,
            run.threads,
        );
        if is_float {
            let bias = if has_bias {
                run.inputs.get(2)?
            } else {
                &[0.0f32][..]
            };
            let results = run.outputs.get::<f32>(0)?;
            for (result, bias) in results.iter_mut().zip(bias.iter().cycle()) {
                *result = clamp(*result + bias, low, high);
            }
        }
        Ok(())
    });
    Ok(kernel
        .keeping(lease)
        .with_scratch(scratch)
        .with_multiply_adds(geometry.multiply_adds()))
}
