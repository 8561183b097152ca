//! Small graphs for the tests of the passes.

use std::sync::Arc;

use runecoral_kernels::{Cpu, ThreadPool};
use runecoral_model::{
    build::{GraphBuilder, TensorId, TensorSpec},
    graph::Graph,
    limits::Limits,
    memory::Budget,
    options::Options,
    read::read_built,
    tensor::{ElementType, Quantization},
};

use super::{Rewriter, constant_folding};
use crate::operator::{
    OnShapeMismatch, Registry,
    environment::{Environment, Scope},
};

pub fn floats(shape: &[usize]) -> TensorSpec {
    TensorSpec::new("floats", ElementType::Float32, shape)
}

pub fn bytes(shape: &[usize]) -> TensorSpec {
    TensorSpec::new("bytes", ElementType::Int8, shape).with_quantization(Quantization {
        scale: 0.5,
        zero_point: 0,
    })
}

fn conv(graph: &mut GraphBuilder, inputs: &[TensorId], options: Options) -> TensorId {
    graph.apply(
        "CONV_2D",
        inputs,
        options.with("stride_w", 1).with("stride_h", 1),
    )
}

/// From two channels to two.
pub fn float_conv(graph: &mut GraphBuilder, image: TensorId, options: Options) -> TensorId {
    let weights = graph.constant(&[1.0f32, 2.0, 3.0, 4.0], &[2, 1, 1, 2]);
    conv(graph, &[image, weights], options)
}

/// From two channels to so many `filters`, whose weights count up from zero.
pub fn byte_conv(graph: &mut GraphBuilder, image: TensorId, filters: usize) -> TensorId {
    let values: Vec<i8> = (0..).take(2 * filters).collect();
    let weights = graph.constant_as(bytes(&[filters, 1, 1, 2]), &values);
    let bias = graph.constant(&vec![0; filters], &[filters]);
    conv(graph, &[image, weights, bias], Options::new())
}

pub fn checked(graph: GraphBuilder) -> Graph {
    read_built(graph, Limits::default()).unwrap()
}

/// `graph` with its shapes inferred and its constants folded, as the other passes get it.
pub fn folded(graph: GraphBuilder) -> Rewriter {
    let environment = Environment {
        graphs: Vec::new(),
        registry: Registry::builtin(),
        cpu: Cpu::SCALAR,
        threads: ThreadPool::default(),
        limits: Limits::default(),
        budget: Budget::new(1 << 20),
        cache: Arc::default(),
        handles: Default::default(),
        plan_subgraph: |_, _| Err(unsupported!("a subgraph")),
    };
    let scope = Scope::new(Arc::new(environment), Arc::new(checked(graph)));
    let mut graph = Rewriter::new(&scope).unwrap();
    constant_folding::fold(&mut graph, &scope, OnShapeMismatch::Refuse).unwrap();
    graph
}

pub fn operators(graph: &Rewriter) -> Vec<&str> {
    let nodes = graph
        .editor
        .positions()
        .filter_map(|position| graph.editor.node(position));
    nodes.map(|node| &*node.operator).collect()
}
