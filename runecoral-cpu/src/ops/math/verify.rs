//! The comparison that the converter's quantization debugger puts after each layer.

use half::f16;
use itertools::izip;
use runecoral_model::{
    options::Options,
    tensor::{
        Element,
        ElementType::{Float16, Float32},
        Quantization,
    },
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
};

/// How far each quantized value is from the float that it stands in for.
pub(super) fn numeric_verify(node: &mut Node) -> OpResult<Kernel> {
    let options = Options::from_flexbuffer(node.custom_options())?;
    let [input, reference] = node.inputs()?;
    ensure!(
        input.element_count() == reference.element_count(),
        "{input} and {reference} differ in size"
    );
    node.output_like(reference.of_type(Float32)?, input.shape())?;
    let Quantization { scale, zero_point } = match input.element_type() {
        Float16 => Quantization {
            scale: 1.0,
            zero_point: 0,
        },
        _ => input.quantized()?,
    };
    // The tolerance counts steps. LiteRT takes a very small one as a request for statistics alone.
    let tolerance = options.get_or("tolerance", 0.0f32)?;
    let limit = if options.get_or("log_if_failed", false)? && tolerance >= 0.1 {
        tolerance * scale
    } else {
        f32::INFINITY
    };
    let read = with_type!(input, T in [u8, i8, i16, f16] => {
        Ok(read::<T> as fn(&[u8]) -> f32)
    })?;
    Ok(Kernel::new(move |run| {
        let input = run.inputs.operand(0)?;
        let values = input.bytes()?.chunks_exact(input.element_type().size());
        let reference = run.inputs.get::<f32>(1)?;
        for (error, value, real) in izip!(run.outputs.get::<f32>(0)?, values, reference) {
            *error = scale * (read(value) - zero_point as f32) - real;
            if error.abs() > limit {
                return Err(invalid!(
                    "{input} misses {real} by {error}, which is more than its tolerance of {limit}"
                ));
            }
        }
        Ok(())
    }))
}

fn read<T: Element>(bytes: &[u8]) -> f32 {
    bytemuck::pod_read_unaligned::<T>(bytes).convert()
}
