//! Choosing each element from one of two tensors.

use bytemuck::Pod;
use runecoral_model::tensor::ElementType;

use crate::{
    elementwise::{Block, Layout, Walk},
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{broadcast, element_size, typed, typed_mut},
};

/// The condition has the shape of the others, or picks whole rows, or is one flag.
pub(super) fn select(node: &mut Node) -> OpResult<Kernel> {
    let inputs @ [condition, yes, no] = node.inputs()?;
    if inputs.iter().all(|input| input.element_count() == 1) {
        return select_v2(node);
    }
    let size = checked_size(node)?;
    ensure!(
        yes.shape() == no.shape(),
        "{yes} and {no} should have one shape"
    );
    let fits = condition.shape() == yes.shape()
        || condition.rank() <= 1 && yes.shape().starts_with(condition.shape());
    ensure!(
        fits,
        "{condition} should have the shape of {yes}, or one flag for each of its rows"
    );
    node.output_like(yes, yes.shape())?;
    let mut flags = condition.shape().to_vec();
    flags.resize(yes.rank(), 1);
    let values = Layout::contiguous(yes.shape())?;
    Ok(select_kernel(
        size,
        [
            Layout::contiguous(&flags)?.broadcast_to(yes.shape())?,
            values.clone(),
            values,
        ],
    ))
}

pub(super) fn select_v2(node: &mut Node) -> OpResult<Kernel> {
    Ok(select_kernel(checked_size(node)?, broadcast(node)?))
}

fn checked_size(node: &Node) -> OpResult<usize> {
    let [condition, yes, no] = node.inputs()?;
    condition.of_type(ElementType::Bool)?;
    no.of_type(yes.element_type())?;
    node.output(0)?.of_type(yes.element_type())?;
    element_size(yes)
}

fn select_kernel(size: usize, layouts: [Layout; 3]) -> Kernel {
    let select_block = match size {
        1 => select_rows::<u8>,
        4 => select_rows::<u32>,
        2 => select_elements::<2>,
        8 => select_elements::<8>,
        _ => select_elements::<16>,
    };
    let walk = Walk::new(layouts);
    Kernel::new(move |run| {
        let inputs = [
            run.inputs.bytes(0)?,
            run.inputs.bytes(1)?,
            run.inputs.bytes(2)?,
        ];
        let output = run.outputs.bytes(0)?;
        walk.run(&mut |block| select_block(block, inputs, output));
        Ok(())
    })
}

/// For rare types, of `N` bytes.
fn select_elements<const N: usize>(block: &Block<3>, inputs: [&[u8]; 3], output: &mut [u8]) {
    let results = &mut output.as_chunks_mut::<N>().0[block.span()];
    for row in 0..block.rows {
        for column in 0..block.len {
            let is_set = inputs[0][block.at(0, row, column)] != 0;
            let source = if is_set { 1 } else { 2 };
            let values = inputs[source].as_chunks().0;
            results[row * block.len + column] = values[block.at(source, row, column)];
        }
    }
}

/// With a loop that vectorises for each way to broadcast.
fn select_rows<T: Pod>(block: &Block<3>, [flags, yes, no]: [&[u8]; 3], output: &mut [u8]) {
    let yes = typed::<T>(yes);
    let no = typed::<T>(no);
    let output = &mut typed_mut::<T>(output)[block.span()];
    let len = block.len;
    for (row, results) in output.chunks_exact_mut(len).enumerate() {
        let flags = &flags[block.at(0, row, 0)..];
        let yes = &yes[block.at(1, row, 0)..];
        let no = &no[block.at(2, row, 0)..];
        match block.steps {
            [0, yes_step, _] if flags[0] != 0 => copy_row(yes, yes_step, results),
            [0, _, no_step] => copy_row(no, no_step, results),
            [_, 0, 0] => blend(flags, repeat(yes[0]), repeat(no[0]), results),
            [_, 0, _] => blend(flags, repeat(yes[0]), along(&no[..len]), results),
            [_, _, 0] => blend(flags, along(&yes[..len]), repeat(no[0]), results),
            _ => blend(flags, along(&yes[..len]), along(&no[..len]), results),
        }
    }
}

fn copy_row<T: Copy>(values: &[T], step: isize, results: &mut [T]) {
    if step == 0 {
        results.fill(values[0]);
    } else {
        results.copy_from_slice(&values[..results.len()]);
    }
}

#[inline(always)]
fn repeat<T: Copy>(value: T) -> impl Fn(usize) -> T {
    move |_| value
}

#[inline(always)]
fn along<T: Copy>(values: &[T]) -> impl Fn(usize) -> T {
    move |index| values[index]
}

#[inline(always)]
fn blend<T>(flags: &[u8], yes: impl Fn(usize) -> T, no: impl Fn(usize) -> T, results: &mut [T]) {
    let flags = &flags[..results.len()];
    for index in 0..results.len() {
        let yes = yes(index);
        let no = no(index);
        results[index] = if flags[index] != 0 { yes } else { no };
    }
}
