//! Built models in Google's own interpreter.

use std::{fs, process::Command};

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, ModelBuilder, Quantization, Tensor, TensorId,
    TensorSpec, f16, ops::Options,
};
use serde_json::{Value, json};

use crate::{first_output, floats, single};

/// Runs the signature `main` on the numbers from 0, and prints what LiteRT makes of the file.
const SCRIPT: &str = r#"
import json, sys
import numpy as np
from ai_edge_litert import interpreter as litert, schema_py_generated as schema
from flatbuffers import flexbuffers

model = open(sys.argv[1], "rb").read()
resolver = litert.OpResolverType.BUILTIN_REF
interpreter = litert.Interpreter(model_path=sys.argv[1], experimental_op_resolver_type=resolver)
first = schema.Model.GetRootAs(model).Subgraphs(0).Operators(0)
answer = {"operators": [operator["op_name"] for operator in interpreter._get_ops_details()]}
if first.CustomOptionsLength():
    answer["options"] = flexbuffers.Loads(first.CustomOptionsAsNumpy().tobytes())
else:
    runner = interpreter.get_signature_runner("main")
    shape = runner.get_input_details()["x"]["shape"]
    x = np.arange(shape.prod(), dtype=np.float32).reshape(shape)
    answer["y"] = runner(x=x)["y"].ravel().tolist()
print(json.dumps(answer))
"#;

/// Prints the model with tensor 2 as the scales of tensor 1, in blocks of 32, which the builder
/// cannot declare.
const MAKE_BLOCKWISE: &str = r#"
import sys
import flatbuffers
from ai_edge_litert import schema_py_generated as schema

model = schema.ModelT.InitFromPackedBuf(open(sys.argv[1], "rb").read())
blocks = schema.BlockwiseQuantizationT(scales=2, zeroPoints=-1, blockSize=32)
kind = schema.QuantizationDetails.BlockwiseQuantization
quantization = schema.QuantizationParametersT(detailsType=kind, details=blocks)
model.subgraphs[0].tensors[1].quantization = quantization
builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), b"TFL3")
sys.stdout.buffer.write(builder.Output())
"#;

fn python(script: &str, model: &[u8]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, model).unwrap();
    let python = Command::new("python3")
        .args(["-c", script])
        .arg(file.path())
        .output()
        .unwrap();
    assert!(
        python.status.success(),
        "{}",
        String::from_utf8_lossy(&python.stderr)
    );
    python.stdout
}

fn litert(model: &[u8]) -> Value {
    serde_json::from_slice(&python(SCRIPT, model)).unwrap()
}

/// Has a quantized convolution, an omitted input, both kinds of options, a code above 127 and a
/// subgraph.
fn varied_model() -> ModelBuilder {
    let quantized = |name, shape: &[usize], scale, zero_point| {
        TensorSpec::new(name, ElementType::Int8, shape)
            .with_quantization(Quantization { scale, zero_point })
    };
    let scales = [0.5, 0.25].map(|scale| Quantization {
        scale,
        zero_point: 0,
    });
    let channels = |name, element_type, shape: &[usize]| {
        TensorSpec::new(name, element_type, shape).with_channel_quantization(0, &scales)
    };

    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[1, 3, 3, 1]).with_free_axes(&[0]));
    let codes = graph.tensor(quantized("codes", &[1, 3, 3, 1], 1.0, -100));
    graph.operator("QUANTIZE", &[x], &[codes], Options::new());
    let filter = graph.constant_as(
        channels("filter", ElementType::Int4, &[2, 2, 2, 1]),
        &[1i8, -2, 3, 4, -5, 6, 7, -8],
    );
    let bias = graph.constant_as(channels("bias", ElementType::Int32, &[2]), &[3, 40]);
    let convolved = graph.tensor(quantized("convolved", &[1, 2, 2, 2], 0.25, -50));
    let options = Options::new()
        .with("padding", 1)
        .with("stride_w", 1)
        .with("stride_h", 1);
    graph.operator("CONV_2D", &[codes, filter, bias], &[convolved], options);
    let real = graph.tensor(floats("real", &[1, 2, 2, 2]));
    graph.operator("DEQUANTIZE", &[convolved], &[real], Options::new());
    let weights = graph.constant(&[1.0f32, 0.0, 0.5, 2.0], &[2, 2]);
    let mixed = graph.apply(
        "FULLY_CONNECTED",
        &[real, weights, TensorId::OMITTED],
        Options::new(),
    );
    let shape = graph.constant(&[2, 4, 2], &[3]);
    let twice = graph.apply("BROADCAST_TO", &[mixed, shape], Options::new());
    let margins = Options::new()
        .with("edge_padding_low", vec![0i64, 1, 0])
        .with("edge_padding_high", vec![0i64; 3])
        .with("interior_padding", vec![0i64; 3]);
    let filler = graph.constant(&[9.0f32], &[]);
    let padded = graph.apply("STABLEHLO_PAD", &[twice, filler], margins);
    let always = graph.constant(&[runecoral::Bool::from(true)], &[]);
    let y = graph.tensor(floats("y", &[2, 5, 2]));
    graph.operator(
        "IF",
        &[always, padded],
        &[y],
        Options::new()
            .with("then_subgraph_index", 1)
            .with("else_subgraph_index", 2),
    );
    graph.output(y);

    let branch = |operator| {
        single(
            operator,
            &[floats("a", &[2, 5, 2])],
            &[floats("b", &[2, 5, 2])],
            Options::new(),
        )
    };
    ModelBuilder::new(graph)
        .with_subgraph(branch("NEG"))
        .with_subgraph(branch("ABS"))
        .with_signature("main", 0)
}

