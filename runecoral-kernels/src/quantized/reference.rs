//! The plain convolution: the definition that the fast ones are tested against. It is never tuned.

use super::{Code, ConvShape, Finish, Layer, Output};
use crate::{Multiplier, interrupt};

/// Where the weight for an output channel, a tap and an input channel within the group is.
#[derive(Debug, Clone, Copy)]
pub(super) struct Strides {
    pub output: usize,
    pub tap: usize,
    pub input: usize,
}

/// [`Finish`], with a factor for each channel.
#[derive(Debug)]
enum Rescale {
    Sums,
    Twice(Vec<Multiplier>, Output),
    Real(Vec<f64>, Output),
}

#[derive(Debug)]
pub(super) struct Reference {
    shape: ConvShape,
    groups: usize,
    strides: Strides,
    weights: Code,
    bias: Vec<i32>,
    rescale: Rescale,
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
        let rescale = match layer.finish {
            Finish::Sums => Rescale::Sums,
            Finish::Twice(factors, output) => Rescale::Twice(
                each(factors).into_iter().map(Multiplier::new).collect(),
                output,
            ),
            Finish::Real(factors, output) => Rescale::Real(each(factors), output),
        };
        Reference {
            shape,
            groups,
            strides,
            weights: layer.weights,
            bias: layer.bias.to_vec(),
            rescale,
        }
    }

    /// Computes one image.
    pub fn run(&self, input: &[u8], code: Code, weights: &[u8], output: &mut [u8]) {
        let (width, channels) = (self.shape.window.columns.output, self.shape.output_channels);
        for index in (0..self.shape.output_len())
            .take_while(|index| index % 64 != 0 || !interrupt::is_requested())
        {
            let (pixel, channel) = (index / channels, index % channels);
            let sum = self.sum(
                input,
                code,
                weights,
                (pixel / width, pixel % width),
                channel,
            );
            match &self.rescale {
                Rescale::Sums => output[4 * index..][..4].copy_from_slice(&sum.to_ne_bytes()),
                Rescale::Twice(factors, to) => {
                    output[index] = to.encode(factors[channel].apply(sum))
                }
                Rescale::Real(factors, to) => {
                    output[index] = to.encode((f64::from(sum) * factors[channel]).round() as i32);
                }
            }
        }
    }

    fn sum(
        &self,
        input: &[u8],
        code: Code,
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
                    sum = sum.wrapping_add(code.centred(byte).wrapping_mul(weight));
                }
            }
        }
        sum
    }
}
