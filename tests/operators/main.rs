//! The operator interface as its users meet it: building models, registering operators, elements
//! and shapes.

mod attention;
mod bidirectional;
mod builder;
mod custom;
mod elements;
mod elementwise;
mod groups;
mod interpreter;
mod layer_norm;
mod litert;
mod movement;
mod rare;
mod registry;
mod rewrites;
mod run_time_errors;
mod shapes;
mod state;

use bytemuck::Pod;
use runecoral::{
    ContextBuilder, ElementType, Error, GraphBuilder, InferenceContext, ModelBuilder, Quantization,
    Tensor, TensorElement, TensorSpec,
    ops::{Options, Registry},
};

fn floats(name: &str, shape: &[usize]) -> TensorSpec {
    TensorSpec::new(name, ElementType::Float32, shape)
}

fn integers(name: &str, shape: &[usize]) -> TensorSpec {
    TensorSpec::new(name, ElementType::Int32, shape)
}

fn quantized(
    element_type: ElementType,
    shape: &[usize],
    scale: f32,
    zero_point: i32,
) -> TensorSpec {
    TensorSpec::new("q", element_type, shape).with_quantization(Quantization { scale, zero_point })
}

/// A graph of one operator.
fn single(
    operator: &str,
    inputs: &[TensorSpec],
    outputs: &[TensorSpec],
    options: Options,
) -> GraphBuilder {
    let mut graph = GraphBuilder::new();
    let inputs: Vec<_> = inputs
        .iter()
        .map(|spec| graph.input(spec.clone()))
        .collect();
    let outputs: Vec<_> = outputs
        .iter()
        .map(|spec| graph.tensor(spec.clone()))
        .collect();
    graph.operator(operator, &inputs, &outputs, options);
    for output in outputs {
        graph.output(output);
    }
    graph
}

fn load_with(registry: Registry, graph: GraphBuilder) -> Result<InferenceContext, Error> {
    ContextBuilder::with_registry(registry).load_bytes(&ModelBuilder::new(graph).to_bytes()?)
}

fn load(graph: GraphBuilder) -> InferenceContext {
    load_with(Registry::builtin(), graph).unwrap()
}

fn vector<T: TensorElement>(values: &[T]) -> Tensor<'_> {
    Tensor::from_slice(values, &[values.len()])
}

/// So many floats from -1 to 1, which differ with the `seed`.
fn waves(count: usize, seed: usize) -> Vec<f32> {
    let wave = |at: usize| ((at * at % 1009 + 37 * seed) as f32).sin();
    (0..count).map(wave).collect()
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32], what: impl std::fmt::Debug) {
    assert_eq!(got.len(), expected.len(), "{what:?}");
    for (got, expected) in got.iter().zip(expected) {
        assert!(
            (got - expected).abs() < 1e-5,
            "{what:?}: {got}, not {expected}"
        );
    }
}

fn output<T: TensorElement + Pod>(context: &InferenceContext, index: usize) -> Vec<T> {
    context.output(index).unwrap().to_vec().unwrap()
}

/// Runs the model and gives its first output.
fn first_output<T: TensorElement + Pod>(
    context: &mut InferenceContext,
    inputs: &[Tensor],
) -> Vec<T> {
    context.run(inputs).unwrap();
    output(context, 0)
}

#[track_caller]
fn assert_mentions(error: impl std::fmt::Display, words: &[&str]) {
    let message = error.to_string();
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{message:?} should mention {words:?}"
    );
}
