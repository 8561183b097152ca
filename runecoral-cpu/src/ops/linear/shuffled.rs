//! The first converter's `SHUFFLED4x16INT8` weights: tiles of 4 rows by 16 columns, with the sign
//! bit flipped.

use runecoral_model::tensor::ElementType::{Int16, UInt8};

use super::{
    geometry::Geometry,
    layer::{Layer, packed},
    params::{LayerParams, Requantization},
};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::StridedCopy,
};

pub(super) fn product(node: &Node, geometry: Geometry, params: LayerParams) -> OpResult<Kernel> {
    let LayerParams {
        input,
        weights,
        output,
        ..
    } = params;
    let params = LayerParams {
        requantization: Requantization::FixedPoint,
        ..params
    };
    input.of_type(UInt8)?;
    weights.of_type(UInt8)?;
    output.of_type(Int16)?;
    let [columns, depth] = weights.dimensions()?;
    ensure!(
        columns > 0 && columns % 4 == 0 && depth % 16 == 0,
        "{weights} does not divide into tiles of 4 by 16"
    );
    let lease = node.lease(geometry.packed_size(1))?;
    let layer = packed(node, &params, || {
        let tiles = Layout::contiguous(&[columns / 4, depth / 16, 4, 16])?;
        let mut rows = vec![0; weights.element_count()];
        StridedCopy::gather(tiles.permuted(&[0, 2, 1, 3])?)?.run(1, weights.bytes()?, &mut rows)?;
        for value in rows.iter_mut() {
            *value ^= 0x80;
        }
        Layer::new(node.cpu(), &geometry, &params, &rows)
    })?;
    let scratch = layer.scratch_len(geometry.images, node.threads());
    let kernel = Kernel::new(move |run| {
        // The second output is only LiteRT's working memory.
        for workspace in run.outputs.iter_mut().skip(1) {
            workspace.fill(0);
        }
        layer.run(
            run.inputs.bytes(0)?,
            run.outputs.bytes(0)?,
            run.scratch,
            run.threads,
        );
        Ok(())
    });
    Ok(kernel
        .keeping(lease)
        .with_scratch(scratch)
        .with_multiply_adds(geometry.multiply_adds())
        .not_reading([1, 2]))
}
