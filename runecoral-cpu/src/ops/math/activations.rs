//! Rectifiers and their relatives.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use runecoral_kernels::{
    Multiplier,
    float::{
        Activation,
        functions::{Function, clamp},
    },
    shift_right_rounded,
};
use runecoral_model::tensor::ElementType;

use super::functions::{Tabulated, real_function};
use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Fusable, Kernel, Node, Operand},
    ops::common::{
        OutputRange, binary_on_bytes, float_binary, float_unary, quantized_table, quantized_unary,
        scales, wide_scales,
    },
};

pub(super) fn relu(node: &mut Node) -> OpResult<Kernel> {
    clamp_to(node, 0.0, f32::INFINITY)
}

pub(super) fn relu6(node: &mut Node) -> OpResult<Kernel> {
    clamp_to(node, 0.0, 6.0)
}

pub(super) fn relu_0_to_1(node: &mut Node) -> OpResult<Kernel> {
    clamp_to(node, 0.0, 1.0)
}

pub(super) fn relu_n1_to_1(node: &mut Node) -> OpResult<Kernel> {
    clamp_to(node, -1.0, 1.0)
}

/// A function of floats that a layer before it can apply as `activation`.
fn fusable(
    node: &mut Node,
    activation: Activation,
    function: impl Fn(f32) -> f32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    Ok(float_unary(node, function)?.fusable_as(Some(Fusable::Activation(activation))))
}

fn clamp_to(node: &mut Node, low: f32, high: f32) -> OpResult<Kernel> {
    if !node.input(0)?.is_quantized() {
        return fusable(
            node,
            Activation::Clamp {
                min: low,
                max: high,
            },
            move |x| clamp(x, low, high),
        );
    }
    let ([input], output) = wide_scales(node)?;
    let factor = Multiplier::new(input / output);
    let [low, high] = [low, high].map(|bound| (bound / output as f32).round() as i32);
    quantized_unary(node, node.elementwise(), move |x| {
        clamp(factor.apply(x), low, high)
    })
}

pub(super) fn leaky_relu(node: &mut Node) -> OpResult<Kernel> {
    let alpha: f32 = node.option("alpha")?;
    if !node.input(0)?.is_quantized() {
        return fusable(node, Activation::Leaky(vec![alpha]), move |x| {
            if x > 0.0 { x } else { x * alpha }
        });
    }
    let ([input], output) = wide_scales(node)?;
    let above = Multiplier::new(input / output);
    let mut below = Multiplier::new(input * f64::from(alpha.abs()) / output);
    if alpha < 0.0 {
        below.mantissa = -below.mantissa;
    }
    quantized_unary(node, node.elementwise(), move |x| {
        if x >= 0 {
            above.apply(x)
        } else {
            below.apply(x)
        }
    })
}

pub(super) fn prelu(node: &mut Node) -> OpResult<Kernel> {
    if node.input(0)?.is_quantized() {
        return quantized_prelu(node);
    }
    let kernel = float_binary(node, |x, slope| if x >= 0.0 { x } else { x * slope })?;
    let [input, slopes] = node.inputs()?;
    let Some(slopes) = constant_channel_slopes(input, slopes) else {
        return Ok(kernel);
    };
    let lease = node.lease(size_of_val(slopes))?;
    let activation = Fusable::Activation(Activation::Leaky(slopes.to_vec()));
    Ok(kernel.keeping(lease).fusable_as(Some(activation)))
}

/// The slopes, if they are constant and there is one for all channels or one for each.
fn constant_channel_slopes<'a>(input: Operand, slopes: Operand<'a>) -> Option<&'a [f32]> {
    let count = slopes.element_count();
    let is_along_last_axis = slopes.shape().last().is_none_or(|&last| last == count);
    let fits_channels = count == 1 || input.shape().last() == Some(&count);
    let is_by_channel = slopes.rank() <= input.rank() && is_along_last_axis && fits_channels;
    if is_by_channel && slopes.is_constant() {
        slopes.values().ok()
    } else {
        None
    }
}

