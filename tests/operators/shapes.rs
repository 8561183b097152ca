//! Resizing, shapes that depend on data, and signatures.

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, ModelBuilder, Tensor, TensorMut, TensorSpec,
    ops::Options,
};

use crate::{assert_mentions, first_output, floats, integers, load, output, single, vector};

#[test]
fn a_new_shape_flows_through_operators_that_read_shapes() {
    // Flattens all but the batch, as converters write it.
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[1, 2, 2]).with_free_axes(&[0]));
    let shape = graph.tensor(integers("shape", &[3]));
    graph.operator(
        "SHAPE",
        &[x],
        &[shape],
        Options::new().with("out_type", ElementType::Int32),
    );
    let [zero, one, rest] = [0, 1, -1].map(|number| graph.constant(&[number], &[1]));
    let batch = graph.apply("SLICE", &[shape, zero, one], Options::new());
    let flat_shape = graph.apply("CONCATENATION", &[batch, rest], Options::new());
    let flat = graph.apply("RESHAPE", &[x, flat_shape], Options::new());
    graph.output(flat);

    let mut context = load(graph);
    for batch in [3, 0, 1] {
        context.resize_inputs(&[&[batch, 2, 2]]).unwrap();
        let values: Vec<f32> = (0..4 * batch).map(|n| n as f32).collect();
        assert_eq!(context.output_info(0).unwrap().shape(), [batch, 4]);
        assert_eq!(
            first_output::<f32>(&mut context, &[Tensor::from_slice(&values, &[batch, 2, 2])]),
            values
        );
    }
}

#[test]
fn a_refused_resize_changes_nothing() {
    let mut context = load(single(
        "ADD",
        &[floats("a", &[2]), floats("b", &[2])],
        &[floats("c", &[2])],
        Options::new(),
    ));
    context
        .run(&[vector(&[1.0f32, 2.0]), vector(&[10.0f32, 20.0])])
        .unwrap();
    assert_mentions(
        context.resize_inputs(&[&[3], &[2]]).unwrap_err(),
        &["ADD", "a: f32[3]", "b: f32[2]"],
    );
    assert_mentions(
        context
            .resize_inputs(&[&[1 << 20, 1 << 20], &[1]])
            .unwrap_err(),
        &["too large"],
    );
    context.invoke().unwrap();
    assert_eq!(output::<f32>(&context, 0), [11.0, 22.0]);
}

#[test]
fn shapes_follow_the_data_from_call_to_call() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[4]));
    let places = graph.tensor(TensorSpec::new("places", ElementType::Int64, &[1, 1]));
    graph.operator("WHERE", &[x], &[places], Options::new());
    let kept = graph.apply("GATHER_ND", &[x, places], Options::new());
    let negated = graph.apply("NEG", &[kept], Options::new());
    graph.output(negated);

    let mut context = load(graph);
    for (x, expected) in [
        ([0.0f32, 2.0, -0.0, 4.0], &[-2.0f32, -4.0][..]),
        ([0.0; 4], &[]),
        ([1.0; 4], &[-1.0; 4]),
    ] {
        assert_eq!(first_output::<f32>(&mut context, &[vector(&x)]), expected);
        assert_eq!(context.output_info(0).unwrap().shape(), [expected.len()]);
    }
    let x = [vector(&[0.0f32, 0.0, 0.0, 7.0])];
    let mut result = [0.0f32; 2];
    assert_mentions(
        context
            .infer(&x, &mut [TensorMut::from_slice(&mut result, &[2])])
            .unwrap_err(),
        &["f32[1]", "f32[2]"],
    );
    context
        .infer(&x, &mut [TensorMut::from_slice(&mut result[..1], &[1])])
        .unwrap();
    assert_eq!(result[0], -7.0);
}

#[test]
fn signatures_have_names_and_share_variables() {
    let with_handle = || {
        let mut graph = GraphBuilder::new();
        let handle = graph.tensor(TensorSpec::new("handle", ElementType::Resource, &[]));
        graph.operator(
            "VAR_HANDLE",
            &[],
            &[handle],
            Options::new().with("shared_name", "memory"),
        );
        (graph, handle)
    };
    let (mut store, to) = with_handle();
    let (mut recall, from) = with_handle();
    let value = store.input(floats("value", &[2]));
    store.operator("ASSIGN_VARIABLE", &[to, value], &[], Options::new());
    let gain = recall.input(floats("gain", &[1]));
    let kept = recall.tensor(floats("kept", &[2]));
    recall.operator("READ_VARIABLE", &[from], &[kept], Options::new());
    let scaled = recall.tensor(floats("scaled", &[2]));
    recall.operator("MUL", &[kept, gain], &[scaled], Options::new());
    for tensor in [kept, scaled] {
        recall.output(tensor);
    }
    let model = ModelBuilder::new(store)
        .with_subgraph(recall)
        .with_signature("store", 0)
        .with_signature("recall", 1);
    let mut context = InferenceContext::builder()
        .load_bytes(&model.to_bytes().unwrap())
        .unwrap();

    assert_eq!(context.signature().unwrap().name(), "store");
    context.run(&[vector(&[1.0f32, 2.0])]).unwrap();
    assert_mentions(
        context.select_signature("forget").unwrap_err(),
        &["forget", "store", "recall"],
    );
    context.select_signature("recall").unwrap();
    assert_mentions(
        context.input_index("value").unwrap_err(),
        &["value", "gain"],
    );
    context
        .set_input(context.input_index("gain").unwrap(), &vector(&[3.0f32]))
        .unwrap();
    context.invoke().unwrap();
    assert_eq!(
        output::<f32>(&context, context.output_index("scaled").unwrap()),
        [3.0, 6.0]
    );

    context.reset_state().unwrap();
    assert_mentions(context.invoke().unwrap_err(), &["READ_VARIABLE"]);
}
