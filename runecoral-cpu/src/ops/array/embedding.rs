//! Looking up rows of a table.

use half::f16;
use itertools::izip;
use runecoral_model::tensor::{Element, ElementType};

use super::{
    gather::gather_along,
    operands::{indices, locate},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Run, check_interrupt},
    ops::common::position,
};

pub(super) fn lookup(node: &mut Node) -> OpResult<Kernel> {
    use ElementType::*;
    let [ids, table] = node.inputs()?;
    let output = node.output(0)?;
    ensure!(table.rank() > 0, "{table} should have rows");
    if table.element_type() == output.element_type() {
        return gather_along(node, [1, 0], 0, 0);
    }
    table.of_types(&[Int8, UInt8, Int4, Int2])?;
    let channels = table.channel_quantization();
    let lacks_scales = channels.is_empty() && table.blocks.is_none();
    let has_other_axis = channels.len() > 1 && table.quantized_axis() != 0;
    if lacks_scales || has_other_axis {
        return Err(unsupported!(
            "{table}, without a scale for all, for each row or for each block,"
        ));
    } else if channels.iter().any(|channel| channel.zero_point != 0) {
        return Err(unsupported!("a zero point other than 0 in {table}"));
    }
    ensure!(node.output_count() == 1, "it should have one output");
    node.set_output_shape(0, &[indices(ids)?.shape(), &table.shape()[1..]].concat())?;
    with_type!(output, T in [f32, f16] => Ok(Kernel::new(dequantize_rows::<T>)))
}

fn dequantize_rows<T: Element>(run: &mut Run) -> OpResult {
    let ids = run.inputs.operand(0)?;
    let table = run.inputs.operand(1)?;
    let channels = table.channel_quantization();
    let width = table.shape()[1..].iter().product();
    let rows = run.outputs.get::<T>(0)?.chunks_exact_mut(width);
    for (results, id) in rows.zip(ids.integers()?) {
        let row = position(id, table.shape()[0], ids)?;
        let (size, scales) = match &table.blocks {
            Some(blocks) => (blocks.size, &blocks.scales[row * width / blocks.size..]),
            None => (
                width,
                std::slice::from_ref(&channels.get(row).unwrap_or(&channels[0]).scale),
            ),
        };
        let blocks = table.bytes()?[row * width..].chunks(size);
        for (results, values, scale) in izip!(results.chunks_mut(size), blocks, scales) {
            // Old converters declare these signed values as unsigned.
            for (result, &value) in izip!(results, values) {
                *result = (f32::from(value as i8) * scale).convert();
            }
        }
    }
    Ok(())
}

pub(super) fn lookup_sparse(node: &mut Node) -> OpResult<Kernel> {
    // From the sum of a bucket's weights and the sum of their squares.
    let divisor: fn([f32; 2]) -> f32 = match node.option::<i64>("combiner")? {
        0 => |_| 1.0,
        1 => |[sum, _]| sum,
        2 => |[_, squares]| squares.sqrt(),
        combiner => return Err(unsupported!("combiner {combiner}")),
    };
    let [ids, sparse_indices, dense_shape, weights, table] = node.inputs()?;
    weights.of_type(ElementType::Float32)?;
    table.of_type(ElementType::Float32)?;
    let [count, rank] = indices(sparse_indices)?.dimensions()?;
    ensure!(
        indices(ids)?.shape() == [count] && weights.shape() == [count],
        "{ids} and {weights} should have one element for each row of {sparse_indices}"
    );
    ensure!(
        rank > 0 && dense_shape.shape() == [rank],
        "{dense_shape} should have one size for each column of {sparse_indices}"
    );
    ensure!(table.rank() > 0, "{table} should have rows");
    let mut buckets = dense_shape.sizes()?;
    buckets.pop();
    node.output_like(table, &[&buckets, &table.shape()[1..]].concat())?;
    let rows = table.shape()[0];
    let width = table.shape()[1..].iter().product::<usize>();
    let scratch = buckets
        .iter()
        .product::<usize>()
        .saturating_mul(size_of::<[f32; 2]>());
    let kernel = Kernel::new(move |run| {
        let ids = run.inputs.operand(0)?;
        let sparse_indices = run.inputs.operand(1)?;
        let table = run.inputs.get::<f32>(4)?;
        let sums = run.outputs.get::<f32>(0)?;
        let totals = bytemuck::cast_slice_mut::<_, [f32; 2]>(run.scratch);
        sums.fill(0.0);
        totals.fill([0.0; 2]);
        let mut coordinates = sparse_indices.integers()?;
        for (id, &weight) in ids.integers()?.zip(run.inputs.get::<f32>(3)?) {
            let row = position(id, rows, ids)?;
            let bucket = locate(&mut coordinates, &buckets, sparse_indices)?;
            check_interrupt()?;
            // The last coordinate is only the entry's place in its bucket.
            coordinates.next();
            totals[bucket][0] += weight;
            totals[bucket][1] += weight * weight;
            let pairs = sums[bucket * width..][..width]
                .iter_mut()
                .zip(&table[row * width..]);
            for (sum, value) in pairs {
                *sum += value * weight;
            }
        }
        for (sums, &total) in sums.chunks_exact_mut(width).zip(&*totals) {
            if total[1] == 0.0 {
                continue;
            }
            let divisor = divisor(total);
            for sum in sums.iter_mut() {
                *sum /= divisor;
            }
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}
