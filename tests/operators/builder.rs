//! Writing models, and reading them back.

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, Model, ModelBuilder, Quantization, StringBuffer,
    TensorId, TensorSpec,
    ops::{Kernel, Node, OpResult, Options, Registry},
};

use crate::{
    assert_mentions, first_output, floats, integers, load, load_with, output, single, vector,
};

fn adding(values: &[f32]) -> GraphBuilder {
    let mut graph = GraphBuilder::new();
    let inputs = [
        graph.input(floats("x", &[values.len()])),
        graph.constant(values, &[values.len()]),
    ];
    let sum = graph.apply("ADD", &inputs, Options::new());
    graph.output(sum);
    graph
}

#[test]
fn declarations_survive_the_file() {
    let channels = [0.5, 0.25].map(|scale| Quantization {
        scale,
        zero_point: -3,
    });
    let spec = TensorSpec::new("récif", ElementType::Int8, &[1, 2])
        .with_channel_quantization(1, &channels)
        .with_free_axes(&[0]);
    let mut graph = GraphBuilder::new();
    let input = graph.input(spec.clone());
    graph.output(input);
    let bytes = ModelBuilder::new(graph)
        .with_metadata("note", b"hello")
        .to_bytes()
        .unwrap();
    let model = Model::from_bytes(&bytes).unwrap();
    assert_eq!(
        model.inputs().map(TensorSpec::from).collect::<Vec<_>>(),
        [spec]
    );
    assert_eq!(
        model.metadata().collect::<Vec<_>>(),
        [("note", &b"hello"[..])]
    );
}

#[test]
fn narrow_and_string_constants_keep_their_values() {
    let mut graph = GraphBuilder::new();
    let words = StringBuffer::new(["reef", ""]);
    let constants = [
        graph.constant_as(
            TensorSpec::new("four", ElementType::Int4, &[3]),
            &[-8i8, 7, -1],
        ),
        graph.constant_as(
            TensorSpec::new("two", ElementType::Int2, &[5]),
            &[-2i8, 1, 0, -1, 1],
        ),
        graph.constant_as(
            TensorSpec::new("words", ElementType::String, &[2]),
            words.tensor(&[2]).buffer,
        ),
    ];
    for constant in constants {
        graph.output(constant);
    }
    let mut context = load(graph);
    assert_eq!(first_output::<i8>(&mut context, &[]), [-8, 7, -1]);
    assert_eq!(output::<i8>(&context, 1), [-2, 1, 0, -1, 1]);
    assert_eq!(context.output(2).unwrap(), words.tensor(&[2]));
}

#[test]
fn buffers_are_read_from_after_the_flatbuffer() {
    let values = [1.5f32, 2.5, 3.5];
    let bytes = ModelBuilder::new(adding(&values))
        .with_trailing_buffers()
        .to_bytes()
        .unwrap();
    assert!(bytes.ends_with(bytemuck::cast_slice(&values)));
    let mut context = InferenceContext::builder().load_bytes(&bytes).unwrap();
    assert_eq!(
        first_output::<f32>(&mut context, &[vector(&[1.0f32; 3])]),
        [2.5, 3.5, 4.5]
    );
    assert_mentions(
        Model::from_bytes(&bytes[..bytes.len() - 1]).unwrap_err(),
        &["truncated"],
    );
}

#[test]
fn buffers_are_aligned_for_vectors() {
    for (length, is_trailing) in itertools::iproduct!(0..20, [false, true]) {
        let model = ModelBuilder::new(adding(&[1.0]))
            .with_metadata(&"n".repeat(length), &vec![7; length + 1]);
        let model = if is_trailing {
            model.with_trailing_buffers()
        } else {
            model
        };
        let model = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
        assert_eq!(
            (model.metadata().next().unwrap().1.as_ptr().addr() - model.bytes().as_ptr().addr())
                % 16,
            0
        );
    }
}

#[test]
fn custom_options_of_every_kind_reach_the_operator() {
    let options = Options::new()
        .with("bytes", &[0xFF, 0, 1][..])
        .with("flag", true)
        .with("integer", -(1i64 << 40))
        .with("integers", vec![3i64, -4])
        .with("real", 0.1f64)
        .with("reals", vec![0.5f32, -2.0])
        .with("text", "récif");
    let expected = options.clone();
    let registry = Registry::new("test", "").with_operator(
        "Echo",
        "f32",
        move |node: &mut Node| -> OpResult<Kernel> {
            assert_eq!(Options::from_flexbuffer(node.custom_options())?, expected);
            Ok(Kernel::identity())
        },
    );
    load_with(
        registry,
        single("Echo", &[floats("x", &[1])], &[floats("y", &[1])], options),
    )
    .unwrap();
}

#[test]
fn mistakes_are_named() {
    fn refused(words: &[&str], mistake: impl FnOnce(&mut GraphBuilder, TensorId) -> TensorId) {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats("x", &[2]));
        let result = mistake(&mut graph, x);
        graph.output(result);
        assert_mentions(ModelBuilder::new(graph).to_bytes().unwrap_err(), words);
    }
    refused(&["SOFTMAX", "alpha", "beta"], |graph, x| {
        graph.apply("SOFTMAX", &[x], Options::new().with("alpha", 1.0))
    });
    refused(&["axis", "PACK"], |graph, x| {
        graph.apply("PACK", &[x], Options::new().with("axis", 1i64 << 40))
    });
    refused(&["an input of ADD"], |graph, x| {
        graph.apply(
            "ADD",
            &[x, GraphBuilder::new().input(floats("x", &[2]))],
            Options::new(),
        )
    });
    refused(&["first input of ABS"], |graph, _| {
        graph.apply("ABS", &[], Options::new())
    });
    refused(&["an output of the graph"], |_, _| TensorId::OMITTED);
    refused(&["\"c\"", "i32[3]", "2 of i32"], |graph, _| {
        graph.constant_as(integers("c", &[3]), &[1, 2])
    });
    refused(&["\"c\"", "of f32"], |graph, _| {
        graph.constant_as(integers("c", &[1]), &[1.0f32])
    });
    refused(&["-8..=7"], |graph, _| {
        graph.constant_as(TensorSpec::new("c", ElementType::Int4, &[1]), &[8i8])
    });
    refused(&["nothing computes", "y"], |graph, _| {
        graph.tensor(floats("y", &[2]))
    });
    refused(&["\"y\"", "axis 1"], |graph, _| {
        graph.input(floats("y", &[2]).with_free_axes(&[1]))
    });
    refused(&["\"y\""], |graph, _| {
        graph.input(floats("y", &[usize::MAX, 2]))
    });
    assert_mentions(
        ModelBuilder::new(adding(&[1.0]))
            .with_signature("go", 1)
            .to_bytes()
            .unwrap_err(),
        &["go", "graph 1"],
    );
}
