//! Runs recurrent layers over a batch of sequences, in one direction or in both.

use bytemuck::Pod;
use runecoral_kernels::{ThreadPool, scratch::take};

use super::{
    activate::add,
    weights::{Matrix, packed, total},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand, Session},
};

/// How the rows of an input make up sequences.
#[derive(Clone, Copy)]
pub(super) struct Sequences {
    pub batch: usize,
    pub steps: usize,
    time_major: bool,
}

impl Sequences {
    /// The input has one step of each sequence.
    pub fn single_step(node: &Node) -> OpResult<Sequences> {
        let [batch, _] = node.input(0)?.dimensions()?;
        Ok(Sequences {
            batch,
            steps: 1,
            time_major: true,
        })
    }

    pub fn of(node: &Node) -> OpResult<Sequences> {
        let ([first, second, _], time_major) =
            (node.input(0)?.dimensions()?, node.option("time_major")?);
        let (steps, batch) = if time_major {
            (first, second)
        } else {
            (second, first)
        };
        Ok(Sequences {
            batch,
            steps,
            time_major,
        })
    }

    pub fn rows(self) -> usize {
        self.batch * self.steps
    }

    /// The row of the input and of the output for one step of one sequence.
    pub fn row(self, step: usize, sequence: usize) -> usize {
        if self.time_major {
            step * self.batch + sequence
        } else {
            sequence * self.steps + step
        }
    }

    pub fn is_time_major(self) -> bool {
        self.time_major
    }
}

/// One direction of an operator, as positions among its inputs.
#[derive(Clone, Copy)]
pub(super) struct Direction {
    pub input: usize,
    /// A second input, which has weights of its own.
    pub auxiliary: Option<usize>,
    /// The output of the step before, then the cells of an LSTM.
    pub states: &'static [usize],
}

impl Direction {
    /// Forward and backward. An auxiliary input without weights is what the backward layer reads.
    pub fn both(
        node: &Node,
        auxiliary: usize,
        has_weights: bool,
        states: [&'static [usize]; 2],
    ) -> [Direction; 2] {
        let is_crossed = !has_weights && node.optional_input(auxiliary).is_some();
        let forward = Direction {
            input: 0,
            auxiliary: has_weights.then_some(auxiliary),
            states: states[0],
        };
        [
            forward,
            Direction {
                input: if is_crossed { auxiliary } else { 0 },
                states: states[1],
                ..forward
            },
        ]
    }
}

/// The size of an operand's last dimension.
pub(super) fn depth(operand: Operand) -> usize {
    operand.shape().last().copied().unwrap_or(1)
}

/// Checks that a state has `width` elements for each sequence.
pub(super) fn check_state(state: Operand, sequences: Sequences, width: usize) -> OpResult {
    let batch = sequences.batch;
    ensure!(
        Some(state.element_count()) == batch.checked_mul(width),
        "{state} should hold {batch} states of {width}"
    );
    Ok(())
}

/// A layer with its packed weights.
pub(super) trait Layer: Send + Sync {
    /// The features that each step gives.
    fn width(&self) -> usize;
    fn scratch_len(&self, sequences: Sequences, threads: usize) -> usize;
    fn run(&self, pass: Pass, states: [&mut [u8]; 2], scratch: &mut [u8]) -> OpResult;
}

/// One run of a layer over sequences that are not empty.
pub(super) struct Pass<'a> {
    pub sequences: Sequences,
    pub input: &'a [u8],
    pub auxiliary: &'a [u8],
    pub threads: &'a ThreadPool,
    session: &'a Session,
    is_backward: bool,
    /// The output from the layer's first feature on.
    output: &'a mut [u8],
    row_bytes: usize,
}

impl Pass<'_> {
    /// The steps in the order to take them.
    pub fn steps(&self) -> impl Iterator<Item = usize> + use<> {
        let (count, is_backward) = (self.sequences.steps, self.is_backward);
        (0..count).map(move |step| if is_backward { count - 1 - step } else { step })
    }

    /// Ends a step by writing the features of all sequences.
    pub fn emit<T: Pod>(&mut self, step: usize, features: &[T]) -> OpResult {
        let features: &[u8] = bytemuck::cast_slice(features);
        for (sequence, own) in features
            .chunks_exact(features.len() / self.sequences.batch)
            .enumerate()
        {
            self.output[self.sequences.row(step, sequence) * self.row_bytes..][..own.len()]
                .copy_from_slice(own);
        }
        self.session.check_interrupt()
    }
}

/// The share of a float layer's sums that does not depend on its state, and so is one product for
/// all steps.
pub(super) struct Feed {
    input: Matrix,
    auxiliary: Option<Matrix>,
    columns: usize,
}

