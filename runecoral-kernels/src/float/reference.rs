//! The plain convolution that the fast ones are tested against.

use crate::float::epilogue::Epilogue;
use crate::interrupt;
use crate::weights::Strides;
use crate::window::ConvShape;

#[derive(Debug)]
pub struct Reference {
    pub shape: ConvShape,
    pub groups: usize,
    pub strides: Strides,
    pub bias: Vec<f32>,
}

impl Reference {
    pub fn run(&self, input: &[f32], weights: &[f32], epilogue: Epilogue, output: &mut [f32]) {
        let Epilogue { addend, activation } = epilogue;
        let ConvShape {
            window,
            input_channels,
            output_channels,
        } = self.shape;
        let rows = window.rows;
        let columns = window.columns;
        let depth = input_channels / self.groups;
        let filters = output_channels / self.groups;
        let addend_channels = addend.len() / (output.len() / output_channels);
        for (pixel, results) in output.chunks_exact_mut(output_channels).enumerate() {
            let line = pixel / columns.output;
            let x = pixel % columns.output;
            let image = line / rows.output;
            let y = line % rows.output;
            if interrupt::is_requested() {
                return;
            }
            results.fill(0.0);
            for tap in 0..rows.kernel * columns.kernel {
                let Some(row) = rows.source(y, tap / columns.kernel) else {
                    continue;
                };
                let Some(column) = columns.source(x, tap % columns.kernel) else {
                    continue;
                };
                let values = &input
                    [((image * rows.input + row) * columns.input + column) * input_channels..];
                for (channel, sum) in results.iter_mut().enumerate() {
                    let first = channel * self.strides.output + tap * self.strides.tap;
                    for (index, value) in values[channel / filters * depth..][..depth]
                        .iter()
                        .enumerate()
                    {
                        *sum += value * weights[first + index * self.strides.input];
                    }
                }
            }
            let added = &addend[pixel * addend_channels..][..addend_channels];
            for (channel, sum) in results.iter_mut().enumerate() {
                let total = *sum
                    + self.bias.get(channel).unwrap_or(&0.0)
                    + added.get(channel).unwrap_or(&0.0);
                *sum = activation.apply(total, channel);
            }
        }
    }
}
