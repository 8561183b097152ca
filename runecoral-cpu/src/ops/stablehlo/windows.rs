//! Padding, and reductions over sliding windows in any number of dimensions.

use itertools::{Itertools, izip};
use runecoral_kernels::scratch::{bytes, take};

use super::combine::op_of_subgraph;
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node, Operand, check_interrupt},
    ops::common::{BinaryOp, StridedCopy, element_size, fill},
};

/// Surrounds a tensor with a value and spaces its elements out. Negative padding cuts elements off.
struct Pad {
    shape: Vec<usize>,
    copy: Option<StridedCopy>,
}

impl Pad {
    /// For each axis, `edges` has the padding before and after it and `steps` the new distance
    /// between elements.
    fn new(node: &Node, input: Operand, edges: &[(i64, i64)], steps: &[usize]) -> OpResult<Pad> {
        let is_sound =
            edges.len() == input.rank() && steps.len() == input.rank() && !steps.contains(&0);
        ensure!(
            is_sound,
            "the padding {edges:?} and steps {steps:?} do not fit {input}"
        );
        let axes = || {
            izip!(input.shape(), edges, steps).map(|(&n, &(low, high), &step)| {
                (n as i128, i128::from(low), i128::from(high), step as i128)
            })
        };
        let size = |(n, low, high, step): (i128, i128, i128, i128)| {
            (((n - 1) * step + 1).max(0) + low + high).clamp(0, u32::MAX.into()) as usize
        };
        let shape = axes().map(size).collect_vec();
        node.check_shape(&shape)?;
        let mut from = Layout::contiguous(input.shape())?;
        let mut to = Layout::contiguous(&shape)?;
        for (axis, (n, low, _, step)) in axes().enumerate() {
            let before = |place: i128| (place - low + step - 1).div_euclid(step).clamp(0, n);
            let first = before(0);
            let count = (before(shape[axis] as i128) - before(0)) as usize;
            if count == 0 {
                return Ok(Pad { shape, copy: None });
            }
            from = from.sliced(axis, first as usize, count, 1)?;
            let start = (low + first * step) as usize;
            let step = if count > 1 { step as isize } else { 1 };
            to = to.sliced(axis, start, count, step)?;
        }
        Ok(Pad {
            shape,
            copy: Some(StridedCopy::new(from, to)?),
        })
    }

    fn run(&self, value: &[u8], input: &[u8], output: &mut [u8]) -> OpResult {
        fill(value, output);
        self.copy
            .as_ref()
            .map_or(Ok(()), |copy| copy.run(value.len(), input, output))
    }
}

/// The first input, after checking that the second is one element of its type.
fn input_with_value<'a>(node: &Node<'a>) -> OpResult<Operand<'a>> {
    let [input, value] = node.inputs()?;
    ensure!(
        value.of_type(input.element_type())?.element_count() == 1,
        "{value} should hold one element"
    );
    element_size(input)?;
    Ok(input)
}

pub(super) fn pad(node: &mut Node) -> OpResult<Kernel> {
    let input = input_with_value(node)?;
    let low: Vec<i64> = node.option("edge_padding_low")?;
    let high: Vec<i64> = node.option("edge_padding_high")?;
    let steps = node
        .option::<Vec<usize>>("interior_padding")?
        .iter()
        .map(|gap| gap + 1)
        .collect_vec();
    let padding = Pad::new(
        node,
        input,
        &low.into_iter().zip(high).collect_vec(),
        &steps,
    )?;
    node.output_like(input, &padding.shape)?;
    Ok(Kernel::new(move |run| {
        padding.run(
            run.inputs.bytes(1)?,
            run.inputs.bytes(0)?,
            run.outputs.bytes(0)?,
        )
    }))
}

