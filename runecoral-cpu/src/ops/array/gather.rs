//! Picking parts of a tensor by index.

use super::operands::{indices, locate};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{around, axis, copy_bytes, copy_kernel, position},
};

/// Indices are checked and converted this many at a time, on the stack.
const BATCH: usize = 128;

pub(super) fn gather(node: &mut Node) -> OpResult<Kernel> {
    let [input, index_input] = node.inputs()?;
    let axis = axis(node.option("axis")?, input.rank())?;
    let batch_dims = node.option::<i64>("batch_dims")?;
    let from_start = if batch_dims < 0 {
        batch_dims + index_input.rank() as i64
    } else {
        batch_dims
    };
    let batch_rank = usize::try_from(from_start)
        .ok()
        .filter(|&rank| rank <= axis && index_input.shape().starts_with(&input.shape()[..rank]))
        .ok_or_else(|| {
            invalid!(
                "{input} and {index_input} do not share {batch_dims} batch dimensions before axis \
                 {axis}"
            )
        })?;
    gather_along(node, [0, 1], axis, batch_rank)
}

/// Gathers along `axis` of the input `source`, by the input `index_input`.
pub(super) fn gather_along(
    node: &mut Node,
    [source, index_input]: [usize; 2],
    axis: usize,
    batch_rank: usize,
) -> OpResult<Kernel> {
    let whole = node.input(source)?.shape();
    let (batch, picked) = indices(node.input(index_input)?)?
        .shape()
        .split_at(batch_rank);
    let shape = [&whole[..axis], picked, &whole[axis + 1..]].concat();
    let [_, choices, inner] = around(whole, axis);
    let batches = batch.iter().product::<usize>();
    let count = picked.iter().product();
    copy_kernel(node, source, &shape, move |inputs, size, from, to| {
        let index_input = inputs.operand(index_input)?;
        let mut numbers = index_input.integers()?;
        let from_length = from.len() / batches;
        for (batch, to) in to.chunks_exact_mut(to.len() / batches).enumerate() {
            let mut next = || position(numbers.next().unwrap_or_default(), choices, index_input);
            gather_parts(
                inner * size,
                (&from[batch * from_length..][..from_length], choices),
                (to, count),
                &mut next,
            )?;
        }
        Ok(())
    })
}

pub(super) fn gather_nd(node: &mut Node) -> OpResult<Kernel> {
    let [input, index_input] = node.inputs()?;
    let (&depth, picked) = (indices(index_input)?.shape().split_last())
        .filter(|&(&depth, _)| depth <= input.rank())
        .ok_or_else(|| {
            invalid!("the last size of {index_input} should be at most the rank of {input}")
        })?;
    let (indexed, part) = input.shape().split_at(depth);
    let indexed = indexed.to_vec();
    let inner = part.iter().product::<usize>();
    let choices = indexed.iter().product();
    let count = picked.iter().product();
    copy_kernel(
        node,
        0,
        &[picked, part].concat(),
        move |inputs, size, from, to| {
            let index_input = inputs.operand(1)?;
            let mut coordinates = index_input.integers()?;
            gather_parts(inner * size, (from, choices), (to, count), &mut || {
                locate(&mut coordinates, &indexed, index_input)
            })
        },
    )
}

/// Fills each row of `count` parts in `to` from the matching row of `choices` parts in `from`. All
/// rows take the same positions, which `next` gives in turn. A part has `width` bytes.
fn gather_parts(
    width: usize,
    (from, choices): (&[u8], usize),
    (to, count): (&mut [u8], usize),
    next: &mut impl FnMut() -> OpResult<usize>,
) -> OpResult {
    let mut positions = [0; BATCH];
    for first in (0..count).step_by(BATCH) {
        let positions = &mut positions[..BATCH.min(count - first)];
        for position in &mut *positions {
            *position = next()? as u32;
        }
        gather_rows(width, positions, (from, choices), (to, count), first);
    }
    Ok(())
}

/// Fills the parts from `first` on, in each row of `to`.
#[inline(never)]
fn gather_rows(
    width: usize,
    positions: &[u32],
    (from, choices): (&[u8], usize),
    (to, count): (&mut [u8], usize),
    first: usize,
) {
    let sources = from.chunks_exact(choices * width);
    for (from, to) in sources.zip(to.chunks_exact_mut(count * width)) {
        gather_row(width, positions, from, &mut to[first * width..]);
    }
}

#[inline]
fn gather_row(width: usize, positions: &[u32], from: &[u8], to: &mut [u8]) {
    fn sized<const N: usize>(positions: &[u32], from: &[u8], to: &mut [u8]) {
        let from = from.as_chunks::<N>().0;
        for (to, &position) in to.as_chunks_mut().0.iter_mut().zip(positions) {
            *to = from[position as usize];
        }
    }
    match width {
        1 => sized::<1>(positions, from, to),
        2 => sized::<2>(positions, from, to),
        4 => sized::<4>(positions, from, to),
        _ => {
            for (to, &position) in to.chunks_exact_mut(width).zip(positions) {
                copy_bytes(&from[position as usize * width..][..width], to);
            }
        }
    }
}
