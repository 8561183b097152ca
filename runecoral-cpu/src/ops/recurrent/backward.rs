//! Backward rules. Each layer is computed again, step by step, from simpler operators that the
//! gradients then go back through.

use runecoral_model::options::Options;

use super::{
    lstm::{self, GateKind},
    rnn,
    sequence::{Direction, Sequences},
    svdf,
};
use crate::{
    error::OpResult,
    operator::{Backward, Rule, Value},
    ops::common::Activation,
};

#[rustfmt::skip]
pub(in crate::ops) const RULES: &[Rule] = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", |call| {
        unrolled(call, Sequences::of(&call.node())?, &lstm::both_directions(&call.node()), lstm_layer)
    }),
    ("BIDIRECTIONAL_SEQUENCE_RNN", |call| {
        let sequences = Sequences::of(&call.node())?;
        unrolled(call, sequences, &rnn::both_directions(&call.node(), sequences), rnn_layer)
    }),
    ("LSTM", single_lstm_step),
    ("RNN", |call| {
        unrolled(call, Sequences::single_step(&call.node())?, &[rnn::FORWARD], rnn_layer)
    }),
    ("SVDF", svdf),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", |call| {
        unrolled(call, Sequences::of(&call.node())?, &[lstm::FORWARD], lstm_layer)
    }),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", |call| {
        unrolled(call, Sequences::of(&call.node())?, &[rnn::FORWARD], rnn_layer)
    }),
];

/// One direction of a layer.
struct Unrolled<'a> {
    call: &'a Backward<'a>,
    sequences: Sequences,
    direction: Direction,
    /// 1 for the backward direction.
    index: usize,
    is_alone: bool,
    activation: Activation,
    /// `[batch, features]` each. The first is also the output of the last step.
    states: Vec<Value<'a>>,
    /// In the order that they were computed.
    outputs: Vec<Value<'a>>,
}

fn unrolled(
    call: &Backward,
    sequences: Sequences,
    directions: &[Direction],
    layer: fn(&mut Unrolled) -> OpResult,
) -> OpResult {
    if sequences.rows() == 0 {
        return Ok(());
    }
    let node = call.node();
    call.through(&|| {
        let mut outputs = Vec::new();
        let mut states = Vec::new();
        for (index, &direction) in directions.iter().enumerate() {
            let mut run = Unrolled {
                call,
                sequences,
                direction,
                index,
                is_alone: directions.len() == 1,
                activation: Activation::of(&node)?,
                states: Vec::new(),
                outputs: Vec::new(),
            };
            for &state in direction.states {
                let width = node.input(state)?.element_count() / sequences.batch;
                run.states
                    .push(call.input(state).reshape(&[sequences.batch, width]));
            }
            layer(&mut run)?;
            if index == 1 {
                run.outputs.reverse();
            }
            outputs.push(join("PACK", &run.outputs, run.time_axis()));
            states.append(&mut run.states);
        }
        if node.options().get_or("merge_outputs", false)? {
            outputs = vec![join("CONCATENATION", &outputs, 2)];
        }
        outputs.append(&mut states);
        Ok(outputs)
    })
}

#[inline(never)]
fn join<'a>(operator: &str, parts: &[Value<'a>], axis: i32) -> Value<'a> {
    let options = Options::new()
        .with("axis", axis)
        .with("values_count", parts.len() as i32);
    parts[0].apply(operator, &parts[1..], options)
}

#[inline(never)]
fn activate(activation: Activation, value: Value) -> Value {
    let operator = match activation {
        Activation::None => return value,
        Activation::SignBit => return (value * -1.0).with("SIGN", &[]).with("RELU", &[]),
        Activation::Relu => "RELU",
        Activation::ReluN1To1 => "RELU_N1_TO_1",
        Activation::Relu6 => "RELU6",
        Activation::Tanh => "TANH",
    };
    value.with(operator, &[])
}

