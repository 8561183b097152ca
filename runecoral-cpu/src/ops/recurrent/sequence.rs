//! Runs recurrent layers over a batch of sequences, in one direction or in both.

use bytemuck::Pod;
use runecoral_kernels::ThreadPool;

use super::weights::packed;
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand, check_interrupt},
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
        let [first, second, _] = node.input(0)?.dimensions()?;
        let time_major = node.option("time_major")?;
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
        auxiliary_weights: usize,
        states: [&'static [usize]; 2],
    ) -> [Direction; 2] {
        let has_weights = node.optional_input(auxiliary_weights).is_some();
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

    is_backward: bool,
    /// The output from the layer's first feature on.
    output: &'a mut [u8],
    row_bytes: usize,
}

impl Pass<'_> {
    /// The steps in the order to take them.
    pub fn steps(&self) -> impl Iterator<Item = usize> + use<> {
        let count = self.sequences.steps;
        let is_backward = self.is_backward;
        (0..count).map(move |step| if is_backward { count - 1 - step } else { step })
    }

    /// Ends a step by writing the features of all sequences.
    pub fn emit<T: Pod>(&mut self, step: usize, features: &[T]) -> OpResult {
        let features: &[u8] = bytemuck::cast_slice(features);
        let width = features.len() / self.sequences.batch;
        for (sequence, own) in features.chunks_exact(width).enumerate() {
            let start = self.sequences.row(step, sequence) * self.row_bytes;
            self.output[start..][..width].copy_from_slice(own);
        }
        check_interrupt()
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
    let input = node.input(0)?;
    let directions = directions.to_vec();
    let leading = &input.shape()[..input.rank() - 1];
    let mut read = Vec::new();
    let mut states = Vec::new();
    for direction in &directions {
        read.push(direction.input);
        read.extend(direction.auxiliary);
        states.extend_from_slice(direction.states);
    }
    for &index in &read {
        let other = node.input(index)?.of_type(input.element_type())?;
        ensure!(
            other.rank() == input.rank() && other.shape().starts_with(leading),
            "{other} does not match {input}"
        );
    }

    let weights: Vec<_> = (0..node.input_count())
        .filter(|at| !read.contains(at) && !states.contains(at))
        .collect();
    let pack_all = || {
        let mut layers = Vec::new();
        for direction_index in 0..directions.len() {
            layers.push(pack(node, direction_index)?);
        }
        Ok(layers)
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
        if sequences.rows() == 0 {
            return Ok(());
        }
        let mut targets = run.outputs.iter_mut();
        let mut next =
            |count: usize| [0, 1].map(|at| if at < count { targets.next() } else { None });
        let outputs = next(widths.len()).map(Option::unwrap_or_default);
        for (direction_index, (direction, layer)) in directions.iter().zip(&*layers).enumerate() {
            let output = if is_merged { 0 } else { direction_index };
            let first = if is_merged {
                direction_index * layers[0].width()
            } else {
                0
            };
            let pass = Pass {
                sequences,
                input: run.inputs.bytes(direction.input)?,
                auxiliary: direction
                    .auxiliary
                    .map_or(Ok(&[][..]), |index| run.inputs.bytes(index))?,
                threads: run.threads,

                is_backward: direction_index == 1,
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
    Ok(kernel.keeping(lease).updating(states).not_reading(weights))
}
