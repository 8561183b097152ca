//! Building models.

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, Model, ModelBuilder, Quantization, TensorElement,
    TensorId, TensorSpec,
    ops::Options,
    tasks::{Classifier, Detector, Frame, Settings},
};
use runecoral_testing::{heap::assert_reuses_buffers, pairs};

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

pub fn percent(score: f32) -> i32 {
    (100.0 * score).round() as i32
}

pub fn classes(context: InferenceContext, settings: Settings) -> Vec<(usize, i32)> {
    let mut classifier = Classifier::new(context, settings).unwrap();
    assert_reuses_buffers(|| _ = classifier.classify(wide_frame()).unwrap());
    classifier
        .classify(wide_frame())
        .unwrap()
        .iter()
        .map(|class| (class.index, percent(class.score)))
        .collect()
}

/// Class, score, and left, top, right and bottom.
pub fn objects(context: InferenceContext, settings: Settings) -> Vec<(usize, i32, [i32; 4])> {
    let mut detector = Detector::new(context, settings).unwrap();
    assert_reuses_buffers(|| _ = detector.detect(wide_frame()).unwrap());
    let found = detector
        .detect(wide_frame())
        .unwrap()
        .iter()
        .map(|found| (found.index, found.score, found.bounds));
    found
        .map(|(index, score, at)| {
            (
                index,
                percent(score),
                [at.left, at.top, at.right, at.bottom].map(|x| x.round() as i32),
            )
        })
        .collect()
}

pub fn quantized(
    element_type: ElementType,
    shape: &[usize],
    scale: f32,
    zero_point: i32,
) -> TensorSpec {
    TensorSpec::new("quantized", element_type, shape)
        .with_quantization(Quantization { scale, zero_point })
}

pub fn read(model: ModelBuilder) -> Model {
    Model::from_bytes(&model.to_bytes().unwrap()).unwrap()
}

/// Loads the model with this file embedded in it.
pub fn load_with(model: ModelBuilder, name: &str, contents: &str) -> InferenceContext {
    let model = pairs::with_files(&read(model), &[(name, contents.as_bytes())]);
    InferenceContext::builder().load(&model).unwrap()
}

/// Adds an operator with one float output.
pub fn node(
    graph: &mut GraphBuilder,
    name: &str,
    inputs: &[TensorId],
    shape: &[usize],
    options: Options,
) -> TensorId {
    let output = graph.tensor(TensorSpec::new(name, ElementType::Float32, shape));
    graph.operator(name, inputs, &[output], options);
    output
}

#[track_caller]
pub fn assert_says<T>(result: Result<T, impl ToString>, phrases: &[&str]) {
    let message = result.err().expect("it should be refused").to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}
