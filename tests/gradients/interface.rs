//! What callers can ask for, and how they are refused.

use std::{thread, time::Duration};

use runecoral::{
    ContextBuilder, Error, InferError, Limits, Quantization,
    gradients::{Recording, TensorRef},
    ops::{Backward, Kernel, Node, OpResult, Registry},
};
use runecoral_testing::{fixtures, pairs};

use super::*;

/// `y = operator(hidden)`, where `hidden = x * gains`.
fn chain(operator: &str) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[2]));
    let gains = graph.constant_as(floats("gains", &[1]), &[3.0f32]);
    let hidden = graph.tensor(floats("hidden", &[2]));
    graph.operator("MUL", &[x, gains], &[hidden], Options::new());
    let y = graph.apply(operator, &[hidden], Options::new());
    graph.output(y);
    finish(graph)
}

fn record(model: &Differentiable, wanted: &[&str]) -> Recording {
    let wanted = wanted.iter().map(|name| model.find(name).unwrap());
    let wanted: Vec<_> = wanted.collect();
    model.forward(&[vector(&[1.0, 2.0])], &wanted).unwrap()
}

fn load_with(registry: Registry, model: &Model) -> Differentiable {
    let builder = ContextBuilder::with_registry(registry);
    builder.load_differentiable(model).unwrap()
}

#[test]
fn inputs_weights_and_inner_tensors_have_gradients() {
    let model = load(&chain("SQUARE"));
    let hidden = model.find("hidden").unwrap();
    let recording = record(&model, &["hidden", "gains", "x", "hidden"]);
    assert_eq!(recording.values(hidden).unwrap(), [3.0, 6.0]);
    let expected: [&[f32]; 4] = [&[6.0, 12.0], &[30.0], &[18.0, 36.0], &[6.0, 12.0]];
    assert_eq!(recording.backward(&[&[1.0, 1.0]]).unwrap(), expected);

    let from_inside = recording.backward_from(&[(hidden, &[1.0, 0.0])]).unwrap();
    assert_eq!(from_inside[1..3], [&[1.0][..], &[3.0, 0.0]]);
    assert_eq!(recording.backward(&[&[]]).unwrap()[2], [0.0, 0.0]);
    let alone = record(&model, &["hidden"]).backward(&[&[1.0, 1.0]]);
    assert_eq!(alone.unwrap(), [[6.0, 12.0]]);
}

#[test]
fn layers_list_their_tensors() {
    let registry = Registry::builtin().with_unary("Cube", |x| x * x * x);
    let model = load_with(registry, &chain("Cube"));
    let [x, gains, hidden] = ["x", "gains", "hidden"].map(|name| model.find(name).unwrap());
    let layers = model.layers();
    assert_eq!(layers[0].operator, "MUL");
    assert_eq!(layers[0].inputs, [x, gains]);
    assert_eq!(layers[0].weights, model.weights());
    assert_eq!(layers[0].outputs, [hidden]);
    assert!(layers[0].has_backward && !layers[1].has_backward);
    assert_eq!(model.weights(), [gains]);

    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[2]));
    let shape = graph.tensor(TensorSpec::new("shape", ElementType::Int32, &[1]));
    graph.operator("SHAPE", &[x], &[shape], Options::new());
    graph.output(shape);
    assert!(load(&finish(graph)).layers()[0].has_backward);
}

#[test]
fn each_pass_has_its_own_shapes_and_weights() {
    let mut model = load(&chain("SQUARE"));
    let untouched = model.clone();
    let before = record(&model, &["x"]);
    model.set_weight(model.weights()[0], &[1.0]).unwrap();
    let after = model.forward(&[vector(&[1.0, 2.0, 3.0])], &model.inputs());
    let after = after.unwrap().backward(&[&[1.0; 3]]);
    assert_eq!(after.unwrap(), [[2.0, 4.0, 6.0]]);
    for recording in [before, record(&untouched, &["x"])] {
        assert_eq!(recording.backward(&[&[1.0; 2]]).unwrap(), [[18.0, 36.0]]);
    }
}

#[test]
fn threads_share_a_model_and_pass_recordings() {
    let model = load(&chain("SQUARE"));
    thread::scope(|scope| {
        let workers = [(); 3].map(|()| scope.spawn(|| record(&model, &["gains"])));
        for worker in workers {
            let gradients = worker.join().unwrap().backward(&[&[1.0; 2]]);
            assert_eq!(gradients.unwrap(), [[30.0]]);
        }
    });
}

