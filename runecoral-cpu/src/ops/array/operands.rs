//! Reading the small tensors that steer an operator, and writing indices.

use runecoral_model::tensor::ElementType;

use crate::{
    error::OpResult,
    operator::{Node, Operand},
    ops::common::{axis, position},
};

/// One of `rank` axes, as `source` numbers it.
pub(super) fn axis_from(source: Operand, number: i64, rank: usize) -> OpResult<usize> {
    axis(number, rank).map_err(|error| invalid!("{source} is out of range: {error}"))
}

/// All the axes that `source` lists.
pub(super) fn axes_from(source: Operand, rank: usize) -> OpResult<Vec<usize>> {
    let mut axes = Vec::new();
    for number in source.integers()? {
        axes.push(axis_from(source, number, rank)?);
    }
    Ok(axes)
}

/// Checks that `operand` has one element for each of `rank` axes.
pub(super) fn per_axis(operand: Operand, rank: usize) -> OpResult<Operand> {
    ensure!(
        operand.element_count() == rank,
        "{operand} should hold {rank} numbers, one for each axis"
    );
    Ok(operand)
}

/// The amounts before and after each of `rank` axes.
pub(super) fn paddings(operand: Operand, rank: usize) -> OpResult<Vec<[usize; 2]>> {
    ensure!(
        operand.element_count() == 2 * rank,
        "{operand} should have the shape [{rank}, 2]"
    );
    Ok(operand.sizes()?.as_chunks().0.to_vec())
}

/// Checks that the input `index` is one element of the type of `like`.
pub(super) fn check_scalar(node: &Node, index: usize, like: Operand) -> OpResult {
    let scalar = node.input(index)?.of_type(like.element_type())?;
    ensure!(
        scalar.element_count() == 1,
        "{scalar} should hold one value"
    );
    Ok(())
}

/// Checks the type of indices, whose values may not be known yet.
pub(super) fn indices(operand: Operand) -> OpResult<Operand> {
    use ElementType::*;
    operand.of_types(&[Int32, Int64, Int16, Int8, UInt8, UInt16, UInt32, UInt64])
}

/// The row-major position in `shape` of the next coordinates, which come from `source`.
#[inline]
pub(super) fn locate(
    coordinates: &mut impl Iterator<Item = i64>,
    shape: &[usize],
    source: Operand,
) -> OpResult<usize> {
    let mut start = 0;
    for (&size, index) in shape.iter().zip(coordinates) {
        start = start * size + position(index, size, source)?;
    }
    Ok(start)
}

/// Stores `numbers` as integers of `size` bytes, which the caller knows that they fit.
pub(super) fn write_integers(numbers: impl Iterator<Item = i64>, size: usize, output: &mut [u8]) {
    for (to, number) in output.chunks_exact_mut(size).zip(numbers) {
        match size {
            2 => to.copy_from_slice(&(number as i16).to_ne_bytes()),
            4 => to.copy_from_slice(&(number as i32).to_ne_bytes()),
            _ => to.copy_from_slice(&number.to_ne_bytes()),
        }
    }
}
