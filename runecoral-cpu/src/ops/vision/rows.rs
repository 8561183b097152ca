//! Operators that work on each row of the last axis alone.

use runecoral_kernels::simd::vectorize;

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::maps::{Value, holding, one_to_one},
};

/// Running totals that a fold keeps side by side.
const LANES: usize = 16;

/// A kernel that fills each row of the output from that row of the input, with vector instructions.
pub(super) fn by_row<T: Value, U: Value>(
    node: &mut Node,
    compute: impl Fn(&[T], &mut [U]) + Copy + Send + 'static,
) -> OpResult<Kernel> {
    let ([input, output], cpu) = (one_to_one(node)?, node.cpu());
    holding::<T>(input).and(holding::<U>(output))?;
    let len = *input
        .shape()
        .last()
        .ok_or_else(|| invalid!("{input} should have a dimension"))?;
    Ok(Kernel::new(move |run| {
        let rows = run
            .inputs
            .get(0)?
            .chunks_exact(len)
            .zip(run.outputs.get(0)?.chunks_exact_mut(len));
        vectorize(
            cpu,
            #[inline(always)]
            move || {
                for (values, results) in rows {
                    compute(values, results);
                }
            },
        );
        Ok(())
    }))
}

/// Combines what `term` makes of each value, in an order that vectorises.
#[inline(always)]
pub(super) fn fold(
    values: &[f32],
    identity: f32,
    term: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((groups, rest), mut totals) = (values.as_chunks::<LANES>(), [identity; LANES]);
    for group in groups {
        for lane in 0..LANES {
            totals[lane] = combine(totals[lane], term(group[lane]));
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            totals[lane] = combine(totals[lane], totals[lane + half]);
        }
    }
    rest.iter()
        .fold(totals[0], |total, &value| combine(total, term(value)))
}
