//! Activations of short rows of floats.

use runecoral_kernels::{
    Cpu,
    float::functions::{Function, clamp},
};

use crate::ops::common::Activation;

pub(super) fn logistic(cpu: Cpu, values: &mut [f32]) {
    Function::Logistic.map_in_place(cpu, values);
}

pub(super) fn activate(cpu: Cpu, activation: Activation, values: &mut [f32]) {
    match activation {
        Activation::None => {}
        Activation::Tanh => Function::Tanh.map_in_place(cpu, values),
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
