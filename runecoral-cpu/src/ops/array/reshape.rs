//! Operators that keep their input's bytes.

use std::cmp::Ordering;

use super::operands::axis_from;
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{axis, element_size},
};

fn relabel(node: &mut Node, shape: &[usize]) -> OpResult<Kernel> {
    node.output_like(node.input(0)?, shape)?;
    Ok(Kernel::identity())
}

pub(super) fn reshape(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let source = node.optional_input(1).filter(|shape| shape.rank() == 1);
    let wanted: Vec<i64> = match source {
        Some(shape) => shape.integers()?.collect(),
        // Old converters spell a scalar's shape as `[0]`.
        None => Some(node.option::<Vec<i64>>("new_shape")?)
            .filter(|shape| shape != &[0])
            .unwrap_or_default(),
    };
    let shape = resolve(input.shape(), &wanted).ok_or_else(|| match source {
        Some(source) => invalid!("{input} cannot take the shape {wanted:?} that {source} holds"),
        None => invalid!("{input} cannot take the shape {wanted:?}"),
    })?;
    relabel(node, &shape)
}

/// Replaces a size of -1 with the one that keeps the number of elements.
fn resolve(before: &[usize], wanted: &[i64]) -> Option<Vec<usize>> {
    let mut shape = Vec::new();
    let mut open = None;
    for (axis, &size) in wanted.iter().enumerate() {
        if size == -1 && open.is_none() {
            open = Some(axis);
            shape.push(1);
        } else {
            shape.push(usize::try_from(size).ok()?);
        }
    }
    if let Some(open) = open {
        // Beside a size of zero anything would fit, so the other sizes decide.
        let floor = usize::from(shape.contains(&0));
        shape[open] = product(before, floor)? / product(&shape, floor)?;
    }
    (product(&shape, 0) == product(before, 0)).then_some(shape)
}

/// The product of `sizes`, each raised to at least `floor`.
fn product(sizes: &[usize], floor: usize) -> Option<usize> {
    sizes
        .iter()
        .try_fold(1usize, |all, &size| all.checked_mul(size.max(floor)))
}

pub(super) fn squeeze(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let listed = node.option::<Vec<i64>>("squeeze_dims")?;
    let mut axes = Vec::new();
    for &number in &listed {
        axes.push(axis(number, input.rank())?);
    }
    ensure!(
        axes.iter().all(|&axis| input.shape()[axis] == 1),
        "the axes {listed:?} of {input} should have size 1"
    );
    let mut shape = Vec::new();
    for (axis, &size) in input.shape().iter().enumerate() {
        let is_squeezed = size == 1 && (axes.is_empty() || axes.contains(&axis));
        if !is_squeezed {
            shape.push(size);
        }
    }
    relabel(node, &shape)
}

pub(super) fn expand_dims(node: &mut Node) -> OpResult<Kernel> {
    let [input, axis] = node.inputs()?;
    let mut shape = input.shape().to_vec();
    shape.insert(axis_from(axis, axis.integer()?, input.rank() + 1)?, 1);
    relabel(node, &shape)
}

/// Sparse constants are already dense when the model has been read.
pub(super) fn densify(node: &mut Node) -> OpResult<Kernel> {
    relabel(node, node.input(0)?.shape())
}

pub(super) fn bitcast(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    ensure!(node.output_count() == 1, "it should have one output");
    let from = element_size(input)?;
    let to = element_size(node.output(0)?)?;
    let mut shape = input.shape().to_vec();
    match from.cmp(&to) {
        Ordering::Greater => shape.push(from / to),
        Ordering::Less => ensure!(
            shape.pop() == Some(to / from),
            "the last size of {input} should be {}",
            to / from
        ),
        Ordering::Equal => {}
    }
    node.set_output_shape(0, &shape)?;
    Ok(Kernel::identity())
}
