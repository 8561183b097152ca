//! Plain recurrent layers: the next state is an activation of weighted sums of the input and the
//! state.

use runecoral_kernels::{
    Cpu,
    scratch::{bytes, take},
};
use runecoral_model::tensor::ElementType::Float32;

use super::{
    activate::{activate, add},
    input_projection::InputProjection,
    sequence,
    sequence::{Direction, Layer, Pass, Sequences, check_state},
    weights::{Matrix, matrix_size, shaped, total},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::Activation,
};

pub(super) const FORWARD: Direction = Direction {
    input: 0,
    auxiliary: None,
    states: &[4],
};
pub(super) const AUXILIARY_INPUT: usize = 9;

pub(super) fn single_step(node: &mut Node) -> OpResult<Kernel> {
    kernel(node, Sequences::single_step(node)?, &[FORWARD])
}

pub(super) fn unidirectional(node: &mut Node) -> OpResult<Kernel> {
    kernel(node, Sequences::of(node)?, &[FORWARD])
}

pub(super) fn bidirectional(node: &mut Node) -> OpResult<Kernel> {
    let sequences = Sequences::of(node)?;
    kernel(node, sequences, &both_directions(node, sequences))
}

pub(super) fn both_directions(node: &Node, sequences: Sequences) -> [Direction; 2] {
    let mut directions = Direction::both(node, AUXILIARY_INPUT, AUXILIARY_INPUT + 1, [&[4], &[8]]);
    if !sequences.is_time_major() {
        // LiteRT feeds the auxiliary input to the backward layer only when time comes first.
        directions[1].input = 0;
    }
    directions
}

fn kernel(node: &mut Node, sequences: Sequences, directions: &[Direction]) -> OpResult<Kernel> {
    node.input(0)?.of_type(Float32)?;
    sequence::kernel(node, sequences, directions, &|node, index| {
        let weights = 1 + 4 * index;
        let direction = directions[index];
        let [units, _] = matrix_size(node.input(weights)?)?;
        check_state(
            node.input(direction.states[0])?.of_type(Float32)?,
            sequences,
            units,
        )?;
        let bias = shaped(node.input(weights + 2)?.of_type(Float32)?, &[units])?.values()?;
        Ok(Box::new(Rnn {
            cpu: node.cpu(),
            units,
            input_projection: InputProjection::new(
                node,
                sequences,
                direction,
                [&[weights], &[AUXILIARY_INPUT + 1 + index]],
                units,
                bias,
            )?,
            recurrent: Matrix::new(
                node,
                &[node.input(weights + 1)?],
                [units, units],
                &[],
                sequences.batch,
            )?,
            activation: Activation::of(node)?,
        }))
    })
}

struct Rnn {
    cpu: Cpu,
    units: usize,
    input_projection: InputProjection,
    recurrent: Matrix,
    activation: Activation,
}

impl Layer for Rnn {
    fn width(&self) -> usize {
        self.units
    }

    fn scratch_len(&self, sequences: Sequences, threads: usize) -> usize {
        let input_projection = self.input_projection.scratch_len(sequences.rows(), threads);
        let batch = sequences.batch;
        total([
            input_projection,
            bytes::<f32>(batch * self.units),
            self.recurrent.scratch_len(batch, threads),
        ])
    }

    fn run(&self, mut pass: Pass, [state, _]: [&mut [u8]; 2], mut scratch: &mut [u8]) -> OpResult {
        let state: &mut [f32] = bytemuck::cast_slice_mut(state);
        let from_inputs = self.input_projection.run(&pass, &mut scratch);
        let sums = take::<f32>(&mut scratch, state.len());
        for step in pass.steps() {
            self.recurrent.run(state, sums, scratch, pass.threads);
            for (sequence, sums) in sums.chunks_exact_mut(self.units).enumerate() {
                add(
                    sums,
                    &from_inputs[pass.sequences.row(step, sequence) * self.units..],
                );
            }
            activate(self.cpu, self.activation, sums);
            state.copy_from_slice(sums);
            pass.emit(step, state)?;
        }
        Ok(())
    }
}
