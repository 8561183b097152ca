//! The loops as they are defined.

use runecoral_model::tensor::Element;

use super::{Block, Elementwise, sealed::Blocks};

/// One element at a time, in row-major order. It makes the least code.
#[derive(Debug, Clone, Copy, Default)]
pub struct Plain;

impl Elementwise for Plain {}

impl Blocks for Plain {
    #[inline(never)]
    fn map_slice<T: Copy, U>(
        self,
        input: &[T],
        output: &mut [U],
        function: impl Fn(T) -> U + Copy,
    ) {
        for index in 0..output.len().min(input.len()) {
            output[index] = function(input[index]);
        }
    }

    #[inline(always)]
    fn zip_broadcast<A: Copy, B: Copy, U>(
        self,
        block: &Block<2>,
        left: &[A],
        right: &[B],
        output: &mut [U],
        function: impl Fn(A, B) -> U + Copy,
    ) {
        self.zip_block(block, left, right, output, function);
    }

    fn map_block<T: Copy, U>(
        self,
        block: &Block<1>,
        input: &[T],
        output: &mut [U],
        function: impl Fn(T) -> U + Copy,
    ) {
        for (row, results) in output.chunks_exact_mut(block.len).enumerate() {
            for (column, result) in results.iter_mut().enumerate() {
                *result = function(input[block.at(0, row, column)]);
            }
        }
    }

    #[inline(never)]
    fn zip_block<A: Copy, B: Copy, U>(
        self,
        block: &Block<2>,
        left: &[A],
        right: &[B],
        output: &mut [U],
        function: impl Fn(A, B) -> U + Copy,
    ) {
        for row in 0..block.rows {
            for column in 0..block.len {
                let a = left[block.at(0, row, column)];
                let b = right[block.at(1, row, column)];
                output[row * block.len + column] = function(a, b);
            }
        }
    }

    #[inline(never)]
    fn reduce_block<T: Copy, A: Copy + From<T>>(
        self,
        block: &Block<2>,
        input: &[T],
        output: &mut [A],
        _identity: A,
        combine: impl Fn(A, A) -> A + Copy,
    ) {
        for row in 0..block.rows {
            for column in 0..block.len {
                let total = &mut output[block.at(1, row, column)];
                *total = combine(*total, input[block.at(0, row, column)].into());
            }
        }
    }

    fn product_block<T: Element>(self, block: &Block<2>, left: &[T], right: &[T], sums: &mut [T]) {
        for row in 0..block.rows {
            for (column, sum) in sums.iter_mut().enumerate() {
                *sum =
                    sum.plus(left[block.at(0, row, column)].times(right[block.at(1, row, column)]));
            }
        }
    }
}
