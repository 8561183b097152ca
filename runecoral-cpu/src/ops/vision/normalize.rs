//! Normalizations over channels.

use runecoral_kernels::{Multiplier, fixed::inverse_square_root, interrupt};
use runecoral_model::tensor::{Element, ElementType::Float32};

use super::rows::{by_row, fold};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::Activation,
};

pub(super) fn l2(node: &mut Node) -> OpResult<Kernel> {
    const LEAST_NORM: f32 = 1e-6;
    let input = node.input(0)?;
    if Activation::of(node)? != Activation::None {
        return Err(unsupported!("a fused activation"));
    }
    if input.element_type() == Float32 {
        return by_row(
            node,
            #[inline(always)]
            |values: &[f32], results: &mut [f32]| {
                let norm = fold(values, 0.0, |value| value * value, |a, b| a + b)
                    .sqrt()
                    .max(LEAST_NORM);
                results
                    .iter_mut()
                    .zip(values)
                    .for_each(|(result, value)| *result = value / norm);
            },
        );
    }
    let zero_point = input.quantized()?.zero_point;
    with_type!(input, T in [u8, i8] => by_row(node, move |codes: &[T], results: &mut [T]| {
        let values = codes.iter().map(|&code| i32::from(code) - zero_point);
        let root = inverse_square_root(values.clone().fold(0, |sum: i32, value| sum.saturating_add(value * value)));
        // The output has seven fraction bits. The two types gain them at different steps, and so round differently.
        let (factor, gain) = if T::MIN == 0 { (root, 128) } else { (Multiplier { exponent: root.exponent + 7, ..root }, 1) };
        for (result, value) in results.iter_mut().zip(values) {
            *result = (factor.apply(value * gain) + i32::from(T::MIN) + 128).convert();
        }
    }))
}

pub(super) fn local_response(node: &mut Node) -> OpResult<Kernel> {
    const SHORT_WINDOW: usize = 100;
    let radius: usize = node.option("radius")?;
    let (bias, alpha, beta): (f32, f32, f32) = (
        node.option("bias")?,
        node.option("alpha")?,
        node.option("beta")?,
    );
    by_row(node, move |values: &[f32], results: &mut [f32]| {
        for (channel, result) in results.iter_mut().enumerate() {
            let near =
                &values[channel.saturating_sub(radius)..(channel + radius + 1).min(values.len())];
            if near.len() > SHORT_WINDOW && interrupt::is_requested() {
                return;
            }
            *result = values[channel]
                * (bias + alpha * fold(near, 0.0, |value| value * value, |a, b| a + b)).powf(-beta);
        }
    })
}
