//! Two one-way models stitched together, against the built-in bidirectional LSTM.

use runecoral::{Bidirectional, Distribution, Element, Quantization, TensorId};

use super::*;

const DEPTH: usize = 3;
const TANH: i32 = 4;

pub fn noise(count: usize, seed: u64) -> Vec<f32> {
    let mut values = vec![0.0; count];
    f32::fill_random(
        &mut values,
        Distribution::Uniform {
            low: -1.0,
            high: 1.0,
        },
        seed,
    );
    values
}

/// The 17 weights and the two states of one direction. Layers with the same number of cells are the
/// same.
fn layer(graph: &mut GraphBuilder, batch: usize, cells: usize) -> (Vec<TensorId>, [TensorId; 2]) {
    let shapes: [(&[usize], usize); 5] = [
        (&[cells, DEPTH], 4),
        (&[cells, cells], 4),
        (&[], 3),
        (&[cells], 4),
        (&[], 2),
    ];
    let shapes = shapes
        .into_iter()
        .flat_map(|(shape, count)| std::iter::repeat_n(shape, count));
    let weights = shapes
        .zip(100 * cells as u64..)
        .map(|(shape, seed)| match shape {
            [] => TensorId::OMITTED,
            _ => graph.constant(&noise(shape.iter().product(), seed), shape),
        });
    (
        weights.collect(),
        ["state", "cells"].map(|name| graph.variable(floats(name, &[batch, cells]))),
    )
}

/// With `codes`, the model takes and gives 16-bit integers.
fn lstm(
    input: TensorSpec,
    batch: usize,
    cells: usize,
    codes: Option<Quantization>,
) -> InferenceContext {
    let mut graph = GraphBuilder::new();
    let mut flowing = graph.input(input);
    let convert = |graph: &mut GraphBuilder, operator, from, spec| {
        let to = graph.tensor(spec);
        graph.operator(operator, &[from], &[to], Options::new());
        to
    };
    if codes.is_some() {
        flowing = convert(&mut graph, "DEQUANTIZE", flowing, floats("reals", &[]));
    }
    let (weights, states) = layer(&mut graph, batch, cells);
    let options = Options::new().with("fused_activation_function", TANH);
    flowing = graph.apply(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        &[&[flowing], &weights[..], &states].concat(),
        options,
    );
    if let Some(codes) = codes {
        let spec = TensorSpec::new("codes", ElementType::Int16, &[]).with_quantization(codes);
        flowing = convert(&mut graph, "QUANTIZE", flowing, spec);
    }
    graph.output(flowing);
    load(graph)
}

pub fn one_way(batch: usize, steps: usize, cells: usize) -> InferenceContext {
    lstm(floats("x", &[batch, steps, DEPTH]), batch, cells, None)
}

/// What the built-in operator gives for each sequence without its padding, padded with zeros again.
fn expected(sequences: &[f32], lengths: &[usize], cells: [usize; 2]) -> Vec<f32> {
    let steps = sequences.len() / lengths.len() / DEPTH;
    let mut all = Vec::new();
    for (sequence, &length) in sequences.chunks(steps * DEPTH).zip(lengths) {
        let mut graph = GraphBuilder::new();
        let input = graph.input(floats("x", &[1, length, DEPTH]));
        let [forward, backward] = cells.map(|cells| layer(&mut graph, 1, cells));
        let inputs = [
            &[input],
            &forward.0[..],
            &backward.0,
            &forward.1,
            &backward.1,
            &[TensorId::OMITTED; 9],
        ]
        .concat();
        let options = Options::new()
            .with("fused_activation_function", TANH)
            .with("merge_outputs", true);
        let features = graph.apply(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            &inputs,
            options.with("time_major", false),
        );
        graph.output(features);
        let sequence = Tensor::from_slice(&sequence[..length * DEPTH], &[1, length, DEPTH]);
        all.extend(first_output::<f32>(&mut load(graph), &[sequence]));
        all.resize(all.len() + (steps - length) * (cells[0] + cells[1]), 0.0);
    }
    all
}

