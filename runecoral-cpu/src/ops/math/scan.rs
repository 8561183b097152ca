//! Walks along one axis: running sums, and the positions of extremes.

use half::f16;
use runecoral_kernels::image::positions_of_largest;
use runecoral_model::tensor::{
    Element,
    ElementType::{Bool, Int8, Int32, Int64, UInt8},
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{around, axis},
};

/// The axis of the first input that the second names.
fn chosen_axis(node: &Node) -> OpResult<usize> {
    let [input, number] = node.inputs()?;
    axis(number.integer()?, input.rank()).map_err(|error| invalid!("{number}: {error}"))
}

pub(super) fn arg_max(node: &mut Node) -> OpResult<Kernel> {
    first_extreme(node, true)
}

pub(super) fn arg_min(node: &mut Node) -> OpResult<Kernel> {
    first_extreme(node, false)
}

fn first_extreme(node: &mut Node, is_max: bool) -> OpResult<Kernel> {
    let (input, output, cpu) = (
        node.input(0)?,
        node.output(0)?.of_types(&[Int32, Int64])?,
        node.cpu(),
    );
    let axis = chosen_axis(node)?;
    let [_, len, inner] = around(input.shape(), axis);
    ensure!(len > 0, "axis {axis} of {input} is empty");
    node.set_output_shape(
        0,
        &[&input.shape()[..axis], &input.shape()[axis + 1..]].concat(),
    )?;
    with_type!(output, P in [i32, i64] => match input.element_type() {
        UInt8 | Int8 if inner == 1 && len <= 256 => {
            let flip = if input.element_type() == Int8 { 0x80 } else { 0 } ^ if is_max { 0 } else { 0xff };
            Ok(Kernel::new(move |run| {
                positions_of_largest::<P>(cpu, run.inputs.bytes(0)?, len, flip, run.outputs.get(0)?);
                Ok(())
            }))
        }
        Bool => Ok(Kernel::new(move |run| {
            find(run.inputs.bytes(0)?, [len, inner], is_max, |byte| byte != 0, run.outputs.get::<P>(0)?);
            Ok(())
        })),
        _ => with_type!(input, T in [f32, f16, u8, i8, i16, i32, i64] => Ok(Kernel::new(move |run| {
            find(run.inputs.get::<T>(0)?, [len, inner], is_max, |value| value, run.outputs.get::<P>(0)?);
            Ok(())
        }))),
    })
}

fn find<T: Copy, K: PartialOrd, P: From<i32>>(
    values: &[T],
    [len, inner]: [usize; 2],
    is_max: bool,
    key: impl Fn(T) -> K,
    positions: &mut [P],
) {
    for (block, positions) in values
        .chunks_exact(len * inner)
        .zip(positions.chunks_exact_mut(inner))
    {
        for (offset, position) in positions.iter_mut().enumerate() {
            let mut best = (0, key(block[offset]));
            for (index, value) in block[offset..]
                .iter()
                .step_by(inner)
                .map(|&value| key(value))
                .enumerate()
            {
                if if is_max {
                    value > best.1
                } else {
                    value < best.1
                } {
                    best = (index, value);
                }
            }
            *position = (best.0 as i32).into();
        }
    }
}

pub(super) fn cumsum(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    node.output_like(input, input.shape())?;
    let (is_exclusive, is_reversed): (bool, bool) =
        (node.option("exclusive")?, node.option("reverse")?);
    let [_, len, inner] = around(input.shape(), chosen_axis(node)?);
    with_type!(input, T in [f32, i32, i64] => Ok(Kernel::new(move |run| {
        let blocks = run.inputs.get::<T>(0)?.chunks_exact(len * inner).zip(run.outputs.get::<T>(0)?.chunks_exact_mut(len * inner));
        for (values, sums) in blocks {
            for offset in 0..inner {
                let mut total = T::ZERO;
                for step in 0..len {
                    let at = if is_reversed { len - 1 - step } else { step } * inner + offset;
                    let next = total.plus(values[at]);
                    (sums[at], total) = (if is_exclusive { total } else { next }, next);
                }
            }
        }
        Ok(())
    })))
}
