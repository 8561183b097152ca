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

/// How far each code is from the float that it stands in for.
pub(super) fn numeric_verify(node: &mut Node) -> OpResult<Kernel> {
    let (options, [coded, reference]) = (
        Options::from_flexbuffer(node.custom_options())?,
        node.inputs()?,
    );
    ensure!(
        coded.element_count() == reference.element_count(),
        "{coded} and {reference} differ in size"
    );
    node.output_like(reference.of_type(Float32)?, coded.shape())?;
    let Quantization { scale, zero_point } = match coded.element_type() {
        Float16 => Quantization {
            scale: 1.0,
            zero_point: 0,
        },
        _ => coded.quantized()?,
    };
    // The tolerance counts steps. LiteRT takes a very small one as a request for statistics alone.
    let tolerance = options.get_or("tolerance", 0.0f32)?;
    let limit = if options.get_or("log_if_failed", false)? && tolerance >= 0.1 {
        tolerance * scale
    } else {
        f32::INFINITY
    };
    with_type!(coded, T in [u8, i8, i16, f16] => Ok(Kernel::new(move |run| {
        let coded = run.inputs.operand(0)?;
        for (error, code, real) in izip!(run.outputs.get::<f32>(0)?, coded.values::<T>()?, run.inputs.get::<f32>(1)?) {
            *error = scale * (code.convert::<f32>() - zero_point as f32) - real;
            if error.abs() > limit {
                return Err(invalid!("{coded} misses {real} by {error}, which is more than its tolerance of {limit}"));
            }
        }
        Ok(())
    })))
}
