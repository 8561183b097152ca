//! Sums, differences, products and extremes of two broadcast tensors.

use num_complex::Complex;
use runecoral_kernels::{
    Multiplier, float::functions::clamp, quantized::Operation, shift_right_rounded,
};
use runecoral_model::tensor::{Element, ElementType, ElementType::*};

use super::byte_arithmetic;
use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Fusable, Kernel, Node},
    ops::common::{
        Activation, BinaryOp, OutputRange, binary, binary_on_bytes, float_binary, one_to_one,
        quantized_binary, scales, wide_scales,
    },
};

pub(super) fn add(node: &mut Node) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let activation = Activation::of(node)?.for_floats()?;
    let is_plain = left.element_type() == Float32 && left.shape() == right.shape();
    let kernel = combine(node, Operation::Add)?;
    Ok(if is_plain {
        kernel.fusable_as(Some(Fusable::Add(activation)))
    } else {
        kernel
    })
}

pub(super) fn sub(node: &mut Node) -> OpResult<Kernel> {
    combine(node, Operation::Sub)
}

pub(super) fn mul(node: &mut Node) -> OpResult<Kernel> {
    combine(node, Operation::Mul)
}

fn combine(node: &mut Node, operation: Operation) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let activation = Activation::of(node)?;
    let (low, high) = activation.bounds()?;
    match input.element_type() {
        UInt8 | Int8 if input.is_quantized() => {
            byte_arithmetic::prepare(node, operation, activation)
        }
        Int16 if input.is_quantized() => quantized_16(node, operation, activation),
        Float32 | Float16 | BFloat16 => match operation {
            Operation::Add => float_binary(node, move |a, b| clamp(a + b, low, high)),
            Operation::Sub => float_binary(node, move |a, b| clamp(a - b, low, high)),
            Operation::Mul => float_binary(node, move |a, b| clamp(a * b, low, high)),
        },
        Complex64 => binary(node, Plain, move |a: Complex<f32>, b| {
            apply(operation, a, b)
        }),
        _ => with_type!(input, T in [u8, i8, i16, u32, i32, i64, f64] => {
            let low = low.convert::<T>();
            let high = high.convert::<T>();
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

fn quantized_16(node: &mut Node, operation: Operation, activation: Activation) -> OpResult<Kernel> {
    const HEADROOM: u32 = 15;
    let ([left, right], result) = wide_scales(node)?;
    let output_range = OutputRange::new(node.output(0)?, activation)?;
    let loops = node.elementwise();
    if operation == Operation::Mul {
        let factor = Multiplier::new(left * right / result);
        return quantized_binary::<i16>(
            node,
            loops,
            output_range,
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
    if node.option("pot_scale_int16")?
        && let [Some(left), Some(right), Some(result)] = [left, right, result].map(power)
    {
        ensure!(
            left.max(right) <= result,
            "with pot_scale_int16, the output's scale may not be finer than an input's"
        );
        let shifts = [left, right].map(|own| (result - own) as u32);
        return quantized_binary::<i16>(node, Plain, output_range, move |a, b| {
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
    quantized_binary::<i16>(
        node,
        loops,
        output_range,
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
            let (scales, result) = scales::<2>(node)?;
            let output_range = OutputRange::of(node)?;
            let common = 2.0 * f64::from(scales[0].max(scales[1]));
            let [left, right] = scales.map(|scale| Multiplier::new(f64::from(scale) / common));
            let result =
                Multiplier::new(common * common / f64::from((1 << (2 * HEADROOM)) as f32 * result));
            quantized_binary::<i8>(
                node,
                node.elementwise(),
                output_range,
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
    ($($name:ident: $beats:tt, $order_flip:literal;)*) => {$(
        /// Quantized values are compared as they are.
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            #[inline(always)]
            fn best<T: PartialOrd>(a: T, b: T) -> T {
                if a $beats b { a } else { b }
            }
            let input = node.input(0)?;
            match input.element_type() {
                Float32 | Float16 | BFloat16 => float_binary(node, best),
                UInt8 => flipped_maximum(node, UInt8, $order_flip),
                Int8 => flipped_maximum(node, Int8, $order_flip ^ 0x80),
                _ => with_type!(input, T in [i16, i32, i64] => binary(node, Plain, best::<T>)),
            }
        }
    )*};
}

extremes! {
    maximum: >, 0x00;
    minimum: <, 0xff;
}

/// The byte that is larger after an exclusive or with `flip`. One loop thus gives both extremes of
/// both 8-bit types.
fn flipped_maximum(node: &mut Node, element_type: ElementType, flip: u8) -> OpResult<Kernel> {
    let maximum = move |a: u8, b: u8| (a ^ flip).max(b ^ flip) ^ flip;
    binary_on_bytes(node, [element_type; 3], node.elementwise(), maximum)
}

pub(super) fn add_n(node: &mut Node) -> OpResult<Kernel> {
    let [first, output] = one_to_one(node)?;
    let add = BinaryOp::Add.on(output.of_types(&[Float32, Int32])?)?;
    let count = node.input_count();
    for index in 0..count {
        let input = node.input(index)?.of_type(output.element_type())?;
        ensure!(
            input.shape() == first.shape(),
            "{input} should have the shape of {first}"
        );
    }
    Ok(Kernel::new(move |run| {
        run.outputs.bytes(0)?.fill(0);
        for index in 0..count {
            run.check_interrupt()?;
            add(run.outputs.bytes(0)?, run.inputs.bytes(index)?);
        }
        Ok(())
    }))
}
