//! Planning a call of a subgraph, and passing tensors to and from it.

use std::sync::Arc;

use itertools::Itertools;

use crate::{
    error::OpResult,
    operator::{Inputs, Node, OnShapeMismatch, Operand, Outputs, Subgraph},
};

/// The inputs from `first` on, which the subgraph takes.
pub(super) fn arguments(
    inputs: Inputs<'_>,
    first: usize,
) -> impl Iterator<Item = Operand<'_>> + Clone {
    (first..inputs.len()).filter_map(move |index| inputs.optional(index))
}

pub(super) fn check_types(what: &str, given: &[Operand], wanted: &[Operand]) -> OpResult {
    ensure!(
        given.len() == wanted.len(),
        "{} {what} cannot stand for {}",
        given.len(),
        wanted.len()
    );
    for (given, wanted) in given.iter().zip(wanted) {
        ensure!(
            given.element_type() == wanted.element_type(),
            "{given} cannot stand for {wanted}"
        );
    }
    Ok(())
}

/// The subgraph `index`, planned for the shapes of the inputs from `first` on.
pub(super) fn plan_call(node: &Node, index: usize, first: usize) -> OpResult<Box<dyn Subgraph>> {
    let graph = node.subgraph(index)?;
    let given = arguments(node.all_inputs(), first).collect_vec();
    let wanted = graph.input_infos().map(Operand::without_value);
    check_types("inputs", &given, &wanted.collect_vec())?;
    let shapes = given.iter().map(|input| input.shape().to_vec()).collect();
    // A branch that does not fit these shapes may never be taken.
    node.plan_subgraph(Arc::clone(graph), shapes, OnShapeMismatch::Postpone)
}

/// Sets those inputs of `subgraph` whose positions are `wanted`.
pub(super) fn set_arguments<'a>(
    values: impl Iterator<Item = Operand<'a>> + Clone,
    subgraph: &mut dyn Subgraph,
    wanted: impl Fn(usize) -> bool,
) -> OpResult {
    subgraph.resize(values.clone().map(Operand::shape))?;
    let values = values.enumerate().filter(|&(index, _)| wanted(index));
    for (index, value) in values {
        subgraph.set_input(index, value.bytes()?)?;
    }
    Ok(())
}

/// Gives each output the shape that `shape_of` knows for it, or else defers it. Returns which are
/// dynamic.
pub(super) fn set_shapes<'a>(
    node: &mut Node,
    shape_of: impl Fn(usize) -> Option<&'a [usize]>,
) -> OpResult<Vec<bool>> {
    let mut is_dynamic = Vec::new();
    for index in 0..node.output_count() {
        let shape = shape_of(index);
        match shape {
            Some(shape) => node.set_output_shape(index, shape)?,
            None => node.defer_output_shape(index)?,
        }
        is_dynamic.push(shape.is_none());
    }
    Ok(is_dynamic)
}

/// The shape of an output, if it is known before the graph runs.
pub(super) fn known_shape(subgraph: &dyn Subgraph, index: usize) -> Option<&[usize]> {
    subgraph
        .output(index)
        .ok()
        .filter(|_| !subgraph.output_is_dynamic(index))
        .map(Operand::shape)
}

pub(super) fn declared_outputs<'a>(node: &Node<'a>) -> OpResult<Vec<Operand<'a>>> {
    let mut outputs = Vec::new();
    for index in 0..node.output_count() {
        outputs.push(node.output(index)?);
    }
    Ok(outputs)
}

pub(super) fn copy_results<'a>(
    results: impl Iterator<Item = Operand<'a>>,
    is_dynamic: &[bool],
    outputs: &mut Outputs,
) -> OpResult {
    for (index, (result, &is_dynamic)) in results.zip(is_dynamic).enumerate() {
        if is_dynamic {
            outputs.resize(index, result.shape())?;
        }
        outputs.set_bytes(index, result.bytes()?)?;
    }
    Ok(())
}
