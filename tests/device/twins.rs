//! Finding a twin, falling back on it at load, and packing it.

use std::fs;

use runecoral::{
    Backend, ElementType, GraphBuilder, Model, Quantization, Tensor, TensorSpec, ops::Options,
};
use runecoral_testing::{fixtures::*, pairs::with_files};

use crate::{harness::Test, support::*};

pub fn tests() -> Vec<Test> {
    vec![
        test!(
            the_twin_beside_the_file_runs_and_the_context_says_why,
            DEVICES = 0
        ),
        test!(a_missing_library_is_a_reason_too)
            .env("RUNECORAL_LIBEDGETPU", "/nonexistent/libedgetpu.so.1"),
        test!(without_a_twin_the_error_says_what_to_do, DEVICES = 0),
        test!(
            a_given_twin_comes_before_a_packed_one_and_that_before_a_neighbour,
            DEVICES = 0
        ),
        test!(a_twin_that_disagrees_is_refused, DEVICES = 0),
        test!(a_twins_tensors_are_matched_by_name, DEVICES = 0),
        test!(one_packed_file_runs_on_the_device_and_on_the_cpu),
        test!(packing_keeps_labels_and_replaces_an_earlier_twin),
        test!(the_twin_runs_what_libedgetpu_refuses),
    ]
}

fn the_twin_beside_the_file_runs_and_the_context_says_why() {
    fs::write("net_edgetpu.tflite", compiled("").bytes()).unwrap();
    fs::write("net.tflite", twin().bytes()).unwrap();
    let mut context = builder().load_file("net_edgetpu.tflite").unwrap();
    assert_eq!(answered_by(&mut context, 1), Backend::Cpu);
    assert_eq!(context.fallback_reason(), Some("no Edge TPU is attached"));
    assert_eq!(
        fs::read_to_string("output")
            .unwrap()
            .matches("WARN")
            .count(),
        1
    );
    assert_error(
        builder()
            .backend(Backend::EdgeTpu)
            .load_file("net_edgetpu.tflite"),
        &["no Edge TPU is attached"],
    );
}

fn a_missing_library_is_a_reason_too() {
    for isolate in [false, true] {
        let context = builder().isolate(isolate).load(&packed("")).unwrap();
        assert!(
            context
                .fallback_reason()
                .unwrap()
                .contains("libedgetpu is not at /nonexistent/libedgetpu.so.1")
        );
    }
}

fn without_a_twin_the_error_says_what_to_do() {
    fs::write("net_edgetpu.tflite", compiled("").bytes()).unwrap();
    assert_error(
        builder().load_file("net_edgetpu.tflite"),
        &["no Edge TPU is attached", "at net.tflite", "runecoral pack"],
    );
    assert_error(
        builder().backend(Backend::Cpu).load(&compiled("")),
        &["the CPU was asked for", "runecoral pack"],
    );
    fs::write("net.tflite", "text").unwrap();
    assert_error(
        builder().load_file("net_edgetpu.tflite"),
        &["net.tflite", "not a valid TensorFlow Lite model"],
    );
}

/// A twin that returns its input.
fn echo() -> Model {
    let mut graph = GraphBuilder::new();
    let (x, shape) = (
        graph.input(bytes("x", &SHAPE)),
        graph.constant(&[1, 12], &[2]),
    );
    let y = graph.apply("RESHAPE", &[x, shape], Options::new());
    graph.output(y);
    finish(graph)
}

fn a_given_twin_comes_before_a_packed_one_and_that_before_a_neighbour() {
    fs::write("net_edgetpu.tflite", packed("").bytes()).unwrap();
    fs::write("net.tflite", echo().bytes()).unwrap();
    assert_eq!(
        answered_by(&mut builder().load_file("net_edgetpu.tflite").unwrap(), 1),
        Backend::Cpu
    );
    let mut context = builder()
        .twin(echo())
        .load_file("net_edgetpu.tflite")
        .unwrap();
    assert_eq!(try_infer(&mut context, &frame(1)).unwrap(), frame(1));
}

