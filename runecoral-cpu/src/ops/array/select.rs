//! Choosing each element from one of two tensors.

use itertools::izip;
use runecoral_model::tensor::ElementType;

use crate::{
    elementwise::{Layout, walk},
    error::OpResult,
    operator::{Kernel, Node, Run},
    ops::common::{maps::broadcast, movement::element_size},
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
    Ok(selecting(
        size,
        [
            Layout::contiguous(&flags)?.broadcast_to(yes.shape())?,
            values.clone(),
            values,
        ],
    ))
}

pub(super) fn select_v2(node: &mut Node) -> OpResult<Kernel> {
    Ok(selecting(checked_size(node)?, broadcast(node)?))
}

fn checked_size(node: &Node) -> OpResult<usize> {
    let [condition, yes, no] = node.inputs()?;
    condition.of_type(ElementType::Bool)?;
    no.of_type(yes.element_type())
        .and(node.output(0)?.of_type(yes.element_type()))
        .and_then(element_size)
}

fn selecting(size: usize, layouts: [Layout; 3]) -> Kernel {
    let choose = match size {
        1 => choose::<u8, 1>,
        2 => choose::<u16, 1>,
        4 => choose::<u32, 1>,
        8 => choose::<u32, 2>,
        _ => choose::<u32, 4>,
    };
    Kernel::new(move |run| choose(&layouts, run))
}

/// An element is `N` words, which are no wider than its alignment.
fn choose<W: bytemuck::Pod, const N: usize>(layouts: &[Layout; 3], run: &mut Run) -> OpResult {
    let values = |index| {
        run.inputs
            .bytes(index)
            .map(bytemuck::cast_slice::<u8, [W; N]>)
    };
    let (flags, yes, no) = (run.inputs.bytes(0)?, values(1)?, values(2)?);
    let output = bytemuck::cast_slice_mut::<u8, [W; N]>(run.outputs.bytes(0)?);
    let either = |flag: u8, yes, no| if flag != 0 { yes } else { no };
    walk(layouts.each_ref(), &mut |block| {
        for (row, results) in output[block.span()].chunks_exact_mut(block.len).enumerate() {
            let (flags, yes, no) = (
                &flags[block.at(0, row, 0)..],
                &yes[block.at(1, row, 0)..],
                &no[block.at(2, row, 0)..],
            );
            match block.steps {
                [0, ..] => match if flags[0] != 0 {
                    (yes, block.steps[1])
                } else {
                    (no, block.steps[2])
                } {
                    (chosen, 0) => results.fill(chosen[0]),
                    (chosen, _) => results.copy_from_slice(&chosen[..block.len]),
                },
                [_, 0, 0] => {
                    izip!(results, flags).for_each(|(to, &flag)| *to = either(flag, yes[0], no[0]))
                }
                [_, 0, _] => izip!(results, flags, no)
                    .for_each(|(to, &flag, &no)| *to = either(flag, yes[0], no)),
                [_, _, 0] => izip!(results, flags, yes)
                    .for_each(|(to, &flag, &yes)| *to = either(flag, yes, no[0])),
                _ => izip!(results, flags, yes, no)
                    .for_each(|(to, &flag, &yes, &no)| *to = either(flag, yes, no)),
            }
        }
    });
    Ok(())
}
