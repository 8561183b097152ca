//! Softmax and its logarithm. `docs/numerics.md` describes the fixed-point forms.

use half::{bf16, f16};
use runecoral_kernels::{
    Multiplier, Softmax,
    fixed::{Interpolated, logarithm},
    float::functions::exp,
    shift_right_rounded,
};
use runecoral_model::tensor::{
    Element,
    ElementType::{BFloat16, Float16, Float32, Int16},
};

use super::rows::{by_row, fold};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::maps::one_to_one,
};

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
    let (input, beta) = (node.input(0)?, node.option::<f32>("beta")?);
    match input.element_type() {
        Float32 => by_row(
            node,
            #[inline(always)]
            move |values: &[f32], results: &mut [f32]| {
                let largest = largest(values);
                for (result, value) in results.iter_mut().zip(values) {
                    *result = exp((value - largest) * beta);
                }
                let share = 1.0 / fold(results, 0.0, |term| term, |a, b| a + b);
                results.iter_mut().for_each(|result| *result *= share);
            },
        ),
        Float16 | BFloat16 => {
            with_type!(input, T in [f16, bf16] => by_row(node, move |values: &[T], results: &mut [T]| {
                let largest = values.iter().fold(f32::MIN, |largest, value| largest.max(value.to_f32()));
                let terms = values.iter().map(|value| exp((value.to_f32() - largest) * beta));
                let sum: f32 = terms.clone().sum();
                results.iter_mut().zip(terms).for_each(|(result, term)| *result = (term / sum).convert());
            }))
        }
        Int16 => wide_softmax(node, beta),
        _ => {
            let ([_, output], cpu, softmax) = (one_to_one(node)?, node.cpu(), tables(node, beta)?);
            let len = *input
                .shape()
                .last()
                .ok_or_else(|| invalid!("{input} should have a dimension"))?;
            let flip = if input.code()?.signed { 0x80 } else { 0 };
            with_type!(output, U in [u8, i8, i16] => Ok(Kernel::new(move |run| {
                let (codes, shares) = (run.inputs.bytes(0)?, run.outputs.get(0)?);
                softmax.run(cpu, len, flip, codes, shares, run.scratch, |share| share as U ^ U::MIN);
                Ok(())
            }).with_scratch(Softmax::scratch_len(len))))
        }
    }
}

fn tables(node: &Node, beta: f32) -> OpResult<Softmax> {
    Ok(Softmax::new(
        f64::from(beta) * f64::from(node.input(0)?.quantized()?.scale),
    ))
}

fn wide_softmax(node: &mut Node, beta: f32) -> OpResult<Kernel> {
    let factor = Multiplier::new(
        f64::from(node.input(0)?.quantized()?.scale) * f64::from(beta) / (10.0 / 65535.0),
    );
    let power = Interpolated::new(f64::exp, [-10.0, 0.0], 32768.0);
    let inverse = Interpolated::new(|x: f64| 1.0 / (1.0 + x), [0.0, 1.0], 32768.0);
    by_row(node, move |codes: &[i16], results: &mut [i16]| {
        let largest = i32::from(codes.iter().copied().max().unwrap_or(0));
        for (result, &code) in results.iter_mut().zip(codes) {
            *result = power.at(factor
                .apply(i32::from(code) - largest)
                .saturating_add(32767)
                .convert());
        }
        let sum = results
            .iter()
            .map(|&term| i64::from(term))
            .sum::<i64>()
            .clamp(2, i32::MAX.into());
        let bits = sum.ilog2() + 1;
        let share = i64::from(
            inverse.at(((((sum << (31 - bits)) + (1 << 13)) >> 14) - (3 << 15)).convert()),
        );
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
                let logarithm = fold(
                    values,
                    0.0,
                    #[inline(always)]
                    |value| exp(value - largest),
                    |a, b| a + b,
                )
                .ln();
                results
                    .iter_mut()
                    .zip(values)
                    .for_each(|(result, value)| *result = value - largest - logarithm);
            },
        );
    }
    let Softmax { exponents, powers } = tables(node, 1.0)?;
    with_type!(node.input(0)?, T in [u8, i8] => by_row(node, move |codes: &[T], results: &mut [T]| {
        let largest = codes.iter().copied().max().unwrap_or(0);
        let distance = |code: T| usize::from(largest.abs_diff(code));
        let sum: u64 = codes.iter().map(|&code| u64::from(Softmax::term(powers[distance(code)]))).sum();
        let logarithm = logarithm(sum.convert());
        for (result, &code) in results.iter_mut().zip(codes) {
            // The output has four fraction bits, and its highest code is zero.
            let sixteenths = shift_right_rounded(exponents[distance(code)].saturating_sub(logarithm), 22);
            *result = (sixteenths + i32::from(T::MAX)).convert();
        }
    }))
}
