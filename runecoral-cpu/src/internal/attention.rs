//! The operator [`ATTENTION`](super::ATTENTION).

use runecoral_kernels::float::{Attention, AttentionSpec, Mask};

use super::AXIS_ORDERS;
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Kernel, Node},
};

pub(super) fn prepare(node: &mut Node) -> OpResult<Kernel> {
    let shape: Vec<usize> = node.option("shape")?;
    node.output_like(node.input(0)?, &shape)?;
    let transposed = |index: usize, shape: &[usize]| {
        Layout::contiguous(shape)?.permuted(&node.option::<Vec<usize>>(AXIS_ORDERS[index])?)
    };
    let result = transposed(4, &shape)?;
    let (batch, [queries, columns]) = matrices(&result)?;
    let (_, [depth, keys]) = matrices(&transposed(1, node.input(1)?.shape())?)?;
    let operand = |index: usize, matrix: [usize; 2]| {
        let own = match node.optional_input(index) {
            Some(input) => transposed(index, input.shape())?,
            None => Layout::contiguous(&[])?,
        };
        own.broadcast_to(&[&batch[..], &matrix].concat())
    };
    let layouts = [
        operand(0, [queries, depth])?,
        operand(1, [depth, keys])?,
        operand(2, [keys, columns])?,
        operand(3, [queries, keys])?,
        result,
    ];
    let strides = layouts.each_ref().map(|layout| {
        let strides = &layout.strides()[batch.len()..];
        [strides[0] as usize, strides[1] as usize]
    });
    let spec = AttentionSpec {
        queries,
        depth,
        keys,
        columns,
        scale: node.option("scale")?,
        beta: node.option("beta")?,
        strides,
    };
    let attention = Attention::new(node.cpu(), spec);
    let scratch = attention.scratch_len();
    let heads: usize = batch.iter().product();
    let has_mask = node.optional_input(3).is_some();
    let replacement: Option<f32> = node.option("replacement").ok();
    let kernel = Kernel::new(move |run| {
        for head in 0..heads {
            run.check_interrupt()?;
            let output = run.outputs.get::<f32>(0)?;
            let start = |index: usize| layouts[index].part(head, 2);
            let input = |index: usize| run.inputs.get(index).map(|all| &all[start(index)..]);
            let mask = match replacement {
                Some(other) => Mask::Replaced(&run.inputs.bytes(3)?[start(3)..], other),
                None if has_mask => Mask::Added(input(3)?),
                None => Mask::None,
            };
            attention.run(
                [input(0)?, input(1)?, input(2)?],
                mask,
                &mut output[start(4)..],
                run.scratch,
                run.threads,
            );
        }
        Ok(())
    });
    let factors = [heads, queries, keys, depth + columns].map(|size| size as u64);
    let multiply_adds = factors.into_iter().fold(1, u64::saturating_mul);
    Ok(kernel
        .with_scratch(scratch)
        .with_multiply_adds(multiply_adds))
}

/// The shape of the batch, and that of each matrix in it.
fn matrices(layout: &Layout) -> OpResult<(Vec<usize>, [usize; 2])> {
    let shape = layout.shape();
    let (batch, matrix) = shape
        .split_last_chunk()
        .ok_or_else(|| invalid!("the shape {shape:?} has no matrix"))?;
    Ok((batch.to_vec(), *matrix))
}
