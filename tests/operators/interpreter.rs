//! Driving a model as TensorFlow Lite's bindings do.

use runecoral::{
    Model, StringBuffer,
    device::{Bus, ClockSpeed, Selector},
    interpreter::{Buffer, EdgeTpuOptions, Interpreter},
};

use super::{
    bidirectional::{noise, one_way},
    state::accumulator,
    *,
};

fn model_of(graph: GraphBuilder) -> Model {
    Model::from_bytes(&ModelBuilder::new(graph).to_bytes().unwrap()).unwrap()
}

fn interpret(model: &Model) -> Interpreter {
    Interpreter::new(&InferenceContext::builder(), model).unwrap()
}

/// Tensors 0 to 3 are x, the constant 1, x + 1 and its square.
fn polynomial() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[2]).with_free_axes(&[0]));
    let one = graph.constant(&[1.0f32], &[1]);
    let sum = graph.apply("ADD", &[x, one], Options::new());
    let square = graph.apply("SQUARE", &[sum], Options::new());
    graph.output(square);
    model_of(graph)
}

fn values<T: Pod>(buffer: &Buffer) -> Vec<T> {
    buffer.read(bytemuck::pod_collect_to_vec)
}

/// Allocates a subgraph, runs it and gives its first output.
fn run<T: Pod>(interpreter: &mut Interpreter, index: usize, inputs: &[Tensor]) -> Vec<T> {
    interpreter.allocate(index).unwrap();
    let subgraph = interpreter.subgraph_mut(index).unwrap();
    for (position, input) in inputs.iter().enumerate() {
        let id = subgraph.inputs()[position];
        subgraph.set_tensor(id, input).unwrap();
    }
    interpreter.invoke(index).unwrap();
    let subgraph = &interpreter.subgraphs()[index];
    values(&subgraph.buffer(subgraph.outputs()[0]).unwrap())
}

#[test]
fn buffers_last_until_a_resize_and_then_keep_their_old_values() {
    let mut interpreter = interpret(&polynomial());
    assert_mentions(interpreter.invoke(0).unwrap_err(), &["not ready"]);
    interpreter.allocate(0).unwrap();
    let main = interpreter.subgraph(0).unwrap();
    let input = main.buffer(0).unwrap();
    let output = main.buffer(3).unwrap();
    input.write(|bytes| bytes.copy_from_slice(vector(&[1.0f32, 2.0]).buffer));
    interpreter.allocate(0).unwrap();
    interpreter.invoke(0).unwrap();
    assert_eq!(values::<f32>(&output), [4.0, 9.0]);

    let main = interpreter.subgraph_mut(0).unwrap();
    main.resize_input_strict(0, &[3]).unwrap();
    assert_eq!(main.shape_signature(0).unwrap(), [-1]);
    assert_mentions(main.buffer(0).unwrap_err(), &["unallocated"]);
    assert_mentions(interpreter.invoke(0).unwrap_err(), &["not ready"]);
    let squares = run::<f32>(&mut interpreter, 0, &[vector(&[0.0f32, 3.0, 4.0])]);
    assert_eq!(squares, [1.0, 16.0, 25.0]);
    assert_eq!(interpreter.subgraphs()[0].tensors()[3].shape(), [3]);
    assert_eq!(values::<f32>(&output), [4.0, 9.0]);
}

#[test]
fn misuse_of_a_tensor_is_refused_with_its_cause() {
    let mut interpreter = interpret(&polynomial());
    interpreter.allocate(0).unwrap();
    assert_mentions(interpreter.invoke(1).unwrap_err(), &["out of range"]);
    let main = interpreter.subgraph_mut(0).unwrap();
    let one = vector(&[1.0f32]);
    assert_mentions(main.set_tensor(0, &one).unwrap_err(), &["shapes differ"]);
    assert_mentions(main.set_tensor(0, &vector(&[1, 2])).unwrap_err(), &["i32"]);
    assert_mentions(main.set_tensor(1, &one).unwrap_err(), &["constant"]);
    assert_mentions(main.set_tensor(4, &one).unwrap_err(), &["index 4"]);
    assert_mentions(main.buffer(2).unwrap_err(), &["preserved"]);
    assert_mentions(main.resize_input_strict(0, &[1, 2]).unwrap_err(), &["-1"]);
    assert_mentions(main.resize_input(0, &[1 << 31]).unwrap_err(), &["2^31"]);
    assert_eq!(values::<f32>(&main.buffer(1).unwrap()), [1.0]);
    assert!(main.is_allocated());
}

