//! Elementary functions of each element.

use runecoral_kernels::{
    Multiplier,
    fixed::{Interpolated, inverse_square_root},
    float::functions,
};
use runecoral_model::tensor::ElementType::*;

use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::maps::{
        Encoder, binary, byte_table, code_unary, float_binary, float_unary, scales, unary,
        wide_scales,
    },
};

/// A function as quantized tensors see it.
#[derive(Clone, Copy)]
pub(super) struct Tabulated {
    function: fn(f32) -> f32,
    /// For a function of positive numbers: whether all others give the highest code, not the
    /// lowest.
    pole_is_high: Option<bool>,
}

impl Tabulated {
    pub fn new(function: fn(f32) -> f32) -> Tabulated {
        Tabulated {
            function,
            pole_is_high: None,
        }
    }

    fn kernel(self, node: &mut Node) -> OpResult<Kernel> {
        let (input, output) = (node.input(0)?.quantized()?, node.output(0)?.quantized()?);
        let range = node
            .output(0)?
            .element_type()
            .range()
            .ok_or_else(|| unsupported!("this type of output"))?;
        let [lowest, highest] = [range.start(), range.end()].map(|&code| output.dequantize(code));
        let function = |x: f32| match self.pole_is_high {
            Some(is_high) if x <= 0.0 => {
                if is_high {
                    highest
                } else {
                    lowest
                }
            }
            _ => (self.function)(x),
        };
        if node.input(0)?.element_type() == Int16 {
            let span = [i16::MIN, i16::MAX].map(|code| input.dequantize(code));
            let table = Interpolated::new(function, span, 65536.0 / (highest - lowest));
            return unary(node, node.elementwise(), move |code| table.at(code));
        }
        let encoder = Encoder::of(node.output(0)?)?;
        byte_table(node, &|code| {
            encoder.encode(
                (function(input.scale * (code - input.zero_point) as f32) * (1.0 / output.scale))
                    .round() as i32,
            )
        })
    }
}

/// A function that is a table for quantized tensors, and `fast` for floats.
pub(super) fn real_function(
    node: &mut Node,
    exact: Tabulated,
    fast: impl Fn(f32) -> f32 + Send + Copy + 'static,
) -> OpResult<Kernel> {
    if node.input(0)?.is_quantized() {
        exact.kernel(node)
    } else {
        float_unary(node, fast)
    }
}

pub(super) fn exp(node: &mut Node) -> OpResult<Kernel> {
    real_function(node, Tabulated::new(f32::exp), functions::exp)
}

pub(super) fn log(node: &mut Node) -> OpResult<Kernel> {
    real_function(
        node,
        Tabulated {
            function: f32::ln,
            pole_is_high: Some(false),
        },
        f32::ln,
    )
}

pub(super) fn rsqrt(node: &mut Node) -> OpResult<Kernel> {
    /// Fraction bits of the root, before it is rescaled.
    const BITS: i32 = 20;
    if !matches!(node.input(0)?.element_type(), UInt8 | Int8) {
        return real_function(
            node,
            Tabulated {
                function: |x| 1.0 / x.sqrt(),
                pole_is_high: Some(true),
            },
            |x| 1.0 / x.sqrt(),
        );
    }
    let ([input], output) = scales(node)?;
    let factor = Multiplier::new(1.0 / f64::from(input.sqrt() * output));
    code_unary(node, Encoder::of(node.output(0)?)?, move |x| {
        let root = inverse_square_root(x);
        let root = Multiplier {
            exponent: root.exponent + BITS,
            ..root
        }
        .apply(1);
        if x <= 0 {
            i32::MAX
        } else {
            Multiplier {
                exponent: factor.exponent - BITS,
                ..factor
            }
            .apply(root)
        }
    })
}

pub(super) fn sqrt(node: &mut Node) -> OpResult<Kernel> {
    if !node.input(0)?.is_quantized() {
        return float_unary(node, f32::sqrt);
    }
    let ([input], output) = scales(node)?;
    code_unary(node, Encoder::of(node.output(0)?)?, move |x| {
        ((input * x as f32).sqrt() / output) as i32
    })
}

pub(super) fn abs(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    match input.element_type() {
        _ if input.is_quantized() => {
            let ([input], output) = wide_scales(node)?;
            let factor = Multiplier::new(input / output);
            code_unary(node, Encoder::of(node.output(0)?)?, move |x| {
                factor.apply(x.abs())
            })
        }
        Float32 | Float16 | BFloat16 => float_unary(node, f32::abs),
        _ => with_type!(input, T in [i16, i32, i64] => unary(node, Plain, T::wrapping_abs)),
    }
}

/// As in the reference, quantized codes are negated as they are.
pub(super) fn neg(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        Float32 | Float16 | BFloat16 => float_unary(node, |x| -x),
        _ => {
            with_type!(node.input(0)?, T in [i8, i16, i32, i64] => unary(node, Plain, T::wrapping_neg))
        }
    }
}

pub(super) fn square(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        Int32 => unary(node, Plain, |x: i32| x.wrapping_mul(x)),
        _ => float_unary(node, |x| x * x),
    }
}

pub(super) fn sign(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        Int32 => unary(node, Plain, i32::signum),
        Float64 => unary(
            node,
            Plain,
            |x: f64| if x == 0.0 { 0.0 } else { x.signum() },
        ),
        _ => float_unary(node, |x| if x == 0.0 { 0.0 } else { x.signum() }),
    }
}

macro_rules! of_floats {
    ($($name:ident: $function:expr),*) => {$(
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            float_unary(node, $function)
        }
    )*};
}

of_floats!(sin: f32::sin, cos: f32::cos, floor: f32::floor, ceil: f32::ceil, round: f32::round_ties_even);

pub(super) fn atan2(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        Float64 => binary(node, Plain, f64::atan2),
        _ => float_binary(node, f32::atan2),
    }
}

pub(super) fn pow(node: &mut Node) -> OpResult<Kernel> {
    let exponent = node.input(1)?;
    match exponent.element_type() {
        Int32 => Ok(binary(node, Plain, |base: i32, exponent: i32| {
            base.wrapping_pow(exponent as u32)
        })?
        .checking(|inputs| {
            let exponent = inputs.operand(1)?;
            ensure!(
                exponent.integers()?.all(|value| value >= 0),
                "{exponent} holds a negative exponent of an integer"
            );
            Ok(())
        })),
        Float32 if exponent.is_constant() && exponent.values::<f32>()? == [2.0] => {
            float_binary(node, |x, _| x * x)
        }
        Float32 if exponent.is_constant() && exponent.values::<f32>()? == [3.0] => {
            float_binary(node, |x, _| x * x * x)
        }
        _ => float_binary(node, f32::powf),
    }
}
