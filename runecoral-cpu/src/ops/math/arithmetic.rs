//! Sums, differences, products and extremes of two broadcast tensors.

use num_complex::Complex;
use runecoral_kernels::{
    Multiplier, float::functions::clamp, quantized::Operation, shift_right_rounded,
};
use runecoral_model::tensor::{Element, ElementType::*};

use super::byte_arithmetic::bytes;
use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Fusable, Kernel, Node},
    ops::common::{
        Activation,
        maps::{Encoder, binary, code_binary, float_binary, holding, one_to_one, scales},
    },
};

pub(super) fn add(node: &mut Node) -> OpResult<Kernel> {
    let ([left, right], activation) = (node.inputs()?, Activation::of(node)?.for_floats()?);
    let is_plain = left.element_type() == Float32 && left.shape() == right.shape();
    let kernel = combine(node, Operation::Add, |a, b| a + b)?;
    Ok(if is_plain {
        kernel.fusable_as(Some(Fusable::Add(activation)))
    } else {
        kernel
    })
}

pub(super) fn sub(node: &mut Node) -> OpResult<Kernel> {
    combine(node, Operation::Sub, |a, b| a - b)
}

pub(super) fn mul(node: &mut Node) -> OpResult<Kernel> {
    combine(node, Operation::Mul, |a, b| a * b)
}

fn combine(
    node: &mut Node,
    operation: Operation,
    real: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    let (input, activation) = (node.input(0)?, Activation::of(node)?);
    let (low, high) = activation.bounds()?;
    match input.element_type() {
        UInt8 | Int8 if input.is_quantized() => bytes(node, operation, activation),
        Int16 if input.is_quantized() => wide(node, operation, activation),
        Float32 | Float16 | BFloat16 => float_binary(
            node,
            #[inline(always)]
            move |a, b| clamp(real(a, b), low, high),
        ),
        Complex64 => binary(node, Plain, move |a: Complex<f32>, b| {
            apply(operation, a, b)
        }),
        _ => with_type!(input, T in [u8, i8, i16, u32, i32, i64, f64] => {
            let (low, high) = (low.convert::<T>(), high.convert::<T>());
            binary(node, Plain, move |a: T, b| clamp(apply(operation, a, b), low, high))
        }),
    }
}

fn apply<T: Element>(operation: Operation, a: T, b: T) -> T {
    match operation {
        Operation::Add => a.plus(b),
        Operation::Sub => a.minus(b),
        Operation::Mul => a.times(b),
    }
}

fn wide(node: &mut Node, operation: Operation, activation: Activation) -> OpResult<Kernel> {
    const HEADROOM: u32 = 15;
    let ((scales, result), encoder) = (
        scales::<2>(node)?,
        Encoder::new(node.output(0)?, activation)?,
    );
    let ([left, right], result, loops) =
        (scales.map(f64::from), f64::from(result), node.elementwise());
    if operation == Operation::Mul {
        let factor = Multiplier::new(left * right / result);
        return code_binary::<i16>(
            node,
            loops,
            encoder,
            #[inline(always)]
            move |a, b| factor.apply(a.wrapping_mul(b)),
        );
    }
    let sign = if operation == Operation::Sub { -1 } else { 1 };
    let power = |scale: f64| {
        Some(scale.log2())
            .filter(|power| (power - power.round()).abs() < 1e-3)
            .map(|power| power.round() as i32)
    };
    if let (true, [Some(left), Some(right), Some(result)]) = (
        node.option("pot_scale_int16")?,
        [left, right, result].map(power),
    ) {
        ensure!(
            left.max(right) <= result,
            "with pot_scale_int16, the output's scale may not be finer than an input's"
        );
        let shifts = [left, right].map(|own| (result - own) as u32);
        return code_binary::<i16>(node, Plain, encoder, move |a, b| {
            shift_right_rounded(a, shifts[0]) + sign * shift_right_rounded(b, shifts[1])
        });
    }
    let common = 2.0 * left.max(right);
    let [left, right, result] = [
        left / common,
        right / common,
        common / (f64::from(1 << HEADROOM) * result),
    ]
    .map(Multiplier::new);
    code_binary::<i16>(
        node,
        loops,
        encoder,
        #[inline(always)]
        move |a, b| {
            result.apply(
                left.apply(a << HEADROOM)
                    .wrapping_add(right.apply(b << HEADROOM).wrapping_mul(sign)),
            )
        },
    )
}

pub(super) fn squared_difference(node: &mut Node) -> OpResult<Kernel> {
    const HEADROOM: u32 = 7;
    match node.input(0)?.element_type() {
        Int32 => binary(node, Plain, |a: i32, b: i32| {
            a.wrapping_sub(b).wrapping_pow(2)
        }),
        Int8 => {
            let ((scales, result), encoder) = (scales::<2>(node)?, Encoder::of(node.output(0)?)?);
            let common = 2.0 * f64::from(scales[0].max(scales[1]));
            let [left, right] = scales.map(|scale| Multiplier::new(f64::from(scale) / common));
            let result =
                Multiplier::new(common * common / f64::from((1 << (2 * HEADROOM)) as f32 * result));
            code_binary::<i8>(
                node,
                node.elementwise(),
                encoder,
                #[inline(always)]
                move |a, b| {
                    let difference = left
                        .apply(a << HEADROOM)
                        .wrapping_sub(right.apply(b << HEADROOM));
                    result.apply(difference.wrapping_mul(difference))
                },
            )
        }
        _ => float_binary(
            node,
            #[inline(always)]
            |a, b| (a - b) * (a - b),
        ),
    }
}

macro_rules! extremes {
    ($($name:ident: $beats:tt),*) => {$(
        /// Quantized codes are compared as they are.
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            match node.input(0)?.element_type() {
                Float32 | Float16 | BFloat16 => float_binary(node, #[inline(always)] |a, b| if a $beats b { a } else { b }),
                UInt8 | Int8 => with_type!(node.input(0)?, T in [u8, i8] => {
                    binary(node, node.elementwise(), #[inline(always)] |a: T, b: T| if a $beats b { a } else { b })
                }),
                _ => with_type!(node.input(0)?, T in [i16, i32, i64] => binary(node, Plain, |a: T, b: T| if a $beats b { a } else { b })),
            }
        }
    )*};
}

extremes!(maximum: >, minimum: <);

pub(super) fn add_n(node: &mut Node) -> OpResult<Kernel> {
    let ([first, output], count) = (one_to_one(node)?, node.input_count());
    with_type!(output, T in [f32, i32] => {
        for index in 0..count {
            let input = holding::<T>(node.input(index)?)?;
            ensure!(input.shape() == first.shape(), "{input} should have the shape of {first}");
        }
        Ok(Kernel::new(move |run| {
            let sums = run.outputs.get::<T>(0)?;
            sums.fill(T::ZERO);
            for index in 0..count {
                run.session.check_interrupt()?;
                sums.iter_mut().zip(run.inputs.get(index)?).for_each(|(sum, &value)| *sum = sum.plus(value));
            }
            Ok(())
        }))
    })
}
