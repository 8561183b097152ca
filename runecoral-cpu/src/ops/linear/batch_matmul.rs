//! Products of two batches of matrices, which broadcast.

use std::sync::Arc;

use bytemuck::cast_slice_mut;
use runecoral_kernels::{
    WeightOrder,
    scratch::{bytes, take},
};

use super::{
    dynamic_matmul::{DynamicProduct, transposition},
    geometry::Geometry,
    layer::{Layer, packed},
    params::{LayerParams, input_symmetry},
};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{broadcast_shape, fill, zero_of},
};

/// The matrices on the right.
enum Right {
    Packed(Arc<Vec<Layer>>),
    Dynamic(Box<DynamicProduct>),
}

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let too_flat = || invalid!("{left} and {right} should have two dimensions or more");
    let (left_batch, &[a, b]) = left.shape().split_last_chunk().ok_or_else(too_flat)?;
    let (right_batch, &[c, d]) = right.shape().split_last_chunk().ok_or_else(too_flat)?;
    let transposes_left = node.option("adj_x")?;
    let transposes_right = node.option("adj_y")?;
    let [mut rows, depth] = if transposes_left { [b, a] } else { [a, b] };
    let [right_depth, columns] = if transposes_right { [d, c] } else { [c, d] };
    let order = if transposes_right {
        WeightOrder::ColumnMajor
    } else {
        WeightOrder::DepthMajor
    };
    ensure!(
        depth == right_depth,
        "{left} cannot be multiplied by {right}"
    );
    let batch = broadcast_shape(left_batch, right_batch)?;
    node.set_output_shape(0, &[&batch[..], &[rows, columns]].concat())?;
    let params = LayerParams {
        symmetry: input_symmetry(node)?,
        ..LayerParams::new(node, [left, right], usize::MAX, columns)?
    };
    params.compute_type()?;
    if depth == 0 || columns == 0 {
        let zero = zero_of(params.output)?;
        return Ok(Kernel::new(move |run| {
            fill(&zero, run.outputs.bytes(0)?);
            Ok(())
        }));
    }

    let mut products = batch.iter().product::<usize>();
    let matrices = right.element_count() / (depth * columns);
    // With one matrix on the right, all the rows on the left are one product.
    if matrices == 1 {
        rows *= products;
        products = 1;
    }
    let geometry = Geometry::product(rows, depth, columns);
    let left_size = left.element_type().size();
    let right_size = right.element_type().size();
    let left_len = (rows * depth).saturating_mul(left_size);
    let right_len = (depth * columns).saturating_mul(right_size);
    let output_len = (rows * columns).saturating_mul(params.output.element_type().size());

    let packed_size = geometry.packed_size(right_size);
    let mut leases = vec![node.lease(packed_size)?];
    let product = match DynamicProduct::new(node.cpu(), &geometry, &params, order)? {
        Some(product) => Right::Dynamic(Box::new(product)),
        None => {
            leases.push(node.lease(packed_size.saturating_mul(matrices.saturating_sub(1)))?);
            Right::Packed(packed(node, &params, || {
                pack(node, &geometry, &params, order, right_len)
            })?)
        }
    };
    let own_scratch = match &product {
        Right::Dynamic(product) => product.scratch_len(node.threads()),
        Right::Packed(layers) => layers
            .first()
            .map_or(0, |layer| layer.scratch_len(rows, node.threads())),
    };
    let unread = matches!(product, Right::Packed(_)).then_some(1);
    let transpose = transposes_left
        .then(|| transposition(left.shape()))
        .transpose()?;
    let transposed_len = if transposes_left {
        left.byte_length()
    } else {
        0
    };
    let lefts = Layout::contiguous(left_batch)?.broadcast_to(&batch)?;
    let rights = Layout::contiguous(right_batch)?.broadcast_to(&batch)?;
    let kernel = Kernel::new(move |run| {
        let mut left = run.inputs.bytes(0)?;
        let mut scratch = &mut *run.scratch;
        if let Some(transpose) = &transpose {
            let transposed = take(&mut scratch, transposed_len);
            transpose.run(left_size, left, transposed)?;
            left = transposed;
        }
        let outputs = run.outputs.bytes(0)?.chunks_exact_mut(output_len);
        for (index, output) in outputs.enumerate() {
            let left = &left[lefts.part(index, 0) * left_len..][..left_len];
            let matrix = rights.part(index, 0);
            match &product {
                Right::Packed(layers) => layers[matrix].run(left, output, scratch, run.threads),
                Right::Dynamic(product) => {
                    let right = &run.inputs.bytes(1)?[matrix * right_len..][..right_len];
                    product.run(left, right, output, scratch, run.threads);
                }
            }
        }
        Ok(())
    });
    let multiply_adds = geometry.multiply_adds().saturating_mul(products as u64);
    Ok(kernel
        .keeping(leases)
        .with_scratch(own_scratch.saturating_add(bytes::<u8>(transposed_len)))
        .with_multiply_adds(multiply_adds)
        .not_reading(unread))
}

/// A layer for each matrix on the right, of `matrix_len` bytes.
fn pack(
    node: &Node,
    geometry: &Geometry,
    params: &LayerParams,
    order: WeightOrder,
    matrix_len: usize,
) -> OpResult<Vec<Layer>> {
    let shape = [
        geometry.shape.input_channels,
        geometry.shape.output_channels,
    ];
    let size = params.weights.element_type().size();
    let mut aligned = vec![0u32; matrix_len.div_ceil(4)];
    let mut layers = Vec::new();
    for matrix in params.weights.bytes()?.chunks_exact(matrix_len) {
        let matrix = match order {
            WeightOrder::ColumnMajor => matrix,
            WeightOrder::DepthMajor => {
                let transposed = &mut cast_slice_mut(&mut aligned)[..matrix_len];
                transposition(&shape)?.run(size, matrix, transposed)?;
                transposed
            }
        };
        layers.push(Layer::new(node.cpu(), geometry, params, matrix)?);
    }
    Ok(layers)
}
