//! The product of a float layer's inputs and their weights, for all steps at once.

use runecoral_kernels::scratch::{bytes, take};

use super::{
    activate::add,
    sequence::{Direction, Pass, Sequences, depth},
    weights::{Matrix, total},
};
use crate::{error::OpResult, operator::Node};

/// The share of a float layer's sums that does not depend on its state, and so is one product for
/// all steps.
pub(super) struct InputProjection {
    input: Matrix,
    auxiliary: Option<Matrix>,
    columns: usize,
}

impl InputProjection {
    /// `weights` are the parts for the input and for the auxiliary input, each for `units` results.
    pub fn new(
        node: &Node,
        sequences: Sequences,
        direction: Direction,
        weights: [&[usize]; 2],
        units: usize,
        bias: &[f32],
    ) -> OpResult<InputProjection> {
        let matrix = |input: usize, parts: &[usize], bias| {
            let mut operands = Vec::new();
            for &index in parts {
                operands.push(node.input(index)?);
            }
            let shape = [units, depth(node.input(input)?)];
            Matrix::new(node, &operands, shape, bias, sequences.rows())
        };
        Ok(InputProjection {
            input: matrix(direction.input, weights[0], bias)?,
            auxiliary: direction
                .auxiliary
                .map(|input| matrix(input, weights[1], &[]))
                .transpose()?,
            columns: weights[0].len() * units,
        })
    }

    pub fn scratch_len(&self, rows: usize, threads: usize) -> usize {
        let sums = bytes::<f32>(rows.saturating_mul(self.columns));
        let needs = |matrix: &Matrix| sums.saturating_add(matrix.scratch_len(rows, threads));
        total([needs(&self.input), self.auxiliary.as_ref().map_or(0, needs)])
    }

    /// The sums for each row of the input, taken from the front of `scratch`.
    pub fn run<'s>(&self, pass: &Pass, scratch: &mut &'s mut [u8]) -> &'s [f32] {
        let sums = take::<f32>(scratch, pass.sequences.rows() * self.columns);
        self.input.run(
            bytemuck::cast_slice(pass.input),
            sums,
            scratch,
            pass.threads,
        );
        if let Some(auxiliary) = &self.auxiliary {
            let mut scratch = &mut **scratch;
            let more = take::<f32>(&mut scratch, sums.len());
            auxiliary.run(
                bytemuck::cast_slice(pass.auxiliary),
                more,
                scratch,
                pass.threads,
            );
            add(sums, more);
        }
        sums
    }
}
