//! Cutting a tensor apart along an axis.

use itertools::Itertools;

use super::operands::axis_from;
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{axis, copy_rows, element_size},
};

pub(super) fn split(node: &mut Node) -> OpResult<Kernel> {
    let [axis, input] = node.inputs()?;
    let axis = axis_from(axis, axis.integer()?, input.rank())?;
    let count = node.output_count();
    let size = input.shape()[axis];
    ensure!(
        count > 0 && size.is_multiple_of(count),
        "axis {axis} of {input} does not split into {count} equal parts"
    );
    split_kernel(node, 1, axis, &vec![Some(size / count); count])
}

pub(super) fn split_v(node: &mut Node) -> OpResult<Kernel> {
    let [input, sizes, axis] = node.inputs()?;
    let axis = axis_from(axis, axis.integer()?, input.rank())?;
    let count = node.output_count();
    ensure!(
        sizes.element_count() == count,
        "{sizes} should hold {count} sizes, one for each output"
    );
    let listed = sizes.integers()?.collect_vec();
    let total = input.shape()[axis] as i64;
    let rest = listed
        .iter()
        .filter(|&&size| size != -1)
        .fold(total, |rest, &size| rest.saturating_sub(size));
    let open = listed.iter().filter(|&&size| size == -1).count();
    let adds_up = match open {
        0 => rest == 0,
        1 => rest >= 0,
        _ => false,
    };
    ensure!(
        listed.iter().all(|&size| size >= -1) && adds_up,
        "{sizes} holds {listed:?}, which does not add up to axis {axis} of {input}"
    );
    let resolve = |&size: &i64| Some(if size == -1 { rest } else { size } as usize);
    let sizes = listed.iter().map(resolve).collect_vec();
    split_kernel(node, 0, axis, &sizes)
}

pub(super) fn unpack(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let axis = axis(node.option("axis")?, input.rank())?;
    let count = node.output_count();
    ensure!(
        input.shape()[axis] == count,
        "axis {axis} of {input} should have size {count}, the number of outputs"
    );
    split_kernel(node, 0, axis, &vec![None; count])
}

/// Cuts the input `source` into parts that have these sizes along `axis`. A part with none loses
/// the axis.
fn split_kernel(
    node: &mut Node,
    source: usize,
    axis: usize,
    sizes: &[Option<usize>],
) -> OpResult<Kernel> {
    let input = node.input(source)?;
    element_size(input)?;
    let before = &input.shape()[..axis];
    let after = &input.shape()[axis + 1..];
    for (index, size) in sizes.iter().enumerate() {
        node.output(index)?.of_type(input.element_type())?;
        node.set_output_shape(index, &[before, size.as_slice(), after].concat())?;
    }
    let rows = before.iter().product::<usize>();
    if rows == 1 {
        return Ok(Kernel::parts(source, 0));
    }
    Ok(Kernel::new(move |run| {
        let input = run.inputs.bytes(source)?;
        let stride = input.len() / rows;
        let mut start = 0;
        for part in run.outputs.iter_mut() {
            let width = part.len() / rows;
            copy_rows(rows, width, (&input[start..], stride), (part, width));
            start += width;
        }
        Ok(())
    }))
}
