//! The plain convolution: the definition that the fast ones are tested against. It is never tuned.

use crate::interrupt;
use crate::multiplier::Multiplier;
use crate::quantized::spec::{Layer, Output, OutputStage, QuantizedType};
use crate::weights::Strides;
use crate::window::ConvShape;

/// [`OutputStage`], with a factor for each channel.
#[derive(Debug)]
enum ChannelStage {
    Accumulators,
    DoubleRounding(Vec<Multiplier>, Output),
    Float(Vec<f64>, Output),
}

#[derive(Debug)]
pub(super) struct Reference {
    shape: ConvShape,
    groups: usize,
    strides: Strides,
    weights: QuantizedType,
    bias: Vec<i32>,
    output_stage: ChannelStage,
}

impl Reference {
    pub fn new(shape: ConvShape, groups: usize, strides: Strides, layer: &Layer) -> Reference {
        let each = |factors: &[f64]| {
            factors
                .iter()
                .copied()
                .cycle()
                .take(shape.output_channels)
                .collect::<Vec<_>>()
        };
        let output_stage = match layer.output_stage {
            OutputStage::Accumulators => ChannelStage::Accumulators,
            OutputStage::DoubleRounding(factors, output) => ChannelStage::DoubleRounding(
                each(factors).into_iter().map(Multiplier::new).collect(),
                output,
            ),
            OutputStage::Float(factors, output) => ChannelStage::Float(each(factors), output),
        };
        Reference {
            shape,
            groups,
            strides,
            weights: layer.weights,
            bias: layer.bias.to_vec(),
            output_stage,
        }
    }

    /// Computes one image.
    pub fn run(&self, input: &[u8], ty: QuantizedType, weights: &[u8], output: &mut [u8]) {
        let width = self.shape.window.columns.output;
        let channels = self.shape.output_channels;
        for index in (0..self.shape.output_len())
            .take_while(|index| index % 64 != 0 || !interrupt::is_requested())
        {
            let pixel = index / channels;
            let channel = index % channels;
            let sum = self.sum(input, ty, weights, (pixel / width, pixel % width), channel);
            match &self.output_stage {
                ChannelStage::Accumulators => {
                    output[4 * index..][..4].copy_from_slice(&sum.to_ne_bytes())
                }
                ChannelStage::DoubleRounding(factors, to) => {
                    output[index] = to.encode(factors[channel].apply(sum))
                }
                ChannelStage::Float(factors, to) => {
                    output[index] = to.encode((f64::from(sum) * factors[channel]).round() as i32);
                }
            }
        }
    }

    fn sum(
        &self,
        input: &[u8],
        ty: QuantizedType,
        weights: &[u8],
        (y, x): (usize, usize),
        channel: usize,
    ) -> i32 {
        let ConvShape {
            window,
            input_channels,
            output_channels,
        } = self.shape;
        let depth = input_channels / self.groups;
        let first_input = channel / (output_channels / self.groups) * depth;
        let mut sum = self.bias.get(channel).copied().unwrap_or(0);
        for tap_y in 0..window.rows.kernel {
            let Some(row) = window.rows.source(y, tap_y) else {
                continue;
            };
            for tap_x in 0..window.columns.kernel {
                let Some(column) = window.columns.source(x, tap_x) else {
                    continue;
                };
                let pixel = &input
                    [(row * window.columns.input + column) * input_channels + first_input..]
                    [..depth];
                let first = channel * self.strides.output
                    + (tap_y * window.columns.kernel + tap_x) * self.strides.tap;
                for (index, &byte) in pixel.iter().enumerate() {
                    let weight = self
                        .weights
                        .centred(weights[first + index * self.strides.input]);
                    sum = sum.wrapping_add(ty.centred(byte).wrapping_mul(weight));
                }
            }
        }
        sum
    }
}
