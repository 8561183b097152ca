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
    let [input, picks] = node.inputs()?;
    let axis = axis(node.option("axis")?, input.rank())?;
    let spelled = node.option::<i64>("batch_dims")?;
    let batch_rank = usize::try_from(if spelled < 0 {
        spelled + picks.rank() as i64
    } else {
        spelled
    })
    .ok();
    let batch_rank = batch_rank
        .filter(|&rank| rank <= axis && picks.shape().starts_with(&input.shape()[..rank]))
        .ok_or_else(|| {
            invalid!(
                "{input} and {picks} do not share {spelled} batch dimensions before axis {axis}"
            )
        })?;
    gathering(node, [0, 1], axis, batch_rank)
}

/// Picks along `axis` of the input `source`, by the input `picks`.
pub(super) fn gathering(
    node: &mut Node,
    [source, picks]: [usize; 2],
    axis: usize,
    batch_rank: usize,
) -> OpResult<Kernel> {
    let whole = node.input(source)?.shape();
    let (batch, picked) = indices(node.input(picks)?)?.shape().split_at(batch_rank);
    let shape = [&whole[..axis], picked, &whole[axis + 1..]].concat();
    let [_, choices, inner] = around(whole, axis);
    let batches = batch.iter().product::<usize>();
    let count = picked.iter().product();
    copy_kernel(node, source, &shape, move |inputs, size, from, to| {
        let picks = inputs.operand(picks)?;
        let mut numbers = picks.integers()?;
        let from_length = from.len() / batches;
        for (batch, to) in to.chunks_exact_mut(to.len() / batches).enumerate() {
            let mut next = || position(numbers.next().unwrap_or_default(), choices, picks);
            pick(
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
    let [input, picks] = node.inputs()?;
    let (&depth, picked) = (indices(picks)?.shape().split_last())
        .filter(|&(&depth, _)| depth <= input.rank())
        .ok_or_else(|| {
            invalid!("the last size of {picks} should be at most the rank of {input}")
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
            let picks = inputs.operand(1)?;
            let mut coordinates = picks.integers()?;
            pick(inner * size, (from, choices), (to, count), &mut || {
                locate(&mut coordinates, &indexed, picks)
            })
        },
    )
}

/// Fills each row of `count` parts in `to` from the matching row of `choices` parts in `from`. All
/// rows take the same positions, which `next` gives in turn. A part has `width` bytes.
fn pick(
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
        for (from, to) in from
            .chunks_exact(choices * width)
            .zip(to.chunks_exact_mut(count * width))
        {
            pick_row(width, positions, from, &mut to[first * width..]);
        }
    }
    Ok(())
}

#[inline]
fn pick_row(width: usize, positions: &[u32], from: &[u8], to: &mut [u8]) {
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
        _ => (to.chunks_exact_mut(width).zip(positions)).for_each(|(to, &position)| {
            copy_bytes(&from[position as usize * width..][..width], to)
        }),
    }
}
