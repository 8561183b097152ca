//! Quotients and remainders.

use runecoral_kernels::{
    Multiplier, doubling_high_product, fixed::reciprocal, float::functions::clamp,
    shift_right_rounded,
};
use runecoral_model::tensor::{Element, ElementType::*};

use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{
        Activation, OutputRange, binary, float_binary, float_binary_with, quantized_binary,
        wide_scales,
    },
};

pub(super) fn div(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let activation = Activation::of(node)?;
    let (low, high) = activation.bounds()?;
    match input.element_type() {
        Int32 | Int64 => with_type!(input, T in [i32, i64] => {
            let low = low.convert::<T>();
            let high = high.convert::<T>();
            let divide = move |a: T, b: T| clamp(a.wrapping_div(b), low, high);
            refuse_zero_divisor(binary(node, Plain, divide), 0)
        }),
        UInt8 | Int8 | Int16 => {
            let ([left, right], result) = wide_scales(node)?;
            let output_range = OutputRange::new(node.output(0)?, activation)?;
            let factor = Multiplier::new(left / (right * result));
            let divide = move |a, b| quotient(a, b, factor);
            let kernel = with_type!(input, T in [u8, i8, i16] => {
                quantized_binary::<T>(node, Plain, output_range, divide)
            });
            refuse_zero_divisor(kernel, node.input(1)?.quantized()?.zero_point.into())
        }
        _ => float_binary(
            node,
            #[inline(always)]
            move |a, b| clamp(a / b, low, high),
        ),
    }
}

fn quotient(numerator: i32, divisor: i32, factor: Multiplier) -> i32 {
    let numerator = numerator * divisor.signum();
    let (inverse, shift) = reciprocal(divisor.unsigned_abs());
    let headroom = (numerator ^ numerator >> 31).leading_zeros() - 1;
    let scaled = doubling_high_product(
        doubling_high_product(numerator << headroom, inverse),
        factor.mantissa,
    );
    match (shift + headroom) as i32 - factor.exponent {
        right @ 0.. => shift_right_rounded(scaled, right as u32),
        left => (i64::from(scaled) << -left).convert(),
    }
}

/// Makes it an error for an integer divisor to hold `zero`.
#[inline(never)]
fn refuse_zero_divisor(kernel: OpResult<Kernel>, zero: i64) -> OpResult<Kernel> {
    Ok(kernel?.checking(move |inputs| {
        let divisor = inputs.operand(1)?;
        ensure!(
            divisor.integers()?.all(|value| value != zero),
            "it divides by a zero in {divisor}"
        );
        Ok(())
    }))
}

pub(super) fn floor_div(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        Float32 | Float16 | BFloat16 => float_binary_with(node, Plain, |a, b| {
            (f64::from(a) / f64::from(b)).floor() as f32
        }),
        _ => with_type!(node.input(0)?, T in [i8, i16, i32, i64] => {
            let is_inexact = |a: T, b: T| a.wrapping_rem(b) != 0;
            let rounds_up = move |a: T, b: T| is_inexact(a, b) && (a < 0) != (b < 0);
            let floor = move |a: T, b: T| a.wrapping_div(b) - T::from(rounds_up(a, b));
            refuse_zero_divisor(binary(node, Plain, floor), 0)
        }),
    }
}

/// The result has the sign of the divisor.
pub(super) fn floor_mod(node: &mut Node) -> OpResult<Kernel> {
    fn adjusted<T: Element + PartialOrd>(rest: T, divisor: T) -> T {
        if rest != T::ZERO && (rest < T::ZERO) != (divisor < T::ZERO) {
            rest.plus(divisor)
        } else {
            rest
        }
    }
    match node.input(0)?.element_type() {
        Float32 | Float16 | BFloat16 => float_binary_with(node, Plain, |a, b| adjusted(a % b, b)),
        _ => with_type!(node.input(0)?, T in [i8, i16, i32, i64] => {
            let modulo = |a: T, b: T| adjusted(a.wrapping_rem(b), b);
            refuse_zero_divisor(binary(node, Plain, modulo), 0)
        }),
    }
}
