//! Adding elements around a tensor, or between its own.

use itertools::Itertools;

use super::operands::{check_scalar, paddings, per_axis};
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Fusable, Kernel, Node, Operand},
    ops::common::{StridedCopy, copy_kernel, copy_rows, element_size, fill, zero_of},
};

/// A padded axis, with the sizes of the input's and the output's parts that one position along it
/// holds.
struct Axis {
    size: usize,
    paddings: [usize; 2],
    from_stride: usize,
    to_stride: usize,
}

#[derive(Clone, Copy)]
enum Border<'a> {
    Constant(&'a [u8]),
    /// A mirror image, which leaves out this many positions at the edge.
    Mirror(usize),
}

/// The output's shape, and the axes up to the last one that is padded.
fn plan(node: &Node) -> OpResult<(Vec<usize>, Vec<Axis>)> {
    let [input, amounts] = node.inputs()?;
    let paddings = paddings(amounts, input.rank())?;
    let padded =
        |(size, [before, after]): (&usize, &[usize; 2])| size.saturating_add(before + after);
    let shape = input
        .shape()
        .iter()
        .zip(&paddings)
        .map(padded)
        .collect_vec();
    node.check_shape(&shape)?;
    let count = paddings
        .iter()
        .rposition(|paddings| paddings != &[0, 0])
        .map_or(0, |last| last + 1);
    let axes = (0..count).map(|axis| Axis {
        size: input.shape()[axis],
        paddings: paddings[axis],
        from_stride: input.shape()[axis + 1..].iter().product(),
        to_stride: shape[axis + 1..].iter().product(),
    });
    let axes = axes.collect();
    Ok((shape, axes))
}

pub(super) fn pad(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let size = element_size(input)?;
    let zero = zero_of(node.output(0)?)?;
    if node.optional_input(2).is_some() {
        check_scalar(node, 2, input)?;
    }
    let (shape, axes) = plan(node)?;
    node.output_like(input, &shape)?;
    if axes.is_empty() {
        return Ok(Kernel::identity());
    }
    let is_zero = |value: Operand| value.is_constant() && value.bytes() == Ok(&*zero);
    let keeps_quantization = input.channel_quantization() == node.output(0)?.channel_quantization();
    let is_zeros = node.optional_input(2).is_none_or(is_zero) && keeps_quantization;
    let fusable = is_zeros.then_some(Fusable::ZeroPad(paddings(node.input(1)?, input.rank())?));
    let kernel = Kernel::new(move |run| {
        let value = run
            .inputs
            .optional(2)
            .map_or(Ok(&*zero), |value| value.bytes())?;
        pad_axes(
            &axes,
            size,
            Border::Constant(value),
            run.inputs.bytes(0)?,
            run.outputs.bytes(0)?,
        );
        Ok(())
    });
    Ok(kernel.fusable_as(fusable))
}

pub(super) fn mirror_pad(node: &mut Node) -> OpResult<Kernel> {
    let skipped = match node.option::<i64>("mode")? {
        0 => 1,
        1 => 0,
        mode => return Err(unsupported!("mode {mode}")),
    };
    let [input, amounts] = node.inputs()?;
    let (shape, axes) = plan(node)?;
    let fits = |axis: &Axis| {
        axis.paddings
            .iter()
            .all(|&padding| padding <= axis.size.saturating_sub(skipped))
    };
    ensure!(
        axes.iter().all(fits),
        "{amounts} asks for more than a mirror image of {input}"
    );
    copy_kernel(node, 0, &shape, move |_, size, from, to| {
        pad_axes(&axes, size, Border::Mirror(skipped), from, to);
        Ok(())
    })
}

/// Pads elements of `size` bytes, into an output that is not empty.
fn pad_axes(axes: &[Axis], size: usize, border: Border, from: &[u8], to: &mut [u8]) {
    let [axis, inner @ ..] = axes else {
        return to.copy_from_slice(from);
    };
    let [before, after] = axis.paddings;
    let stride = axis.to_stride * size;
    let from_stride = axis.from_stride * size;
    let end = before + axis.size;
    let middle = &mut to[before * stride..end * stride];
    // Rows that stay in the cache are quicker to fill whole than one padding at a time.
    let is_small = !middle.is_empty() && middle.len() <= 32 << 10 && stride <= 512;
    if inner.is_empty() {
        middle.copy_from_slice(from);
    } else if is_small
        && let [last] = inner
        && let Border::Constant(value) = border
    {
        fill(value, middle);
        let first = &mut middle[last.paddings[0] * last.to_stride * size..];
        copy_rows(axis.size, from_stride, (from, from_stride), (first, stride));
    } else {
        for (index, to) in middle.chunks_exact_mut(stride).enumerate() {
            let from = &from[index * from_stride..][..from_stride];
            pad_axes(inner, size, border, from, to);
        }
    }
    match border {
        Border::Constant(value) => {
            fill(value, &mut to[..before * stride]);
            fill(value, &mut to[end * stride..]);
        }
        Border::Mirror(skipped) => {
            let mut mirror = |original: usize, image: usize| {
                to.copy_within(original * stride..(original + 1) * stride, image * stride)
            };
            for distance in 0..before {
                mirror(before + skipped + distance, before - 1 - distance);
            }
            for distance in 0..after {
                mirror(end - 1 - skipped - distance, end + distance);
            }
        }
    }
}

pub(super) fn dilate(node: &mut Node) -> OpResult<Kernel> {
    let [input, dilations] = node.inputs()?;
    let size = element_size(input)?;
    check_scalar(node, 2, input)?;
    let steps = per_axis(dilations, input.rank())?.sizes()?;
    ensure!(!steps.contains(&0), "{dilations} holds a dilation of 0");
    let spread =
        |(&size, &step): (&usize, &usize)| size.saturating_mul(step).saturating_sub(step - 1);
    let shape = input.shape().iter().zip(&steps).map(spread).collect_vec();
    node.output_like(input, &shape)?;
    let mut places = Layout::contiguous(&shape)?;
    for (axis, &count) in input.shape().iter().enumerate() {
        places = places.sliced(axis, 0, count, steps[axis] as isize)?;
    }
    let copy = StridedCopy::scatter(places)?;
    Ok(Kernel::new(move |run| {
        let output = run.outputs.bytes(0)?;
        fill(run.inputs.bytes(2)?, output);
        copy.run(size, run.inputs.bytes(0)?, output)
    }))
}
