//! Joining tensors along an axis.

use itertools::Itertools;
use runecoral_kernels::scratch;
use runecoral_model::tensor::ElementType;

use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{axis, copy_rows, element_size},
};

/// Bytes of the output that all parts fill in turn, while they are in the nearest cache.
const BAND_BYTES: usize = 16 << 10;
/// Bytes below which waking other threads costs more than it saves.
const PARALLEL_THRESHOLD: usize = 64 << 10;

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
    let size = element_size(parts[0])?;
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
    let stride = size.saturating_mul(shape[axis..].iter().product());
    let band_rows = (BAND_BYTES / stride.max(1)).clamp(1, rows.max(1));
    let is_parallel = rows.saturating_mul(stride) >= PARALLEL_THRESHOLD;
    let rescaled = parts
        .iter()
        .zip(&tables)
        .filter(|(_, table)| table.is_some());
    let widest = rescaled
        .map(|(part, _)| part.element_count() / rows.max(1))
        .max();
    let scratch = scratch::bytes::<u8>(widest.unwrap_or(0) * band_rows);
    let kernel = Kernel::new(move |run| {
        let inputs = run.inputs;
        // Threads have no way to report a missing input.
        for index in 0..tables.len() {
            inputs.bytes(index)?;
        }
        let join = |(band, output): (usize, &mut [u8]), scratch: &mut [u8]| {
            let count = output.len() / stride;
            let mut start = 0;
            for (index, table) in tables.iter().enumerate() {
                let whole = inputs.bytes(index).unwrap_or_default();
                let width = whole.len() / rows;
                let mut part = &whole[band * band_rows * width..][..count * width];
                if let Some(table) = table {
                    runecoral_kernels::look_up(cpu, table, part, scratch);
                    part = &scratch[..part.len()];
                }
                copy_rows(count, width, (part, width), (&mut output[start..], stride));
                start += width;
            }
        };
        let bands = run
            .outputs
            .bytes(0)?
            .chunks_mut(band_rows * stride)
            .enumerate();
        if is_parallel {
            run.threads.for_each(bands, run.scratch, join);
        } else {
            bands.for_each(|band| join(band, run.scratch));
        }
        Ok(())
    });
    Ok(kernel.with_scratch(scratch.saturating_mul(node.threads())))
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