impl Feed {
    /// `weights` are the parts for the input and for the auxiliary input, each for `units` results.
    pub fn new(
        node: &Node,
        (sequences, direction): (Sequences, Direction),
        weights: [&[usize]; 2],
        units: usize,
        bias: &[f32],
    ) -> OpResult<Feed> {
        let matrix = |input: usize, parts: &[usize], bias| {
            let parts = parts
                .iter()
                .map(|&index| node.input(index))
                .collect::<OpResult<Vec<_>>>()?;
            Matrix::new(
                node,
                &parts,
                [units, depth(node.input(input)?)],
                bias,
                sequences.rows(),
            )
        };
        Ok(Feed {
            input: matrix(direction.input, weights[0], bias)?,
            auxiliary: direction
                .auxiliary
                .map(|input| matrix(input, weights[1], &[]))
                .transpose()?,
            columns: weights[0].len() * units,
        })
    }

    pub fn scratch_len(&self, rows: usize, threads: usize) -> usize {
        let sums = runecoral_kernels::scratch::bytes::<f32>(rows.saturating_mul(self.columns));
        total(
            [&self.input]
                .into_iter()
                .chain(&self.auxiliary)
                .flat_map(|matrix| [sums, matrix.scratch_len(rows, threads)]),
        )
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

type Pack<'a> = dyn Fn(&Node, usize) -> OpResult<Box<dyn Layer>> + 'a;

/// The kernel for one or two `directions`, whose layers `pack` makes from their positions.
pub(super) fn kernel(
    node: &mut Node,
    sequences: Sequences,
    directions: &[Direction],
    pack: &Pack,
) -> OpResult<Kernel> {
    let (input, directions) = (node.input(0)?, directions.to_vec());
    let leading = &input.shape()[..input.rank() - 1];
    let read: Vec<_> = directions
        .iter()
        .flat_map(|way| [Some(way.input), way.auxiliary])
        .flatten()
        .collect();
    for &index in &read {
        let other = node.input(index)?.of_type(input.element_type())?;
        ensure!(
            other.rank() == input.rank() && other.shape().starts_with(leading),
            "{other} does not match {input}"
        );
    }
    let states: Vec<_> = directions
        .iter()
        .flat_map(|way| way.states)
        .copied()
        .collect();
    let weights: Vec<_> = (0..node.input_count())
        .filter(|at| !read.contains(at) && !states.contains(at))
        .collect();
    let pack_all = || {
        (0..directions.len())
            .map(|way| pack(node, way))
            .collect::<OpResult<Vec<_>>>()
    };
    let (layers, lease) = packed(node, &weights, pack_all)?;

    let mut widths: Vec<_> = layers.iter().map(|layer| layer.width()).collect();
    let is_merged = node.options().get_or("merge_outputs", false)?;
    if is_merged {
        widths = vec![widths.iter().sum()];
    }
    ensure!(
        node.output_count() == widths.len(),
        "it should have {} outputs",
        widths.len()
    );
    for (index, &width) in widths.iter().enumerate() {
        node.output(index)?.of_type(input.element_type())?;
        node.set_output_shape(index, &[leading, &[width]].concat())?;
    }
    let scratch = layers
        .iter()
        .map(|layer| layer.scratch_len(sequences, node.threads()))
        .max()
        .unwrap_or(0);
    let matrices = weights
        .iter()
        .filter_map(|&index| node.optional_input(index))
        .filter(|weights| weights.rank() == 2);
    let multiply_adds = matrices
        .map(|weights| weights.element_count() as u64)
        .sum::<u64>();

    let size = input.element_type().size();
    let kernel = Kernel::new(move |run| {
        let _ = &lease;
        if sequences.rows() == 0 {
            return Ok(());
        }
        let mut targets = run.outputs.iter_mut();
        let mut next =
            |count: usize| [0, 1].map(|at| if at < count { targets.next() } else { None });
        let outputs = next(widths.len()).map(Option::unwrap_or_default);
        for (way, (direction, layer)) in directions.iter().zip(&*layers).enumerate() {
            let (output, first) = if is_merged {
                (0, way * layers[0].width())
            } else {
                (way, 0)
            };
            let pass = Pass {
                sequences,
                input: run.inputs.bytes(direction.input)?,
                auxiliary: direction
                    .auxiliary
                    .map_or(Ok(&[][..]), |index| run.inputs.bytes(index))?,
                threads: run.threads,
                session: run.session,
                is_backward: way == 1,
                output: &mut outputs[output][first * size..],
                row_bytes: widths[output] * size,
            };
            layer.run(
                pass,
                next(direction.states.len()).map(Option::unwrap_or_default),
                run.scratch,
            )?;
        }
        Ok(())
    });
    let kernel = kernel
        .with_scratch(scratch)
        .with_multiply_adds(multiply_adds.saturating_mul(sequences.rows() as u64));
    Ok(kernel.updating(states).not_reading(weights))
}
