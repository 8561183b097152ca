//! Cuts views into the largest blocks that two loops can cover.

use std::{array::from_fn, ops::Range};

use super::Layout;

/// `rows` runs of `len` elements, in each of `N` layouts.
#[derive(Debug, Clone, Copy)]
pub struct Block<const N: usize> {
    /// The number of elements before it, in row-major order.
    pub first: usize,
    pub starts: [usize; N],
    pub rows: usize,
    pub row_steps: [isize; N],
    pub len: usize,
    pub steps: [isize; N],
}

impl<const N: usize> Block<N> {
    /// Its place in a contiguous result.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        self.first..self.first + self.rows * self.len
    }

    /// The position of one of its elements in the layout `side`.
    #[inline(always)]
    pub fn at(&self, side: usize, row: usize, column: usize) -> usize {
        self.starts[side].wrapping_add_signed(
            row as isize * self.row_steps[side] + column as isize * self.steps[side],
        )
    }
}

/// Visits the elements of `layouts`, which have one shape, in row-major order.
pub fn walk<const N: usize>(layouts: [&Layout; N], visit: &mut dyn FnMut(&Block<N>)) {
    if layouts[0].count() == 0 {
        return;
    }
    let mut rank = layouts[0].shape.len();
    let (len, steps) = merge_axes(layouts, &mut rank);
    let (rows, row_steps) = merge_axes(layouts, &mut rank);
    let inner_rank = layouts[0].shape.len() - rank;
    for index in 0..layouts[0].count() / (rows * len) {
        let starts = layouts.map(|layout| layout.part(index, inner_rank));
        visit(&Block {
            first: index * rows * len,
            starts,
            rows,
            row_steps,
            len,
            steps,
        });
    }
}

/// Takes axes from the end of the first `rank` for as long as they continue each other in every
/// layout.
fn merge_axes<const N: usize>(layouts: [&Layout; N], rank: &mut usize) -> (usize, [isize; N]) {
    let (mut len, mut steps) = (1, [1isize; N]);
    while let Some(axis) = rank.checked_sub(1) {
        let (size, strides) = (
            layouts[0].shape[axis],
            from_fn(|side| layouts[side].strides[axis]),
        );
        match size {
            1 => {}
            _ if len == 1 => (len, steps) = (size, strides),
            _ if strides == steps.map(|step| step.wrapping_mul(len as isize)) => len *= size,
            _ => break,
        }
        *rank = axis;
    }
    (len, steps)
}
