//! Loops that the compiler turns into vector code, once for each instruction set.

use runecoral_kernels::{Cpu, Isa, IsaError, simd::vectorize};
use runecoral_model::tensor::Element;

use super::{Block, Elementwise, Plain, sealed::Blocks};
use crate::operator::Node;

/// Running totals that a reduction keeps operand by operand.
const LANES: usize = 16;

/// Uses vector instructions where the innermost axis is contiguous or repeated.
///
/// The function must be simple enough to inline, and without calls, to gain from them.
#[derive(Debug, Clone, Copy)]
pub struct Vectorized(pub(crate) Cpu);

impl Node<'_> {
    /// The [`Elementwise`] loops for the context's instruction set.
    pub fn elementwise(&self) -> Vectorized {
        Vectorized(self.cpu())
    }
}

impl Vectorized {
    /// For `isa`, if this CPU has it. Operators take theirs from
    /// [`Node::elementwise`](Node::elementwise).
    pub fn new(isa: Isa) -> Result<Vectorized, IsaError> {
        Cpu::new(isa).map(Vectorized)
    }

    /// For the fastest instruction set of this CPU.
    pub fn best() -> Vectorized {
        Vectorized(Cpu::best())
    }
}

impl Elementwise for Vectorized {}

#[inline(always)]
fn row_of<'a, T, const N: usize>(
    block: &Block<N>,
    operand: usize,
    row: usize,
    elements: &'a [T],
) -> &'a [T] {
    &elements[block.at(operand, row, 0)..][..block.len]
}

/// The arguments of a function are known not to overlap, which spares short rows a check.
#[inline(always)]
fn map_row<T: Copy, U>(values: &[T], results: &mut [U], function: impl Fn(T) -> U + Copy) {
    for index in 0..results.len().min(values.len()) {
        results[index] = function(values[index]);
    }
}

#[inline(always)]
fn zip_row<A: Copy, B: Copy, U>(
    left: &[A],
    right: &[B],
    results: &mut [U],
    function: impl Fn(A, B) -> U + Copy,
) {
    for index in 0..results.len().min(left.len()).min(right.len()) {
        results[index] = function(left[index], right[index]);
    }
}

impl Blocks for Vectorized {
    fn map_slice<T: Copy, U>(
        self,
        input: &[T],
        output: &mut [U],
        function: impl Fn(T) -> U + Copy,
    ) {
        vectorize(
            self.0,
            #[inline(always)]
            move || map_row(input, output, function),
        );
    }

    fn zip_broadcast<A: Copy, B: Copy, U>(
        self,
        block: &Block<2>,
        left: &[A],
        right: &[B],
        output: &mut [U],
        function: impl Fn(A, B) -> U + Copy,
    ) {
        vectorize(
            self.0,
            #[inline(always)]
            move || {
                let len = block.len;
                for row in 0..block.rows {
                    let left = &left[block.at(0, row, 0)..];
                    let right = &right[block.at(1, row, 0)..];
                    let results = &mut output[row * len..][..len];
                    match block.steps {
                        [_, 0] => {
                            let b = right[0];
                            map_row(
                                left,
                                results,
                                #[inline(always)]
                                move |a| function(a, b),
                            );
                        }
                        [0, _] => {
                            let a = left[0];
                            map_row(
                                right,
                                results,
                                #[inline(always)]
                                move |b| function(a, b),
                            );
                        }
                        _ => zip_row(left, right, results, function),
                    }
                }
            },
        );
    }

    fn map_block<T: Copy, U>(
        self,
        block: &Block<1>,
        input: &[T],
        output: &mut [U],
        function: impl Fn(T) -> U + Copy,
    ) {
        if block.steps != [1] {
            return Plain.map_block(block, input, output, function);
        }
        vectorize(
            self.0,
            #[inline(always)]
            move || {
                for (row, results) in output.chunks_exact_mut(block.len).enumerate() {
                    map_row(row_of(block, 0, row, input), results, function);
                }
            },
        );
    }

