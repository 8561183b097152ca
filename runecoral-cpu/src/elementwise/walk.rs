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
    /// The first `len` elements of contiguous layouts.
    pub fn contiguous(len: usize) -> Block<N> {
        Block {
            first: 0,
            starts: [0; N],
            rows: 1,
            row_steps: [0; N],
            len,
            steps: [1; N],
        }
    }

    /// Its place in a contiguous result.
    #[inline(always)]
    pub fn span(&self) -> Range<usize> {
        self.first..self.first + self.rows * self.len
    }

    /// The position of one of its elements in the layout number `operand`.
    #[inline(always)]
    pub fn at(&self, operand: usize, row: usize, column: usize) -> usize {
        self.starts[operand].wrapping_add_signed(
            row as isize * self.row_steps[operand] + column as isize * self.steps[operand],
        )
    }
}

/// The blocks that cover some layouts of one shape.
#[derive(Debug, Clone, Copy)]
struct Cover<const N: usize> {
    first: Block<N>,
    count: usize,
    /// The axes that lie within a block.
    inner_rank: usize,
}

impl<const N: usize> Cover<N> {
    #[inline(never)]
    fn of(layouts: [&Layout; N]) -> Cover<N> {
        let mut rank = layouts[0].shape.len();
        let (len, steps) = merge_axes(layouts, &mut rank);
        let (rows, row_steps) = merge_axes(layouts, &mut rank);
        Cover {
            first: Block {
                first: 0,
                starts: layouts.map(|layout| layout.offset),
                rows,
                row_steps,
                len,
                steps,
            },
            count: layouts[0].count() / (rows * len),
            inner_rank: layouts[0].shape.len() - rank,
        }
    }

    #[inline(never)]
    fn visit(&self, layouts: [&Layout; N], visit: &mut dyn FnMut(&Block<N>)) {
        for index in 0..self.count {
            visit(&Block {
                first: index * self.first.rows * self.first.len,
                starts: layouts.map(|layout| layout.part(index, self.inner_rank)),
                ..self.first
            });
        }
    }
}

/// Visits the elements of `layouts`, which have one shape, in row-major order.
pub fn walk<const N: usize>(layouts: [&Layout; N], visit: &mut dyn FnMut(&Block<N>)) {
    Cover::of(layouts).visit(layouts, visit);
}

/// A [`walk`] that is planned once. For a small tensor, planning takes longer than the work.
#[derive(Debug, Clone)]
pub struct Walk<const N: usize> {
    layouts: [Layout; N],
    cover: Cover<N>,
}

impl<const N: usize> Walk<N> {
    pub fn new(layouts: [Layout; N]) -> Walk<N> {
        Walk {
            cover: Cover::of(layouts.each_ref()),
            layouts,
        }
    }

    pub fn layouts(&self) -> &[Layout; N] {
        &self.layouts
    }

    #[inline]
    pub fn run(&self, visit: &mut dyn FnMut(&Block<N>)) {
        if self.cover.count == 1 {
            visit(&self.cover.first);
        } else {
            self.cover.visit(self.layouts.each_ref(), visit);
        }
    }
}

/// Takes axes from the end of the first `rank` for as long as they continue each other in every
/// layout.
fn merge_axes<const N: usize>(layouts: [&Layout; N], rank: &mut usize) -> (usize, [isize; N]) {
    let mut len = 1;
    let mut steps = [1isize; N];
    while let Some(axis) = rank.checked_sub(1) {
        let size = layouts[0].shape[axis];
        if size > 1 {
            let strides: [isize; N] = from_fn(|operand| layouts[operand].strides[axis]);
            let continues =
                |operand: usize| strides[operand] == steps[operand].wrapping_mul(len as isize);
            if len == 1 {
                steps = strides;
            } else if !(0..N).all(continues) {
                break;
            }
            len *= size;
        }
        *rank = axis;
    }
    (len, steps)
}
