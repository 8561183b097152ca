//! Softmax and its logarithm. `docs/numerics.md` describes the fixed-point versions.

use half::{bf16, f16};
use runecoral_kernels::{
    Multiplier, Softmax,
    fixed::{Interpolated, logarithm},
    float::{self, functions::exp},
    shift_right_rounded,
};
use runecoral_model::tensor::{
    Element,
    ElementType::{BFloat16, Float16, Float32, Int8, Int16, UInt8},
};

use super::rows::{by_row, by_row_plain, fold, row_len};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{one_to_one, typed, typed_mut, unary_on_bytes},
};

/// Bytes that are worth handing to another thread.
const PART_LEN: usize = 16 << 10;

#[inline(always)]
fn largest(values: &[f32]) -> f32 {
    fold(
        values,
        f32::MIN,
        |value| value,
        |a, b| if b > a { b } else { a },
    )
}

pub(super) fn softmax(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let beta = node.option::<f32>("beta")?;
    match input.element_type() {
        Float32 => {
            let (cpu, len) = (node.cpu(), row_len(input)?);
            let map = move |input: &[u8], output: &mut [u8]| {
                float::softmax(cpu, len, beta, typed(input), typed_mut(output));
            };
            unary_on_bytes(node, [Float32; 2], Box::new(map))
        }
        Float16 => half_softmax::<f16>(node, beta),
        BFloat16 => half_softmax::<bf16>(node, beta),
        Int16 => softmax_16(node, beta),
        _ => softmax_8(node, beta),
    }
}

fn half_softmax<T: Element + Into<f32>>(node: &mut Node, beta: f32) -> OpResult<Kernel> {
    by_row_plain(node, move |values: &[T], results: &mut [T]| {
        let values = values.iter().map(|&value| value.into());
        let largest = values.clone().fold(f32::MIN, f32::max);
        let terms = values.map(|value: f32| exp((value - largest) * beta));
        let sum: f32 = terms.clone().sum();
        for (result, term) in results.iter_mut().zip(terms) {
            *result = (term / sum).convert();
        }
    })
}

fn softmax_8(node: &mut Node, beta: f32) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    let cpu = node.cpu();
    let softmax = tables(node, beta)?;
    let len = row_len(input)?;
    let part_len = PART_LEN.next_multiple_of(len.max(1));
    let is_signed = input.quantized_type()?.signed;
    let sign_flip = if is_signed { 0x80 } else { 0 };
    let kernel = match output.element_type().storage() {
        storage @ (UInt8 | Int8) => {
            let output_flip = if storage == Int8 { 0x80 } else { 0 };
            Kernel::new(move |run| {
                let parts = run.inputs.bytes(0)?.chunks(part_len);
                let parts = parts.zip(run.outputs.bytes(0)?.chunks_mut(part_len));
                run.threads
                    .for_each(parts, run.scratch, |(values, shares), scratch| {
                        let store = move |share| share as u8 ^ output_flip;
                        softmax.run(cpu, len, sign_flip, values, shares, scratch, store);
                    });
                Ok(())
            })
        }
        Int16 => Kernel::new(move |run| {
            let values = run.inputs.bytes(0)?;
            let shares = run.outputs.get(0)?;
            let store = |share| share as i16 ^ i16::MIN;
            softmax.run(cpu, len, sign_flip, values, shares, run.scratch, store);
            Ok(())
        }),
        _ => return Err(unsupported!("the type of {output}")),
    };
    Ok(kernel.with_scratch(Softmax::scratch_len(len).saturating_mul(node.threads())))
}

fn tables(node: &Node, beta: f32) -> OpResult<Softmax> {
    Ok(Softmax::new(
        f64::from(beta) * f64::from(node.input(0)?.quantized()?.scale),
    ))
}

fn softmax_16(node: &mut Node, beta: f32) -> OpResult<Kernel> {
    let factor = Multiplier::new(
        f64::from(node.input(0)?.quantized()?.scale) * f64::from(beta) / (10.0 / 65535.0),
    );
    let power = Interpolated::new(f64::exp, [-10.0, 0.0], 32768.0);
    let inverse = Interpolated::new(|x: f64| 1.0 / (1.0 + x), [0.0, 1.0], 32768.0);
    by_row_plain(node, move |values: &[i16], results: &mut [i16]| {
        let largest = i32::from(values.iter().copied().max().unwrap_or(0));
        for (result, &value) in results.iter_mut().zip(values) {
            let exponent = factor.apply(i32::from(value) - largest);
            *result = power.at(exponent.saturating_add(32767).convert());
        }
        let sum = results
            .iter()
            .map(|&term| i64::from(term))
            .sum::<i64>()
            .clamp(2, i32::MAX.into());
        let bits = sum.ilog2() + 1;
        let mantissa = ((sum << (31 - bits)) + (1 << 13)) >> 14;
        let share = i64::from(inverse.at((mantissa - (3 << 15)).convert()));
        for result in results {
            *result = ((i64::from(*result) * share + (1 << (bits - 2))) >> (bits - 1))
                .clamp(0, 32767) as i16;
        }
    })
}

pub(super) fn log_softmax(node: &mut Node) -> OpResult<Kernel> {
    if node.input(0)?.element_type() == Float32 {
        return by_row(
            node,
            #[inline(always)]
            |values: &[f32], results: &mut [f32]| {
                let largest = largest(values);
                let sum = fold(
                    values,
                    0.0,
                    #[inline(always)]
                    |value| exp(value - largest),
                    |a, b| a + b,
                );
                let logarithm = sum.ln();
                for (result, value) in results.iter_mut().zip(values) {
                    *result = value - largest - logarithm;
                }
            },
        );
    }
    with_type!(node.input(0)?, T in [u8, i8] => log_softmax_8::<T>(node, T::MAX.into()))
}

fn log_softmax_8<T: Element + Into<i32>>(node: &mut Node, highest: i32) -> OpResult<Kernel> {
    let Softmax { exponents, powers } = tables(node, 1.0)?;
    by_row_plain(node, move |values: &[T], results: &mut [T]| {
        let largest = values
            .iter()
            .fold(i32::MIN, |largest, &value| largest.max(value.into()));
        let distance = |value: T| usize::from((largest - value.into()) as u8);
        let term = |&value: &T| u64::from(Softmax::term(powers[distance(value)]));
        let sum: u64 = values.iter().map(term).sum();
        let logarithm = logarithm(sum.convert());
        for (result, &value) in results.iter_mut().zip(values) {
            let exponent = exponents[distance(value)].saturating_sub(logarithm);
            // The output has four fraction bits, and its highest value stands for zero.
            *result = (shift_right_rounded(exponent, 22) + highest).convert();
        }
    })
}
