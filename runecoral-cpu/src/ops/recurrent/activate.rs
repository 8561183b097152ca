//! Activations of short rows of floats.

#![expect(
    clippy::redundant_closure,
    reason = "only an inlined closure is sure to get the vector instructions"
)]

use runecoral_kernels::{
    Cpu,
    float::functions::{self, clamp},
    simd::{MAX_LANES, vectorize},
};

use crate::ops::common::Activation;

/// Rows are often only a vector or two long, so their last few values go through a whole vector as
/// well.
fn apply(cpu: Cpu, values: &mut [f32], function: impl Fn(f32) -> f32) {
    vectorize(
        cpu,
        #[inline(always)]
        || {
            let (whole, rest) = values.split_at_mut(values.len() / MAX_LANES * MAX_LANES);
            for value in whole {
                *value = function(*value);
            }
            if !rest.is_empty() {
                let mut last = [0.0; MAX_LANES];
                last[..rest.len()].copy_from_slice(rest);
                for value in &mut last {
                    *value = function(*value);
                }
                rest.copy_from_slice(&last[..rest.len()]);
            }
        },
    );
}

pub(super) fn logistic(cpu: Cpu, values: &mut [f32]) {
    apply(
        cpu,
        values,
        #[inline(always)]
        |value| functions::logistic(value),
    );
}

pub(super) fn activate(cpu: Cpu, activation: Activation, values: &mut [f32]) {
    match activation {
        Activation::None => {}
        Activation::Tanh => apply(
            cpu,
            values,
            #[inline(always)]
            |value| functions::tanh(value),
        ),
        Activation::SignBit => {
            for value in values {
                *value = value.is_sign_negative().into();
            }
        }
        Activation::Relu => bound(values, 0.0, f32::INFINITY),
        Activation::ReluN1To1 => bound(values, -1.0, 1.0),
        Activation::Relu6 => bound(values, 0.0, 6.0),
    }
}

fn bound(values: &mut [f32], low: f32, high: f32) {
    for value in values.iter_mut() {
        *value = clamp(*value, low, high);
    }
}

/// Keeps magnitudes within `limit`, unless that is zero.
pub(super) fn clip(values: &mut [f32], limit: f32) {
    if limit > 0.0 {
        bound(values, -limit, limit);
    }
}

#[inline(always)]
pub(super) fn add(sums: &mut [f32], terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += term;
    }
}
