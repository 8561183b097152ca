//! The LSTM on floats, with float or hybrid weights.

use runecoral_kernels::{
    Cpu,
    scratch::{bytes, take},
};
use runecoral_model::tensor::ElementType::Float32;

use super::{
    activate::{activate, add, clip, logistic},
    input_projection::InputProjection,
    lstm::{LstmTensors, NORM_EPSILON},
    sequence::{Layer, Pass, Sequences},
    weights::{Matrix, dequantized, shaped, total},
};
use crate::{
    error::OpResult,
    operator::{Node, Operand},
    ops::common::{Activation, add_products},
};

/// What a gate does to its sums before the activation. A vector that it lacks is empty.
struct Gate {
    /// Weighs the state element by element, in place of a recurrent matrix.
    diagonal: Vec<f32>,
    peephole: Vec<f32>,
    norm: Vec<f32>,
    /// Follows the normalization. Without one, the bias is part of the input projection.
    bias: Vec<f32>,
}

impl Gate {
    fn add_peephole_and_normalize(&self, sums: &mut [f32], cells: &[f32]) {
        add_products(sums, &self.peephole, cells);
        if !self.norm.is_empty() {
            let count = sums.len() as f32;
            let mean = sums.iter().sum::<f32>() / count;
            let variance = sums
                .iter()
                .map(|sum| (sum - mean) * (sum - mean))
                .sum::<f32>()
                / count;
            let gain = 1.0 / (variance + NORM_EPSILON).sqrt();
            for ((sum, norm), bias) in sums.iter_mut().zip(&self.norm).zip(&self.bias) {
                *sum = (*sum - mean) * gain * norm + bias;
            }
        }
    }
}

pub(super) struct FloatLstm {
    cpu: Cpu,
    cells: usize,
    width: usize,
    /// In the order of [`LstmTensors::gates`], like the columns of the matrices.
    gates: Vec<Gate>,
    input_projection: InputProjection,
    recurrent: Option<Matrix>,
    projection: Option<Matrix>,
    activation: Activation,
    cell_clip: f32,
    projection_clip: f32,
}

impl FloatLstm {
    pub fn new(node: &Node, tensors: &LstmTensors) -> OpResult<FloatLstm> {
        let &LstmTensors {
            sequences,
            direction,
            cells,
            width,
            cell_clip,
            projection_clip,
            ..
        } = tensors;
        tensors.states[0].of_type(Float32)?;
        tensors.states[1].of_type(Float32)?;
        let optional = |vector: Option<Operand>| vector.map_or(Ok(Vec::new()), dequantized);
        let is_diagonal = tensors.gates[0].recurrent_weights.rank() == 1;
        let mut gates = Vec::new();
        let mut input_bias = Vec::new();
        let mut input = Vec::new();
        let mut auxiliary = Vec::new();
        let mut recurrent = Vec::new();
        for gate in &tensors.gates {
            input.push(gate.input_weights);
            auxiliary.push(gate.auxiliary_weights);
            recurrent.push(gate.recurrent_weights);
            let diagonal = is_diagonal
                .then(|| shaped(gate.recurrent_weights, &[cells]))
                .transpose()?;
            let norm = optional(gate.norm)?;
            let mut bias = dequantized(gate.bias)?;
            if norm.is_empty() {
                input_bias.append(&mut bias);
            }
            gates.push(Gate {
                diagonal: optional(diagonal)?,
                peephole: optional(gate.peephole)?,
                norm,
                bias,
            });
        }

        let input_projection = InputProjection::new(
            node,
            sequences,
            direction,
            [&input, &auxiliary],
            cells,
            &input_bias,
        )?;

        let recurrent = (!is_diagonal)
            .then(|| Matrix::new(node, &recurrent, [cells, width], &[], sequences.batch));
        let bias = optional(tensors.projection_bias)?;
        let projection = tensors
            .projection
            .map(|weights| Matrix::new(node, &[weights], [width, cells], &bias, sequences.batch));
        let recurrent = recurrent.transpose()?;
        let projection = projection.transpose()?;
        let cpu = node.cpu();
        let activation = Activation::of(node)?;
        Ok(FloatLstm {
            cpu,
            cells,
            width,
            gates,
            input_projection,
            recurrent,
            projection,
            activation,
            cell_clip,
            projection_clip,
        })
    }

