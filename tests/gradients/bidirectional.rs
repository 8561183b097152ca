//! The backward pass of two one-way models over padded batches.

use runecoral::{Bidirectional, Error, TensorId, gradients::TensorRef};

use super::*;
use crate::differences::{Tally, dot};

const DEPTH: usize = 3;
const STEPS: usize = 5;
const LENGTHS: [usize; 5] = [5, 2, 0, 4, 1];
const SHAPE: [usize; 3] = [LENGTHS.len(), STEPS, DEPTH];
const CELLS: [usize; 2] = [4, 2];
const WIDTH: usize = CELLS[0] + CELLS[1];

/// Adds an LSTM with random weights, for `[batch, steps, depth]`.
pub fn lstm(
    graph: &mut GraphBuilder,
    input: TensorId,
    [batch, depth, cells]: [usize; 3],
    seed: u64,
) -> TensorId {
    const TANH: i32 = 4;
    let mut seeds = 100 * seed..;
    let mut gates = |shape: &[usize]| {
        [(); 4].map(|()| {
            let values = uniform(shape.iter().product(), [-0.5, 0.5], seeds.next().unwrap());
            graph.constant(&values, shape)
        })
    };
    let mut inputs = vec![input];
    inputs.extend(gates(&[cells, depth]));
    inputs.extend(gates(&[cells, cells]));
    inputs.extend([TensorId::OMITTED; 3]);
    inputs.extend(gates(&[cells]));
    inputs.extend([TensorId::OMITTED; 2]);
    inputs.extend(["state", "cells"].map(|name| graph.variable(floats(name, &[batch, cells]))));
    let options = Options::new().with("fused_activation_function", TANH);
    graph.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", &inputs, options)
}

/// The directions differ in batch size and cells, and the second has to be resized.
fn models() -> [Model; 2] {
    [(2, STEPS + 1, CELLS[0]), (3, 1, CELLS[1])].map(|(batch, steps, cells)| {
        let mut graph = GraphBuilder::new();
        let input = graph.input(floats("x", &[batch, steps, DEPTH]).with_free_axes(&[1]));
        let features = lstm(&mut graph, input, [batch, DEPTH, cells], cells as u64);
        graph.output(features);
        finish(graph)
    })
}

fn layer() -> Bidirectional<Differentiable> {
    let [forward, backward] = models();
    Bidirectional::differentiable(load(&forward), load(&backward)).unwrap()
}

fn features(layer: &Bidirectional<Differentiable>, sequences: &[f32]) -> Vec<f32> {
    let recording = layer.forward(&Tensor::from_slice(sequences, &SHAPE), &LENGTHS, [&[], &[]]);
    recording.unwrap().features().to_vec().unwrap()
}

#[test]
fn recorded_features_are_those_of_inference() {
    let sequences = noise(SHAPE.iter().product(), 1);
    let [forward, backward] = models().map(|model| InferenceContext::builder().load(&model));
    let mut plain = Bidirectional::with_backward(forward.unwrap(), backward.unwrap()).unwrap();
    let expected = plain.run(&Tensor::from_slice(&sequences, &SHAPE), &LENGTHS);
    let expected = expected.unwrap().to_vec().unwrap();
    assert_close(&features(&layer(), &sequences), &expected, 1e-6);
}

#[test]
fn gradients_agree_with_finite_differences() {
    let mut layer = layer();
    let sequences = noise(SHAPE.iter().product(), 1);
    let seed = noise(LENGTHS.len() * STEPS * WIDTH, 2);
    let weights = layer.models().map(Differentiable::weights);
    let input = Tensor::from_slice(&sequences, &SHAPE);
    let recording = layer.forward(&input, &LENGTHS, [&weights[0], &weights[1]]);
    let gradients = recording.unwrap().backward(&seed).unwrap();

    let mut tally = Tally::default();
    assert_eq!(gradients.sequences.len(), sequences.len());
    for (element, &slope) in gradients.sequences.iter().enumerate() {
        let loss = |offset| {
            let mut moved = sequences.clone();
            moved[element] += offset;
            dot(&features(&layer, &moved), &seed)
        };
        tally.compare(slope, loss).unwrap();
    }
    for (direction, weights) in weights.iter().enumerate() {
        assert_eq!(gradients.weights[direction].len(), weights.len());
        for (&weight, gradient) in weights.iter().zip(&gradients.weights[direction]) {
            let values = layer.models()[direction].weight(weight).unwrap();
            let mut loss = |offset| {
                let mut moved = values.clone();
                moved[1] += offset;
                let model = &mut layer.models_mut()[direction];
                model.set_weight(weight, &moved).unwrap();
                dot(&features(&layer, &sequences), &seed)
            };
            tally.compare(gradient[1], &mut loss).unwrap();
            loss(0.0);
        }
    }
    tally.check(false).unwrap();
}

