//! Convolutions with constant weights: checking them, and choosing an algorithm.

use crate::float::args::RunArgs;
use crate::float::dense::Dense;
use crate::float::depthwise::Depthwise;
use crate::float::epilogue::{Activation, Epilogue};
use crate::float::limits::is_vectorizable;
use crate::float::reference::Reference;
use crate::float::winograd::Winograd;
use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::weights::Strides;
use crate::window::{ConvShape, saturating_product};

/// A convolution with constant weights.
#[derive(Debug)]
pub struct Conv {
    shape: ConvShape,
    activation: Activation,
    algorithm: Algorithm,
}

#[derive(Debug)]
enum Algorithm {
    Reference(Reference, Vec<f32>),
    Dense(Dense),
    Winograd(Winograd),
    Depthwise(Depthwise),
}

impl Conv {
    /// Packs `weights` of shape `[output channels, height, width, input channels / groups]`. `bias`
    /// has one float for each output channel, or none.
    pub fn new(
        cpu: Cpu,
        shape: ConvShape,
        groups: usize,
        weights: &[f32],
        bias: &[f32],
        activation: Activation,
    ) -> Conv {
        assert!(
            groups > 0
                && shape.input_channels.is_multiple_of(groups)
                && shape.output_channels.is_multiple_of(groups)
        );
        let taps = check(&shape, shape.input_channels / groups, weights, bias);
        let depth = shape.input_channels / groups;
        let algorithm = if !is_vectorizable(cpu, &shape) {
            let strides = Strides {
                output: taps * depth,
                tap: depth,
                input: 1,
            };
            Algorithm::Reference(
                Reference {
                    shape,
                    groups,
                    strides,
                    bias: bias.to_vec(),
                },
                weights.to_vec(),
            )
        } else if groups > 1 && depth == 1 {
            let by_tap = transposed(weights, taps);
            return Conv::depthwise(cpu, shape, &by_tap, bias, activation);
        } else if groups == 1 && Winograd::suits(&shape) {
            Algorithm::Winograd(Winograd::new(cpu, shape, weights, bias))
        } else {
            Algorithm::Dense(Dense::new(cpu, shape, groups, weights, bias))
        };
        Conv {
            shape,
            activation,
            algorithm,
        }
    }

    /// Packs depthwise `weights` of shape `[height, width, output channels]`, for any depth
    /// multiplier.
    pub fn depthwise(
        cpu: Cpu,
        shape: ConvShape,
        weights: &[f32],
        bias: &[f32],
        activation: Activation,
    ) -> Conv {
        let groups = shape.input_channels;
        let channels = shape.output_channels;
        assert!(groups > 0 && channels.is_multiple_of(groups));
        check(&shape, 1, weights, bias);
        let algorithm = if !is_vectorizable(cpu, &shape) {
            let strides = Strides {
                output: 1,
                tap: channels,
                input: 0,
            };
            Algorithm::Reference(
                Reference {
                    shape,
                    groups,
                    strides,
                    bias: bias.to_vec(),
                },
                weights.to_vec(),
            )
        } else if groups == 1 && channels > 1 {
            let by_channel = transposed(weights, channels);
            Algorithm::Dense(Dense::new(cpu, shape, 1, &by_channel, bias))
        } else {
            Algorithm::Depthwise(Depthwise::new(cpu, shape, weights, bias))
        };
        Conv {
            shape,
            activation: activation.for_channels(channels),
            algorithm,
        }
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        match &self.algorithm {
            Algorithm::Reference(..) => 0,
            Algorithm::Dense(dense) => dense.scratch_len(threads),
            Algorithm::Winograd(winograd) => winograd.scratch_len(threads),
            Algorithm::Depthwise(depthwise) => depthwise.scratch_len(),
        }
    }

    /// Computes as many images as `output` holds.
    pub fn run(&self, input: &[f32], output: &mut [f32], scratch: &mut [u8], pool: &ThreadPool) {
        self.run_with_epilogue(input, Epilogue::of(&self.activation), output, scratch, pool);
    }

    /// Like [`run`](Self::run), with `epilogue` in place of the layer's own activation.
    pub fn run_with_epilogue(
        &self,
        input: &[f32],
        epilogue: Epilogue,
        output: &mut [f32],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        if output.is_empty() {
            return;
        }
        assert!(
            output.len().is_multiple_of(self.shape.output_len()),
            "the output is not whole images"
        );
        let args = RunArgs {
            input,
            epilogue,
            output,
            scratch,
            pool,
        };
        match &self.algorithm {
            Algorithm::Reference(reference, weights) => {
                reference.run(input, weights, epilogue, args.output)
            }
            Algorithm::Dense(dense) => dense.run(args),
            Algorithm::Winograd(winograd) => winograd.run(args),
            Algorithm::Depthwise(depthwise) => depthwise.run(args),
        }
    }
}

/// The transpose of a matrix that has `columns`.
fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    let mut result = Vec::with_capacity(matrix.len());
    for column in 0..columns {
        result.extend(matrix[column..].iter().step_by(columns));
    }
    result
}

/// Checks the lengths of `weights` and `bias`, and returns the number of taps.
fn check(shape: &ConvShape, depth: usize, weights: &[f32], bias: &[f32]) -> usize {
    let taps = shape.taps();
    assert_eq!(
        weights.len(),
        saturating_product(&[shape.output_channels, taps, depth]),
        "wrong number of weights"
    );
    assert!(
        bias.is_empty() || bias.len() == shape.output_channels,
        "wrong number of biases"
    );
    taps
}
