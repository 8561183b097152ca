//! The position of the first extreme along one axis.

use bytemuck::Pod;
use half::f16;
use runecoral_kernels::image::positions_of_largest;
use runecoral_model::tensor::ElementType::{Bool, Int8, Int32, Int64, UInt8};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{around, axis_in},
};

#[derive(Clone, Copy, PartialEq)]
enum Extreme {
    Minimum,
    Maximum,
}

/// Searches `len` elements that are `step` apart.
#[derive(Clone, Copy)]
struct Search {
    extreme: Extreme,
    len: usize,
    step: usize,
}

pub(super) fn arg_max(node: &mut Node) -> OpResult<Kernel> {
    prepare(node, Extreme::Maximum)
}

pub(super) fn arg_min(node: &mut Node) -> OpResult<Kernel> {
    prepare(node, Extreme::Minimum)
}

fn prepare(node: &mut Node, extreme: Extreme) -> OpResult<Kernel> {
    let [input, number] = node.inputs()?;
    let output = node.output(0)?.of_types(&[Int32, Int64])?;
    let axis = axis_in(number, input.rank())?;
    let [_, len, step] = around(input.shape(), axis);
    ensure!(len > 0, "axis {axis} of {input} is empty");
    let mut shape = input.shape().to_vec();
    shape.remove(axis);
    node.set_output_shape(0, &shape)?;

    let is_bytes = matches!(input.element_type(), UInt8 | Int8);
    if is_bytes && step == 1 && len <= 256 {
        return short_byte_rows(node, extreme, len);
    }
    let find: fn(Search, &[u8], usize) -> usize = match input.element_type() {
        Bool => |search, bytes, start| search.find(&bytes[start..], |byte| byte != 0),
        _ => with_type!(input, T in [f32, f16, u8, i8, i16, i32, i64] => {
            Ok(Search::find_number::<T> as fn(_, &[u8], _) -> _)
        })?,
    };
    let search = Search { extreme, len, step };
    let size = output.element_type().size();
    Ok(Kernel::new(move |run| {
        let values = run.inputs.bytes(0)?;
        let rows = run.outputs.bytes(0)?.chunks_exact_mut(step * size);
        for (block, row) in rows.enumerate() {
            for (offset, result) in row.chunks_exact_mut(size).enumerate() {
                let position = find(search, values, block * len * step + offset);
                match size {
                    4 => result.copy_from_slice(&(position as i32).to_ne_bytes()),
                    _ => result.copy_from_slice(&(position as i64).to_ne_bytes()),
                }
            }
        }
        Ok(())
    }))
}

fn short_byte_rows(node: &Node, extreme: Extreme, len: usize) -> OpResult<Kernel> {
    let cpu = node.cpu();
    let is_signed = node.input(0)?.element_type() == Int8;
    let sign_flip = if is_signed { 0x80 } else { 0 };
    let flip = match extreme {
        Extreme::Maximum => sign_flip,
        Extreme::Minimum => !sign_flip,
    };
    with_type!(node.output(0)?, P in [i32, i64] => Ok(Kernel::new(move |run| {
        positions_of_largest::<P>(cpu, run.inputs.bytes(0)?, len, flip, run.outputs.get(0)?);
        Ok(())
    })))
}

impl Search {
    fn find_number<T: Pod + PartialOrd>(self, bytes: &[u8], start: usize) -> usize {
        self.find(&bytemuck::cast_slice::<u8, T>(bytes)[start..], |value| {
            value
        })
    }

    fn find<T: Copy, K: PartialOrd>(self, values: &[T], key: impl Fn(T) -> K) -> usize {
        let mut position = 0;
        let mut best = key(values[0]);
        for index in 1..self.len {
            let value = key(values[index * self.step]);
            let is_better = match self.extreme {
                Extreme::Minimum => value < best,
                Extreme::Maximum => value > best,
            };
            if is_better {
                position = index;
                best = value;
            }
        }
        position
    }
}