#[test]
#[ignore = "needs a python3 with ai-edge-litert"]
fn a_built_model_gives_the_same_results_in_litert() {
    let x: Vec<f32> = (0..9u8).map(f32::from).collect();
    for model in [varied_model(), varied_model().with_trailing_buffers()] {
        let bytes = model.to_bytes().unwrap();
        let mut context = InferenceContext::builder().load_bytes(&bytes).unwrap();
        let ours = first_output::<f32>(&mut context, &[Tensor::from_slice(&x, &[1, 3, 3, 1])]);
        assert_eq!(ours[..4], [-9.0, -9.0, -13.0, -24.0]);
        assert_eq!(litert(&bytes)["y"], json!(ours));
    }
}

#[test]
#[ignore = "needs a python3 with ai-edge-litert"]
fn litert_reads_a_custom_operator_and_its_options() {
    let options = Options::new()
        .with("taps", vec![1i64, -2])
        .with("gain", 0.5)
        .with("name", "reef")
        .with("on", true);
    let graph = single(
        "Echo",
        &[floats("x", &[1])],
        &[floats("y", &[1])],
        options.with("weights", vec![0.25f32]),
    );
    assert_eq!(
        litert(&ModelBuilder::new(graph).to_bytes().unwrap()),
        json!({
            "operators": ["Echo"],
            "options": {
                "taps": [1, -2], "gain": 0.5, "name": "reef", "on": true, "weights": [0.25],
            },
        })
    );
}

#[test]
#[ignore = "needs a python3 with ai-edge-litert"]
fn blockwise_weights_give_the_same_results_in_litert() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[2, 64]));
    let codes: Vec<i8> = (0..4 * 64)
        .map(|index| (index * index % 13 - 7) as i8)
        .collect();
    let weights = graph.constant_as(
        TensorSpec::new("weights", ElementType::Int4, &[4, 64]),
        &codes,
    );
    graph.constant(
        &[0.5, 0.25, 1.0, 0.125, 2.0, 0.75, 0.375, 1.5].map(f16::from_f32),
        &[4, 2],
    );
    let bias = graph.constant(&[1.0f32, -2.0, 3.0, -4.0], &[4]);
    let y = graph.tensor(floats("y", &[2, 4]));
    graph.operator("FULLY_CONNECTED", &[x, weights, bias], &[y], Options::new());
    graph.output(y);
    let model = python(
        MAKE_BLOCKWISE,
        &ModelBuilder::new(graph)
            .with_signature("main", 0)
            .to_bytes()
            .unwrap(),
    );

    let x: Vec<f32> = (0..128u8).map(f32::from).collect();
    let mut context = InferenceContext::builder().load_bytes(&model).unwrap();
    let ours = first_output::<f32>(&mut context, &[Tensor::from_slice(&x, &[2, 64])]);
    // The reference kernels lack this format.
    let answer = python(
        &SCRIPT.replace("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
        &model,
    );
    let theirs: Vec<f32> =
        serde_json::from_value(serde_json::from_slice::<Value>(&answer).unwrap()["y"].take())
            .unwrap();
    let is_close = |(ours, theirs): (&f32, &f32)| (ours - theirs).abs() <= 1e-5 * theirs.abs();
    assert!(
        itertools::zip_eq(&ours, &theirs).all(is_close),
        "{ours:?}, but LiteRT gives {theirs:?}"
    );
}