#[test]
fn padding_is_not_read() {
    let layer = layer();
    let weights = layer.models().map(Differentiable::weights);
    let [with_zeros, with_nan] = [0.0, f32::NAN].map(|filler| {
        let padded = |width: usize| {
            let mut values = noise(LENGTHS.len() * STEPS * width, 1);
            for (sequence, length) in values.chunks_mut(STEPS * width).zip(LENGTHS) {
                sequence[length * width..].fill(filler);
            }
            values
        };
        let sequences = padded(DEPTH);
        let sequences = Tensor::from_slice(&sequences, &SHAPE);
        let recording = layer.forward(&sequences, &LENGTHS, [&weights[0], &weights[1]]);
        recording.unwrap().backward(&padded(WIDTH)).unwrap()
    });
    assert_eq!(with_nan, with_zeros);
}

#[test]
fn no_sequences_give_zero_gradients() {
    let layer = layer();
    let first = layer.models()[0].weights()[0];
    let nothing = Tensor::from_slice::<f32>(&[], &[0, STEPS, DEPTH]);
    let recording = layer.forward(&nothing, &[], [&[first], &[]]).unwrap();
    assert_eq!(*recording.features().shape, [0, STEPS as i32, WIDTH as i32]);
    let gradients = recording.backward(&[]).unwrap();
    assert_eq!(gradients.weights[0], [[0.0; CELLS[0] * DEPTH]]);
}

#[test]
fn tokens_have_no_gradient_but_their_embeddings_do() {
    let mut graph = GraphBuilder::new();
    let tokens = graph.input(TensorSpec::new("tokens", ElementType::Int32, &[1, 3]));
    let table = graph.constant(&[0.0f32; 3], &[3, 1]);
    let embeddings = graph.apply("GATHER", &[table, tokens], Options::new());
    graph.output(embeddings);
    let model = load(&finish(graph));
    let weights = model.weights();
    let layer = Bidirectional::differentiable(model.clone(), model).unwrap();
    let tokens = Tensor::from_slice(&[2, 1, 99], &[1, 3]);
    let recording = layer.forward(&tokens, &[2], [&weights, &weights]).unwrap();
    let gradients = recording.backward(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    assert!(gradients.sequences.is_empty());
    assert_eq!(gradients.weights, [[[0.0, 3.0, 1.0]], [[0.0, 4.0, 2.0]]]);
}

#[test]
fn what_does_not_fit_is_refused() {
    let layer = layer();
    let values = noise(SHAPE.iter().product(), 1);
    let sequences = Tensor::from_slice(&values, &SHAPE);
    let wide = Tensor::from_slice(&values, &[5, DEPTH, STEPS]);
    let refusal = |sequences, lengths: &[usize], weights: &[TensorRef]| {
        let outcome = layer.forward(sequences, lengths, [&[], weights]);
        outcome.unwrap_err()
    };
    assert_mentions(refusal(&sequences, &[6; 5], &[]), &["up to 6 steps"]);
    assert_mentions(refusal(&wide, &[1; 5], &[]), &["do not fit"]);
    let input = layer.models()[1].inputs();
    assert_mentions(refusal(&sequences, &LENGTHS, &input), &["not a weight"]);
    let recording = layer.forward(&sequences, &LENGTHS, [&[], &[]]).unwrap();
    assert_mentions(recording.backward(&[0.0]).unwrap_err(), &["[5, 5, 6]"]);

    for shape in [&[4][..], &[1, 4], &[0, 4, 2]] {
        let mut graph = GraphBuilder::new();
        let input = graph.input(floats("x", shape));
        let output = graph.apply("TANH", &[input], Options::new());
        graph.output(output);
        let other = layer.models()[0].clone();
        let outcome = Bidirectional::differentiable(other, load(&finish(graph)));
        assert!(matches!(outcome, Err(Error::NotASequenceModel(_))));
    }
}
