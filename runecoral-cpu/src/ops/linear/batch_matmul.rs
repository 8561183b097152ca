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
    operator::{Kernel, Node, Operand},
    ops::common::{StridedCopy, broadcast_shape, fill, zero_of},
};

/// The matrices on the right.
enum Right {
    Packed(Arc<Vec<Layer>>),
    Dynamic(Box<DynamicProduct>),
}

/// An input, as a batch of matrices.
#[derive(Clone, Copy)]
struct Factor<'a> {
    index: usize,
    operand: Operand<'a>,
    batch: &'a [usize],
    /// The rows and the columns that count.
    matrix: [usize; 2],
    /// Whether those are stored the other way round.
    is_adjoint: bool,
}

impl<'a> Factor<'a> {
    fn new(node: &Node<'a>, index: usize) -> OpResult<Factor<'a>> {
        let operand = node.input(index)?;
        let (batch, &matrix) = operand
            .shape()
            .split_last_chunk()
            .ok_or_else(|| invalid!("{operand} should have two dimensions or more"))?;
        let stored = Factor {
            index,
            operand,
            batch,
            matrix,
            is_adjoint: false,
        };
        let is_adjoint = node.option(["adj_x", "adj_y"][index])?;
        Ok(if is_adjoint {
            stored.transposed()
        } else {
            stored
        })
    }

    fn transposed(self) -> Factor<'a> {
        Factor {
            matrix: [self.matrix[1], self.matrix[0]],
            is_adjoint: !self.is_adjoint,
            ..self
        }
    }

    fn count(self) -> usize {
        self.batch.iter().product()
    }
}

/// Whether few matrices meet many vectors. The transposed product then has the same bytes, and
/// packs each matrix once.
fn is_better_transposed(left: Factor, right: Factor) -> bool {
    let is_plain = |own: Operand| !own.is_constant() && own.channel_quantization().len() <= 1;
    right.matrix[1] == 1
        && left.count() < right.count()
        && left.operand.element_type() == right.operand.element_type()
        && is_plain(left.operand)
        && is_plain(right.operand)
}

/// One product for each matrix on the right, of all the rows that meet it.
struct Products {
    rows: usize,
    /// Brings each product's rows together, unless they lie so.
    gather: Option<StridedCopy>,
    /// Which rows, by the product.
    lefts: Layout,
    /// Takes the results to their places, unless they are computed in order.
    scatter: Option<StridedCopy>,
}

impl Products {
    fn new(left: Factor, right: Factor, batch: &[usize]) -> OpResult<Products> {
        let rank = batch.len();
        let padded = |own: &[usize]| [&vec![1; rank - own.len()], own].concat();
        let right_batch = padded(right.batch);
        let (own, shared): (Vec<_>, Vec<_>) = (0..rank).partition(|&axis| right_batch[axis] != 1);
        let mut order = [&own[..], &shared, &[rank, rank + 1]].concat();
        let output_shape = [batch, &[left.matrix[0], right.matrix[1]]].concat();
        let output = Layout::contiguous(&output_shape)?.permuted(&order)?;
        if left.is_adjoint {
            order.swap(rank, rank + 1);
        }
        let stored = &left.operand.shape()[left.batch.len()..];
        let input =
            Layout::contiguous(&[&padded(left.batch), stored].concat())?.permuted(&order)?;
        let copy = |layout: &Layout, make: fn(Layout) -> OpResult<StridedCopy>| {
            let is_in_order = *layout == Layout::contiguous(layout.shape())?;
            (!is_in_order).then(|| make(layout.clone())).transpose()
        };
        let (outer, inner) = output.shape()[..=rank].split_at(own.len());
        Ok(Products {
            rows: inner.iter().product(),
            gather: copy(&input, StridedCopy::gather)?,
            lefts: Layout::contiguous(&input.shape()[..own.len()])?.broadcast_to(outer)?,
            scatter: copy(&output, StridedCopy::scatter)?,
        })
    }
}

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let left = Factor::new(node, 0)?;
    let right = Factor::new(node, 1)?;
    ensure!(
        left.matrix[1] == right.matrix[0],
        "{} cannot be multiplied by {}",
        left.operand,
        right.operand
    );
    let batch = broadcast_shape(left.batch, right.batch)?;
    node.set_output_shape(
        0,
        &[&batch[..], &[left.matrix[0], right.matrix[1]]].concat(),
    )?;
    if is_better_transposed(left, right) {
        product_kernel(node, right.transposed(), left.transposed(), &batch)
    } else {
        product_kernel(node, left, right, &batch)
    }
}

fn product_kernel<'a>(
    node: &Node<'a>,
    left: Factor<'a>,
    right: Factor<'a>,
    batch: &[usize],
) -> OpResult<Kernel> {
    let [depth, columns] = right.matrix;
    let order = if right.is_adjoint {
        WeightOrder::ColumnMajor
    } else {
        WeightOrder::DepthMajor
    };
    let params = LayerParams {
        symmetry: input_symmetry(node)?,
        ..LayerParams::new(node, [left.operand, right.operand], usize::MAX, columns)?
    };
    params.compute_type()?;
    if depth == 0 || columns == 0 {
        let zero = zero_of(params.output)?;
        return Ok(Kernel::new(move |run| {
            fill(&zero, run.outputs.bytes(0)?);
            Ok(())
        }));
    }

    let products = Products::new(left, right, batch)?;
    let rows = products.rows;
    let matrices = right.count();
    let geometry = Geometry::product(rows, depth, columns);
    let [left_size, right_size, output_size] =
        [params.input, params.weights, params.output].map(|own| own.element_type().size());
    let left_len = rows.saturating_mul(depth).saturating_mul(left_size);
    let right_len = (depth * columns).saturating_mul(right_size);
    let output_len = (rows * columns).saturating_mul(output_size);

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
    let unread = matches!(product, Right::Packed(_)).then_some(right.index);
    let gathered_len = products
        .gather
        .as_ref()
        .map_or(0, |_| left.operand.byte_length());
    let results_len = products
        .scatter
        .as_ref()
        .map_or(0, |_| output_len.saturating_mul(matrices));
    let sides = [left.index, right.index];
    let kernel = Kernel::new(move |run| {
        let mut scratch = &mut *run.scratch;
        let mut lefts = run.inputs.bytes(sides[0])?;
        if let Some(gather) = &products.gather {
            let gathered = take(&mut scratch, gathered_len);
            gather.run(left_size, lefts, gathered)?;
            lefts = gathered;
        }
        let results = match products.scatter {
            Some(_) => take(&mut scratch, results_len),
            None => run.outputs.bytes(0)?,
        };
        for (matrix, output) in results.chunks_exact_mut(output_len).enumerate() {
            let left = &lefts[products.lefts.part(matrix, 0) * left_len..][..left_len];
            match &product {
                Right::Packed(layers) => layers[matrix].run(left, output, scratch, run.threads),
                Right::Dynamic(product) => {
                    let right = &run.inputs.bytes(sides[1])?[matrix * right_len..][..right_len];
                    product.run(left, right, output, scratch, run.threads);
                }
            }
        }
        if let Some(scatter) = &products.scatter {
            let results = &run.scratch[bytes::<u8>(gathered_len)..][..results_len];
            scatter.run(output_size, results, run.outputs.bytes(0)?)?;
        }
        Ok(())
    });
    let scratch = [gathered_len, results_len].map(bytes::<u8>);
    Ok(kernel
        .keeping(leases)
        .with_scratch(scratch.into_iter().fold(own_scratch, usize::saturating_add))
        .with_multiply_adds(geometry.multiply_adds().saturating_mul(matrices as u64))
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
