//! Operators that run subgraphs.

use itertools::Itertools;
use runecoral_model::tensor::ElementType::{Bool, Int32};

use super::subgraphs::{
    arguments, check_types, copy_results, declared_outputs, known_shape, plan_call, set_arguments,
    set_shapes,
};
use crate::{
    error::OpResult,
    operator::{Inputs, Kernel, Node, Operand},
    ops::common::SortedMap,
};

pub(super) fn read_condition(condition: Operand) -> OpResult<bool> {
    match condition.of_type(Bool)?.bytes()? {
        [byte] => Ok(*byte != 0),
        _ => Err(invalid!("{condition} should hold one condition")),
    }
}

/// Runs whichever of the subgraphs `indices` that `select` picks, on the inputs from `first` on.
fn branch_kernel(
    node: &mut Node,
    indices: &[usize],
    first: usize,
    select: fn(Inputs) -> OpResult<usize>,
) -> OpResult<Kernel> {
    ensure!(!indices.is_empty(), "it has no branches");
    let mut branches = Vec::new();
    for &index in indices {
        branches.push(plan_call(node, index, first)?);
    }
    let declared = declared_outputs(node)?;
    for branch in &branches {
        check_types("outputs", &declared, &branch.outputs().collect_vec())?;
    }
    let is_dynamic = set_shapes(node, |index| {
        let mut shapes = branches.iter().map(|branch| known_shape(&**branch, index));
        shapes
            .next()?
            .filter(|&first| shapes.all(|shape| shape == Some(first)))
    })?;
    let is_stateful = branches.iter().any(|branch| branch.is_stateful());
    let kernel = Kernel::new(move |run| {
        let chosen = select(run.inputs)?.min(branches.len() - 1);
        let branch = &mut *branches[chosen];
        set_arguments(arguments(run.inputs, first), branch, |_| true)?;
        branch.run(run.session)?;
        copy_results(branch.outputs(), &is_dynamic, &mut run.outputs)
    });
    Ok(if is_stateful {
        kernel.stateful()
    } else {
        kernel
    })
}

pub(super) fn if_else(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(Bool)?;
    let branches = [
        node.option("else_subgraph_index")?,
        node.option("then_subgraph_index")?,
    ];
    branch_kernel(node, &branches, 1, |inputs| {
        read_condition(inputs.operand(0)?).map(usize::from)
    })
}

/// An index out of range takes the last branch.
pub(in crate::ops) fn case(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(Int32)?;
    let branches: Vec<usize> = node.option("branch_subgraph_indices")?;
    branch_kernel(node, &branches, 1, |inputs| {
        let index = inputs.operand(0)?.integer()?;
        Ok(index.try_into().unwrap_or(usize::MAX))
    })
}

pub(in crate::ops) fn composite(node: &mut Node) -> OpResult<Kernel> {
    let decomposition = node.option("decomposition_subgraph_index")?;
    branch_kernel(node, &[decomposition], 0, |_| Ok(0))
}

pub(super) fn while_loop(node: &mut Node) -> OpResult<Kernel> {
    // The inputs of the condition hold the loop's values between iterations.
    let mut condition = plan_call(node, node.option("cond_subgraph_index")?, 0)?;
    let mut body = plan_call(node, node.option("body_subgraph_index")?, 0)?;
    condition.output(0)?.of_type(Bool)?;
    let results = body.outputs().collect_vec();
    check_types("results", &results, &body.inputs().collect_vec())?;
    check_types("outputs", &declared_outputs(node)?, &results)?;
    let graph = body.graph();
    let is_changed =
        |(&before, &after): (&usize, &usize)| before != after || graph.tensors[before].is_variable;
    let changes: Vec<_> = graph
        .inputs
        .iter()
        .zip(&graph.outputs)
        .map(is_changed)
        .collect();
    let keeps_shapes = body
        .inputs()
        .enumerate()
        .all(|(index, input)| known_shape(&*body, index) == Some(input.shape()));
    let is_dynamic = set_shapes(node, |index| {
        known_shape(&*body, index).filter(|_| keeps_shapes || !changes[index])
    })?;
    let kernel = Kernel::new(move |run| {
        set_arguments(arguments(run.inputs, 0), &mut *condition, |_| true)?;
        let mut is_first = true;
        loop {
            condition.run(run.session)?;
            if !read_condition(condition.output(0)?)? {
                return copy_results(condition.inputs(), &is_dynamic, &mut run.outputs);
            }
            run.session.count_iteration()?;
            set_arguments(condition.inputs(), &mut *body, |index| {
                is_first || changes[index]
            })?;
            body.run(run.session)?;
            set_arguments(body.outputs(), &mut *condition, |index| changes[index])?;
            is_first = false;
        }
    });
    // Even on constants a loop waits for an inference, which can be cancelled.
    Ok(kernel.stateful())
}

/// The subgraphs that `CALL_ONCE` has run.
#[derive(Default)]
struct Called(SortedMap<usize, ()>);

pub(super) fn call_once(node: &mut Node) -> OpResult<Kernel> {
    ensure!(node.output_count() == 0, "it should have no outputs");
    let index = node.option("init_subgraph_index")?;
    let mut setup = plan_call(node, index, node.input_count())?;
    let kernel = Kernel::new(move |run| {
        if run.session.resource::<Called>().0.get(index).is_none() {
            setup.run(run.session)?;
            run.session
                .resource::<Called>()
                .0
                .get_or_insert_with(index, || ());
        }
        Ok(())
    });
    Ok(kernel.stateful())
}
