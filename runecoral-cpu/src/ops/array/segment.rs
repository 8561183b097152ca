//! Reducing the rows of a tensor that share an id.

use half::{bf16, f16};

use num_traits::Bounded;
use runecoral_model::tensor::{Element, ElementType};

use super::operands::indices;
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{BinaryOp, Combine, fill, position},
};

/// A reduction over the bytes of one element type.
pub(super) struct Reducer {
    identity: Vec<u8>,
    combine: Combine,
}

impl Reducer {
    /// `op` is a sum, a product or an extreme.
    pub fn new(data: Operand, op: BinaryOp) -> OpResult<Reducer> {
        fn identity<T: Element + Bounded>(op: BinaryOp) -> Vec<u8> {
            let identity = match op {
                BinaryOp::Multiply => T::ONE,
                BinaryOp::Minimum => T::max_value(),
                BinaryOp::Maximum => T::min_value(),
                _ => T::ZERO,
            };
            bytemuck::bytes_of(&identity).to_vec()
        }
        let is_sum_of_bools = data.element_type() == ElementType::Bool && op == BinaryOp::Add;
        let identity = if is_sum_of_bools {
            vec![0]
        } else {
            with_type!(data, T in [f32, f64, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64] => {
                Ok(identity::<T>(op))
            })?
        };
        Ok(Reducer {
            identity,
            combine: op.on(data)?,
        })
    }

    /// Sets `results` to the reduction of nothing.
    pub fn start(&self, results: &mut [u8]) {
        fill(&self.identity, results);
    }

    pub fn combine(&self, values: &[u8], results: &mut [u8]) {
        (self.combine)(results, values);
    }
}

pub(super) fn sorted_sum(node: &mut Node) -> OpResult<Kernel> {
    let [data, ids] = node.inputs()?;
    let reducer = Reducer::new(data, BinaryOp::Add)?;
    let mut last = 0;
    for id in ids.integers()? {
        ensure!(last <= id, "{ids} should be sorted and not negative");
        last = id;
    }
    let count = if ids.element_count() == 0 {
        0
    } else {
        last.saturating_add(1)
    };
    reduce_segments(node, reducer, count.try_into().unwrap_or(usize::MAX))
}

pub(super) fn unsorted_max(node: &mut Node) -> OpResult<Kernel> {
    unsorted(node, BinaryOp::Maximum)
}

pub(super) fn unsorted_min(node: &mut Node) -> OpResult<Kernel> {
    unsorted(node, BinaryOp::Minimum)
}

pub(super) fn unsorted_product(node: &mut Node) -> OpResult<Kernel> {
    unsorted(node, BinaryOp::Multiply)
}

pub(super) fn unsorted_sum(node: &mut Node) -> OpResult<Kernel> {
    unsorted(node, BinaryOp::Add)
}

fn unsorted(node: &mut Node, op: BinaryOp) -> OpResult<Kernel> {
    let [data, _, count] = node.inputs()?;
    let reducer = Reducer::new(data, op)?;
    ensure!(count.element_count() == 1, "{count} should hold one number");
    reduce_segments(node, reducer, count.sizes()?[0])
}

/// Rows with a negative id are left out.
fn reduce_segments(node: &mut Node, reducer: Reducer, count: usize) -> OpResult<Kernel> {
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
        let ids = run.inputs.operand(1)?;
        let output = run.outputs.bytes(0)?;
        let width = output.len() / count;
        reducer.start(output);
        let rows = run.inputs.bytes(0)?.chunks_exact(width);
        for (row, id) in rows.zip(ids.integers()?) {
            if id >= 0 {
                let segment = position(id, count, ids)?;
                reducer.combine(row, &mut output[segment * width..][..width]);
            }
        }
        Ok(())
    }))
}
