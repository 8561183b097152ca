//! Operators that describe shapes, or make a tensor from nothing.

use std::iter::successors;

use runecoral_model::tensor::ElementType::{Float32, Int32, Int64};

use super::operands::{check_scalar, write_integers};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{broadcast_shape, fill, zero_of},
};

fn constant_sizes(node: &mut Node, shape: &[usize], sizes: &[usize]) -> OpResult<Kernel> {
    let output = node.output(0)?.of_types(&[Int32, Int64])?;
    node.output_like(output, shape)?;
    let size = output.element_type().size();
    let mut bytes = vec![0; sizes.len() * size];
    write_integers(sizes.iter().map(|&size| size as i64), size, &mut bytes);
    Ok(Kernel::constant(bytes))
}

pub(super) fn shape(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    constant_sizes(node, &[input.rank()], input.shape())
}

pub(super) fn rank(node: &mut Node) -> OpResult<Kernel> {
    constant_sizes(node, &[], &[node.input(0)?.rank()])
}

pub(super) fn broadcast_args(node: &mut Node) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let shape = broadcast_shape(&left.sizes()?, &right.sizes()?);
    let shape = shape.map_err(|error| invalid!("{left} and {right} disagree: {error}"))?;
    constant_sizes(node, &[shape.len()], &shape)
}

pub(super) fn zeros_like(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let zero = zero_of(node.output_like(input, input.shape())?)?;
    Ok(Kernel::new(move |run| {
        fill(&zero, run.outputs.bytes(0)?);
        Ok(())
    }))
}

pub(super) fn range(node: &mut Node) -> OpResult<Kernel> {
    let [start, limit, delta] = node.inputs()?;
    start.of_types(&[Float32, Int32, Int64])?;
    for index in 0..3 {
        check_scalar(node, index, start)?;
    }
    let unreachable = || invalid!("steps of {delta} do not lead from {start} to {limit}");
    if start.element_type() == Float32 {
        let first = start.values::<f32>()?[0];
        let last = limit.values::<f32>()?[0];
        let step = delta.values::<f32>()?[0];
        let count = Some((last - first) / step)
            .filter(|&count| count >= 0.0 && step != 0.0)
            .ok_or_else(unreachable)?;
        node.output_like(start, &[count.ceil() as usize])?;
        return Ok(Kernel::new(move |run| {
            let values = successors(Some(first), |value| Some(value + step));
            for (result, value) in run.outputs.get(0)?.iter_mut().zip(values) {
                *result = value;
            }
            Ok(())
        }));
    }
    let first = start.integer()?;
    let last = limit.integer()?;
    let step = delta.integer()?;
    if step == 0 || first != last && (first < last) != (step > 0) {
        return Err(unreachable());
    }
    let count = first.abs_diff(last).div_ceil(step.unsigned_abs());
    node.output_like(start, &[count.try_into().unwrap_or(usize::MAX)])?;
    let size = start.element_type().size();
    Ok(Kernel::new(move |run| {
        write_integers(
            successors(Some(first), |value| value.checked_add(step)),
            size,
            run.outputs.bytes(0)?,
        );
        Ok(())
    }))
}