/// Keeps magnitudes within `limit`, unless that is zero.
#[inline(never)]
fn clip(value: Value, limit: f32) -> Value {
    if limit > 0.0 {
        return value
            .with_scalar("MINIMUM", limit)
            .with_scalar("MAXIMUM", -limit);
    }
    value
}

impl<'a> Unrolled<'a> {
    fn time_axis(&self) -> i32 {
        if self.sequences.is_time_major() { 0 } else { 1 }
    }

    /// The sums that do not depend on the state, for each step in the order to take them.
    fn project(
        &self,
        weights: usize,
        auxiliary_weights: usize,
        bias: Option<Value<'a>>,
    ) -> OpResult<Vec<Value<'a>>> {
        let Sequences { batch, steps, .. } = self.sequences;
        let call = self.call;
        let product =
            |input: usize, weights: usize| call.input(input).matmul_transposed(call.input(weights));
        let mut sums = product(self.direction.input, weights);
        if let Some(auxiliary) = self.direction.auxiliary {
            sums = sums + product(auxiliary, auxiliary_weights);
        }
        if let Some(bias) = bias {
            sums = sums + bias;
        }
        let mut shape = [batch, batch, call.input_shape(weights)[0]];
        shape[self.time_axis() as usize] = steps;
        let options = Options::new()
            .with("axis", self.time_axis())
            .with("num", steps as i32);
        let mut parts = Vec::new();
        for slot in sums
            .reshape(&shape)
            .apply_to_many("UNPACK", &[], options, steps)?
        {
            parts.push(call.tape.value(Ok(slot)));
        }
        if self.index == 1 {
            parts.reverse();
        }
        Ok(parts)
    }
}

fn rnn_layer(run: &mut Unrolled) -> OpResult {
    let first = 1 + 4 * run.index;
    let recurrent = run.call.input(first + 1);
    let bias = run.call.input(first + 2);
    for sums in run.project(first, rnn::AUXILIARY_INPUT + 1 + run.index, Some(bias))? {
        run.states[0] = activate(
            run.activation,
            sums + run.states[0].matmul_transposed(recurrent),
        );
        run.outputs.push(run.states[0]);
    }
    Ok(())
}

struct Gate<'a> {
    from_inputs: Vec<Value<'a>>,
    recurrent: Value<'a>,
    is_diagonal: bool,
    peephole: Option<Value<'a>>,
    /// The gains and biases that follow a normalization.
    norm: Option<[Value<'a>; 2]>,
}

impl<'a> Gate<'a> {
    #[inline(never)]
    fn new(run: &Unrolled<'a>, kind: GateKind) -> OpResult<Gate<'a>> {
        let call = run.call;
        let inputs = lstm::GateInputs::new(run.index, kind);
        let bias = call.input(inputs.bias);
        let gains = call.optional_input(inputs.norm).filter(|_| run.is_alone);
        let early_bias = gains.is_none().then_some(bias);
        Ok(Gate {
            from_inputs: run.project(inputs.weights, inputs.auxiliary_weights, early_bias)?,
            recurrent: call.input(inputs.recurrent_weights),
            is_diagonal: call.input_shape(inputs.recurrent_weights).len() == 1,
            peephole: inputs.peephole.and_then(|index| call.optional_input(index)),
            norm: gains.map(|gains| [gains, bias]),
        })
    }

    #[inline(never)]
    fn sums(&self, step: usize, state: Value<'a>, cells: Value<'a>) -> Value<'a> {
        let from_state = if self.is_diagonal {
            state * self.recurrent
        } else {
            state.matmul_transposed(self.recurrent)
        };
        let mut sums = self.from_inputs[step] + from_state;
        if let Some(peephole) = self.peephole {
            sums = sums + cells * peephole;
        }
        let Some([gains, bias]) = self.norm else {
            return sums;
        };
        let centred = sums - sums.reduce("MEAN", &[1]);
        let variance = (centred * centred).reduce("MEAN", &[1]);
        centred * (variance + lstm::NORM_EPSILON).with("RSQRT", &[]) * gains + bias
    }

