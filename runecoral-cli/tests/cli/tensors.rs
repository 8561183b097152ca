//! `run`, `bench`, `inspect` and `ops`.

use std::fs;

use itertools::Itertools;
use runecoral::{ElementType, GraphBuilder, ModelBuilder, TensorSpec, ops::Options};
use serde_json::json;

use crate::{
    images::DIGITS,
    support::{Finished, Scratch, assert_fails, command, json, runecoral},
};

crate::tests!(
    run_resizes_to_its_inputs,
    run_names_what_is_wrong_with_an_input,
    a_misplaced_model_or_a_wrong_size_is_named,
    bad_models_fail_with_their_cause,
    a_timeout_stops_an_inference_on_the_cpu,
    bench_reports_its_fixed_fields,
    bench_profiles_each_operator,
    inspect_describes_a_model,
    inspect_describes_a_model_that_cannot_run,
    a_missing_instruction_set_is_an_error,
    ops_lists_the_registry,
    the_operator_page_is_fresh,
);

/// A model that applies `operator` to two inputs of shape `[1, 2]`.
fn binary(scratch: &Scratch, operator: &str) -> String {
    let mut graph = GraphBuilder::new();
    let inputs =
        ["a", "b"].map(|name| graph.input(TensorSpec::new(name, ElementType::Float32, &[1, 2])));
    // The compiler's options are a map.
    let options = if operator == "edgetpu-custom-op" {
        Options::new().with("1", 0)
    } else {
        Options::new()
    };
    let result = graph.apply(operator, &inputs, options);
    graph.output(result);
    scratch.write("model.tflite", ModelBuilder::new(graph).to_bytes().unwrap())
}

#[derive(PartialEq)]
enum Order {
    C,
    Fortran,
}

