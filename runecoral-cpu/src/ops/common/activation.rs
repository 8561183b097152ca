//! The activation that many operators apply to their result.

use runecoral_kernels::{float, quantized::Output};
use runecoral_model::options::{FromOption, OptionValue};

use crate::{
    error::OpResult,
    operator::{Node, Operand},
};

/// The schema's `ActivationFunctionType`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activation {
    None,
    Relu,
    ReluN1To1,
    Relu6,
    Tanh,
    SignBit,
}

impl FromOption for Activation {
    fn from_option(value: &OptionValue) -> Option<Activation> {
        use Activation::*;
        [None, Relu, ReluN1To1, Relu6, Tanh, SignBit]
            .get(usize::from_option(value)?)
            .copied()
    }
}

impl Activation {
    pub const OPTION: &str = "fused_activation_function";

    pub fn of(node: &Node) -> OpResult<Activation> {
        node.option(Activation::OPTION)
    }

    /// The least and greatest result, for the activations that only clamp.
    pub fn bounds(self) -> OpResult<(f32, f32)> {
        match self {
            Activation::None => Ok((f32::NEG_INFINITY, f32::INFINITY)),
            Activation::Relu => Ok((0.0, f32::INFINITY)),
            Activation::ReluN1To1 => Ok((-1.0, 1.0)),
            Activation::Relu6 => Ok((0.0, 6.0)),
            other => Err(unsupported!("the fused activation {other:?}")),
        }
    }

    /// How the float kernels apply it.
    pub fn for_floats(self) -> OpResult<float::Activation> {
        let (min, max) = self.bounds()?;
        Ok(if self == Activation::None {
            float::Activation::Identity
        } else {
            float::Activation::Clamp { min, max }
        })
    }

    /// The least and greatest value of a quantized `output`, within its type. The first is never
    /// above the second.
    #[inline(never)]
    pub fn quantized_bounds(self, output: Operand) -> OpResult<(i32, i32)> {
        let (low, high) = self.bounds()?;
        let quantization = output.quantized()?;
        let range = output
            .element_type()
            .range()
            .ok_or_else(|| unsupported!("the type of {output}"))?;
        let quantize = |bound| {
            quantization
                .quantize::<i32>(bound)
                .clamp(*range.start(), *range.end())
        };
        Ok((quantize(low), quantize(high)))
    }

    /// How the 8-bit kernels store `output`.
    pub fn bytes_output(self, output: Operand) -> OpResult<Output> {
        let (min, max) = self.quantized_bounds(output)?;
        Ok(Output {
            ty: output.quantized_type()?,
            min,
            max,
        })
    }
}