    fn opening(&self, step: usize, state: Value<'a>, cells: Value<'a>) -> Value<'a> {
        self.sums(step, state, cells).with("LOGISTIC", &[])
    }
}

fn lstm_layer(run: &mut Unrolled) -> OpResult {
    let call = run.call;
    let node = call.node();
    let cell_clip = node.option("cell_clip")?;
    let projection_clip = node.option("proj_clip")?;
    let first = lstm::first_weight(run.index);
    let input_gate = call
        .input_slot(first)
        .map(|_| Gate::new(run, GateKind::Input));
    let input_gate = input_gate.transpose()?;
    let forget_gate = Gate::new(run, GateKind::Forget)?;
    let candidate_gate = Gate::new(run, GateKind::Candidate)?;
    let output_gate = Gate::new(run, GateKind::Output)?;
    let projection = call.optional_input(first + lstm::PROJECTION);
    let projection_bias = call.optional_input(first + lstm::PROJECTION + 1);

    let mut state = run.states[0];
    let mut cells = run.states[1];
    for step in 0..run.sequences.steps {
        let kept = forget_gate.opening(step, state, cells);
        let admitted = match &input_gate {
            Some(gate) => gate.opening(step, state, cells),
            None => kept * -1.0 + 1.0,
        };
        let candidate = activate(run.activation, candidate_gate.sums(step, state, cells));
        cells = clip(cells * kept + candidate * admitted, cell_clip);
        state = activate(run.activation, cells) * output_gate.opening(step, state, cells);
        if let Some(projection) = projection {
            let sums = state.matmul_transposed(projection);
            state = clip(
                projection_bias.map_or(sums, |bias| sums + bias),
                projection_clip,
            );
        }
        run.outputs.push(state);
    }
    run.states = vec![state, cells];
    Ok(())
}

fn single_lstm_step(call: &Backward) -> OpResult {
    let node = call.node();
    if node.option::<i64>("kernel_type")? == 0 {
        return unrolled(
            call,
            Sequences::single_step(&node)?,
            &[lstm::FORWARD],
            lstm_layer,
        );
    }
    // The basic kernel has one matrix for all gates, and its states are ordinary tensors.
    call.through(&|| {
        let joined = join("CONCATENATION", &[call.input(0), call.input(1)], -1);
        let sums = joined.matmul_transposed(call.input(2)) + call.input(3);
        let last_axis = call.tape.sizes(&[call.input_shape(0).len() - 1]);
        let options = Options::new().with("num_splits", 4);
        let gates = last_axis.apply_to_many("SPLIT", &[sums], options, 4)?;
        let gate = |index: usize, operator| call.tape.value(Ok(gates[index])).with(operator, &[]);
        let cells = gate(0, "LOGISTIC") * gate(1, "TANH") + gate(2, "LOGISTIC") * call.input(4);
        let output = gate(3, "LOGISTIC") * cells.with("TANH", &[]);
        Ok(vec![output, cells, joined, sums])
    })
}

fn svdf(call: &Backward) -> OpResult {
    let node = call.node();
    let [batch, _] = node.input(0)?.dimensions()?;
    let [filters, memory] = node.input(2)?.dimensions()?;
    let rank: usize = node.option("rank")?;
    call.through(&|| {
        let newest = call.input(0).matmul_transposed(call.input(1));
        let start = call.tape.sizes(&[0, 0, 1]);
        let size = call.tape.sizes(&[batch, filters, memory - 1]);
        let older = call
            .input(svdf::STATE)
            .reshape(&[batch, filters, memory])
            .with("SLICE", &[start, size]);
        let state = join(
            "CONCATENATION",
            &[older, newest.reshape(&[batch, filters, 1])],
            2,
        );
        let sums = (state * call.input(2))
            .reshape(&[batch, filters / rank, rank * memory])
            .reduce("SUM", &[2])
            .reshape(&[batch, filters / rank]);
        let sums = call.optional_input(3).map_or(sums, |bias| sums + bias);
        Ok(vec![activate(Activation::of(&node)?, sums), state])
    })
}
