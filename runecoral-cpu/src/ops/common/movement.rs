//! Kernels that move elements without looking at them, and so work on every type.

use std::borrow::Cow;

use runecoral_model::tensor::ElementType;

use super::strided_copy::StridedCopy;
use crate::{
    elementwise::Layout,
    error::OpResult,
    operator::{Inputs, Kernel, Node, Operand},
};

/// The bytes of the element that stands for zero.
pub(crate) fn zero_of(operand: Operand) -> OpResult<Cow<'static, [u8]>> {
    let size = element_size(operand)?;
    let zero_point = operand.quantization().map_or(0, |own| own.zero_point);
    Ok(match size {
        1 => vec![zero_point as u8].into(),
        2 => (zero_point as i16).to_ne_bytes().to_vec().into(),
        _ => [0; 16][..size].into(),
    })
}

/// The size of an operand's elements, which may not be strings.
#[inline(never)]
pub(crate) fn element_size(operand: Operand) -> OpResult<usize> {
    match operand.element_type().size() {
        0 => Err(unsupported!("the type of {operand}")),
        size => Ok(size),
    }
}

/// Takes the inputs, the size of an element, the source and the output.
type CopyElements = Box<dyn Fn(Inputs, usize, &[u8], &mut [u8]) -> OpResult + Send>;

/// A kernel whose only output has `shape` and takes its elements from the input `source`, by
/// `copy(inputs, element size, source, output)`. Strings are copied by way of their numbers.
pub(crate) fn copy_kernel(
    node: &mut Node,
    source: usize,
    shape: &[usize],
    copy: impl Fn(Inputs, usize, &[u8], &mut [u8]) -> OpResult + Send + 'static,
) -> OpResult<Kernel> {
    boxed_copy_kernel(node, source, shape, Box::new(copy))
}

#[inline(never)]
fn boxed_copy_kernel(
    node: &mut Node,
    source: usize,
    shape: &[usize],
    copy: CopyElements,
) -> OpResult<Kernel> {
    let input = node.input(source)?;
    node.output_like(input, shape)?;
    if input.element_type() != ElementType::String {
        let size = element_size(input)?;
        return Ok(Kernel::new(move |run| {
            copy(
                run.inputs,
                size,
                run.inputs.bytes(source)?,
                run.outputs.bytes(0)?,
            )
        }));
    }
    let before = input.element_count();
    let after = shape.iter().product::<usize>();
    let kernel = Kernel::new(move |run| {
        let (numbers, moved) = run.scratch.split_at_mut(4 * before);
        for (bytes, number) in numbers.as_chunks_mut().0.iter_mut().zip(0u32..) {
            *bytes = number.to_ne_bytes();
        }
        copy(run.inputs, 4, numbers, moved)?;
        let strings = run.inputs.operand(source)?.strings()?;
        let string = |&number: &[u8; 4]| {
            strings
                .get(u32::from_ne_bytes(number) as usize)
                .unwrap_or_default()
        };
        run.outputs
            .set_strings(0, moved.as_chunks().0.iter().map(string))
    });
    Ok(kernel.with_scratch((before + after).saturating_mul(4)))
}

/// A kernel whose only output has `shape` and the elements of the input `source` in `layout`.
pub(crate) fn layout_kernel(
    node: &mut Node,
    source: usize,
    layout: Layout,
    shape: &[usize],
) -> OpResult<Kernel> {
    let input = node.input(source)?;
    let is_run = layout.strides() == Layout::contiguous(layout.shape())?.strides()
        && !layout.shape().contains(&0);
    let is_whole = shape.iter().product::<usize>() == input.element_count();
    if source == 0 && is_run && is_whole {
        node.output_like(input, shape)?;
        return Ok(Kernel::identity());
    }
    if is_run && let Ok(size) = element_size(input) {
        node.output_like(input, shape)?;
        layout.check_extent(input.element_count())?;
        return Ok(Kernel::parts(source, layout.part(0, 0) * size));
    }
    let copy = StridedCopy::gather(layout)?;
    copy_kernel(node, source, shape, move |_, size, from, to| {
        copy.run(size, from, to)
    })
}