pub(super) fn reduce(node: &mut Node) -> OpResult<Kernel> {
    let input = input_with_value(node)?;
    let op = op_of_subgraph(node, "body_subgraph_index")?;
    let or_ones = |name| -> OpResult<_> {
        let mut list: Vec<usize> = node.option(name)?;
        if list.is_empty() {
            list.resize(input.rank(), 1);
        }
        Ok(list)
    };
    let mut edges = node
        .option::<Vec<i64>>("padding")?
        .into_iter()
        .tuples()
        .collect_vec();
    if edges.is_empty() {
        edges.resize(input.rank(), (0, 0));
    }
    let steps = or_ones("base_dilations")?;
    let is_padded =
        edges.iter().any(|&edges| edges != (0, 0)) || steps.iter().any(|&step| step != 1);
    let padding = is_padded
        .then(|| Pad::new(node, input, &edges, &steps))
        .transpose()?;
    let window = [
        node.option("window_dimensions")?,
        or_ones("window_strides")?,
        or_ones("window_dilations")?,
    ];
    reduce_windows(node, op, padding, window)
}

pub(super) fn reduce_by_inputs(node: &mut Node) -> OpResult<Kernel> {
    use BinaryOp::*;
    let number = node.option::<usize>("reduce_function")?;
    let op = [Add, Multiply, Minimum, Maximum, And, Or]
        .get(number.wrapping_sub(1))
        .copied();
    let op = op.ok_or_else(|| unsupported!("the reduction {number}"))?;
    op.on(input_with_value(node)?)?;
    reduce_windows(
        node,
        op,
        None,
        [
            node.input(2)?.sizes()?,
            node.input(3)?.sizes()?,
            node.input(4)?.sizes()?,
        ],
    )
}

/// Takes one place of the window at a time, and combines the elements there for all windows at
/// once.
fn reduce_windows(
    node: &mut Node,
    op: BinaryOp,
    padding: Option<Pad>,
    window: [Vec<usize>; 3],
) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let combine = op.on(input)?;
    let size = element_size(input)?;
    let padded = padding
        .as_ref()
        .map_or(input.shape(), |padding| &padding.shape);
    let is_sound = window
        .iter()
        .all(|list| list.len() == input.rank() && !list.contains(&0));
    ensure!(
        is_sound,
        "the window's sizes, strides and dilations {window:?} do not fit {input}"
    );
    let [sizes, strides, dilations] = window;
    let windows = |(&n, &size, &stride, &dilation): (&usize, &usize, &usize, &usize)| {
        n.checked_sub((size - 1).saturating_mul(dilation).saturating_add(1))
            .map_or(0, |spare| spare / stride + 1)
    };
    let shape = izip!(padded, &sizes, &strides, &dilations)
        .map(windows)
        .collect_vec();
    node.output_like(input, &shape)?;
    if shape.contains(&0) {
        return Ok(Kernel::constant([]));
    }
    let every = |counts: &[usize], steps: &[usize]| {
        let mut layout = Layout::contiguous(padded)?;
        for axis in 0..padded.len() {
            let step = if counts[axis] > 1 { steps[axis] } else { 1 };
            layout = layout.sliced(axis, 0, counts[axis], step as isize)?;
        }
        OpResult::Ok(layout)
    };
    let corners = StridedCopy::gather(every(&shape, &strides)?)?;
    let places = every(&sizes, &dilations)?;
    let padded_bytes = if padding.is_some() {
        padded.iter().product::<usize>().saturating_mul(size)
    } else {
        0
    };
    let scratch = bytes::<u8>(padded_bytes)
        .saturating_add(shape.iter().product::<usize>().saturating_mul(size));
    let kernel = Kernel::new(move |run| {
        let mut input = run.inputs.bytes(0)?;
        let start = run.inputs.bytes(1)?;
        let output = run.outputs.bytes(0)?;
        if let Some(padding) = &padding {
            let padded = take::<u8>(&mut run.scratch, padded_bytes);
            padding.run(start, input, padded)?;
            input = padded;
        }
        fill(start, output);
        for place in 0..sizes.iter().product() {
            corners.run(size, &input[places.part(place, 0) * size..], run.scratch)?;
            combine(output, run.scratch);
            check_interrupt()?;
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}
