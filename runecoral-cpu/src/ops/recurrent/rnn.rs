//! Plain recurrent layers: the next state is an activation of weighted sums of the input and the
//! state.

use runecoral_kernels::{
    Cpu,
    scratch::{bytes, take},
};
use runecoral_model::tensor::ElementType::Float32;

use super::{
    activate::{activate, add},
    sequence,
    sequence::{Direction, Feed, Layer, Pass, Sequences, check_state},
    weights::{Matrix, matrix_size, shaped, total},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::Activation,
};

const FORWARD: Direction = Direction {
    input: 0,
    auxiliary: None,
    states: &[4],
};
const AUXILIARY_INPUT: usize = 9;

pub(super) fn single_step(node: &mut Node) -> OpResult<Kernel> {
    kernel(node, Sequences::single_step(node)?, &[FORWARD])
}

pub(super) fn one_way(node: &mut Node) -> OpResult<Kernel> {
    kernel(node, Sequences::of(node)?, &[FORWARD])
}

pub(super) fn two_way(node: &mut Node) -> OpResult<Kernel> {
    let has_weights = node.optional_input(AUXILIARY_INPUT + 1).is_some();
    let sequences = Sequences::of(node)?;
    let mut directions = Direction::both(node, AUXILIARY_INPUT, has_weights, [&[4], &[8]]);
    if !sequences.is_time_major() {
        // LiteRT feeds the auxiliary input to the backward layer only when time comes first.
        directions[1].input = 0;
    }
    kernel(node, sequences, &directions)
}

fn kernel(node: &mut Node, sequences: Sequences, directions: &[Direction]) -> OpResult<Kernel> {
    node.input(0)?.of_type(Float32)?;
    sequence::kernel(node, sequences, directions, &|node, way| {
        let (weights, direction) = (1 + 4 * way, directions[way]);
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
            feed: Feed::new(
                node,
                (sequences, direction),
                [&[weights], &[AUXILIARY_INPUT + 1 + way]],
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
    feed: Feed,
    recurrent: Matrix,
    activation: Activation,
}

impl Layer for Rnn {
    fn width(&self) -> usize {
        self.units
    }

    fn scratch_len(&self, sequences: Sequences, threads: usize) -> usize {
        let (feed, batch) = (
            self.feed.scratch_len(sequences.rows(), threads),
            sequences.batch,
        );
        total([
            feed,
            bytes::<f32>(batch * self.units),
            self.recurrent.scratch_len(batch, threads),
        ])
    }

    fn run(&self, mut pass: Pass, [state, _]: [&mut [u8]; 2], mut scratch: &mut [u8]) -> OpResult {
        let state: &mut [f32] = bytemuck::cast_slice_mut(state);
        let fed = self.feed.run(&pass, &mut scratch);
        let sums = take::<f32>(&mut scratch, state.len());
        for step in pass.steps() {
            self.recurrent.run(state, sums, scratch, pass.threads);
            for (sequence, sums) in sums.chunks_exact_mut(self.units).enumerate() {
                add(
                    sums,
                    &fed[pass.sequences.row(step, sequence) * self.units..],
                );
            }
            activate(self.cpu, self.activation, sums);
            state.copy_from_slice(sums);
            pass.emit(step, state)?;
        }
        Ok(())
    }
}
