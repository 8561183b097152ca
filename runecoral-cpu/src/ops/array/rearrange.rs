//! Transposing, repeating and reversing.

use itertools::{Itertools, izip};

use super::operands::{axis_from, indices, per_axis};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{
        around, axis,
        movement::{copy_bytes, moving, rearranging},
    },
};

pub(super) fn transpose(node: &mut Node) -> OpResult<Kernel> {
    let [input, order] = node.inputs()?;
    let axes = per_axis(order, input.rank())?
        .integers()?
        .map(|spelled| axis_from(order, spelled, input.rank()));
    let axes: Vec<usize> = axes.try_collect()?;
    ensure!(
        axes.iter().all_unique(),
        "{order} holds {axes:?}, which repeats an axis"
    );
    let layout = Layout::contiguous(input.shape())?.permuted(&axes)?;
    rearranging(node, 0, layout.clone(), layout.shape())
}

pub(super) fn tile(node: &mut Node) -> OpResult<Kernel> {
    let [input, multiples] = node.inputs()?;
    let multiples = per_axis(multiples, input.rank())?.sizes()?;
    let shape = izip!(input.shape(), &multiples)
        .map(|(size, &times)| size.saturating_mul(times))
        .collect_vec();
    node.check_shape(&shape)?;
    // Each axis gains one before it that repeats it.
    let once = input
        .shape()
        .iter()
        .flat_map(|&size| [1, size])
        .collect_vec();
    let repeats = izip!(input.shape(), multiples).map(|(&size, times)| [times, size]);
    let repeated = repeats
        .flat_map(|pair| if pair[1] == 0 { [1, 0] } else { pair })
        .collect_vec();
    rearranging(
        node,
        0,
        Layout::contiguous(&once)?.broadcast_to(&repeated)?,
        &shape,
    )
}

pub(super) fn broadcast_to(node: &mut Node) -> OpResult<Kernel> {
    broadcasting(node, 0, 1)
}

pub(super) fn fill(node: &mut Node) -> OpResult<Kernel> {
    let value = node.input(1)?;
    ensure!(value.element_count() == 1, "{value} should hold one value");
    broadcasting(node, 1, 0)
}

fn broadcasting(node: &mut Node, source: usize, sizes: usize) -> OpResult<Kernel> {
    let (input, sizes) = (node.input(source)?, node.input(sizes)?);
    let shape = sizes.sizes()?;
    node.check_shape(&shape)?;
    let layout = Layout::contiguous(if input.element_count() == 1 {
        &[]
    } else {
        input.shape()
    })?
    .broadcast_to(&shape);
    let layout = layout.map_err(|_| {
        invalid!("{input} does not broadcast to the shape {shape:?} that {sizes} holds")
    })?;
    rearranging(node, source, layout, &shape)
}

pub(super) fn reverse(node: &mut Node) -> OpResult<Kernel> {
    let [input, listed] = node.inputs()?;
    let axes: Vec<usize> = listed
        .integers()?
        .map(|spelled| axis_from(listed, spelled, input.rank()))
        .try_collect()?;
    ensure!(axes.iter().all_unique(), "{listed} repeats an axis");
    let layout =
        axes.into_iter()
            .try_fold(Layout::contiguous(input.shape())?, |layout, axis| {
                let size = input.shape()[axis];
                layout.sliced(axis, size.saturating_sub(1), size, -1)
            })?;
    rearranging(node, 0, layout, input.shape())
}

pub(super) fn reverse_sequence(node: &mut Node) -> OpResult<Kernel> {
    let [input, lengths] = node.inputs()?;
    let (time, batch) = (
        axis(node.option("seq_dim")?, input.rank())?,
        axis(node.option("batch_dim")?, input.rank())?,
    );
    ensure!(time != batch, "seq_dim and batch_dim should differ");
    let ([_, steps, step_stride], [_, sequences, sequence_stride]) =
        (around(input.shape(), time), around(input.shape(), batch));
    ensure!(
        indices(lengths)?.shape() == [sequences],
        "{lengths} should hold {sequences} lengths"
    );
    let run = step_stride.min(sequence_stride);
    moving(node, 0, input.shape(), move |inputs, size, from, to| {
        let lengths = inputs.operand(1)?;
        if let Some(length) = lengths
            .integers()?
            .find(|length| !(0..=steps as i64).contains(length))
        {
            return Err(invalid!(
                "{lengths} holds the length {length}, but there are {steps} steps"
            ));
        }
        let spans = to
            .chunks_exact_mut(sequence_stride * size)
            .zip(lengths.integers()?.cycle());
        for (index, (span, length)) in spans.enumerate() {
            for (start, to) in (index * sequence_stride..)
                .step_by(run)
                .zip(span.chunks_exact_mut(run * size))
            {
                let (step, length) = (start / step_stride % steps, length as usize);
                let mirrored = if step < length {
                    length - 1 - step
                } else {
                    step
                };
                copy_bytes(
                    &from[(start - step * step_stride + mirrored * step_stride) * size..]
                        [..to.len()],
                    to,
                );
            }
        }
        Ok(())
    })
}