#[test]
fn an_operator_without_a_rule_is_named_only_if_a_gradient_reaches_it() {
    for operator in ["Cube", "SQUARE"] {
        let registry = Registry::builtin().with_unary(operator, |x| x * x * x);
        let model = load_with(registry, &chain(operator));
        let recording = record(&model, &["x"]);
        let error = recording.backward(&[&[1.0; 2]]).unwrap_err();
        assert!(matches!(&error, InferError::Operator(failure) if failure.operator == operator));
        assert_mentions(error, &[operator, "operator 1", "no backward rule"]);

        let hidden = model.find("hidden").unwrap();
        let gradients = recording.backward_from(&[(hidden, &[1.0; 2])]);
        assert_eq!(gradients.unwrap(), [[3.0; 2]]);
    }
}

#[test]
fn a_faulty_rule_is_an_error_of_its_operator() {
    type Rule = fn(&Backward) -> OpResult;
    let faults: [(Rule, &str); 5] = [
        (
            |call| call.through(&|| Ok(vec![call.input(0).map(&|x| x * x)])),
            "Value::map",
        ),
        (|_| panic!("on purpose"), "on purpose"),
        (
            |call| call.input(4).floats().map(drop),
            "input 4 is missing",
        ),
        (
            |call| call.gradient(0).reshape(&[3]).floats().map(drop),
            "[3] does not fit",
        ),
        (
            |call| {
                call.give(0, || call.gradient(0).sum_to(&[]));
                Ok(())
            },
            "1 numbers does not fit",
        ),
    ];
    for (rule, words) in faults {
        let registry = Registry::builtin().with_backward("SQUARE", rule);
        let recording = record(&load_with(registry, &chain("SQUARE")), &["x"]);
        let error = recording.backward(&[&[1.0; 2]]).unwrap_err();
        assert_mentions(error, &["SQUARE", words]);
    }
}

#[test]
fn loading_names_what_is_missing() {
    let stray = Registry::new("mine", "").with_backward("Typo", |_| Ok(()));
    let builder = ContextBuilder::with_registry(Registry::builtin().with_layer(stray));
    let error = builder.load_differentiable(&chain("SQUARE")).unwrap_err();
    assert_mentions(error, &["mine", "Typo"]);

    let builder = InferenceContext::builder();
    let error = builder.load_differentiable(&chain("Cube")).unwrap_err();
    assert_eq!(error, Error::UnsupportedOperators(vec!["Cube".into()]));
    let error = builder.load_differentiable(&fixtures::compiled("fine"));
    assert_mentions(error.unwrap_err(), &["compiled", "no twin"]);
}

#[test]
fn a_compiled_model_gives_its_twin() {
    let model = load(&fixtures::packed("fine"));
    assert_eq!(model.model().bytes(), fixtures::twin().bytes());
}

#[test]
fn a_saved_model_keeps_its_embedded_files() {
    let model = pairs::with_files(&chain("SQUARE"), &[("labels.txt", b"cat\ndog\n")]);
    let saved = Model::from_bytes(&load(&model).to_bytes().unwrap()).unwrap();
    let labels = saved.embedded_file("labels.txt").unwrap();
    assert_eq!(labels.unwrap(), b"cat\ndog\n");
}

/// Constants are saved dense, and LiteRT refuses a `DENSIFY` of one that is.
#[test]
fn a_saved_model_reads_weights_that_were_sparse_directly() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[2]));
    let gains = graph.constant_as(floats("gains", &[2]), &[0.0f32, 3.0]);
    let dense = graph.apply("DENSIFY", &[gains], Options::new());
    let y = graph.apply("MUL", &[x, dense], Options::new());
    graph.output(y);
    graph.output(dense);
    let mut model = load(&finish(graph));
    model.set_weight(model.weights()[0], &[4.0, 5.0]).unwrap();

    let saved = load(&Model::from_bytes(&model.to_bytes().unwrap()).unwrap());
    assert!(saved.model().operators().eq(["MUL"]));
    assert_eq!(saved.weights(), model.weights());
    let recording = record(&saved, &[]);
    assert_eq!(recording.output(0).unwrap(), vector(&[4.0, 10.0]));
    assert_eq!(recording.output(1).unwrap(), vector(&[4.0, 5.0]));
}

