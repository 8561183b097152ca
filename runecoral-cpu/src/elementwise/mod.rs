//! Loops over strided, broadcasting views, which the built-in operators are made of.
//!
//! A [`Layout`] says where a view's elements lie. Make layouts while preparing; the loops then
//! allocate nothing.
//!
//! ```
//! use runecoral::ops::elementwise::{Elementwise, Layout, Vectorized};
//!
//! let matrix = Layout::contiguous(&[2, 3])?;
//! let row = Layout::contiguous(&[3])?.broadcast_to(&[2, 3])?;
//! let mut sums = [0; 6];
//! let left = matrix.view(&[1, 2, 3, 4, 5, 6])?;
//! let right = row.view(&[10, 20, 30])?;
//! Vectorized::best().zip(left, right, &mut sums, |a, b| a + b)?;
//! assert_eq!(sums, [11, 22, 33, 14, 25, 36]);
//! # Ok::<(), runecoral::ops::OpError>(())
//! ```

pub mod backward;
mod layout;
mod plain;
mod vectorized;
mod walk;

pub use layout::{Layout, View};
pub use plain::Plain;
use runecoral_model::tensor::Element;
pub(crate) use sealed::Blocks;
pub use vectorized::Vectorized;
pub(crate) use walk::{Block, Walk, walk};

use crate::error::OpResult;

/// The four loops. Results are contiguous and in row-major order. Shapes that disagree are an
/// error.
///
/// Functions are `Copy`, so that the values in a `move` closure can stay in registers.
pub trait Elementwise: Copy + Send + Sync + 'static + sealed::Blocks {
    /// Applies `function` to each element.
    fn map<T: Copy, U>(
        self,
        input: View<T>,
        output: &mut [U],
        function: impl Fn(T) -> U + Copy,
    ) -> OpResult {
        input.layout.check_count(output.len())?;
        walk([input.layout], &mut |block| {
            self.map_block(block, input.elements, &mut output[block.span()], function)
        });
        Ok(())
    }

    /// Applies `function` to the pairs of two views of one shape.
    fn zip<A: Copy, B: Copy, U>(
        self,
        left: View<A>,
        right: View<B>,
        output: &mut [U],
        function: impl Fn(A, B) -> U + Copy,
    ) -> OpResult {
        left.layout.check_count(output.len())?;
        left.layout.check_shape(right.layout)?;
        walk([left.layout, right.layout], &mut |block| {
            self.zip_block(
                block,
                left.elements,
                right.elements,
                &mut output[block.span()],
                function,
            );
        });
        Ok(())
    }

    /// Combines each element into the place in `output` that `places` gives it, starting from
    /// `identity`. Make `places` with [`Layout::reducing`]. Only [`Plain`] promises row-major
    /// order.
    fn reduce<T: Copy, A: Copy + From<T>>(
        self,
        input: View<T>,
        places: &Layout,
        output: &mut [A],
        identity: A,
        combine: impl Fn(A, A) -> A + Copy,
    ) -> OpResult {
        input.layout.check_shape(places)?;
        places.view(output)?;
        output.fill(identity);
        walk([input.layout, places], &mut |block| {
            self.reduce_block(block, input.elements, output, identity, combine)
        });
        Ok(())
    }

    /// Multiplies `[.., rows, depth]` by `[.., depth, columns]` matrices, whose leading dimensions
    /// are the same.
    fn matmul<T: Element>(self, left: View<T>, right: View<T>, output: &mut [T]) -> OpResult {
        let shape = left.layout.shape();
        let other = right.layout.shape();
        let not_matrices = || invalid!("{shape:?} and {other:?} should both be matrices");
        let (batch, [rows, depth]) = shape.split_last_chunk().ok_or_else(not_matrices)?;
        let (other_batch, [other_depth, columns]) =
            other.split_last_chunk().ok_or_else(not_matrices)?;
        let lines = batch.iter().product::<usize>() * rows;
        ensure!(
            batch == other_batch && depth == other_depth,
            "{shape:?} cannot be multiplied by {other:?}"
        );
        ensure!(
            lines.checked_mul(*columns) == Some(output.len()),
            "the product does not have {} elements",
            output.len()
        );
        output.fill(T::ZERO);
        for (line, sums) in output.chunks_exact_mut((*columns).max(1)).enumerate() {
            let row = left.layout.part(line, 1);
            let matrix = right.layout.part(line / rows, 2);
            let block = Block {
                first: 0,
                starts: [row, matrix],
                rows: *depth,
                row_steps: [
                    left.layout.stride_from_end(0),
                    right.layout.stride_from_end(1),
                ],
                len: *columns,
                steps: [0, right.layout.stride_from_end(0)],
            };
            self.product_block(&block, left.elements, right.elements, sums);
        }
        Ok(())
    }
}

mod sealed {
    use super::{Block, Element};

    /// The two innermost loops of each operation.
    pub trait Blocks: Copy {
        /// Maps slices of one length.
        fn map_slice<T: Copy, U>(
            self,
            input: &[T],
            output: &mut [U],
            function: impl Fn(T) -> U + Copy,
        );

        /// Like `zip_block`, for two contiguous tensors that are broadcast together. Their rows
        /// are contiguous or repeat one element, so no code is made for other steps.
        fn zip_broadcast<A: Copy, B: Copy, U>(
            self,
            block: &Block<2>,
            left: &[A],
            right: &[B],
            output: &mut [U],
            function: impl Fn(A, B) -> U + Copy,
        );

        fn map_block<T: Copy, U>(
            self,
            block: &Block<1>,
            input: &[T],
            output: &mut [U],
            function: impl Fn(T) -> U + Copy,
        );

        fn zip_block<A: Copy, B: Copy, U>(
            self,
            block: &Block<2>,
            left: &[A],
            right: &[B],
            output: &mut [U],
            function: impl Fn(A, B) -> U + Copy,
        );

        fn reduce_block<T: Copy, A: Copy + From<T>>(
            self,
            block: &Block<2>,
            input: &[T],
            output: &mut [A],
            identity: A,
            combine: impl Fn(A, A) -> A + Copy,
        );

        /// Adds the products of every row to `sums`.
        fn product_block<T: Element>(
            self,
            block: &Block<2>,
            left: &[T],
            right: &[T],
            sums: &mut [T],
        );
    }
}
