//! Transposing, repeating and reversing.

use super::operands::{axes_from, indices, per_axis};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{around, axis, copy_kernel, has_duplicates, layout_kernel},
};

pub(super) fn transpose(node: &mut Node) -> OpResult<Kernel> {
    let [input, order] = node.inputs()?;
    let axes = axes_from(per_axis(order, input.rank())?, input.rank())?;
    ensure!(
        !has_duplicates(&axes),
        "{order} holds {axes:?}, which repeats an axis"
    );
    let layout = Layout::contiguous(input.shape())?.permuted(&axes)?;
    layout_kernel(node, 0, layout.clone(), layout.shape())
}

pub(super) fn tile(node: &mut Node) -> OpResult<Kernel> {
    let [input, multiples] = node.inputs()?;
    let multiples = per_axis(multiples, input.rank())?.sizes()?;
    let mut shape = Vec::new();
    // Each axis gains one before it that repeats it.
    let mut once = Vec::new();
    let mut repeated = Vec::new();
    for (&size, &times) in input.shape().iter().zip(&multiples) {
        shape.push(size.saturating_mul(times));
        once.extend_from_slice(&[1, size]);
        repeated.extend_from_slice(&[if size == 0 { 1 } else { times }, size]);
    }
    node.check_shape(&shape)?;
    let layout = Layout::contiguous(&once)?.broadcast_to(&repeated)?;
    layout_kernel(node, 0, layout, &shape)
}

pub(super) fn broadcast_to(node: &mut Node) -> OpResult<Kernel> {
    broadcast_input(node, 0, 1)
}

pub(super) fn fill(node: &mut Node) -> OpResult<Kernel> {
    let value = node.input(1)?;
    ensure!(value.element_count() == 1, "{value} should hold one value");
    broadcast_input(node, 1, 0)
}

fn broadcast_input(node: &mut Node, source: usize, sizes: usize) -> OpResult<Kernel> {
    let input = node.input(source)?;
    let sizes = node.input(sizes)?;
    let shape = sizes.sizes()?;
    node.check_shape(&shape)?;
    let is_scalar = input.element_count() == 1;
    let own_shape = if is_scalar { &[] } else { input.shape() };
    let layout = Layout::contiguous(own_shape)?.broadcast_to(&shape);
    let layout = layout.map_err(|_| {
        invalid!("{input} does not broadcast to the shape {shape:?} that {sizes} holds")
    })?;
    layout_kernel(node, source, layout, &shape)
}

pub(super) fn reverse(node: &mut Node) -> OpResult<Kernel> {
    let [input, listed] = node.inputs()?;
    let axes = axes_from(listed, input.rank())?;
    ensure!(!has_duplicates(&axes), "{listed} repeats an axis");
    let mut layout = Layout::contiguous(input.shape())?;
    for axis in axes {
        let size = input.shape()[axis];
        layout = layout.sliced(axis, size.saturating_sub(1), size, -1)?;
    }
    layout_kernel(node, 0, layout, input.shape())
}

pub(super) fn reverse_sequence(node: &mut Node) -> OpResult<Kernel> {
    let [input, lengths] = node.inputs()?;
    let time = axis(node.option("seq_dim")?, input.rank())?;
    let batch = axis(node.option("batch_dim")?, input.rank())?;
    ensure!(time != batch, "seq_dim and batch_dim should differ");
    let [_, steps, step_stride] = around(input.shape(), time);
    let [_, sequences, sequence_stride] = around(input.shape(), batch);
    ensure!(
        indices(lengths)?.shape() == [sequences],
        "{lengths} should hold {sequences} lengths"
    );
    let run = step_stride.min(sequence_stride);
    copy_kernel(node, 0, input.shape(), move |inputs, size, from, to| {
        let lengths = inputs.operand(1)?;
        for length in lengths.integers()? {
            ensure!(
                (0..=steps as i64).contains(&length),
                "{lengths} holds the length {length}, but there are {steps} steps"
            );
        }
        let spans = to
            .chunks_exact_mut(sequence_stride * size)
            .zip(lengths.integers()?.cycle());
        for (index, (span, length)) in spans.enumerate() {
            let starts = (index * sequence_stride..).step_by(run);
            for (start, to) in starts.zip(span.chunks_exact_mut(run * size)) {
                let step = start / step_stride % steps;
                let length = length as usize;
                let mirrored = if step < length {
                    length - 1 - step
                } else {
                    step
                };
                let source = start - step * step_stride + mirrored * step_stride;
                to.copy_from_slice(&from[source * size..][..to.len()]);
            }
        }
        Ok(())
    })
}
