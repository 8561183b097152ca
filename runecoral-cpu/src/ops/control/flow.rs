//! Operators that run subgraphs.

use std::{collections::BTreeSet, sync::Arc};

use runecoral_model::tensor::ElementType::{Bool, Int32};

use crate::{
    error::OpResult,
    operator::{Inputs, Kernel, Node, OnShapeMismatch, Operand, Outputs, Subgraph},
};

/// The inputs from `first` on, which the subgraph takes.
fn arguments(inputs: Inputs<'_>, first: usize) -> impl Iterator<Item = Operand<'_>> + Clone {
    (first..inputs.len()).filter_map(move |index| inputs.optional(index))
}

fn check_types<'a, 'b>(
    what: &str,
    given: impl Iterator<Item = Operand<'a>> + Clone,
    wanted: impl ExactSizeIterator<Item = Operand<'b>>,
) -> OpResult {
    ensure!(
        given.clone().count() == wanted.len(),
        "{} {what} cannot stand for {}",
        given.count(),
        wanted.len()
    );
    for (given, wanted) in given.zip(wanted) {
        ensure!(
            given.element_type() == wanted.element_type(),
            "{given} cannot stand for {wanted}"
        );
    }
    Ok(())
}

/// The subgraph `index`, planned for the shapes of the inputs from `first` on.
fn callee(node: &Node, index: usize, first: usize) -> OpResult<Box<dyn Subgraph>> {
    let graph = node.subgraph(index)?;
    let given = arguments(node.inputs, first);
    check_types(
        "inputs",
        given.clone(),
        graph.input_infos().map(Operand::without_value),
    )?;
    let shapes = given.map(|input| input.shape().to_vec()).collect();
    // A branch that does not fit these shapes may never be taken.
    node.plan_subgraph(Arc::clone(graph), shapes, OnShapeMismatch::Postpone)
}

/// Sets those inputs of `callee` whose positions are `wanted`.
fn pass<'a>(
    values: impl Iterator<Item = Operand<'a>> + Clone,
    callee: &mut dyn Subgraph,
    wanted: impl Fn(usize) -> bool,
) -> OpResult {
    callee.resize(values.clone().map(Operand::shape))?;
    let values = values.enumerate().filter(|&(index, _)| wanted(index));
    for (index, value) in values {
        callee.set_input(index, value.bytes()?)?;
    }
    Ok(())
}

/// Gives each output the shape that `shape_of` knows for it, or else leaves it open. Returns which
/// are open.
fn set_shapes<'a>(
    node: &mut Node,
    shape_of: impl Fn(usize) -> Option<&'a [usize]>,
) -> OpResult<Vec<bool>> {
    let indices = 0..node.output_count();
    let set = |index| match shape_of(index) {
        Some(shape) => node.set_output_shape(index, shape).map(|()| false),
        None => node.defer_output_shape(index).map(|()| true),
    };
    indices.map(set).collect()
}

/// The shape of an output, if it is known before the graph runs.
fn known_shape(subgraph: &dyn Subgraph, index: usize) -> Option<&[usize]> {
    subgraph
        .output(index)
        .ok()
        .filter(|_| !subgraph.output_is_dynamic(index))
        .map(Operand::shape)
}

fn declared_outputs<'a>(node: &Node<'a>) -> OpResult<Vec<Operand<'a>>> {
    (0..node.output_count())
        .map(|index| node.output(index))
        .collect()
}

fn give_back<'a>(
    results: impl Iterator<Item = Operand<'a>>,
    is_open: &[bool],
    outputs: &mut Outputs,
) -> OpResult {
    for (index, (result, &is_open)) in results.zip(is_open).enumerate() {
        if is_open {
            outputs.resize(index, result.shape())?;
        }
        outputs.set_bytes(index, result.bytes()?)?;
    }
    Ok(())
}

fn truth(condition: Operand) -> OpResult<bool> {
    match condition.of_type(Bool)?.bytes()? {
        [byte] => Ok(*byte != 0),
        _ => Err(invalid!("{condition} should hold one condition")),
    }
}

