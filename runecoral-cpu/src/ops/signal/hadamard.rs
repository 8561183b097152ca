//! The rotation that AI Edge Quantizer puts before quantized weights, to spread their outliers.

use runecoral_model::{options::Options, tensor::ElementType::Float32};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

/// The orthonormal Walsh-Hadamard transform of each block along the last axis.
pub(super) fn rotate(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?.of_type(Float32)?;
    let size: usize = Options::from_flexbuffer(node.custom_options())?.get("hadamard_size")?;
    let fits = size.is_power_of_two() && input.shape().last().is_some_and(|last| last % size == 0);
    ensure!(
        fits,
        "its hadamard_size, {size}, should be a power of two that divides the last size of {input}"
    );
    node.output_like(input, input.shape())?;
    let gain = 1.0 / (size as f32).sqrt();
    Ok(Kernel::new(move |run| {
        run.outputs.set_bytes(0, run.inputs.bytes(0)?)?;
        let values = run.outputs.get::<f32>(0)?;
        for half in (0..size.ilog2()).map(|level| 1 << level) {
            for block in values.chunks_exact_mut(2 * half) {
                let (first, second) = block.split_at_mut(half);
                for (a, b) in first.iter_mut().zip(second) {
                    let sum = *a + *b;
                    *b = *a - *b;
                    *a = sum;
                }
            }
        }
        for value in values.iter_mut() {
            *value *= gain;
        }
        Ok(())
    }))
}
