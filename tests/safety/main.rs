//! No model or input may crash, hang or exhaust the process. `docs/limits.md` has the longer runs.

mod damage;
mod growth;
mod interrupts;
mod limits;
mod merges;
mod tensors;

use runecoral::{ElementType, GraphBuilder, ModelBuilder, Quantization, TensorSpec, ops::Options};
use runecoral_testing::heap;

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;

fn floats(shape: &[usize]) -> TensorSpec {
    TensorSpec::new("x", ElementType::Float32, shape)
}

fn quantized(shape: &[usize]) -> TensorSpec {
    TensorSpec::new("x", ElementType::Int8, shape).with_quantization(Quantization {
        scale: 1.0,
        zero_point: 0,
    })
}

fn strides() -> Options {
    Options::new().with("stride_w", 1).with("stride_h", 1)
}

fn window(size: i32) -> Options {
    strides()
        .with("filter_width", size)
        .with("filter_height", size)
}

fn bytes_of(graphs: impl IntoIterator<Item = GraphBuilder>) -> Vec<u8> {
    let mut graphs = graphs.into_iter();
    let main = ModelBuilder::new(graphs.next().unwrap());
    graphs
        .fold(main, ModelBuilder::with_subgraph)
        .to_bytes()
        .unwrap()
}

/// `count` operators, each of which takes the result of the one before.
fn chain(operator: &str, count: usize, shape: &[usize], options: &Options) -> GraphBuilder {
    let mut graph = GraphBuilder::new();
    let input = graph.input(floats(shape));
    let last = (0..count).fold(input, |last, _| {
        graph.apply(operator, &[last], options.clone())
    });
    graph.output(last);
    graph
}

/// A model that counts its input down to zero.
fn countdown() -> Vec<u8> {
    let mut condition = GraphBuilder::new();
    let inputs = [
        condition.input(floats(&[1])),
        condition.constant(&[0.0f32], &[1]),
    ];
    let goes_on = condition.tensor(TensorSpec::new("goes_on", ElementType::Bool, &[1]));
    condition.operator("GREATER", &inputs, &[goes_on], Options::new());
    condition.output(goes_on);

    let mut body = GraphBuilder::new();
    let inputs = [body.input(floats(&[1])), body.constant(&[1.0f32], &[1])];
    let less = body.apply("SUB", &inputs, Options::new());
    body.output(less);
    let options = Options::new()
        .with("cond_subgraph_index", 1)
        .with("body_subgraph_index", 2);
    bytes_of([chain("WHILE", 1, &[1], &options), condition, body])
}

#[track_caller]
fn assert_mentions(error: impl std::fmt::Display, words: &str) {
    let message = error.to_string();
    assert!(
        message.contains(words),
        "{message:?} should mention {words:?}"
    );
}
