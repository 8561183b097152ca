//! The safe face of the float kernels, and the choice between them.

use super::{
    Activation, band,
    dense::{self, Dense},
    depthwise::Depthwise,
    gemm::Layout,
    reference::{Reference, Strides},
    sink::Sink,
    winograd::Winograd,
};
use crate::{
    Axis, Cpu, ThreadPool,
    quantized::ConvShape,
    scratch::{bytes, take},
};

/// A convolution with constant weights.
#[derive(Debug)]
pub struct Conv {
    shape: ConvShape,
    activation: Activation,
    kernel: Kernel,
}

#[derive(Debug)]
enum Kernel {
    Plain(Reference, Vec<f32>),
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
        let (taps, depth) = (
            check(&shape, shape.input_channels / groups, weights, bias),
            shape.input_channels / groups,
        );
        let kernel = if !is_fast(cpu, &shape) {
            let strides = Strides {
                output: taps * depth,
                tap: depth,
                input: 1,
            };
            Kernel::Plain(
                Reference {
                    shape,
                    groups,
                    strides,
                    bias: bias.to_vec(),
                },
                weights.to_vec(),
            )
        } else if groups > 1 && depth == 1 {
            let by_tap = (0..taps).flat_map(|tap| weights[tap..].iter().step_by(taps).copied());
            return Conv::depthwise(cpu, shape, &by_tap.collect::<Vec<_>>(), bias, activation);
        } else if groups == 1 && Winograd::suits(&shape) {
            Kernel::Winograd(Winograd::new(cpu, shape, weights, bias))
        } else {
            Kernel::Dense(Dense::new(cpu, shape, groups, weights, bias))
        };
        Conv {
            shape,
            activation,
            kernel,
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
        let (groups, channels) = (shape.input_channels, shape.output_channels);
        assert!(groups > 0 && channels % groups == 0);
        let taps = check(&shape, 1, weights, bias);
        let kernel = if !is_fast(cpu, &shape) {
            let strides = Strides {
                output: 1,
                tap: channels,
                input: 0,
            };
            Kernel::Plain(
                Reference {
                    shape,
                    groups,
                    strides,
                    bias: bias.to_vec(),
                },
                weights.to_vec(),
            )
        } else if groups == 1 && channels > 1 {
            let by_channel = (0..channels).flat_map(|channel| {
                weights[channel..]
                    .iter()
                    .step_by(channels)
                    .take(taps)
                    .copied()
            });
            Kernel::Dense(Dense::new(
                cpu,
                shape,
                1,
                &by_channel.collect::<Vec<_>>(),
                bias,
            ))
        } else {
            Kernel::Depthwise(Depthwise::new(cpu, shape, weights, bias))
        };
        Conv {
            shape,
            activation: activation.for_channels(channels),
            kernel,
        }
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        match &self.kernel {
            Kernel::Plain(..) => 0,
            Kernel::Dense(kernel) => kernel.scratch_len(threads),
            Kernel::Winograd(kernel) => kernel.scratch_len(threads),
            Kernel::Depthwise(kernel) => kernel.scratch_len(),
        }
    }

    /// Computes as many images as `output` holds.
    pub fn run(&self, input: &[f32], output: &mut [f32], scratch: &mut [u8], pool: &ThreadPool) {
        self.run_finishing(input, &[], &self.activation, output, scratch, pool);
    }

    /// Like [`run`](Self::run), but adds `addend` and then applies `activation`, made by
    /// [`Activation::for_channels`]. The addend has as many pixels as the output, and may have
    /// fewer channels: the rest count as zero.
    pub fn run_finishing(
        &self,
        input: &[f32],
        addend: &[f32],
        activation: &Activation,
        output: &mut [f32],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        if output.is_empty() {
            return;
        }
        let ConvShape {
            window,
            output_channels,
            ..
        } = self.shape;
        assert!(
            output
                .len()
                .is_multiple_of(window.rows.output * window.columns.output * output_channels)
        );
        if let Kernel::Plain(reference, weights) = &self.kernel {
            return reference.run(input, weights, addend, activation, output);
        }
        let sink = Sink::new(output, output_channels, addend, activation);
        match &self.kernel {
            Kernel::Plain(..) => {}
            Kernel::Dense(kernel) => kernel.run(input, sink, scratch, pool),
            Kernel::Winograd(kernel) => kernel.run(input, sink, scratch, pool),
            Kernel::Depthwise(kernel) => kernel.run(input, sink, scratch, pool),
        }
    }
}

fn product(factors: &[usize]) -> usize {
    factors
        .iter()
        .fold(1, |product, &factor| product.saturating_mul(factor))
}