/// Runs whichever of the subgraphs `indices` that `select` picks, on the inputs from `first` on.
fn branching(
    node: &mut Node,
    indices: &[usize],
    first: usize,
    select: fn(Inputs) -> OpResult<usize>,
) -> OpResult<Kernel> {
    ensure!(!indices.is_empty(), "it has no branches");
    let mut branches = indices
        .iter()
        .map(|&index| callee(node, index, first))
        .collect::<OpResult<Vec<_>>>()?;
    let declared = declared_outputs(node)?;
    for branch in branches.iter() {
        check_types("outputs", declared.iter().copied(), branch.outputs())?;
    }
    let is_open = set_shapes(node, |index| {
        let mut shapes = branches.iter().map(|branch| known_shape(&**branch, index));
        shapes
            .next()?
            .filter(|&first| shapes.all(|shape| shape == Some(first)))
    })?;
    let is_stateful = branches.iter().any(|branch| branch.is_stateful());
    let kernel = Kernel::new(move |run| {
        let chosen = select(run.inputs)?.min(branches.len() - 1);
        let branch = &mut *branches[chosen];
        pass(arguments(run.inputs, first), branch, |_| true)?;
        branch.run(run.session)?;
        give_back(branch.outputs(), &is_open, &mut run.outputs)
    });
    Ok(if is_stateful {
        kernel.stateful()
    } else {
        kernel
    })
}

pub(super) fn choose(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(Bool)?;
    let branches = [
        node.option("else_subgraph_index")?,
        node.option("then_subgraph_index")?,
    ];
    branching(node, &branches, 1, |inputs| {
        truth(inputs.operand(0)?).map(usize::from)
    })
}

/// An index out of range takes the last branch.
pub(in crate::ops) fn case(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(Int32)?;
    let branches: Vec<usize> = node.option("branch_subgraph_indices")?;
    branching(node, &branches, 1, |inputs| {
        Ok(inputs
            .operand(0)?
            .integer()?
            .try_into()
            .unwrap_or(usize::MAX))
    })
}

pub(in crate::ops) fn composite(node: &mut Node) -> OpResult<Kernel> {
    branching(
        node,
        &[node.option("decomposition_subgraph_index")?],
        0,
        |_| Ok(0),
    )
}

pub(super) fn repeat(node: &mut Node) -> OpResult<Kernel> {
    // The inputs of the condition hold the loop's values between iterations.
    let mut condition = callee(node, node.option("cond_subgraph_index")?, 0)?;
    let mut body = callee(node, node.option("body_subgraph_index")?, 0)?;
    condition.output(0)?.of_type(Bool)?;
    check_types("results", body.outputs(), body.inputs())?;
    check_types(
        "outputs",
        declared_outputs(node)?.into_iter(),
        body.outputs(),
    )?;
    let graph = body.graph();
    let is_changed =
        |(&before, &after): (&usize, &usize)| before != after || graph.tensors[before].is_variable;
    let changes: Vec<_> = graph
        .inputs
        .iter()
        .zip(&graph.outputs)
        .map(is_changed)
        .collect();
    let is_steady = body
        .inputs()
        .enumerate()
        .all(|(index, input)| known_shape(&*body, index) == Some(input.shape()));
    let is_open = set_shapes(node, |index| {
        known_shape(&*body, index).filter(|_| is_steady || !changes[index])
    })?;
    let kernel = Kernel::new(move |run| {
        pass(arguments(run.inputs, 0), &mut *condition, |_| true)?;
        let mut is_first = true;
        loop {
            condition.run(run.session)?;
            if !truth(condition.output(0)?)? {
                return give_back(condition.inputs(), &is_open, &mut run.outputs);
            }
            run.session.count_iteration()?;
            pass(condition.inputs(), &mut *body, |index| {
                is_first || changes[index]
            })?;
            body.run(run.session)?;
            pass(body.outputs(), &mut *condition, |index| changes[index])?;
            is_first = false;
        }
    });
    // Even on constants a loop waits for an inference, which can be cancelled.
    Ok(kernel.stateful())
}

/// The subgraphs that `CALL_ONCE` has run.
#[derive(Default)]
struct Called(BTreeSet<usize>);

pub(super) fn call_once(node: &mut Node) -> OpResult<Kernel> {
    ensure!(node.output_count() == 0, "it should have no outputs");
    let index = node.option("init_subgraph_index")?;
    let mut setup = callee(node, index, node.input_count())?;
    let kernel = Kernel::new(move |run| {
        if !run.session.resource::<Called>().0.contains(&index) {
            setup.run(run.session)?;
            run.session.resource::<Called>().0.insert(index);
        }
        Ok(())
    });
    Ok(kernel.stateful())
}
