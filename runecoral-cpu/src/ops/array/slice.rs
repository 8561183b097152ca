//! Reading and replacing a box of a tensor.

use itertools::{Itertools, izip};

use super::operands::{indices, per_axis};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{StridedCopy, copy_kernel, element_size, layout_kernel},
};

/// The box of `shape` at the origin of `whole`.
fn corner(whole: Operand, shape: &[usize]) -> OpResult<Layout> {
    Layout::new(shape, Layout::contiguous(whole.shape())?.strides(), 0)
}

pub(super) fn slice(node: &mut Node) -> OpResult<Kernel> {
    let [input, begin, sizes] = node.inputs()?;
    per_axis(indices(begin)?, input.rank())?;
    let mut shape = Vec::new();
    for (axis, mut size) in per_axis(sizes, input.rank())?.integers()?.enumerate() {
        let whole = input.shape()[axis];
        // Only an open size needs the start now. Otherwise the shape is static wherever the box
        // lies.
        if size == -1 {
            let start = begin.integers()?.nth(axis).unwrap_or(0);
            size = whole as i64 - start.clamp(0, whole as i64);
        }
        ensure!(
            (0..=whole as i64).contains(&size),
            "{sizes} holds {size}, which does not fit axis {axis} of {input}"
        );
        shape.push(size as usize);
    }
    let layout = corner(input, &shape)?;
    if begin.is_constant() || shape.contains(&0) {
        let layout = Layout::new(&shape, layout.strides(), box_start(input, begin, &shape)?)?;
        return layout_kernel(node, 0, layout, &shape);
    }
    let copy = StridedCopy::gather(layout)?;
    copy_kernel(node, 0, &shape.clone(), move |inputs, size, from, to| {
        let start = box_start(inputs.operand(0)?, inputs.operand(1)?, &shape)?;
        copy.run(size, &from[start * size..], to)
    })
}

/// The position in `input` of a box of `shape` that starts at `begin`.
fn box_start(input: Operand, begin: Operand, shape: &[usize]) -> OpResult<usize> {
    let mut position = 0usize;
    for (axis, start) in begin.integers()?.enumerate() {
        let size = shape[axis];
        let whole = input.shape()[axis];
        ensure!(
            (0..=(whole - size) as i64).contains(&start),
            "{begin} holds {start}, from which {size} positions do not fit axis {axis} of {input}"
        );
        position = position
            .saturating_mul(whole)
            .saturating_add(start as usize);
    }
    Ok(position)
}

pub(super) fn strided_slice(node: &mut Node) -> OpResult<Kernel> {
    let [input, begin, end, strides] = node.inputs()?;
    let count = begin.element_count();
    let is_one_length = end.element_count() == count && strides.element_count() == count;
    ensure!(
        count <= 32 && is_one_length,
        "{begin}, {end} and {strides} should have one length, of at most 32"
    );
    let mask = |name| {
        node.option::<i64>(name)
            .map(|mask| move |entry: usize| mask >> entry & 1 == 1)
    };
    let from_edge = mask("begin_mask")?;
    let to_edge = mask("end_mask")?;
    let is_shrunk = mask("shrink_axis_mask")?;
    let is_ellipsis = mask("ellipsis_mask")?;
    let is_new = mask("new_axis_mask")?;
    let end_is_length: bool = node.option("offset")?;
    ensure!(
        (0..count).filter(|&entry| is_ellipsis(entry)).count() <= 1,
        "it should have at most one ellipsis"
    );
    let named = (0..count)
        .filter(|&entry| !is_ellipsis(entry) && !is_new(entry))
        .count();
    let unnamed = input
        .rank()
        .checked_sub(named)
        .ok_or_else(|| invalid!("{begin} has more axes than {input}"))?;

    let mut layout = Layout::contiguous(input.shape())?;
    let mut shape = Vec::new();
    let mut axis = 0;
    for (entry, first, last, step) in
        izip!(0.., begin.integers()?, end.integers()?, strides.integers()?)
    {
        if is_ellipsis(entry) {
            shape.extend(&input.shape()[axis..axis + unnamed]);
            axis += unnamed;
            continue;
        } else if is_new(entry) {
            shape.push(1);
            continue;
        }
        ensure!(step != 0, "{strides} holds a stride of 0");
        let size = input.shape()[axis] as i64;
        let step = step.clamp(-i64::from(i32::MAX), i32::MAX.into());
        let (near, far) = if step > 0 { (0, size) } else { (size - 1, -1) };
        let place = |index: i64| {
            let from_start = if index < 0 { index + size } else { index };
            from_start.clamp(near.min(far), near.max(far))
        };
        let start = if from_edge(entry) { near } else { place(first) };
        let length = if is_shrunk(entry) {
            let is_inside = size > 0 && (from_edge(entry) || (-size..size).contains(&first));
            ensure!(
                is_inside,
                "{begin} holds the index {first}, outside axis {axis} of {input}"
            );
            1
        } else {
            let last = if end_is_length {
                start.saturating_add(last)
            } else {
                last
            };
            let stop = if to_edge(entry) { far } else { place(last) };
            let distance = (stop - start) * step.signum();
            let length = (distance.max(0) as usize).div_ceil(step.unsigned_abs() as usize);
            shape.push(length);
            length
        };
        layout = layout.sliced(axis, start.max(0) as usize, length, step as isize)?;
        axis += 1;
    }
    shape.extend(&input.shape()[axis..]);
    layout_kernel(node, 0, layout, &shape)
}

pub(super) fn dynamic_update_slice(node: &mut Node) -> OpResult<Kernel> {
    let [input, update, starts] = node.inputs()?;
    let size = element_size(update.of_type(input.element_type())?)?;
    per_axis(indices(starts)?, input.rank())?;
    let slack = izip!(input.shape(), update.shape())
        .filter_map(|(whole, &part)| whole.checked_sub(part))
        .collect_vec();
    ensure!(
        update.rank() == input.rank() && slack.len() == input.rank(),
        "{update} does not fit in {input}"
    );
    node.output_like(input, input.shape())?;
    let copy = StridedCopy::scatter(corner(input, update.shape())?)?;
    Ok(Kernel::new(move |run| {
        let input = run.inputs.operand(0)?;
        let update = run.inputs.operand(1)?;
        let output = run.outputs.bytes(0)?;
        output.copy_from_slice(input.bytes()?);
        if update.element_count() == 0 {
            return Ok(());
        }
        let mut start = 0;
        for (axis, index) in run.inputs.operand(2)?.integers()?.enumerate() {
            start = start * input.shape()[axis] + index.clamp(0, slack[axis] as i64) as usize;
        }
        copy.run(size, update.bytes()?, &mut output[start * size..])
    }))
}
