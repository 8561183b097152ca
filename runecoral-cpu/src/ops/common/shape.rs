//! Axes and broadcasting.

use itertools::{EitherOrBoth, Itertools};

use crate::{error::OpResult, operator::Operand};

/// The position of `axis` among `rank` dimensions; a negative one counts from the end.
pub(crate) fn axis(axis: i64, rank: usize) -> OpResult<usize> {
    let position = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis });
    position
        .ok()
        .filter(|&position| position < rank)
        .ok_or_else(|| invalid!("there is no axis {axis} in {rank} dimensions"))
}

/// The number of elements before `axis`, along it, and after it.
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
    let position = usize::try_from(index)
        .ok()
        .filter(|&position| position < count);
    position
        .ok_or_else(|| invalid!("{source} holds the index {index}, which is outside 0..{count}"))
}

/// The shape that `left` and `right` broadcast to, by NumPy's rule.
pub(crate) fn broadcast_shape(left: &[usize], right: &[usize]) -> OpResult<Vec<usize>> {
    let size = |sizes: EitherOrBoth<&usize>| match sizes.or(&1, &1) {
        (&1, &size) | (&size, &1) => Ok(size),
        (a, b) if a == b => Ok(*a),
        _ => Err(invalid!(
            "the shapes {left:?} and {right:?} do not broadcast"
        )),
    };
    let mut shape: Vec<_> = left
        .iter()
        .rev()
        .zip_longest(right.iter().rev())
        .map(size)
        .collect::<OpResult<_>>()?;
    shape.reverse();
    Ok(shape)
}
