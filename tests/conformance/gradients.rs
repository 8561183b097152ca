//! A recorded pass gives a case's outputs too, and gradients go back through it in every type.

use itertools::Itertools;
use libtest_mimic::Failed;
use runecoral::{
    Distribution, Element, ElementType, InferError, InferenceContext, Tensor,
    gradients::{Differentiable, TensorRef},
};
use runecoral_npy as npy;

use crate::Case;

/// Networks from converters whose weights' gradients are compared with finite differences.
const SMOOTH: [&str; 4] = [
    "bilstm_gru_masked_f32",
    "dtln_f32",
    "lstm_mnist_f32",
    "transformer_f32",
];

/// Going backwards through larger files takes too long without optimisation.
const MAX_BYTES: usize = 2 << 20;

pub fn check(case: &Case, name: &str) -> Result<(), Failed> {
    let model = InferenceContext::builder().load_differentiable(&case.model)?;
    let inputs = case.inputs.iter().map(npy::Array::tensor).collect_vec();
    let is_real = |tensor: &TensorRef| model.info(*tensor).is_ok_and(|info| info.is_real());
    let mut wanted = model.weights();
    wanted.extend(model.inputs().into_iter().filter(is_real));
    let recording = model.forward(&inputs, &wanted)?;
    case.compare(&|index| recording.output(index))?;
    if case.model.bytes().len() > MAX_BYTES {
        return Ok(());
    }

    let mut seeds = Vec::new();
    for output in model.outputs().into_iter().filter(is_real) {
        let mut seed = recording.values(output)?;
        let distribution = Distribution::Uniform {
            low: -1.0,
            high: 1.0,
        };
        f32::fill_random(&mut seed, distribution, output.index as u64);
        seeds.push((output, seed));
    }
    let seeds = seeds.iter().map(|(output, seed)| (*output, &seed[..]));
    let seeds = seeds.collect_vec();
    let gradients = match recording.backward_from(&seeds) {
        Err(error) if lacks_rule(&model, &error) => return Ok(()),
        other => other?,
    };
    if SMOOTH.iter().any(|smooth| name.contains(smooth)) {
        for (weight, gradient) in model.weights().into_iter().zip(&gradients) {
            check_slope(&model, &inputs, &seeds, weight, gradient)?;
        }
    }
    Ok(())
}

fn lacks_rule(model: &Differentiable, error: &InferError) -> bool {
    let InferError::Operator(failure) = error else {
        return false;
    };
    let mut without = model.layers().into_iter().filter(|own| !own.has_backward);
    without.any(|layer| layer.operator == failure.operator)
}

/// Along its gradient, the slope of the outputs times `seeds` is the gradient's length.
fn check_slope(
    model: &Differentiable,
    inputs: &[Tensor],
    seeds: &[(TensorRef, &[f32])],
    weight: TensorRef,
    gradient: &[f32],
) -> Result<(), Failed> {
    const STEP: f32 = 1.0 / 256.0;
    let info = model.info(weight)?;
    let length = norm(gradient);
    // A single number may be an epsilon or a mask's filler, for which the step does not suit.
    if info.element_type() != ElementType::Float32 || gradient.len() == 1 {
        return Ok(());
    }
    let terms = |step: f32| -> Result<Vec<f32>, Failed> {
        let mut values = model.weight(weight)?;
        for (value, own) in values.iter_mut().zip(gradient) {
            // Any direction will do to confirm a gradient of zero.
            *value += step * if length > 0.0 { own / length } else { 1.0 };
        }
        let mut moved = model.clone();
        moved.set_weight(weight, &values)?;
        let recording = moved.forward(inputs, &[])?;
        let mut terms = Vec::new();
        for &(output, seed) in seeds {
            let values = recording.values(output)?;
            terms.extend(values.iter().zip(seed).map(|(value, seed)| value * seed));
        }
        Ok(terms)
    };
    let above = terms(STEP)?;
    let rise: f32 = above.iter().zip(terms(-STEP)?).map(|(a, b)| a - b).sum();
    let slope = rise / (2.0 * STEP);
    let rounding = 4.0 * f32::EPSILON * norm(&above) / STEP;
    let agrees = (slope - length).abs() <= 0.01 * length + rounding;
    if !agrees {
        return Err(format!("the gradient of {info} is {length}, but the slope {slope}").into());
    }
    Ok(())
}

fn norm(values: &[f32]) -> f32 {
    values.iter().map(|value| value * value).sum::<f32>().sqrt()
}
