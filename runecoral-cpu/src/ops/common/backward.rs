//! What the backward rules of several families need.

use runecoral_model::tensor::ElementType::{Int32, Int64};

use super::Activation;
use crate::{
    error::OpResult,
    operator::{Backward, Operand, Value},
};

/// The gradient of the first output, where that lies strictly between two bounds, and else zero.
#[inline(never)]
fn gradient_within<'a>(call: &'a Backward, low: f32, high: f32) -> Value<'a> {
    if low == f32::NEG_INFINITY && high == f32::INFINITY {
        return call.gradient(0);
    }
    call.gradient(0)
        .zip_slices(call.output(0), &|results, gradients, outputs| {
            for ((result, &gradient), &output) in results.iter_mut().zip(gradients).zip(outputs) {
                let is_within = (low < output) & (output < high);
                *result = if is_within { gradient } else { 0.0 };
            }
        })
}

/// The gradient before the fused activation. A quantized output also clamps to its range, which is
/// all that converters leave of many an activation.
#[inline(never)]
pub(crate) fn gradient_before_activation<'a>(call: &'a Backward) -> OpResult<Value<'a>> {
    let node = call.node();
    let activation = node
        .options()
        .get_or(Activation::OPTION, Activation::None)?;
    let output = node.output(0)?;
    let (low, high) = match output.quantization() {
        Some(quantization) => {
            let (low, high) = activation.quantized_bounds(output)?;
            let margin = quantization.scale / 2.0;
            (
                quantization.dequantize(low) + margin,
                quantization.dequantize(high) - margin,
            )
        }
        None => activation.bounds()?,
    };
    Ok(gradient_within(call, low, high))
}

/// The rule of an operator that keeps the values of its first input, in their order.
pub(crate) fn unchanged(call: &Backward) -> OpResult {
    call.give(0, || call.gradient(0));
    Ok(())
}

/// The rule of an operator whose results do not change with a small change of its inputs.
pub(crate) fn flat(_: &Backward) -> OpResult {
    Ok(())
}

/// The rule of any operator that only copies elements, and fills the rest with zeros. It runs the
/// operator again on the numbers of the elements, which tells where each result came from.
pub(crate) fn moved(call: &Backward) -> OpResult {
    let node = call.node();
    let output_type = node.output(0)?.element_type();
    let is_data = |input: &Operand| {
        let is_index = matches!(input.element_type(), Int32 | Int64);
        input.is_real() && (!is_index || input.element_type() == output_type)
    };
    let mut inputs = Vec::new();
    let mut firsts = Vec::new();
    // Number 0 is for the zeros.
    let mut total = 1;
    for index in 0..node.input_count() {
        firsts.push(total);
        let Some(data) = node.optional_input(index).filter(is_data) else {
            inputs.push(call.input_slot(index));
            continue;
        };
        inputs.push(Some(call.tape.filled(
            Int32,
            data.shape(),
            &mut |bytes| {
                for (word, number) in bytes.as_chunks_mut().0.iter_mut().zip(total..) {
                    *word = (number as i32).to_ne_bytes();
                }
            },
        )?));
        total = node.check_shape(&[total + data.element_count()])?;
    }
    let name = &node.definition.operator;
    let count = node.output_count();
    let origins = call
        .tape
        .apply(name, &inputs, node.options().clone(), Int32, count)?;

    let _lease = node.lease(total.saturating_mul(size_of::<f32>()))?;
    let mut sums = vec![0.0; total];
    for (index, &slot) in origins.iter().enumerate() {
        let origins = call.tape.tensor(slot);
        let origins = origins.data.as_deref().unwrap_or_default().as_chunks().0;
        for (&origin, term) in origins.iter().zip(&*call.gradient(index).floats()?) {
            sums[i32::from_ne_bytes(origin) as usize] += term;
        }
    }
    for (index, &first) in firsts.iter().enumerate() {
        if node.optional_input(index).as_ref().is_some_and(is_data) {
            call.give(index, || {
                call.computed(call.input_shape(index), &mut |gradient| {
                    gradient.copy_from_slice(&sums[first..][..gradient.len()]);
                })
            });
        }
    }
    Ok(())
}
