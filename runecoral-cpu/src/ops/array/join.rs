//! Joining tensors along an axis.

use itertools::Itertools;
use runecoral_model::tensor::ElementType;

use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{axis, copy_rows, element_size},
};

fn all_inputs<'a>(node: &Node<'a>) -> OpResult<Vec<Operand<'a>>> {
    let element_type = node.input(0)?.element_type();
    let mut inputs = Vec::new();
    for index in 0..node.input_count() {
        inputs.push(node.input(index)?.of_type(element_type)?);
    }
    Ok(inputs)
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
    join_kernel(node, &parts, &shape, axis)
}

pub(super) fn pack(node: &mut Node) -> OpResult<Kernel> {
    let parts = all_inputs(node)?;
    if let Some(other) = parts.iter().find(|part| part.shape() != parts[0].shape()) {
        return Err(invalid!("{} and {other} should have one shape", parts[0]));
    }
    let mut shape = parts[0].shape().to_vec();
    let axis = axis(node.option("axis")?, shape.len() + 1)?;
    shape.insert(axis, parts.len());
    join_kernel(node, &parts, &shape, axis)
}

fn join_kernel(
    node: &mut Node,
    parts: &[Operand],
    shape: &[usize],
    axis: usize,
) -> OpResult<Kernel> {
    element_size(parts[0])?;
    let output = node.output_like(parts[0], shape)?;
    let tables = parts
        .iter()
        .map(|&part| requantization_table(part, output))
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

/// The output's value for each 8-bit value of a part that is quantized differently.
fn requantization_table(part: Operand, output: Operand) -> Option<Box<[u8; 256]>> {
    let from = part.quantization()?;
    let to = output.quantization()?;
    let element_type = part.element_type();
    let is_bytes = matches!(element_type, ElementType::UInt8 | ElementType::Int8);
    if from == to || to.scale <= 0.0 || !is_bytes {
        return None;
    }
    let range = element_type.range()?;
    let gain = from.scale * (1.0 / to.scale);
    Some(Box::new(std::array::from_fn(|byte| {
        let value = if element_type == ElementType::Int8 {
            f32::from(byte as i8)
        } else {
            byte as f32
        };
        let centred = (value * gain + -(from.zero_point as f32) * gain).round() as i32;
        centred
            .saturating_add(to.zero_point)
            .clamp(*range.start(), *range.end()) as u8
    })))
}