#[track_caller]
fn assert_matches(
    layer: &mut Bidirectional,
    steps: usize,
    lengths: &[usize],
    cells: [usize; 2],
    tolerance: f32,
) {
    let mut sequences = noise(lengths.len() * steps * DEPTH, 1);
    for (sequence, length) in sequences.chunks_mut(steps * DEPTH).zip(lengths) {
        sequence[length * DEPTH..].fill(f32::NAN);
    }
    let got = layer
        .run(
            &Tensor::from_slice(&sequences, &[lengths.len(), steps, DEPTH]),
            lengths,
        )
        .unwrap();
    assert_eq!(
        *got.shape,
        [lengths.len(), steps, cells[0] + cells[1]].map(|size| size as i32)
    );
    for (got, expected) in got
        .as_slice::<f32>()
        .unwrap()
        .iter()
        .zip(expected(&sequences, lengths, cells))
    {
        assert!(
            (got - expected).abs() <= tolerance,
            "{got} should be {expected}"
        );
    }
}

#[test]
fn it_matches_the_built_in_operator_on_sequences_of_unequal_length() {
    let mut layer = Bidirectional::with_backward(one_way(2, 6, 4), one_way(3, 8, 5)).unwrap();
    assert_matches(&mut layer, 7, &[3, 6, 0, 1, 5], [4, 5], 1e-6);
    assert_matches(&mut layer, 2, &[1, 2], [4, 5], 1e-6);
}

#[test]
fn the_second_context_defaults_to_a_copy_and_earlier_state_does_not_count() {
    let mut used = one_way(1, 4, 4);
    used.run(&[Tensor::from_slice(&noise(4 * DEPTH, 2), &[1, 4, DEPTH])])
        .unwrap();
    assert_matches(
        &mut Bidirectional::new(used).unwrap(),
        4,
        &[2, 4],
        [4, 4],
        1e-6,
    );
}

#[test]
fn each_model_has_its_own_quantization() {
    let [forward, backward] = [(4, 1e-4), (5, 2e-4)].map(|(cells, scale)| {
        let codes = Quantization {
            scale,
            zero_point: 0,
        };
        lstm(
            TensorSpec::new("x", ElementType::Int16, &[1, 5, DEPTH]).with_quantization(codes),
            1,
            cells,
            Some(codes),
        )
    });
    let mut layer = Bidirectional::with_backward(forward, backward).unwrap();
    assert_matches(&mut layer, 5, &[5, 2], [4, 5], 1e-3);
    assert_mentions(
        layer
            .run(&Tensor::from_slice(&[0i16; DEPTH], &[1, 1, DEPTH]), &[1])
            .unwrap_err(),
        &["i16[1,1,3]"],
    );
}

#[test]
fn a_free_axis_grows_to_the_longest_sequence() {
    let context = lstm(floats("x", &[1, 1, DEPTH]).with_free_axes(&[1]), 1, 4, None);
    assert_matches(
        &mut Bidirectional::new(context).unwrap(),
        6,
        &[2, 6],
        [4, 4],
        1e-6,
    );
}

#[test]
fn misfits_are_refused_and_the_next_call_works() {
    let mut layer = Bidirectional::new(one_way(1, 4, 4)).unwrap();
    let values = noise(30, 3);
    let mut refusal = |shape: &[usize], lengths: &[usize]| {
        layer
            .run(&Tensor::from_slice(&values, shape), lengths)
            .unwrap_err()
    };
    assert_mentions(refusal(&[2, 5, 3], &[1]), &["1 sequences"]);
    assert_mentions(refusal(&[2, 5, 3], &[1, 6]), &["6 steps"]);
    assert_mentions(refusal(&[2, 5, 3], &[1, 5]), &["f32[1,4,3]", "5 steps"]);
    assert_mentions(refusal(&[2, 3, 5], &[1, 1]), &["f32[2,3,5]", "f32[1,4,3]"]);
    assert_mentions(refusal(&[2, 5, 4], &[1, 1]), &["f32[2,5,4]"]);
    assert_matches(&mut layer, 4, &[4], [4, 4], 1e-6);

    let flat = load(single(
        "ABS",
        &[floats("x", &[2, 3])],
        &[floats("y", &[])],
        Options::new(),
    ));
    assert_mentions(
        Bidirectional::new(flat).unwrap_err(),
        &["[batch, steps, features]", "f32[2,3]"],
    );
}