#[test]
fn preserved_tensors_can_be_read_and_are_not_outputs() {
    let builder = InferenceContext::builder();
    let mut interpreter = Interpreter::preserving_all_tensors(&builder, &polynomial()).unwrap();
    let squares = run::<f32>(&mut interpreter, 0, &[vector(&[1.0f32, 2.0])]);
    assert_eq!(squares, [4.0, 9.0]);
    let main = interpreter.subgraph(0).unwrap();
    assert_eq!(main.outputs(), [3]);
    assert_eq!(values::<f32>(&main.buffer(2).unwrap()), [2.0, 3.0]);
}

#[test]
fn strings_may_be_set_before_allocating() {
    let mut graph = GraphBuilder::new();
    let words = graph.input(TensorSpec::new("words", ElementType::String, &[2]));
    let order = graph.constant(&[1, 0], &[2]);
    let swapped = graph.apply("GATHER", &[words, order], Options::new());
    graph.output(swapped);
    let mut interpreter = interpret(&model_of(graph));
    let main = interpreter.subgraph_mut(0).unwrap();
    let words = StringBuffer::new(["a", "coral"]);
    main.set_tensor(0, &words.tensor(&[2])).unwrap();
    let expected = StringBuffer::new(["coral", "a"]);
    let swapped = run::<u8>(&mut interpreter, 0, &[]);
    assert_eq!(swapped, expected.tensor(&[2]).buffer);
}

#[test]
fn signatures_share_resource_variables_which_a_reset_keeps() {
    let mut interpreter = interpret(accumulator().model());
    let add = interpreter.signatures().next().unwrap();
    assert_eq!(add.inputs["step"], interpreter.subgraphs()[0].inputs()[0]);
    assert_eq!(run::<i32>(&mut interpreter, 0, &[vector(&[2])]), [102]);
    interpreter.reset_variable_tensors().unwrap();
    assert_eq!(run::<i32>(&mut interpreter, 1, &[]), [102]);
    assert_eq!(run::<i32>(&mut interpreter, 0, &[]), [104]);
}

#[test]
fn a_reset_clears_recurrent_state() {
    let mut interpreter = interpret(one_way(1, 2, 5).model());
    let sequence = noise(6, 1);
    let input = Tensor::from_slice(&sequence, &[1, 2, 3]);
    let first = run::<f32>(&mut interpreter, 0, &[input]);
    assert_ne!(run::<f32>(&mut interpreter, 0, &[]), first);
    interpreter.reset_variable_tensors().unwrap();
    assert_eq!(run::<f32>(&mut interpreter, 0, &[]), first);
}

#[test]
fn a_model_that_cannot_run_can_be_looked_at() {
    let tensors = [floats("x", &[1])];
    let graph = single("Unknown", &tensors, &tensors, Options::new());
    let mut interpreter = interpret(&model_of(graph));
    let node = interpreter.subgraphs()[0].nodes().next().unwrap();
    assert_eq!(node.operator, "Unknown");
    assert_mentions(interpreter.allocate(0).unwrap_err(), &["Unknown"]);
}

#[test]
fn the_delegates_options_choose_a_device_and_its_clock() {
    let mut options = EdgeTpuOptions::default();
    options.set("device", "usb:1").unwrap();
    options.set("Performance", "Low").unwrap();
    assert_mentions(options.set("device", "gpu").unwrap_err(), &["gpu"]);
    assert_mentions(options.set("Performance", "9").unwrap_err(), &["Max"]);
    assert_eq!(options.device, Selector::NthOn(Bus::Usb, 1));
    assert_eq!(options.clock_speed, Some(ClockSpeed::Low));
}
