//! Rectifiers and their relatives.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use runecoral_kernels::{
    Multiplier,
    float::{
        Activation,
        functions::{self, clamp},
    },
    shift_right_rounded,
};
use runecoral_model::tensor::ElementType;

use super::functions::{Tabulated, real_function};
use crate::{
    elementwise::Elementwise,
    error::OpResult,
    operator::{Fusable, Kernel, Node},
    ops::common::maps::{
        Encoder, broadcast, code_binary, code_unary, float_binary, float_unary, scales, wide_scales,
    },
};

pub(super) fn relu(node: &mut Node) -> OpResult<Kernel> {
    limit(node, 0.0, f32::INFINITY)
}

pub(super) fn relu6(node: &mut Node) -> OpResult<Kernel> {
    limit(node, 0.0, 6.0)
}

pub(super) fn relu_0_to_1(node: &mut Node) -> OpResult<Kernel> {
    limit(node, 0.0, 1.0)
}

pub(super) fn relu_n1_to_1(node: &mut Node) -> OpResult<Kernel> {
    limit(node, -1.0, 1.0)
}

/// A function of floats that a layer before it can apply as `activation`.
fn fusable(
    node: &mut Node,
    activation: Activation,
    function: impl Fn(f32) -> f32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    Ok(float_unary(node, function)?.fusable_as(Some(Fusable::Activation(activation))))
}

fn limit(node: &mut Node, low: f32, high: f32) -> OpResult<Kernel> {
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
    let (factor, [low, high]) = (
        Multiplier::new(input / output),
        [low, high].map(|bound| (bound / output as f32).round() as i32),
    );
    code_unary(node, Encoder::of(node.output(0)?)?, move |x| {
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
    let [above, below] =
        [input / output, input * f64::from(alpha.abs()) / output].map(Multiplier::new);
    let below = Multiplier {
        mantissa: if alpha < 0.0 {
            -below.mantissa
        } else {
            below.mantissa
        },
        ..below
    };
    code_unary(node, Encoder::of(node.output(0)?)?, move |x| {
        if x >= 0 {
            above.apply(x)
        } else {
            below.apply(x)
        }
    })
}

pub(super) fn prelu(node: &mut Node) -> OpResult<Kernel> {
    if !node.input(0)?.is_quantized() {
        let kernel = float_binary(node, |x, slope| if x >= 0.0 { x } else { x * slope })?;
        let [input, slopes] = node.inputs()?;
        let is_by_channel = slopes.rank() <= input.rank()
            && [Some(&1), input.shape().last()].contains(&Some(&slopes.element_count()))
            && slopes
                .shape()
                .last()
                .is_none_or(|&last| last == slopes.element_count());
        let known = (is_by_channel && slopes.is_constant())
            .then(|| slopes.values().ok())
            .flatten();
        let Some(slopes): Option<&[f32]> = known else {
            return Ok(kernel);
        };
        let lease = node.lease(size_of_val(slopes))?;
        let activation = Fusable::Activation(Activation::Leaky(slopes.to_vec()));
        return Ok(kernel.keeping(lease).fusable_as(Some(activation)));
    }
    let (([input, slope], output), encoder) = (wide_scales(node)?, Encoder::of(node.output(0)?)?);
    let [above, below] = [input / output, input * slope / output].map(Multiplier::new);
    let rectify = move |x: i32, slope: i32| {
        let (value, factor) = if x >= 0 {
            (x, above)
        } else {
            (x.wrapping_mul(slope), below)
        };
        factor.apply(value)
    };
    let ([input, slopes], loops) = (node.inputs()?, node.elementwise());
    if input.element_type() != ElementType::Int16 {
        return with_type!(input, T in [u8, i8] => code_binary::<T>(node, loops, encoder, rectify));
    }
    // The reference reads the slopes of a 16-bit input as bytes, whichever of the two types they
    // have.
    slopes
        .of_types(&[ElementType::Int8, ElementType::Int16])
        .and(node.output(0)?.of_type(ElementType::Int16))?;
    let ([left, right], zeros) = (
        broadcast(node)?,
        [
            input.quantized()?.zero_point,
            slopes.quantized()?.zero_point,
        ],
    );
    Ok(Kernel::new(move |run| {
        let (codes, slopes) = (
            left.view(run.inputs.get::<i16>(0)?)?,
            right.view(run.inputs.bytes(1)?)?,
        );
        loops.zip(codes, slopes, run.outputs.get::<i16>(0)?, |x, slope| {
            encoder.encode(rectify(
                i32::from(x) - zeros[0],
                i32::from(slope as i8) - zeros[1],
            ))
        })
    }))
}

pub(super) fn elu(node: &mut Node) -> OpResult<Kernel> {
    let exact = Tabulated::new(|x| if x < 0.0 { x.exp_m1() } else { x });
    real_function(
        node,
        exact,
        #[inline(always)]
        |x| {
            if x < 0.0 {
                functions::exp_minus_one(x)
            } else {
                x
            }
        },
    )
}

pub(super) fn gelu(node: &mut Node) -> OpResult<Kernel> {
    let by_tanh = |x: f32| {
        0.5 * x * (1.0 + (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044_715 * x * x * x)).tanh())
    };
    let by_error_function = |x: f32| 0.5 * x * libm::erfcf(x * -FRAC_1_SQRT_2);
    match node.option("approximate")? {
        true => real_function(node, Tabulated::new(by_tanh), functions::gelu_by_tanh),
        false => real_function(node, Tabulated::new(by_error_function), functions::gelu),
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
    code_unary(node, Encoder::of(node.output(0)?)?, move |x| {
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