/// Checks the lengths of `weights` and `bias`, and returns the number of taps.
fn check(shape: &ConvShape, depth: usize, weights: &[f32], bias: &[f32]) -> usize {
    let taps = product(&[shape.window.rows.kernel, shape.window.columns.kernel]);
    assert_eq!(
        weights.len(),
        product(&[shape.output_channels, taps, depth]),
        "wrong number of weights"
    );
    assert!(
        bias.is_empty() || bias.len() == shape.output_channels,
        "wrong number of biases"
    );
    taps
}

/// Whether the vector kernels take a shape. They leave out empty layers, and padding that dwarfs
/// the image: both their scratch memory and the safety of their index arithmetic rest on the size
/// of the padded image.
fn is_fast(cpu: Cpu, shape: &ConvShape) -> bool {
    let (rows, columns) = (shape.window.rows, shape.window.columns);
    let extent = |axis: Axis| {
        let is_sound = [
            axis.input,
            axis.output,
            axis.kernel,
            axis.stride,
            axis.dilation,
        ]
        .iter()
        .all(|&size| size > 0);
        let steps = [
            axis.input.saturating_add(axis.padding),
            axis.stride,
            axis.dilation,
        ];
        is_sound.then(|| {
            steps
                .into_iter()
                .fold(band::span(&axis, axis.output), usize::max)
        })
    };
    let (Some(height), Some(width)) = (extent(rows), extent(columns)) else {
        return false;
    };
    let touched = product(&[
        rows.input.max(rows.output).max(rows.kernel),
        columns.input.max(columns.output).max(columns.kernel),
    ]);
    let channels = [shape.input_channels, shape.output_channels];
    cpu != Cpu::SCALAR
        && !channels.contains(&0)
        && product(&[height, width]) <= product(&[touched, 64])
        && product(&[height, width, channels[0].max(channels[1])]) <= isize::MAX as usize / 256
}

/// The product of `[rows, depth]` inputs and constant weights, for any number of rows. It needs no
/// scratch memory.
#[derive(Debug)]
pub struct MatMul(Conv);

impl MatMul {
    /// Packs `weights` of shape `[columns, depth]`. `bias` has one float for each column, or none.
    pub fn new(
        cpu: Cpu,
        depth: usize,
        columns: usize,
        weights: &[f32],
        bias: &[f32],
        activation: Activation,
    ) -> MatMul {
        MatMul(Conv::new(
            cpu,
            ConvShape::of_row(depth, columns),
            1,
            weights,
            bias,
            activation,
        ))
    }

    /// Computes as many rows as `output` holds.
    pub fn run(&self, input: &[f32], output: &mut [f32], pool: &ThreadPool) {
        self.0.run(input, output, &mut [], pool);
    }
}

/// A [`MatMul`] whose weights arrive with each call and are packed into the scratch memory.
#[derive(Debug)]
pub struct DynamicMatMul {
    reference: Reference,
    layout: Option<Layout>,
    depth_major: bool,
}

impl DynamicMatMul {
    /// The weights will have shape `[depth, columns]` if `depth_major`, or else `[columns, depth]`.
    pub fn new(cpu: Cpu, depth: usize, columns: usize, depth_major: bool) -> DynamicMatMul {
        let (output, input) = if depth_major {
            (1, columns)
        } else {
            (depth, 1)
        };
        let (shape, strides) = (
            ConvShape::of_row(depth, columns),
            Strides {
                output,
                tap: 0,
                input,
            },
        );
        let layout = is_fast(cpu, &shape).then(|| Layout::new(cpu, 1, depth, columns));
        DynamicMatMul {
            reference: Reference {
                shape,
                groups: 1,
                strides,
                bias: Vec::new(),
            },
            layout,
            depth_major,
        }
    }

    /// Bytes of scratch memory.
    pub fn scratch_len(&self) -> usize {
        self.layout.map_or(0, |layout| bytes::<f32>(layout.len()))
    }

    /// Computes as many rows as `output` holds.
    pub fn run(
        &self,
        input: &[f32],
        weights: &[f32],
        output: &mut [f32],
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let ConvShape {
            input_channels: depth,
            output_channels: columns,
            ..
        } = self.reference.shape;
        match &self.layout {
            _ if output.is_empty() => {}
            None => self
                .reference
                .run(input, weights, &[], &Activation::Identity, output),
            Some(layout) => {
                let packed = take::<f32>(&mut scratch, layout.len());
                layout.pack(&weights[..depth * columns], self.depth_major, &[], packed);
                dense::multiply(
                    layout,
                    packed,
                    depth,
                    input,
                    Sink::new(output, columns, &[], &Activation::Identity),
                    pool,
                );
            }
        }
    }
}
