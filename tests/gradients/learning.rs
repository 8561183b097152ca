//! Small networks learn a task from random weights.

use runecoral::{Bidirectional, TensorId, gradients::TensorRef};

use super::*;
use crate::bidirectional::lstm;

/// Of the first weights.
const SEED: u64 = 2;

/// Gradient descent with momentum, for one model.
struct Optimizer {
    weights: Vec<TensorRef>,
    velocities: Vec<Vec<f32>>,
    rate: f32,
}

impl Optimizer {
    fn new(model: &Differentiable, rate: f32) -> Optimizer {
        let weights = model.weights();
        let zeros = |&weight| vec![0.0; model.info(weight).unwrap().element_count()];
        Optimizer {
            velocities: weights.iter().map(zeros).collect(),
            weights,
            rate,
        }
    }

    fn step(&mut self, model: &mut Differentiable, gradients: &[Vec<f32>]) {
        for (index, &weight) in self.weights.iter().enumerate() {
            let mut values = model.weight(weight).unwrap();
            let motions = self.velocities[index].iter_mut().zip(&gradients[index]);
            for (value, (velocity, gradient)) in values.iter_mut().zip(motions) {
                *velocity = 0.9 * *velocity - self.rate * gradient;
                *value += *velocity;
            }
            model.set_weight(weight, &values).unwrap();
        }
    }
}

/// The gradient of the mean cross-entropy, with respect to log-probabilities. Rows without a label
/// do not count.
fn cross_entropy_gradient(labels: &[Option<usize>], classes: usize) -> Vec<f32> {
    let count = labels.iter().flatten().count() as f32;
    let mut gradient = vec![0.0; labels.len() * classes];
    for (row, label) in gradient.chunks_mut(classes).zip(labels) {
        if let &Some(label) = label {
            row[label] = -1.0 / count;
        }
    }
    gradient
}

fn accuracy(scores: &Tensor, labels: &[Option<usize>]) -> f32 {
    let scores: Vec<f32> = scores.to_vec().unwrap();
    let rows = scores.chunks(scores.len() / labels.len()).zip(labels);
    let is_right = |(row, label): &(&[f32], &Option<usize>)| {
        label.is_some_and(|label| row.iter().filter(|&&score| score >= row[label]).count() == 1)
    };
    rows.filter(is_right).count() as f32 / labels.iter().flatten().count() as f32
}

fn random_integers(count: usize, end: usize, seed: u64) -> Vec<usize> {
    let reals = uniform(count, [0.0, end as f64], seed).into_iter();
    reals.map(|real| (real as usize).min(end - 1)).collect()
}

/// Random weights for `units` outputs, and a bias.
fn parameters(graph: &mut GraphBuilder, shape: &[usize], units: usize, seed: u64) -> [TensorId; 2] {
    let count: usize = shape.iter().product();
    let bound = (6.0 * units as f64 / count as f64).sqrt();
    let weights = graph.constant(&uniform(count, [-bound, bound], seed), shape);
    [weights, graph.constant(&vec![0.0f32; units], &[units])]
}

/// Ends `graph` with the log-probability of each class.
fn classify(mut graph: GraphBuilder, features: TensorId, shape: [usize; 2], seed: u64) -> Model {
    let [weights, bias] = parameters(&mut graph, &shape, shape[0], seed);
    let inputs = [features, weights, bias];
    let logits = graph.apply("FULLY_CONNECTED", &inputs, Options::new());
    let scores = graph.apply("LOG_SOFTMAX", &[logits], Options::new());
    graph.output(scores);
    finish(graph)
}

const SIDE: usize = 8;
/// The directions of a stroke.
const STROKES: [[isize; 2]; 4] = [[0, 1], [1, 0], [1, 1], [1, -1]];

/// Noisy images of a stroke of three pixels at any place, and its direction.
fn strokes(count: usize, seed: u64) -> (Vec<f32>, Vec<Option<usize>>) {
    let mut pixels = uniform(count * SIDE * SIDE, [-0.25, 0.25], 3 * seed);
    let labels = random_integers(count, STROKES.len(), 3 * seed + 1);
    let places = random_integers(2 * count, SIDE - 2, 3 * seed + 2);
    for (index, image) in pixels.chunks_mut(SIDE * SIDE).enumerate() {
        let [down, across] = STROKES[labels[index]];
        let centre = (places[2 * index] + 1) * SIDE + places[2 * index + 1] + 1;
        for step in -1..=1 {
            image[centre.strict_add_signed(step * (down * SIDE as isize + across))] += 1.0;
        }
    }
    (pixels, labels.into_iter().map(Some).collect())
}

fn convolutional_network(seed: u64) -> Model {
    const RELU: i32 = 1;
    let sliding = |stride| {
        Options::new()
            .with("stride_h", stride)
            .with("stride_w", stride)
    };
    let mut graph = GraphBuilder::new();
    let mut flowing = graph.input(floats("images", &[1, SIDE, SIDE, 1]));
    let layers = [
        ("CONV_2D", [8, 3, 3, 1], 8),
        ("DEPTHWISE_CONV_2D", [1, 3, 3, 8], 8),
        ("CONV_2D", [16, 1, 1, 8], 16),
    ];
    for ((operator, shape, units), seed) in layers.into_iter().zip(10 * seed + 1..) {
        let [weights, bias] = parameters(&mut graph, &shape, units, seed);
        let options = sliding(1).with("fused_activation_function", RELU);
        flowing = graph.apply(operator, &[flowing, weights, bias], options);
    }
    let whole = sliding(SIDE as i32)
        .with("filter_height", SIDE as i32)
        .with("filter_width", SIDE as i32);
    let pooled = graph.apply("MAX_POOL_2D", &[flowing], whole);
    classify(graph, pooled, [STROKES.len(), 16], 10 * seed)
}