fn quantized_prelu(node: &mut Node) -> OpResult<Kernel> {
    let ([input, slope], output) = wide_scales(node)?;
    let output_range = OutputRange::of(node)?;
    let above = Multiplier::new(input / output);
    let below = Multiplier::new(input * slope / output);
    let rectify = move |x: i32, slope: i32| {
        let (value, factor) = if x >= 0 {
            (x, above)
        } else {
            (x.wrapping_mul(slope), below)
        };
        factor.apply(value)
    };
    let [input, slopes] = node.inputs()?;
    let input_zero = input.quantized()?.zero_point;
    let slope_zero = slopes.quantized()?.zero_point;
    let element_type = input.element_type();
    if element_type == ElementType::Int16 {
        // The reference reads the slopes of a 16-bit input as bytes, whichever of the two types
        // they have.
        slopes.of_types(&[ElementType::Int8, ElementType::Int16])?;
        let types = [element_type, slopes.element_type(), element_type];
        return binary_on_bytes(node, types, Plain, move |x: i16, slope: i8| {
            output_range.apply::<i16>(rectify(
                i32::from(x) - input_zero,
                i32::from(slope) - slope_zero,
            ))
        });
    }
    let sign_flip = if element_type == ElementType::Int8 {
        0x80
    } else {
        0
    };
    let centred = move |byte: u8, zero_point: i32| {
        i32::from(byte ^ sign_flip) - (zero_point + i32::from(sign_flip))
    };
    binary_on_bytes(
        node,
        [element_type; 3],
        node.elementwise(),
        #[inline(always)]
        move |x, slope| {
            output_range.apply::<u8>(rectify(centred(x, input_zero), centred(slope, slope_zero)))
        },
    )
}

pub(super) fn elu(node: &mut Node) -> OpResult<Kernel> {
    let exact = Tabulated::new(|x| if x < 0.0 { x.exp_m1() } else { x });
    real_function(node, exact, Function::Elu)
}

pub(super) fn gelu(node: &mut Node) -> OpResult<Kernel> {
    let by_tanh = |x: f32| {
        0.5 * x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044_715 * x * x * x)).tanh())
    };
    let by_error_function = |x: f32| 0.5 * x * libm::erfcf(x * -FRAC_1_SQRT_2);
    if node.option("approximate")? {
        real_function(node, Tabulated::new(by_tanh), Function::GeluByTanh)
    } else {
        real_function(node, Tabulated::new(by_error_function), Function::Gelu)
    }
}

pub(super) fn hard_swish(node: &mut Node) -> OpResult<Kernel> {
    if !node.input(0)?.is_quantized() {
        return fusable(node, Activation::HardSwish, |x| {
            x * clamp(x + 3.0, 0.0, 6.0) * (1.0 / 6.0)
        });
    }
    node.input(0)?
        .of_types(&[ElementType::UInt8, ElementType::Int8])?;
    let ([input], output) = scales(node)?;
    // All of it is 16-bit fixed point, in which the gate runs from -1 at an input of -3 to 1 at an
    // input of 3.
    let [to_output, to_gate] =
        [output, 3.0 / 32768.0].map(|scale| Multiplier::new((input / 128.0 / scale).into()));
    ensure!(
        to_output.exponent <= 0,
        "the scale of its output is too fine for that of its input"
    );
    let saturate = |value: i64| value.clamp(-32768, 32767) as i32;
    let times = move |a: i32, factor: Multiplier| {
        let mantissa = saturate((i64::from(factor.mantissa) + (1 << 15)) >> 16);
        saturate((i64::from(a) * i64::from(mantissa) + (1 << 14)) >> 15)
    };
    quantized_table(node, &|x| {
        let fine = x << 7;
        let gate = match to_gate.exponent {
            left @ 1.. => {
                saturate(2 * i64::from(times(saturate(i64::from(fine) << (left - 1)), to_gate)))
            }
            right => shift_right_rounded(times(fine, to_gate), right.unsigned_abs()),
        };
        let gated = ((gate + (1 << 15)) >> 1) * times(fine, to_output) / (1 << 15);
        shift_right_rounded(gated, to_output.exponent.unsigned_abs())
    })
}