    fn zip_block<A: Copy, B: Copy, U>(
        self,
        block: &Block<2>,
        left: &[A],
        right: &[B],
        output: &mut [U],
        function: impl Fn(A, B) -> U + Copy,
    ) {
        match block.steps {
            [1, 1] | [1, 0] | [0, 1] => self.zip_broadcast(block, left, right, output, function),
            _ => Plain.zip_block(block, left, right, output, function),
        }
    }

    fn reduce_block<T: Copy, A: Copy + From<T>>(
        self,
        block: &Block<2>,
        input: &[T],
        output: &mut [A],
        identity: A,
        combine: impl Fn(A, A) -> A + Copy,
    ) {
        let down_columns = block.steps == [1, 1] && block.row_steps[1] == 0;
        let along_rows = block.steps == [1, 0];
        if block.len < LANES || !(down_columns || along_rows) {
            return Plain.reduce_block(block, input, output, identity, combine);
        }
        vectorize(
            self.0,
            #[inline(always)]
            move || {
                if down_columns {
                    reduce_columns(block, input, output, identity, combine);
                } else {
                    reduce_rows(block, input, output, identity, combine);
                }
            },
        );
    }

    fn product_block<T: Element>(self, block: &Block<2>, left: &[T], right: &[T], sums: &mut [T]) {
        if block.steps[1] != 1 {
            return Plain.product_block(block, left, right, sums);
        }
        vectorize(
            self.0,
            #[inline(always)]
            move || {
                for row in 0..block.rows {
                    let factor = left[block.at(0, row, 0)];
                    for (sum, &value) in sums.iter_mut().zip(row_of(block, 1, row, right)) {
                        *sum = sum.plus(factor.times(value));
                    }
                }
            },
        );
    }
}

/// Combines the rows of `block` into one row.
#[inline(always)]
fn reduce_columns<T: Copy, A: Copy + From<T>>(
    block: &Block<2>,
    input: &[T],
    output: &mut [A],
    identity: A,
    combine: impl Fn(A, A) -> A + Copy,
) {
    for group in 0..block.len.div_ceil(LANES) {
        let first = group * LANES;
        // The last group overlaps the one before, and keeps only its new lanes.
        let start = first.min(block.len - LANES);
        let mut totals = [identity; LANES];
        for row in 0..block.rows {
            combine_lanes(&mut totals, &input[block.at(0, row, start)..], combine);
        }
        let results = &mut output[block.at(1, 0, start)..][..LANES];
        for lane in first - start..LANES {
            results[lane] = combine(results[lane], totals[lane]);
        }
    }
}

/// Combines each row of `block` into one element.
#[inline(always)]
fn reduce_rows<T: Copy, A: Copy + From<T>>(
    block: &Block<2>,
    input: &[T],
    output: &mut [A],
    identity: A,
    combine: impl Fn(A, A) -> A + Copy,
) {
    for row in 0..block.rows {
        let (groups, rest) = row_of(block, 0, row, input).as_chunks::<LANES>();
        let mut totals = [identity; LANES];
        for group in groups {
            combine_lanes(&mut totals, group, combine);
        }
        for &half in &[8, 4, 2, 1] {
            for lane in 0..half {
                totals[lane] = combine(totals[lane], totals[lane + half]);
            }
        }
        let result = &mut output[block.at(1, row, 0)];
        let mut total = combine(*result, totals[0]);
        for &value in rest {
            total = combine(total, value.into());
        }
        *result = total;
    }
}

#[inline(always)]
fn combine_lanes<T: Copy, A: Copy + From<T>>(
    totals: &mut [A; LANES],
    values: &[T],
    combine: impl Fn(A, A) -> A + Copy,
) {
    let values = &values[..LANES];
    for lane in 0..LANES {
        totals[lane] = combine(totals[lane], values[lane].into());
    }
}
