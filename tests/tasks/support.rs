//! Building models.

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, ModelBuilder, TensorElement, TensorSpec,
    tasks::Frame,
};

pub fn picture(shape: &[usize]) -> TensorSpec {
    TensorSpec::new("picture", ElementType::Float32, shape)
}

/// A model whose outputs are the constants that `outputs` adds.
pub fn model(input: TensorSpec, outputs: impl FnOnce(&mut GraphBuilder)) -> ModelBuilder {
    let mut graph = GraphBuilder::new();
    graph.input(input);
    outputs(&mut graph);
    ModelBuilder::new(graph)
}

pub fn give<T: TensorElement>(graph: &mut GraphBuilder, values: &[T], shape: &[usize]) {
    let constant = graph.constant(values, shape);
    graph.output(constant);
}

pub fn load(model: ModelBuilder) -> InferenceContext {
    InferenceContext::builder()
        .load_bytes(&model.to_bytes().unwrap())
        .unwrap()
}

/// Takes 32×32 pixels and gives `values`.
pub fn giving<T: TensorElement>(values: &[T], shape: &[usize]) -> InferenceContext {
    load(model(picture(&[1, 32, 32, 3]), |graph| {
        give(graph, values, shape)
    }))
}

/// Twice as wide as high: letterboxed into a square, it fills the middle half.
pub fn wide_frame() -> Frame<'static> {
    Frame::new(&[200; 3 * 128 * 64], 128, 64, 3 * 128)
}
