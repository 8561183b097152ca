//! Normalizations over channels.

use runecoral_kernels::{fixed::inverse_square_root, interrupt};
use runecoral_model::tensor::{Element, ElementType::Float32};

use super::rows::{by_row, by_row_plain, fold};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::Activation,
};

pub(super) const MIN_NORM: f32 = 1e-6;

pub(super) fn l2(node: &mut Node) -> OpResult<Kernel> {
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
                    .max(MIN_NORM);
                for (result, value) in results.iter_mut().zip(values) {
                    *result = value / norm;
                }
            },
        );
    }
    with_type!(input, T in [u8, i8] => l2_8::<T>(node, T::MIN.into()))
}

fn l2_8<T: Element + Into<i32>>(node: &mut Node, lowest: i32) -> OpResult<Kernel> {
    let zero_point = node.input(0)?.quantized()?.zero_point;
    by_row(node, move |values: &[T], results: &mut [T]| {
        let values = values.iter().map(|&value| value.into() - zero_point);
        let squares = values.clone().map(|value| value * value);
        let mut factor = inverse_square_root(squares.fold(0, i32::saturating_add));
        // The output has seven fraction bits. The two types gain them at different steps, and so
        // round differently.
        let mut gain = 1;
        if lowest == 0 {
            gain = 128;
        } else {
            factor.exponent += 7;
        }
        for (result, value) in results.iter_mut().zip(values) {
            *result = (factor.apply(value * gain) + lowest + 128).convert();
        }
    })
}

pub(super) fn local_response(node: &mut Node) -> OpResult<Kernel> {
    const SHORT_WINDOW: usize = 100;
    let radius: usize = node.option("radius")?;
    let bias: f32 = node.option("bias")?;
    let alpha: f32 = node.option("alpha")?;
    let beta: f32 = node.option("beta")?;
    by_row_plain(node, move |values: &[f32], results: &mut [f32]| {
        for (channel, result) in results.iter_mut().enumerate() {
            let near =
                &values[channel.saturating_sub(radius)..(channel + radius + 1).min(values.len())];
            if near.len() > SHORT_WINDOW && interrupt::is_requested() {
                return;
            }
            let squares = fold(near, 0.0, |value| value * value, |a, b| a + b);
            *result = values[channel] * (bias + alpha * squares).powf(-beta);
        }
    })
}
