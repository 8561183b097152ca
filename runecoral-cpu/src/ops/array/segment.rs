//! Reducing the rows of a tensor that share an id.

use half::{bf16, f16};
use itertools::Itertools;
use num_traits::Bounded;
use runecoral_model::tensor::{Element, ElementType};

use super::operands::indices;
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{movement::fill, position},
};

/// Combines a row of elements into its segment's row.
type Fold = fn(&[u8], &mut [u8]);

#[derive(Clone, Copy)]
pub(super) enum Reduction {
    Sum,
    Product,
    Minimum,
    Maximum,
}

/// A reduction over the bytes of one element type.
pub(super) struct Reducer {
    identity: Vec<u8>,
    combine: fn(&[u8], &mut [u8]),
}

impl Reducer {
    pub fn new(data: Operand, reduction: Reduction) -> OpResult<Reducer> {
        match (data.element_type(), reduction) {
            (ElementType::Bool, Reduction::Sum) => Ok(Reducer::of::<u8>(Reduction::Maximum)),
            _ => {
                with_type!(data, T in [f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64] => {
                    Ok(Reducer::of::<T>(reduction))
                })
            }
        }
    }

    fn of<T: Element + PartialOrd + Bounded>(reduction: Reduction) -> Reducer {
        fn each<T: Element>(values: &[u8], results: &mut [u8], combine: impl Fn(T, T) -> T) {
            let pairs = bytemuck::cast_slice_mut(results)
                .iter_mut()
                .zip(bytemuck::cast_slice(values));
            pairs.for_each(|(result, &value)| *result = combine(*result, value));
        }
        let (identity, combine): (T, Fold) = match reduction {
            Reduction::Sum => (T::ZERO, |from, to| each(from, to, T::plus)),
            Reduction::Product => (T::ONE, |from, to| each(from, to, T::times)),
            Reduction::Minimum => (T::max_value(), |from, to| {
                each(from, to, |a: T, b| if b < a { b } else { a })
            }),
            Reduction::Maximum => (T::min_value(), |from, to| {
                each(from, to, |a: T, b| if a < b { b } else { a })
            }),
        };
        Reducer {
            identity: bytemuck::bytes_of(&identity).to_vec(),
            combine,
        }
    }

    /// Sets `results` to the reduction of nothing.
    pub fn start(&self, results: &mut [u8]) {
        fill(&self.identity, results);
    }

    pub fn combine(&self, values: &[u8], results: &mut [u8]) {
        (self.combine)(values, results);
    }
}

pub(super) fn sorted_sum(node: &mut Node) -> OpResult<Kernel> {
    let [data, ids] = node.inputs()?;
    let reducer = Reducer::new(data, Reduction::Sum)?;
    let mut steps = [0].into_iter().chain(ids.integers()?).tuple_windows();
    ensure!(
        steps.all(|(id, next)| id <= next),
        "{ids} should be sorted and not negative"
    );
    let count = ids
        .integers()?
        .next_back()
        .map_or(0, |last| last.saturating_add(1));
    reducing(node, reducer, count.try_into().unwrap_or(usize::MAX))
}

pub(super) fn unsorted(node: &mut Node, reduction: Reduction) -> OpResult<Kernel> {
    let [data, _, count] = node.inputs()?;
    let reducer = Reducer::new(data, reduction)?;
    ensure!(count.element_count() == 1, "{count} should hold one number");
    reducing(node, reducer, count.sizes()?[0])
}

/// Rows with a negative id are left out.
fn reducing(node: &mut Node, reducer: Reducer, count: usize) -> OpResult<Kernel> {
    let [data, ids] = node.inputs()?;
    let row = data.shape().strip_prefix(indices(ids)?.shape());
    let row = row.ok_or_else(|| invalid!("the shape of {data} should start with that of {ids}"))?;
    // With no segments the kernel is skipped, so it cannot check the ids.
    ensure!(
        count > 0 || ids.integers()?.all(|id| id < 0),
        "{ids} names segments, but there are none"
    );
    node.output_like(data, &[&[count], row].concat())?;
    Ok(Kernel::new(move |run| {
        let (ids, output) = (run.inputs.operand(1)?, run.outputs.bytes(0)?);
        let width = output.len() / count;
        reducer.start(output);
        for (row, id) in run
            .inputs
            .bytes(0)?
            .chunks_exact(width)
            .zip(ids.integers()?)
            .filter(|&(_, id)| id >= 0)
        {
            reducer.combine(
                row,
                &mut output[position(id, count, ids)? * width..][..width],
            );
        }
        Ok(())
    }))
}