#[test]
fn wrong_arguments_are_refused() {
    let mut model = load(&chain("SQUARE"));
    let [x, gains] = ["x", "gains"].map(|name| model.find(name).unwrap());
    let recording = record(&model, &["x"]);
    let input = [vector(&[1.0, 2.0])];
    let integers = [Tensor::from_slice(&[1, 2], &[2])];
    let short = [Tensor::from_slice(&[1.0f32], &[2])];
    let elsewhere = TensorRef { graph: 7, index: 0 };
    let refusals = [
        (model.find("z").err(), "no tensor named \"z\""),
        (model.info(TensorRef::main(99)).err(), "no tensor 99"),
        (model.weight(x).err(), "x: f32[2] is not a weight"),
        (model.forward(&[], &[]).err(), "number of inputs"),
        (model.forward(&integers, &[]).err(), "i32[2] was given"),
        (model.forward(&short, &[]).err(), "input 0"),
        (model.forward(&input, &[elsewhere]).err(), "in graph 7"),
        (recording.output(1).err(), "no output 1"),
        (recording.values(elsewhere).err(), "of graph 7"),
        (recording.backward(&[]).err(), "0 gradient(s)"),
        (recording.backward(&[&[1.0; 3]]).err(), "3 numbers"),
        (recording.backward_from(&[(x, &[])]).err(), "0 numbers"),
        (model.set_weight(gains, &[1.0; 2]).err(), "gains: f32[1]"),
    ];
    for (error, words) in refusals {
        assert_mentions(error.expect(words), &[words]);
    }
}

#[test]
fn integers_have_no_gradient_and_pass_none() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[2]));
    let whole = graph.tensor(TensorSpec::new("whole", ElementType::Int32, &[2]));
    let y = graph.tensor(floats("y", &[2]));
    graph.operator("CAST", &[x], &[whole], Options::new());
    graph.operator("CAST", &[whole], &[y], Options::new());
    graph.output(y);
    let model = load(&finish(graph));
    let recording = record(&model, &["x"]);
    assert_eq!(recording.backward(&[&[1.0; 2]]).unwrap(), [[0.0; 2]]);

    let whole = model.find("whole").unwrap();
    for error in [
        model.forward(&[vector(&[1.0, 2.0])], &[whole]).err(),
        recording.backward_from(&[(whole, &[1.0; 2])]).err(),
        recording.values(whole).err(),
    ] {
        assert_mentions(error.unwrap(), &["whole: i32[2]", "neither float"]);
    }
}

#[test]
fn an_empty_batch_gives_zero_gradients() {
    let model = load(&chain("SQUARE"));
    let wanted = [model.inputs(), model.weights()].concat();
    let recording = model.forward(&[vector(&[])], &wanted).unwrap();
    assert_eq!(recording.backward(&[&[]]).unwrap(), [&[][..], &[0.0]]);
}

#[test]
fn a_pool_may_be_far_larger_than_its_image() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[1, 2, 2, 1]));
    let mut options = Options::new().with("stride_h", 1).with("stride_w", 1);
    for name in ["filter_height", "filter_width"] {
        options = options.with(name, 1 << 29);
    }
    let y = graph.apply("MAX_POOL_2D", &[x], options);
    graph.output(y);
    let model = load(&finish(graph));
    let image = Tensor::from_slice(&[1.0f32, 4.0, 4.0, 2.0], &[1, 2, 2, 1]);
    let recording = model.forward(&[image], &model.inputs()).unwrap();
    let to_first_of_largest = [[0.0, 4.0, 0.0, 0.0]];
    assert_eq!(
        recording.backward(&[&[1.0; 4]]).unwrap(),
        to_first_of_largest
    );
}

#[test]
fn an_infinite_slope_spoils_only_gradients_that_reach_it() {
    let model = load(&chain("SQRT"));
    let recording = model.forward(&[vector(&[0.0, 3.0])], &model.weights());
    assert_eq!(
        recording.unwrap().backward(&[&[0.0, 1.0]]).unwrap(),
        [[0.5]]
    );
}

/// Applies `operator` to its input for as long as that is over zero.
fn looping(operator: &str) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[1]));
    let options = Options::new()
        .with("cond_subgraph_index", 1)
        .with("body_subgraph_index", 2);
    let y = graph.apply("WHILE", &[x], options);
    graph.output(y);

    let mut condition = GraphBuilder::new();
    let pair = [
        condition.input(floats("tested", &[1])),
        condition.constant(&[0.0f32], &[1]),
    ];
    let goes_on = condition.tensor(TensorSpec::new("goes_on", ElementType::Bool, &[1]));
    condition.operator("GREATER", &pair, &[goes_on], Options::new());
    condition.output(goes_on);

    let mut body = GraphBuilder::new();
    let value = body.input(floats("value", &[1]));
    let result = body.apply(operator, &[value], Options::new());
    body.output(result);
    let builder = ModelBuilder::new(graph).with_subgraph(condition);
    Model::from_bytes(&builder.with_subgraph(body).to_bytes().unwrap()).unwrap()
}

