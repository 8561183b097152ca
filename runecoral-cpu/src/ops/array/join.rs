//! Joining tensors along an axis, and cutting them apart.

use itertools::Itertools;
use runecoral_model::tensor::ElementType;

use super::operands::axis_from;
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{axis, copy_rows, element_size},
};

fn all_inputs<'a>(node: &Node<'a>) -> OpResult<Vec<Operand<'a>>> {
    let element_type = node.input(0)?.element_type();
    (0..node.input_count())
        .map(|index| node.input(index)?.of_type(element_type))
        .collect()
}

pub(super) fn concatenation(node: &mut Node) -> OpResult<Kernel> {
    if node.option::<i64>("fused_activation_function")? != 0 {
        return Err(unsupported!("a fused activation"));
    }
    let parts = all_inputs(node)?;
    // Scalars join into a vector.
    let shape_of = |part: &Operand| {
        if part.rank() == 0 {
            vec![1]
        } else {
            part.shape().to_vec()
        }
    };
    let mut shape = shape_of(&parts[0]);
    let axis = axis(node.option("axis")?, shape.len())?;
    for part in &parts[1..] {
        let own = shape_of(part);
        let fits = own.len() == shape.len()
            && (0..own.len()).all(|other| other == axis || own[other] == shape[other]);
        ensure!(
            fits,
            "{} and {part} may differ only along axis {axis}",
            parts[0]
        );
        shape[axis] = shape[axis].saturating_add(own[axis]);
    }
    joining(node, &parts, &shape, axis)
}

pub(super) fn pack(node: &mut Node) -> OpResult<Kernel> {
    let parts = all_inputs(node)?;
    if let Some(other) = parts.iter().find(|part| part.shape() != parts[0].shape()) {
        return Err(invalid!("{} and {other} should have one shape", parts[0]));
    }
    let mut shape = parts[0].shape().to_vec();
    let axis = axis(node.option("axis")?, shape.len() + 1)?;
    shape.insert(axis, parts.len());
    joining(node, &parts, &shape, axis)
}

fn joining(node: &mut Node, parts: &[Operand], shape: &[usize], axis: usize) -> OpResult<Kernel> {
    element_size(parts[0])?;
    let output = node.output_like(parts[0], shape)?;
    let tables = parts
        .iter()
        .map(|&part| rescaling(part, output))
        .collect_vec();
    if let [None] = tables[..] {
        return Ok(Kernel::identity());
    }
    let rows = shape[..axis].iter().product::<usize>();
    let cpu = node.cpu();
    let rescaled = parts
        .iter()
        .zip(&tables)
        .filter(|(_, table)| table.is_some());
    let scratch = rescaled
        .map(|(part, _)| part.element_count())
        .max()
        .unwrap_or(0);
    let kernel = Kernel::new(move |run| {
        let output = run.outputs.bytes(0)?;
        let stride = output.len() / rows;
        let mut start = 0;
        for (index, table) in tables.iter().enumerate() {
            let mut part = run.inputs.bytes(index)?;
            if let Some(table) = table {
                runecoral_kernels::look_up(cpu, table, part, &mut run.scratch[..part.len()]);
                part = &run.scratch[..part.len()];
            }
            let width = part.len() / rows;
            copy_rows(rows, width, (part, width), (&mut output[start..], stride));
            start += width;
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch))
}

/// The output's code for each 8-bit code of a part that is quantized differently.
fn rescaling(part: Operand, output: Operand) -> Option<Box<[u8; 256]>> {
    let from = part.quantization()?;
    let to = output.quantization()?;
    let element_type = part.element_type();
    if from == to
        || to.scale <= 0.0
        || !matches!(element_type, ElementType::UInt8 | ElementType::Int8)
    {
        return None;
    }
    let range = element_type.range()?;
    let gain = from.scale * (1.0 / to.scale);
    Some(Box::new(std::array::from_fn(|byte| {
        let code = if element_type == ElementType::Int8 {
            f32::from(byte as i8)
        } else {
            byte as f32
        };
        let centred = (code * gain + -(from.zero_point as f32) * gain).round() as i32;
        centred
            .saturating_add(to.zero_point)
            .clamp(*range.start(), *range.end()) as u8
    })))
}

pub(super) fn split(node: &mut Node) -> OpResult<Kernel> {
    let [axis, input] = node.inputs()?;
    let axis = axis_from(axis, axis.integer()?, input.rank())?;
    let count = node.output_count();
    let size = input.shape()[axis];
    ensure!(
        count > 0 && size.is_multiple_of(count),
        "axis {axis} of {input} does not split into {count} equal parts"
    );
    cutting(
        node,
        1,
        axis,
        std::iter::repeat_n(Some(size / count), count),
    )
}

pub(super) fn split_v(node: &mut Node) -> OpResult<Kernel> {
    let [input, sizes, axis] = node.inputs()?;
    let axis = axis_from(axis, axis.integer()?, input.rank())?;
    let count = node.output_count();
    ensure!(
        sizes.element_count() == count,
        "{sizes} should hold {count} sizes, one for each output"
    );
    let listed = sizes.integers()?.collect_vec();
    let total = input.shape()[axis] as i64;
    let rest = listed
        .iter()
        .filter(|&&size| size != -1)
        .fold(total, |rest, &size| rest.saturating_sub(size));
    let open = listed.iter().filter(|&&size| size == -1).count();
    ensure!(
        listed.iter().all(|&size| size >= -1) && matches!((open, rest), (0, 0) | (1, 0..)),
        "{sizes} holds {listed:?}, which does not add up to axis {axis} of {input}"
    );
    cutting(
        node,
        0,
        axis,
        listed
            .into_iter()
            .map(|size| Some(if size == -1 { rest } else { size } as usize)),
    )
}

pub(super) fn unpack(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let axis = axis(node.option("axis")?, input.rank())?;
    let count = node.output_count();
    ensure!(
        input.shape()[axis] == count,
        "axis {axis} of {input} should have size {count}, the number of outputs"
    );
    cutting(node, 0, axis, std::iter::repeat_n(None, count))
}

/// Cuts the input `source` into parts that have these sizes along `axis`. A part with none loses
/// the axis.
fn cutting(
    node: &mut Node,
    source: usize,
    axis: usize,
    sizes: impl Iterator<Item = Option<usize>>,
) -> OpResult<Kernel> {
    let input = node.input(source)?;
    element_size(input)?;
    let before = &input.shape()[..axis];
    let after = &input.shape()[axis + 1..];
    for (index, size) in sizes.enumerate() {
        node.output(index)?.of_type(input.element_type())?;
        node.set_output_shape(index, &[before, size.as_slice(), after].concat())?;
    }
    let rows = before.iter().product::<usize>();
    Ok(Kernel::new(move |run| {
        let input = run.inputs.bytes(source)?;
        let stride = input.len() / rows;
        let mut start = 0;
        for part in run.outputs.iter_mut() {
            let width = part.len() / rows;
            copy_rows(rows, width, (&input[start..], stride), (part, width));
            start += width;
        }
        Ok(())
    }))
}
