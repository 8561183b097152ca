//! Axes and broadcasting.

use crate::{
    error::{OpError, OpResult},
    operator::Operand,
};

/// The position of `axis` among `rank` dimensions; a negative one counts from the end.
#[inline(never)]
pub(crate) fn axis(axis: i64, rank: usize) -> OpResult<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    usize::try_from(from_start)
        .ok()
        .filter(|&position| position < rank)
        .ok_or_else(|| invalid!("there is no axis {axis} in {rank} dimensions"))
}

/// The one [`axis`] that `operand` holds.
pub(crate) fn axis_in(operand: Operand, rank: usize) -> OpResult<usize> {
    axis(operand.integer()?, rank).map_err(|error| invalid!("{operand}: {error}"))
}

/// The number of elements before `axis`, along it, and after it.
#[inline(never)]
pub(crate) fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [
        shape[..axis].iter().product(),
        shape[axis],
        shape[axis + 1..].iter().product(),
    ]
}

/// `index`, which comes from `source`, as a position among `count`.
#[inline]
pub(crate) fn position(index: i64, count: usize, source: Operand) -> OpResult<usize> {
    match usize::try_from(index) {
        Ok(position) if position < count => Ok(position),
        _ => Err(out_of_range(index, count, source)),
    }
}

#[cold]
fn out_of_range(index: i64, count: usize, source: Operand) -> OpError {
    invalid!("{source} holds the index {index}, which is outside 0..{count}")
}

/// Whether an axis is listed twice. With axes that are in range, it stops within a rank of them.
pub(crate) fn has_duplicates(axes: &[usize]) -> bool {
    (1..axes.len()).any(|index| axes[..index].contains(&axes[index]))
}

/// The shape that `left` and `right` broadcast to, by NumPy's rule.
pub(crate) fn broadcast_shape(left: &[usize], right: &[usize]) -> OpResult<Vec<usize>> {
    let rank = left.len().max(right.len());
    let mut shape = vec![1; rank];
    shape[rank - left.len()..].copy_from_slice(left);
    for (axis, &size) in (rank - right.len()..).zip(right) {
        if shape[axis] == 1 {
            shape[axis] = size;
        }
        ensure!(
            size == 1 || size == shape[axis],
            "the shapes {left:?} and {right:?} do not broadcast"
        );
    }
    Ok(shape)
}
