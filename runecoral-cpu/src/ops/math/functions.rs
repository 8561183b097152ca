//! Elementary functions of each element.

use runecoral_kernels::{
    Multiplier,
    fixed::{Interpolated, inverse_square_root},
    float::functions::Function,
};
use runecoral_model::tensor::ElementType::*;

use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{
        binary, broadcast, float_binary_with, float_unary, float_unary_kernel, float_unary_with,
        quantized_table, quantized_unary, scales, typed, typed_mut, unary, wide_scales,
    },
};

/// A function as quantized tensors see it.
#[derive(Clone, Copy)]
pub(super) struct Tabulated {
    function: fn(f32) -> f32,
    domain: Domain,
}

#[derive(Clone, Copy)]
enum Domain {
    All,
    /// Only positive numbers. All others give the lowest quantized value.
    PositiveElseLowest,
    /// Only positive numbers. All others give the highest.
    PositiveElseHighest,
}

impl Tabulated {
    pub fn new(function: fn(f32) -> f32) -> Tabulated {
        Tabulated {
            function,
            domain: Domain::All,
        }
    }

    #[inline(never)]
    fn kernel(self, node: &mut Node) -> OpResult<Kernel> {
        let input = node.input(0)?.quantized()?;
        let output = node.output(0)?.quantized()?;
        let range = node
            .output(0)?
            .element_type()
            .range()
            .ok_or_else(|| unsupported!("this type of output"))?;
        let [lowest, highest] = [range.start(), range.end()].map(|&value| output.dequantize(value));
        let function = |x: f32| match self.domain {
            Domain::PositiveElseLowest if x <= 0.0 => lowest,
            Domain::PositiveElseHighest if x <= 0.0 => highest,
            _ => (self.function)(x),
        };
        if node.input(0)?.element_type() == Int16 {
            let span = [i16::MIN, i16::MAX].map(|value| input.dequantize(value));
            let table = Interpolated::new(function, span, 65536.0 / (highest - lowest));
            return unary(node, node.elementwise(), move |value| table.at(value));
        }
        quantized_table(node, &|x| {
            (function(input.scale * x as f32) * (1.0 / output.scale)).round() as i32
        })
    }
}

/// A function that is a table for quantized tensors, and `fast` for floats.
pub(super) fn real_function(node: &mut Node, exact: Tabulated, fast: Function) -> OpResult<Kernel> {
    if node.input(0)?.is_quantized() {
        return exact.kernel(node);
    }
    let cpu = node.cpu();
    let map = move |input: &[u8], output: &mut [u8]| fast.map(cpu, typed(input), typed_mut(output));
    float_unary_kernel(node, Box::new(map))
}

pub(super) fn exp(node: &mut Node) -> OpResult<Kernel> {
    real_function(node, Tabulated::new(f32::exp), Function::Exp)
}

pub(super) fn log(node: &mut Node) -> OpResult<Kernel> {
    if !node.input(0)?.is_quantized() {
        return float_unary_with(node, Plain, f32::ln);
    }
    let exact = Tabulated {
        function: f32::ln,
        domain: Domain::PositiveElseLowest,
    };
    exact.kernel(node)
}

pub(super) fn rsqrt(node: &mut Node) -> OpResult<Kernel> {
    /// Fraction bits of the root, before it is rescaled.
    const BITS: i32 = 20;
    if !node.input(0)?.is_quantized() {
        return float_unary(node, |x| 1.0 / x.sqrt());
    }
    if !matches!(node.input(0)?.element_type(), UInt8 | Int8) {
        let exact = Tabulated {
            function: |x| 1.0 / x.sqrt(),
            domain: Domain::PositiveElseHighest,
        };
        return exact.kernel(node);
    }
    let ([input], output) = scales(node)?;
    let mut factor = Multiplier::new(1.0 / f64::from(input.sqrt() * output));
    factor.exponent -= BITS;
    quantized_table(node, &|x| {
        if x <= 0 {
            return i32::MAX;
        }
        let mut root = inverse_square_root(x);
        root.exponent += BITS;
        factor.apply(root.apply(1))
    })
}

pub(super) fn sqrt(node: &mut Node) -> OpResult<Kernel> {
    if !node.input(0)?.is_quantized() {
        return float_unary(node, f32::sqrt);
    }
    let ([input], output) = scales(node)?;
    quantized_unary(node, Plain, move |x| {
        ((input * x as f32).sqrt() / output) as i32
    })
}

pub(super) fn abs(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    match input.element_type() {
        _ if input.is_quantized() => {
            let ([input], output) = wide_scales(node)?;
            let factor = Multiplier::new(input / output);
            quantized_unary(node, Plain, move |x| factor.apply(x.abs()))
        }
        Float32 | Float16 | BFloat16 => float_unary(node, f32::abs),
        _ => with_type!(input, T in [i16, i32, i64] => unary(node, Plain, T::wrapping_abs)),
    }
}

/// As in the reference, quantized values are negated as they are.
pub(super) fn neg(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        Float32 | Float16 | BFloat16 => float_unary(node, |x| -x),
        _ => {
            with_type!(node.input(0)?, T in [i8, i16, i32, i64] => {
                unary(node, Plain, T::wrapping_neg)
            })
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

pub(super) fn sin(node: &mut Node) -> OpResult<Kernel> {
    float_unary_with(node, Plain, f32::sin)
}

pub(super) fn cos(node: &mut Node) -> OpResult<Kernel> {
    float_unary_with(node, Plain, f32::cos)
}

pub(super) fn floor(node: &mut Node) -> OpResult<Kernel> {
    float_unary(node, f32::floor)
}

pub(super) fn ceil(node: &mut Node) -> OpResult<Kernel> {
    float_unary(node, f32::ceil)
}

pub(super) fn round(node: &mut Node) -> OpResult<Kernel> {
    float_unary(node, f32::round_ties_even)
}

pub(super) fn atan2(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        Float64 => binary(node, Plain, f64::atan2),
        _ => float_binary_with(node, Plain, f32::atan2),
    }
}

pub(super) fn pow(node: &mut Node) -> OpResult<Kernel> {
    let [base, exponent] = node.inputs()?;
    if exponent.element_type() == Int32 {
        return integer_pow(node);
    }
    let is_known = exponent.element_type() == Float32 && exponent.is_constant();
    let known = if is_known {
        exponent.values::<f32>()?
    } else {
        &[]
    };
    if !matches!(known, [2.0 | 3.0]) {
        return float_binary_with(node, Plain, f32::powf);
    }
    base.of_type(Float32)?;
    let kernel = if known == [2.0] {
        square(node)?
    } else {
        float_unary(node, |x| x * x * x)?
    };
    // The one exponent may still have more dimensions than the base.
    broadcast::<2>(node)?;
    Ok(kernel)
}

fn integer_pow(node: &mut Node) -> OpResult<Kernel> {
    let power = |base: i32, exponent: i32| base.wrapping_pow(exponent as u32);
    Ok(binary(node, Plain, power)?.checking(|inputs| {
        let exponent = inputs.operand(1)?;
        ensure!(
            exponent.integers()?.all(|value| value >= 0),
            "{exponent} holds a negative exponent of an integer"
        );
        Ok(())
    }))
}
