//! Types, weight formats and operators that LiteRT runs but the corpus lacks.

use itertools::iproduct;
use runecoral::{
    Bool,
    ElementType::{self, Int4, Int8, Int16, Int32, UInt8},
    GraphBuilder, Tensor, TensorSpec,
    ops::Options,
};

use crate::{assert_mentions, first_output, floats, load, quantized, single, vector};

#[test]
fn shuffled_weights_give_the_product_of_the_plain_ones() {
    let code = |row: usize, column: usize| ((row * 37 + column * 11) % 255 + 1) as u8;
    let tiles = iproduct!(0..2, 0..2, 0..4, 0..16)
        .map(|(y, x, row, column)| code(4 * y + row, 16 * x + column) ^ 0x80);
    let mut graph = GraphBuilder::new();
    let x = graph.input(quantized(UInt8, &[1, 32], 1.0, 128));
    let weights = graph.constant_as(
        quantized(UInt8, &[8, 32], 1.0, 128),
        &tiles.collect::<Vec<_>>(),
    );
    let bias = graph.constant_as(quantized(Int32, &[8], 1.0, 0), &[5; 8]);
    let outputs = [
        quantized(Int16, &[1, 8], 1.0, 0),
        quantized(UInt8, &[1, 32], 1.0, 128),
    ]
    .map(|spec| graph.tensor(spec));
    graph.operator(
        "FULLY_CONNECTED",
        &[x, weights, bias],
        &outputs,
        Options::new().with("weights_format", 1),
    );
    graph.output(outputs[0]);

    let x: Vec<u8> = (0..32).map(|column| 125 + column % 7).collect();
    let centred = |code: u8| i16::from(code) - 128;
    let sum = |row| {
        5 + (0..32)
            .map(|column| centred(x[column]) * centred(code(row, column)))
            .sum::<i16>()
    };
    assert_eq!(
        first_output::<i16>(&mut load(graph), &[Tensor::from_slice(&x, &[1, 32])]),
        [0, 1, 2, 3, 4, 5, 6, 7].map(sum)
    );
}

#[test]
fn the_hadamard_rotation_turns_each_block() {
    let options = Options::new().with("hadamard_size", 4);
    let mut context = load(single(
        "aeq.hadamard_rotation",
        &[floats("x", &[8])],
        &[floats("y", &[8])],
        options,
    ));
    let x = [1.0f32, 2.0, 3.0, 4.0, 2.0, 0.0, 0.0, 0.0];
    assert_eq!(
        first_output::<f32>(&mut context, &[vector(&x)]),
        [5.0, -1.0, -2.0, 0.0, 1.0, 1.0, 1.0, 1.0]
    );
    assert_mentions(
        context.run(&[vector(&x[..6])]).unwrap_err(),
        &["hadamard_size", "x: f32[6]"],
    );
}

#[test]
fn numeric_verify_gives_errors_up_to_its_tolerance() {
    let options = Options::new()
        .with("tolerance", 2.0)
        .with("log_if_failed", true);
    let inputs = [quantized(Int8, &[2], 0.5, 1), floats("real", &[2])];
    let mut context = load(single(
        "NumericVerify",
        &inputs,
        &[floats("errors", &[2])],
        options,
    ));
    assert_eq!(
        first_output::<f32>(&mut context, &[vector(&[3i8, -1]), vector(&[0.75f32, 0.0])]),
        [0.25, -1.0]
    );
    let error = context
        .run(&[vector(&[3i8, -1]), vector(&[1.0f32, 0.5])])
        .unwrap_err();
    assert_mentions(error, &["NumericVerify", "-1.5", "tolerance"]);
}

#[test]
fn types_narrower_than_a_byte_saturate() {
    for (operator, output) in [
        ("CAST", TensorSpec::new("y", Int4, &[3])),
        ("QUANTIZE", quantized(Int4, &[3], 1.0, 0)),
    ] {
        let mut context = load(single(
            operator,
            &[floats("x", &[3])],
            &[output],
            Options::new(),
        ));
        assert_eq!(
            first_output::<i8>(&mut context, &[vector(&[-20.0f32, 3.0, 20.0])]),
            [-8, 3, 7],
            "{operator}"
        );
    }
}

#[test]
fn flags_reduce_like_numbers() {
    for (operator, expected) in [
        ("REDUCE_MAX", true),
        ("REDUCE_MIN", false),
        ("REDUCE_PROD", false),
    ] {
        let mut graph = GraphBuilder::new();
        let inputs = [
            graph.input(TensorSpec::new("x", ElementType::Bool, &[2])),
            graph.constant(&[0], &[1]),
        ];
        let result = graph.apply(operator, &inputs, Options::new());
        graph.output(result);
        let results =
            first_output::<Bool>(&mut load(graph), &[vector(&[true, false].map(Bool::from))]);
        assert_eq!(results, [expected.into()], "{operator}");
    }
}

#[test]
fn a_quantized_sum_that_is_declared_as_floats_holds_codes() {
    let codes = quantized(UInt8, &[2], 0.5, 0);
    let sum = quantized(ElementType::Float32, &[2], 1.0, 10);
    let mut context = load(single(
        "ADD",
        &[codes.clone(), codes],
        &[sum],
        Options::new(),
    ));
    assert_eq!(
        first_output::<u8>(&mut context, &[vector(&[2u8, 40]), vector(&[4u8, 60])]),
        [13, 60]
    );
}