fn a_twin_that_disagrees_is_refused() {
    let signed = |name| TensorSpec::new(name, ElementType::Int8, &SHAPE);
    let shifted = bytes("y", &SHAPE).with_quantization(Quantization {
        scale: 0.5,
        zero_point: 3,
    });
    let mut outputless = GraphBuilder::new();
    outputless.input(bytes("x", &SHAPE));
    for (twin, phrase) in [
        (
            reverser(bytes("x", &[1, 13]), bytes("y", &[1, 13])),
            "its input is x: u8[1,13]",
        ),
        (
            reverser(signed("x"), signed("y")),
            "its input is x: i8[1,12]",
        ),
        (
            reverser(bytes("x", &SHAPE), bytes("y", &[12, 1])),
            "its output is y: u8[12,1]",
        ),
        (
            reverser(bytes("x", &SHAPE), shifted),
            "scale 0.5 and zero point 3",
        ),
        (finish(outputless), "it has 0 outputs"),
        (compiled(""), "compiled for the Edge TPU too"),
    ] {
        assert_error(compiled("").pack(&twin), &[phrase]);
        assert_error(builder().twin(twin).load(&compiled("")), &[phrase]);
    }
    assert_error(twin().pack(&twin()), &["not compiled"]);
}

fn a_twins_tensors_are_matched_by_name() {
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| bytes(name, &[1, 2]));
    let mut graph = GraphBuilder::new();
    let axis = graph.constant(&[1], &[1]);
    for (input, output) in [(&b, &d), (&a, &c)] {
        let (input, output) = (graph.input(input.clone()), graph.tensor(output.clone()));
        graph.operator("REVERSE_V2", &[input, axis], &[output], Options::new());
        graph.output(output);
    }
    let mut context = builder()
        .twin(finish(graph))
        .load(&node("", &[a, b], &[d, c]))
        .unwrap();
    context
        .run(&[
            Tensor::from_slice(&[1u8, 2], &[1, 2]),
            Tensor::from_slice(&[3u8, 4], &[1, 2]),
        ])
        .unwrap();
    assert_eq!(
        [0, 1].map(|index| context.output(index).unwrap().buffer),
        [[4, 3], [2, 1]]
    );
}

fn one_packed_file_runs_on_the_device_and_on_the_cpu() {
    assert!(packed("").bytes().starts_with(compiled("").bytes()));
    for backend in [Backend::EdgeTpu, Backend::Cpu] {
        assert_eq!(
            answered_by(
                &mut builder().backend(backend).load(&packed("")).unwrap(),
                1
            ),
            backend
        );
    }
}

fn with_labels(model: Model, name: &str, labels: &str) -> Model {
    with_files(&model, &[(name, labels.as_bytes())])
}

fn packing_keeps_labels_and_replaces_an_earlier_twin() {
    let pack =
        |compiled: &Model, twin: &Model| Model::from_bytes(&compiled.pack(twin).unwrap()).unwrap();
    let labelled_twin = with_labels(twin(), "twin.txt", "dog");
    assert_eq!(
        pack(&compiled(""), &labelled_twin)
            .embedded_file("twin.txt")
            .unwrap()
            .unwrap(),
        b"dog"
    );

    let labelled = with_labels(compiled(""), "labels.txt", "cat");
    let first = pack(&labelled, &labelled_twin);
    assert_eq!(
        first.embedded_files(),
        ["labels.txt", "runecoral_twin.tflite"]
    );
    assert_eq!(first.embedded_file("labels.txt").unwrap().unwrap(), b"cat");
    assert_eq!(
        first.twin().unwrap().unwrap().bytes(),
        labelled_twin.bytes()
    );
    assert_eq!(
        pack(&first, &echo()).bytes(),
        pack(&labelled, &echo()).bytes()
    );
}

fn the_twin_runs_what_libedgetpu_refuses() {
    for (word, phrase) in [
        ("refuse:too new", "too new"),
        ("broken", "The program is broken"),
    ] {
        let mut context = builder().load(&packed(word)).unwrap();
        assert_eq!(answered_by(&mut context, 1), Backend::Cpu);
        assert!(context.fallback_reason().unwrap().contains(phrase));
    }
}