#[test]
fn an_endless_loop_meets_each_limit() {
    let run = |builder: ContextBuilder| {
        let model = builder.load_differentiable(&looping("ABS")).unwrap();
        let outcome = model.forward(&[vector(&[1.0])], &model.inputs());
        outcome.unwrap_err()
    };
    let builder = InferenceContext::builder;
    let mut limits = Limits::default();
    limits.tensor_bytes = 1 << 20;
    assert_mentions(run(builder().limits(limits)), &["Limits::tensor_bytes"]);
    limits.loop_iterations = 10;
    assert_mentions(run(builder().limits(limits)), &["Limits::loop_iterations"]);
    assert_eq!(run(builder().timeout(Duration::ZERO)), InferError::TimedOut);
}

#[test]
fn a_loop_has_a_backward_rule_only_if_its_operators_do() {
    let registry = Registry::builtin().with_unary("Cube", |x| x * x * x);
    assert!(!load_with(registry, &looping("Cube")).layers()[0].has_backward);
    assert!(load(&looping("ABS")).layers()[0].has_backward);
}

/// Checks that a loop over `input` that never ends fills a megabyte within `iterations`.
#[track_caller]
fn assert_runs_out_of_memory(
    input: Tensor,
    value: TensorSpec,
    body: GraphBuilder,
    iterations: usize,
) {
    let mut graph = GraphBuilder::new();
    let x = graph.input(value.clone());
    let y = graph.tensor(value.clone());
    let options = Options::new()
        .with("cond_subgraph_index", 1)
        .with("body_subgraph_index", 2);
    graph.operator("WHILE", &[x], &[y], options);
    graph.output(y);
    let mut condition = GraphBuilder::new();
    condition.input(value);
    let always = condition.constant_bytes(TensorSpec::new("", ElementType::Bool, &[1]), &[1]);
    condition.output(always);
    let builder = ModelBuilder::new(graph).with_subgraph(condition);
    let file = Model::from_bytes(&builder.with_subgraph(body).to_bytes().unwrap()).unwrap();

    let mut limits = Limits::default();
    limits.tensor_bytes = 1 << 20;
    limits.loop_iterations = iterations;
    let builder = InferenceContext::builder().limits(limits);
    let model = builder.load_differentiable(&file).unwrap();
    let error = model.forward(&[input], &model.inputs()).unwrap_err();
    assert_mentions(error, &["Limits::tensor_bytes"]);
}

#[test]
fn a_loop_without_operators_counts_the_values_that_it_relabels() {
    let quantized = |scale| {
        let zero_point = 0;
        TensorSpec::new("value", ElementType::UInt8, &[1])
            .with_quantization(Quantization { scale, zero_point })
    };
    let mut body = GraphBuilder::new();
    let value = body.input(quantized(2.0));
    body.output(value);
    let input = Tensor::from_slice(&[1u8], &[1]);
    assert_runs_out_of_memory(input, quantized(1.0), body, 10_000);
}

#[test]
fn a_loop_counts_the_options_that_it_records() {
    let mut body = GraphBuilder::new();
    let value = body.input(floats("value", &[1]));
    let bucket = body.tensor(TensorSpec::new("bucket", ElementType::Int32, &[1]));
    let options = Options::new().with("boundaries", vec![0.0f32; 10_000]);
    body.operator("BUCKETIZE", &[value], &[bucket], options);
    body.output(value);
    assert_runs_out_of_memory(vector(&[1.0]), floats("x", &[1]), body, 100);
}

#[test]
fn state_lasts_through_a_loop_but_not_from_pass_to_pass() {
    let subtract_more_each_time = |node: &mut Node| {
        node.set_output_shape(0, &[1])?;
        let mut amount = 0.0;
        let kernel = Kernel::new(move |run| {
            amount += 1.0;
            run.outputs.get::<f32>(0)?[0] = run.inputs.get::<f32>(0)?[0] - amount;
            Ok(())
        });
        Ok(kernel.stateful())
    };
    let registry = Registry::builtin().with_operator("Drain", "f32", subtract_more_each_time);
    let model = load_with(registry, &looping("Drain"));
    for _ in 0..2 {
        let recording = model.forward(&[vector(&[4.0])], &[]).unwrap();
        assert_eq!(recording.output(0).unwrap(), vector(&[-2.0]));
    }
    let inside = model.find("value").unwrap();
    let error = model.forward(&[vector(&[4.0])], &[inside]).unwrap_err();
    assert_mentions(error, &["value: f32[1]", "subgraph"]);
}
