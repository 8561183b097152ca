//! The loops in forms that the compiler turns into vector code, once for each instruction set.

use runecoral_kernels::{Cpu, Isa, IsaError, simd::vectorize};
use runecoral_model::tensor::Element;

use super::{Block, Elementwise, Plain, sealed::Blocks};
use crate::operator::Node;

/// Running totals that a reduction keeps side by side.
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
fn run<'a, T, const N: usize>(
    block: &Block<N>,
    side: usize,
    row: usize,
    elements: &'a [T],
) -> &'a [T] {
    &elements[block.at(side, row, 0)..][..block.len]
}

/// The arguments of a function are known not to overlap, which spares short rows a check.
#[inline(always)]
fn map_run<T: Copy, U>(values: &[T], results: &mut [U], function: impl Fn(T) -> U + Copy) {
    for (result, &value) in results.iter_mut().zip(values) {
        *result = function(value);
    }
}

impl Blocks for Vectorized {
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
                    map_run(run(block, 0, row, input), results, function);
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
        if !matches!(block.steps, [1, 1] | [1, 0] | [0, 1]) {
            return Plain.zip_block(block, left, right, output, function);
        }
        vectorize(
            self.0,
            #[inline(always)]
            move || {
                for (row, results) in output.chunks_exact_mut(block.len).enumerate() {
                    let (a, b) = (left[block.at(0, row, 0)], right[block.at(1, row, 0)]);
                    match block.steps {
                        [_, 0] => map_run(
                            run(block, 0, row, left),
                            results,
                            #[inline(always)]
                            move |a| function(a, b),
                        ),
                        [0, _] => map_run(
                            run(block, 1, row, right),
                            results,
                            #[inline(always)]
                            move |b| function(a, b),
                        ),
                        _ => {
                            let pairs = run(block, 0, row, left)
                                .iter()
                                .zip(run(block, 1, row, right));
                            for (result, (&a, &b)) in results.iter_mut().zip(pairs) {
                                *result = function(a, b);
                            }
                        }
                    }
                }
            },
        );
    }

    fn reduce_block<T: Copy, A: Copy + From<T>>(
        self,
        block: &Block<2>,
        input: &[T],
        output: &mut [A],
        identity: A,
        combine: impl Fn(A, A) -> A + Copy,
    ) {
        let (down_columns, along_rows) = (
            block.steps == [1, 1] && block.row_steps[1] == 0,
            block.steps == [1, 0],
        );
        if block.len < LANES || !(down_columns || along_rows) {
            return Plain.reduce_block(block, input, output, identity, combine);
        }
        vectorize(
            self.0,
            #[inline(always)]
            move || {
                let whole = block.len / LANES * LANES;
                if down_columns {
                    for first in (0..block.len).step_by(LANES) {
                        // The last group overlaps the one before, and keeps only its new lanes.
                        let (start, mut totals) = (first.min(block.len - LANES), [identity; LANES]);
                        for row in 0..block.rows {
                            combine_lanes(&mut totals, &input[block.at(0, row, start)..], combine);
                        }
                        for (result, &total) in output[block.at(1, 0, first)..]
                            .iter_mut()
                            .zip(&totals[first - start..])
                        {
                            *result = combine(*result, total);
                        }
                    }
                    return;
                }
                for row in 0..block.rows {
                    let (values, mut totals) = (run(block, 0, row, input), [identity; LANES]);
                    for group in values.chunks_exact(LANES) {
                        combine_lanes(&mut totals, group, combine);
                    }
                    for half in [8, 4, 2, 1] {
                        for lane in 0..half {
                            totals[lane] = combine(totals[lane], totals[lane + half]);
                        }
                    }
                    let result = &mut output[block.at(1, row, 0)];
                    *result = values[whole..]
                        .iter()
                        .fold(combine(*result, totals[0]), |total, &value| {
                            combine(total, value.into())
                        });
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
                    for (sum, &value) in sums.iter_mut().zip(run(block, 1, row, right)) {
                        *sum = sum.plus(factor.times(value));
                    }
                }
            },
        );
    }
}

#[inline(always)]
fn combine_lanes<T: Copy, A: Copy + From<T>>(
    totals: &mut [A; LANES],
    values: &[T],
    combine: impl Fn(A, A) -> A + Copy,
) {
    for (total, &value) in totals.iter_mut().zip(&values[..LANES]) {
        *total = combine(*total, value.into());
    }
}