#[test]
fn a_convolutional_network_learns_the_direction_of_a_stroke() {
    const BATCH: usize = 16;
    let (test_pixels, test_labels) = strokes(400, 0);
    let score = |file: &[u8]| {
        let mut context = InferenceContext::builder().load_bytes(file).unwrap();
        let images = Tensor::from_slice(&test_pixels, &[400, SIDE, SIDE, 1]);
        context.run(&[images]).unwrap();
        accuracy(&context.output(0).unwrap(), &test_labels)
    };
    let mut model = load(&convolutional_network(SEED));
    let before = score(model.model().bytes());
    let mut optimizer = Optimizer::new(&model, 0.03);
    for step in 1..=200 {
        let (pixels, labels) = strokes(BATCH, step);
        let images = Tensor::from_slice(&pixels, &[BATCH, SIDE, SIDE, 1]);
        let recording = model.forward(&[images], &optimizer.weights).unwrap();
        let gradient = cross_entropy_gradient(&labels, STROKES.len());
        optimizer.step(&mut model, &recording.backward(&[&gradient]).unwrap());
    }
    let after = score(&model.to_bytes().unwrap());
    println!("the accuracy went from {before} to {after}");
    assert!(before < 0.5 && after > 0.95);
}

const STEPS: usize = 6;

/// Sequences of signs, which are 0 past their lengths. A step's class tells the signs before and
/// after it, so each direction alone can be right only about half of the time.
struct Signs {
    values: Vec<f32>,
    lengths: Vec<usize>,
    labels: Vec<Option<usize>>,
}

impl Signs {
    fn new(count: usize, seed: u64) -> Signs {
        let bits = random_integers(count * STEPS, 2, 2 * seed);
        let extra = random_integers(count, STEPS - 2, 2 * seed + 1);
        let mut signs = Signs {
            values: Vec::new(),
            lengths: extra.iter().map(|extra| extra + 3).collect(),
            labels: Vec::new(),
        };
        for (bits, &length) in bits.chunks(STEPS).zip(&signs.lengths) {
            for step in 0..STEPS {
                let sign = 2.0 * bits[step] as f32 - 1.0;
                signs.values.push(if step < length { sign } else { 0.0 });
                let is_inner = step > 0 && step + 1 < length;
                signs
                    .labels
                    .push(is_inner.then(|| 2 * bits[step - 1] + bits[step + 1]));
            }
        }
        signs
    }

    fn tensor(&self) -> Tensor<'_> {
        Tensor::from_slice(&self.values, &[self.lengths.len(), STEPS, 1])
    }
}

#[test]
fn a_bidirectional_lstm_learns_the_neighbours_of_each_step() {
    const BATCH: usize = 16;
    const CELLS: usize = 8;
    let [forward, backward] = [1, 2].map(|seed| {
        let mut graph = GraphBuilder::new();
        let signs = graph.input(floats("signs", &[BATCH, STEPS, 1]));
        let features = lstm(&mut graph, signs, [BATCH, 1, CELLS], 10 * SEED + seed);
        graph.output(features);
        load(&finish(graph))
    });
    let mut layer = Bidirectional::differentiable(forward, backward).unwrap();
    let mut graph = GraphBuilder::new();
    let features = graph.input(floats("features", &[BATCH, STEPS, 2 * CELLS]));
    let head = load(&classify(graph, features, [4, 2 * CELLS], SEED));

    let test = Signs::new(200, 0);
    let score = |layer: &Bidirectional<Differentiable>, head: &Differentiable| {
        let read = layer.forward(&test.tensor(), &test.lengths, [&[], &[]]);
        let scored = head.forward(&[read.unwrap().features()], &[]).unwrap();
        accuracy(&scored.output(0).unwrap(), &test.labels)
    };
    let before = score(&layer, &head);
    // The head stays random, so the LSTMs have to do the learning.
    let mut optimizers = layer.models().map(|model| Optimizer::new(model, 0.5));
    for step in 1..=160 {
        let signs = Signs::new(BATCH, step);
        let weights = optimizers.each_ref().map(|own| &own.weights[..]);
        let read = layer
            .forward(&signs.tensor(), &signs.lengths, weights)
            .unwrap();
        let scored = head.forward(&[read.features()], &head.inputs()).unwrap();
        let of_features = scored.backward(&[&cross_entropy_gradient(&signs.labels, 4)]);
        let gradients = read.backward(&of_features.unwrap()[0]).unwrap();
        for (index, model) in layer.models_mut().into_iter().enumerate() {
            optimizers[index].step(model, &gradients.weights[index]);
        }
    }
    let after = score(&layer, &head);
    println!("the accuracy went from {before} to {after}");
    assert!(before < 0.5 && after > 0.95);
}
