//! Gradients: each backward rule against finite differences, and whole networks.

mod bidirectional;
mod case;
mod differences;
mod elementwise;
mod interface;
mod learning;
mod quantized;
mod rules;

use runecoral::{
    Distribution, Element, ElementType, GraphBuilder, InferenceContext, Model, ModelBuilder,
    Tensor, TensorSpec, gradients::Differentiable, ops::Options,
};

fn floats(name: &str, shape: &[usize]) -> TensorSpec {
    TensorSpec::new(name, ElementType::Float32, shape)
}

fn uniform(count: usize, [low, high]: [f64; 2], seed: u64) -> Vec<f32> {
    let mut values = vec![0.0; count];
    f32::fill_random(&mut values, Distribution::Uniform { low, high }, seed);
    values
}

fn noise(count: usize, seed: u64) -> Vec<f32> {
    uniform(count, [-1.0, 1.0], seed)
}

fn finish(graph: GraphBuilder) -> Model {
    Model::from_bytes(&ModelBuilder::new(graph).to_bytes().unwrap()).unwrap()
}

fn load(model: &Model) -> Differentiable {
    let builder = InferenceContext::builder();
    builder.load_differentiable(model).unwrap()
}

fn vector(values: &[f32]) -> Tensor<'_> {
    Tensor::from_slice(values, &[values.len()])
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32], tolerance: f32) {
    let is_close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * (1.0 + b.abs());
    assert!(
        got.len() == expected.len() && got.iter().zip(expected).all(is_close),
        "{got:?} should be {expected:?}"
    );
}

#[track_caller]
fn assert_mentions(error: impl std::fmt::Display, words: &[&str]) {
    let message = error.to_string();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{message:?} should mention {words:?}"
    );
}
