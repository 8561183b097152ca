//! How gradients pass through control flow: the tape follows each loop and branch as it is taken.

use runecoral_model::{graph::NodeDef, tensor::ElementType::Int32};

use super::flow::read_condition;
use crate::{
    error::OpResult,
    operator::{
        Operand, Tracer,
        tape::{Arguments, Frame, Tape},
    },
    ops::common::SortedMap,
};

#[rustfmt::skip]
pub(in crate::ops) const TRACERS: &[Tracer] = &[
    ("ASSIGN_VARIABLE", assign),
    ("CALL_ONCE", call_once),
    ("IF", if_else),
    ("READ_VARIABLE", read),
    ("WHILE", while_loop),
];

#[rustfmt::skip]
pub(in crate::ops) const STABLEHLO_TRACERS: &[Tracer] = &[
    ("STABLEHLO_CASE", case),
    ("STABLEHLO_COMPOSITE", composite),
];

/// Reads the first of `slots` as an operator would.
#[inline(never)]
fn read_first(tape: &Tape, slots: &[usize], read: fn(Operand) -> OpResult<i64>) -> OpResult<i64> {
    let slot = slots.first();
    let tensor = tape.tensor(*slot.ok_or_else(|| invalid!("a tensor is missing"))?);
    read(Operand {
        bytes: tensor.data.as_deref(),
        ..Operand::without_value(&tensor.info)
    })
}

fn is_true(tape: &Tape, slots: &[usize]) -> OpResult<bool> {
    let read = |condition: Operand| read_condition(condition).map(i64::from);
    Ok(read_first(tape, slots, read)? != 0)
}

#[inline(never)]
fn present(inputs: Arguments) -> Vec<usize> {
    inputs.iter().flatten().copied().collect()
}

/// Runs the subgraph that an option of `node` names.
#[inline(never)]
fn follow(tape: &Tape, node: &NodeDef, option: &str, arguments: &[usize]) -> OpResult<Vec<usize>> {
    tape.enter(node.options.get(option)?)?.run(arguments, &[])
}

fn if_else(frame: &mut Frame, node: &NodeDef, inputs: Arguments) -> OpResult<Vec<usize>> {
    let inputs = present(inputs);
    let branch = if is_true(frame.tape, &inputs)? {
        "then_subgraph_index"
    } else {
        "else_subgraph_index"
    };
    follow(frame.tape, node, branch, &inputs[1..])
}

/// An index out of range takes the last branch.
fn case(frame: &mut Frame, node: &NodeDef, inputs: Arguments) -> OpResult<Vec<usize>> {
    let inputs = present(inputs);
    let branches: Vec<usize> = node.options.get("branch_subgraph_indices")?;
    let index = read_first(frame.tape, &inputs, |index| index.of_type(Int32)?.integer())?;
    let chosen = branches.get(index.try_into().unwrap_or(usize::MAX));
    let chosen = chosen.or(branches.last());
    let chosen = *chosen.ok_or_else(|| invalid!("it has no branches"))?;
    frame.tape.enter(chosen)?.run(&inputs[1..], &[])
}

fn while_loop(frame: &mut Frame, node: &NodeDef, inputs: Arguments) -> OpResult<Vec<usize>> {
    let tape = frame.tape;
    let mut values = present(inputs);
    while is_true(tape, &follow(tape, node, "cond_subgraph_index", &values)?)? {
        tape.session.borrow_mut().count_iteration()?;
        values = follow(tape, node, "body_subgraph_index", &values)?;
    }
    Ok(values)
}

fn composite(frame: &mut Frame, node: &NodeDef, inputs: Arguments) -> OpResult<Vec<usize>> {
    let arguments = present(inputs);
    follow(frame.tape, node, "decomposition_subgraph_index", &arguments)
}

/// The subgraphs that `CALL_ONCE` has run.
#[derive(Default)]
struct Called(Vec<usize>);

fn call_once(frame: &mut Frame, node: &NodeDef, _: Arguments) -> OpResult<Vec<usize>> {
    let index = node.options.get("init_subgraph_index")?;
    let mut session = frame.tape.session.borrow_mut();
    let called = &mut session.resource::<Called>().0;
    if !called.contains(&index) {
        called.push(index);
        drop(session);
        frame.tape.enter(index)?.run(&[], &[])?;
    }
    Ok(Vec::new())
}

/// The slot that was last assigned to each resource variable, by its handle.
#[derive(Default)]
struct Assigned(SortedMap<usize, usize>);

fn handle(tape: &Tape, inputs: &[usize]) -> OpResult<usize> {
    Ok(read_first(tape, inputs, |handle| handle.integer())? as usize)
}

fn assign(frame: &mut Frame, node: &NodeDef, inputs: Arguments) -> OpResult<Vec<usize>> {
    // The kernel checks that there are a handle and a value.
    let outputs = frame.call(node, inputs)?;
    let inputs = present(inputs);
    let handle = handle(frame.tape, &inputs)?;
    let mut session = frame.tape.session.borrow_mut();
    let assigned = &mut session.resource::<Assigned>().0;
    *assigned.get_or_insert_with(handle, || 0) = inputs[1];
    Ok(outputs)
}

/// Links the result to the value that was assigned, so that its gradient finds the way back.
fn read(frame: &mut Frame, node: &NodeDef, inputs: Arguments) -> OpResult<Vec<usize>> {
    let outputs = frame.call(node, inputs)?;
    let handle = handle(frame.tape, &present(inputs))?;
    let mut session = frame.tape.session.borrow_mut();
    if let Some(assigned) = session.resource::<Assigned>().0.get(handle) {
        frame.tape.link(*assigned, outputs[0]);
    }
    Ok(outputs)
}