/// Floats as `numpy.save` writes them, without the command's own writer.
fn npy<T: bytemuck::Pod>(values: &[T], shape: &[u64], order: Order) -> Vec<u8> {
    let fortran_order = if order == Order::Fortran {
        "True"
    } else {
        "False"
    };
    let shape = match shape {
        [only] => format!("{only},"),
        _ => shape.iter().join(", "),
    };
    let descr = match size_of::<T>() {
        1 => "|i1".to_owned(),
        size => format!("<f{size}"),
    };
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': ({shape}), }}");
    let header = format!("{header:117}\n");
    let data = bytemuck::cast_slice(values);
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

fn run_resizes_to_its_inputs() {
    let scratch = Scratch::new();
    let a = scratch.write(
        "a.npy",
        npy(&[10.0f32, 30.0, 20.0, 40.0], &[2, 2], Order::Fortran),
    );
    let b = scratch.write("b.npy", npy(&[1.0f32, 2.0], &[2], Order::C));
    let line = json(&[
        "run",
        &binary(&scratch, "SUB"),
        "--input",
        &a,
        "--input",
        &b,
        "--output-dir",
        &scratch.path("out"),
    ]);
    assert_eq!(
        (&line["backend"], &line["outputs"][0]["shape"]),
        (&json!("cpu"), &json!([2, 2]))
    );
    let file = fs::read(scratch.path("out/output_0.npy")).unwrap();
    assert_eq!(file, npy(&[9.0f32, 18.0, 29.0, 38.0], &[2, 2], Order::C));

    json(&[
        "run",
        &binary(&scratch, "SUB"),
        "--input",
        &a,
        &b,
        "--output-dir",
        &scratch.path("again"),
    ]);
    assert_eq!(fs::read(scratch.path("again/output_0.npy")).unwrap(), file);

    let line = json(&[
        "run",
        "--output-dir",
        &scratch.path("out"),
        "--input",
        &b,
        &b,
        &binary(&scratch, "SUB"),
    ]);
    assert_eq!(line["outputs"][0]["shape"], json!([2]));
}

fn run_names_what_is_wrong_with_an_input() {
    let scratch = Scratch::new();
    let good = npy(&[1.0f32, 2.0], &[1, 2], Order::C);
    let (model, out) = (binary(&scratch, "SUB"), scratch.path("out"));
    let start = [
        "run",
        &model,
        "--output-dir",
        &out,
        "--input",
        &scratch.write("a.npy", &good),
    ];
    assert_fails(
        &start,
        1,
        &["wrong number of inputs", "a: f32[1,2]; b: f32[1,2]"],
    );
    for (contents, phrases) in [
        (
            npy(&[1.0f64, 2.0], &[1, 2], Order::C),
            ["b: f32[1,2]", "f64[1,2]"],
        ),
        (npy(&[1.0f32; 3], &[1, 3], Order::C), ["SUB", "f32[1,3]"]),
        (good[..good.len() - 1].to_vec(), ["b.npy", "needs 8 bytes"]),
        (b"1,2".to_vec(), ["b.npy", "not a usable .npy file"]),
    ] {
        assert_fails(
            &[&start[..], &["--input", &scratch.write("b.npy", contents)]].concat(),
            1,
            &phrases,
        );
    }
}

fn bad_models_fail_with_their_cause() {
    let scratch = Scratch::new();
    for command in ["bench", "inspect"] {
        assert_fails(
            &[command, &scratch.path("missing.tflite")],
            1,
            &["missing.tflite", "os error 2"],
        );
        assert_fails(
            &[command, &scratch.write("text.tflite", "not a model")],
            1,
            &["text.tflite", "not a valid"],
        );
        assert_fails(
            &[
                command,
                &scratch.write("cut.tflite", &fs::read(DIGITS).unwrap()[..5000]),
            ],
            1,
            &["truncated"],
        );
    }
    assert_fails(
        &["bench", &binary(&scratch, "Teleport")],
        1,
        &["unsupported", "Teleport"],
    );
    assert_fails(
        &["bench", &binary(&scratch, "edgetpu-custom-op")],
        1,
        &["Edge TPU", "libedgetpu", "twin"],
    );
}

fn a_timeout_stops_an_inference_on_the_cpu() {
    let (scratch, mut graph) = (Scratch::new(), GraphBuilder::new());
    let image = graph.input(TensorSpec::new(
        "image",
        ElementType::Float32,
        &[1, 1000, 1000, 1],
    ));
    let window = Options::new()
        .with("filter_width", 1000)
        .with("filter_height", 1000);
    let pooled = graph.apply(
        "MAX_POOL_2D",
        &[image],
        window.with("stride_w", 1).with("stride_h", 1),
    );
    graph.output(pooled);
    let model = scratch.write("slow.tflite", ModelBuilder::new(graph).to_bytes().unwrap());
    assert_fails(
        &["bench", &model, "--timeout", "0.05"],
        1,
        &["within its timeout"],
    );
}

fn bench_reports_its_fixed_fields() {
    let line = json(&[
        "bench",
        DIGITS,
        "--runs",
        "3",
        "--isa",
        "scalar",
        "--threads",
        "2",
    ]);
    assert_eq!(
        [&line["backend"], &line["isa"], &line["threads"]],
        [&json!("cpu"), &json!("scalar"), &json!(2)]
    );
    let [min, median, p99, load] =
        ["min_ms", "median_ms", "p99_ms", "load_ms"].map(|key| line[key].as_f64().unwrap());
    assert!(
        0.0 < min && min <= median && median <= p99 && load > 0.0,
        "{line}"
    );
    assert_fails(&["bench", DIGITS, "--runs", "0"], 2, &["--runs"]);
}

fn bench_profiles_each_operator() {
    let line = json(&["bench", DIGITS, "--runs", "1", "--profile"]);
    let operators = line["profile"]["operators"].as_array().unwrap();
    let total: u64 = operators
        .iter()
        .map(|operator| operator["multiply_adds"].as_u64().unwrap())
        .sum();
    assert!(total > 0 && line["multiply_adds"] == total, "{line}");
    assert!(
        line["profile"]["peak_multiply_adds_per_second"]["int8"]
            .as_f64()
            .unwrap()
            > 0.0
    );
    let text = runecoral(&["bench", DIGITS, "--runs", "1", "--profile"]).stdout;
    assert!(
        ["CONV_2D", "of peak", "median"]
            .iter()
            .all(|phrase| text.contains(phrase)),
        "{text}"
    );
}

fn a_misplaced_model_or_a_wrong_size_is_named() {
    let scratch = Scratch::new();
    let (small, out) = (
        scratch.write("small.npy", npy(&[0i8; 4], &[1, 2, 2, 1], Order::C)),
        scratch.path("out"),
    );
    assert_fails(
        &["run", DIGITS, "--input", &small, "--output-dir", &out],
        1,
        &["[1,28,28,1]", "small.npy has the shape [1,2,2,1]"],
    );
    assert_fails(
        &["run", "--input", &small, "--output-dir", &out],
        2,
        &["no MODEL"],
    );
    assert_fails(&["detect", DIGITS], 2, &["no IMAGE"]);
}

fn inspect_describes_a_model() {
    let line = json(&["inspect", DIGITS]);
    assert_eq!(line["inputs"][0]["shape"], json!([1, 28, 28, 1]));
    assert_eq!(
        line["outputs"][0]["quantization"],
        json!([{"scale": 0.00390625, "zero_point": -128}])
    );
    assert_eq!(
        [&line["backend"], &line["task"], &line["embedded_files"][0]],
        ["cpu", "classify", "labels.txt"]
    );
    assert_eq!(
        [&line["preprocessing"]["fit"], &line["label_count"]],
        [&json!("stretch"), &json!(10)]
    );
    assert_eq!(line["preprocessing"]["mean"].as_array().unwrap().len(), 3);
}

fn inspect_describes_a_model_that_cannot_run() {
    let scratch = Scratch::new();
    let model = binary(&scratch, "Tele\u{1b}port");
    let line = json(&["inspect", &model]);
    assert_eq!(
        line["operators"],
        json!([{"name": "Tele\u{1b}port", "count": 1, "runs_on": "unsupported"}])
    );
    assert!(
        line["backend"].is_null() && line["error"].is_string(),
        "{line}"
    );
    let text = runecoral(&["inspect", &model]).stdout;
    assert!(
        text.contains("cannot run") && !text.contains('\u{1b}'),
        "{text:?}"
    );
}

fn a_missing_instruction_set_is_an_error() {
    let foreign = if cfg!(target_arch = "aarch64") {
        "avx2"
    } else {
        "neon"
    };
    assert_fails(
        &["classify", "--isa", foreign],
        1,
        &["lacks the instruction set", foreign],
    );

    let mut classify = command(&["classify"]);
    classify.env("RUNECORAL_ISA", foreign);
    let Finished { status, stderr, .. } = Finished::of(classify);
    assert!(
        status == 1 && stderr.contains("RUNECORAL_ISA: this CPU lacks"),
        "{stderr}"
    );
}

fn ops_lists_the_registry() {
    let lines = runecoral(&["ops", "--json"]).lines();
    assert_eq!(
        lines.len(),
        runecoral::ops::Registry::builtin().operators().count()
    );
    assert!(lines.iter().any(|line| line["name"] == "CONV_2D" && line["types"].as_str().unwrap().contains("i8")));
    assert_eq!(runecoral(&["ops"]).stdout.lines().count(), lines.len());
}

fn the_operator_page_is_fresh() {
    let page =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md")).unwrap();
    let is_fresh = page
        .lines()
        .eq(runecoral(&["ops", "--markdown"]).stdout.lines());
    assert!(
        is_fresh,
        "docs/operators.md is stale; run `cargo run -- ops --markdown > docs/operators.md`"
    );
}
