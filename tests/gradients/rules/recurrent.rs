//! Recurrent layers, with all their optional parts.

use runecoral::{TensorId, ops::Options};

use crate::{
    case::{Case, Recipe},
    floats,
};

pub const RECIPES: &[Recipe] = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm),
    ("BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn),
    ("LSTM", |case| lstm(case, false)),
    ("LSTM", basic_lstm),
    ("RNN", |case| rnn(case, false)),
    ("SVDF", svdf),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", |case| lstm(case, true)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", |case| rnn(case, true)),
];

const TANH: i32 = 4;

/// What the layers of one case read.
struct Input {
    batch: usize,
    depth: usize,
    shape: Vec<usize>,
    options: Options,
}

impl Input {
    fn new(case: &mut Case, is_sequence: bool) -> Input {
        let [batch, depth, steps] = case.sizes(1..=3);
        let activation = [TANH, TANH, TANH, 0, 1, 2, 3][case.size(0..=6)];
        let mut options = Options::new().with("fused_activation_function", activation);
        let mut shape = vec![batch, depth];
        if is_sequence {
            let is_time_major = case.flag();
            options = options.with("time_major", is_time_major);
            shape.insert(usize::from(!is_time_major), steps);
        }
        Input {
            batch,
            depth,
            shape,
            options,
        }
    }

    fn state(&self, case: &mut Case, width: usize) -> TensorId {
        case.graph.variable(floats("state", &[self.batch, width]))
    }

    /// Runs the layer on two inputs in turn, so that gradients also pass through its state.
    /// `others` are its inputs after the first.
    fn finish(self, case: &mut Case, others: &[TensorId], count: usize) {
        for _ in 0..2 {
            let inputs = [&[case.real(&self.shape)], others].concat();
            case.finish_with(&inputs, count, self.options.clone());
        }
    }

    fn finish_both_ways(mut self, case: &mut Case, others: &[TensorId], is_merged: bool) {
        self.options = self.options.with("merge_outputs", is_merged);
        self.finish(case, others, if is_merged { 1 } else { 2 });
    }
}

fn rnn_layer(case: &mut Case, input: &Input, units: usize) -> [TensorId; 4] {
    [
        case.real(&[units, input.depth]),
        case.real(&[units, units]),
        case.real(&[units]),
        input.state(case, units),
    ]
}

fn rnn(case: &mut Case, is_sequence: bool) {
    let input = Input::new(case, is_sequence);
    let units = case.size(1..=4);
    let layer = rnn_layer(case, &input, units);
    input.finish(case, &layer, 1);
}

/// No auxiliary input, one that the second direction reads, or one with weights of its own.
fn auxiliary(case: &mut Case, input: &Input) -> (TensorId, bool) {
    let kind = case.size(0..=2);
    (case.real_if(kind > 0, &input.shape), kind == 2)
}

fn bidirectional_rnn(case: &mut Case) {
    let input = Input::new(case, true);
    let units: [usize; 2] = case.sizes(1..=3);
    let mut others = units.map(|units| rnn_layer(case, &input, units)).concat();
    let (auxiliary, has_weights) = auxiliary(case, &input);
    others.push(auxiliary);
    others.extend(units.map(|units| case.real_if(has_weights, &[units, input.depth])));
    let is_merged = case.flag();
    input.finish_both_ways(case, &others, is_merged);
}

/// One direction of an LSTM.
struct Lstm {
    cells: usize,
    /// Whether there is each of the input, forget, candidate and output gates.
    gates: [bool; 4],
    weights: Vec<TensorId>,
    states: [TensorId; 2],
}

impl Lstm {
    fn new(case: &mut Case, input: &Input, is_diagonal: bool) -> Lstm {
        let cells = case.size(3..=4);
        let gates = [case.flag(), true, true, true];
        let has_peepholes = case.flag();
        let has_projection = !is_diagonal && case.flag();
        let has_projection_bias = has_projection && case.flag();
        let width = if has_projection { 2 } else { cells };
        let recurrent = &[cells, width][..if is_diagonal { 1 } else { 2 }];
        let mut weights = Vec::new();
        weights.extend(gates.map(|is| case.real_if(is, &[cells, input.depth])));
        weights.extend(gates.map(|is| case.real_if(is, recurrent)));
        for is_present in [gates[0], true, true] {
            weights.push(case.real_if(is_present && has_peepholes, &[cells]));
        }
        weights.extend(gates.map(|is| case.real_if(is, &[cells])));
        weights.push(case.real_if(has_projection, &[width, cells]));
        weights.push(case.real_if(has_projection_bias, &[width]));
        Lstm {
            cells,
            gates,
            weights,
            states: [input.state(case, width), input.state(case, cells)],
        }
    }
}

fn clipped(case: &mut Case, mut input: Input) -> Input {
    for name in ["cell_clip", "proj_clip"] {
        let limit = [0.0, 0.0, 0.4][case.size(0..=2)];
        input.options = input.options.with(name, limit);
    }
    input
}

fn lstm(case: &mut Case, is_sequence: bool) {
    let mut input = Input::new(case, is_sequence);
    let is_diagonal = is_sequence && case.size(0..=3) == 0;
    if is_diagonal {
        input.options = input.options.with("diagonal_recurrent_tensors", true);
    }
    let layer = Lstm::new(case, &input, is_diagonal);
    let mut others = [&layer.weights[..], &layer.states].concat();
    if case.size(0..=2) == 0 {
        others.extend(layer.gates.map(|is| case.real_if(is, &[layer.cells])));
    }
    clipped(case, input).finish(case, &others, 1);
}

fn bidirectional_lstm(case: &mut Case) {
    let input = Input::new(case, true);
    let layers = [(); 2].map(|()| Lstm::new(case, &input, false));
    let mut others = Vec::new();
    others.extend(layers.iter().flat_map(|layer| &layer.weights));
    others.extend(layers.iter().flat_map(|layer| layer.states));
    let (auxiliary, has_weights) = auxiliary(case, &input);
    others.push(auxiliary);
    for layer in &layers {
        let shape = [layer.cells, input.depth];
        others.extend(
            layer
                .gates
                .map(|is| case.real_if(is && has_weights, &shape)),
        );
    }
    let is_merged = case.flag();
    clipped(case, input).finish_both_ways(case, &others, is_merged);
}

fn basic_lstm(case: &mut Case) {
    let [batch, depth, cells] = case.sizes(1..=3);
    let inputs = [
        case.real(&[batch, depth]),
        case.real(&[batch, cells]),
        case.real(&[4 * cells, depth + cells]),
        case.real(&[4 * cells]),
        case.real(&[batch, cells]),
    ];
    let options = Options::new().with("fused_activation_function", TANH);
    case.finish_with(&inputs, 4, options.with("kernel_type", 1));
}

fn svdf(case: &mut Case) {
    let mut input = Input::new(case, false);
    let [units, rank, memory] = case.sizes(1..=3);
    let filters = units * rank;
    let others = [
        case.real(&[filters, input.depth]),
        case.real(&[filters, memory]),
        case.optional(&[units]),
        input.state(case, filters * memory),
    ];
    input.options = input.options.with("rank", rank as i32);
    input.finish(case, &others, 1);
}