    /// Takes one step of one sequence from the `sums` of its gates.
    fn update(&self, sums: &mut [f32], cells: &mut [f32], hidden: &mut [f32]) {
        let count = self.cells;
        // A peephole of the output gate sees the new cells, so that gate has to wait for them.
        let output_waits = !self.gates[1].peephole.is_empty();
        let gates = self.gates.iter().zip(sums.chunks_exact_mut(count));
        for (index, (gate, sums)) in gates.enumerate() {
            if index != 1 || !output_waits {
                gate.add_peephole_and_normalize(sums, cells);
            }
        }
        let (candidate, others) = sums.split_at_mut(count);
        activate(self.cpu, self.activation, candidate);
        logistic(
            self.cpu,
            &mut others[if output_waits { count } else { 0 }..],
        );
        let (output, others) = others.split_at_mut(count);
        let (forget, input) = others.split_at(count);
        let updates = cells.iter_mut().zip(forget).zip(&*candidate);
        if input.is_empty() {
            for ((cell, forget), candidate) in updates {
                *cell = *cell * forget + candidate * (1.0 - forget);
            }
        } else {
            for (((cell, forget), candidate), input) in updates.zip(input) {
                *cell = *cell * forget + candidate * input;
            }
        }
        clip(cells, self.cell_clip);
        if output_waits {
            self.gates[1].add_peephole_and_normalize(output, cells);
            logistic(self.cpu, output);
        }
        hidden.copy_from_slice(cells);
        activate(self.cpu, self.activation, hidden);
        for (hidden, output) in hidden.iter_mut().zip(output) {
            *hidden *= *output;
        }
    }
}

impl Layer for FloatLstm {
    fn width(&self) -> usize {
        self.width
    }

    fn scratch_len(&self, sequences: Sequences, threads: usize) -> usize {
        let batch = sequences.batch;
        let cells = sequences.batch * self.cells;
        let needs = |matrix: &Option<Matrix>| {
            matrix
                .as_ref()
                .map_or(0, |matrix| matrix.scratch_len(batch, threads))
        };
        total([
            bytes::<f32>(cells.saturating_mul(self.gates.len())),
            bytes::<f32>(cells),
            needs(&self.recurrent),
            needs(&self.projection),
            self.input_projection.scratch_len(sequences.rows(), threads),
        ])
    }

    fn run(&self, mut pass: Pass, states: [&mut [u8]; 2], mut scratch: &mut [u8]) -> OpResult {
        let [state, cells] = states.map(bytemuck::cast_slice_mut::<u8, f32>);
        let columns = self.gates.len() * self.cells;
        let from_inputs = self.input_projection.run(&pass, &mut scratch);
        let sums = take::<f32>(&mut scratch, pass.sequences.batch * columns);
        let hidden = take::<f32>(&mut scratch, cells.len());
        for step in pass.steps() {
            match &self.recurrent {
                Some(recurrent) => recurrent.run(state, sums, scratch, pass.threads),
                None => sums.fill(0.0),
            }
            for (sequence, sums) in sums.chunks_exact_mut(columns).enumerate() {
                add(
                    sums,
                    &from_inputs[pass.sequences.row(step, sequence) * columns..],
                );
                if self.recurrent.is_none() {
                    for (gate, sums) in self.gates.iter().zip(sums.chunks_exact_mut(self.cells)) {
                        add_products(sums, &gate.diagonal, &state[sequence * self.width..]);
                    }
                }
                let own = sequence * self.cells..(sequence + 1) * self.cells;
                self.update(sums, &mut cells[own.clone()], &mut hidden[own]);
            }
            match &self.projection {
                Some(projection) => {
                    projection.run(hidden, state, scratch, pass.threads);
                    clip(state, self.projection_clip);
                }
                None => state.copy_from_slice(hidden),
            }
            pass.emit(step, state)?;
        }
        Ok(())
    }
}
