//! Three-dimensional convolutions.

use itertools::iproduct;
use runecoral_kernels::{Axis, float::functions::clamp, interrupt, simd::vectorize};
use runecoral_model::tensor::ElementType::Float32;

use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{Activation, sliding_axis},
};

pub(super) fn conv_3d(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let ([images, volume @ .., depth], [kernel @ .., weight_depth, channels]) =
        (input.dimensions::<5>()?, weights.dimensions::<5>()?);
    ensure!(
        depth == weight_depth,
        "the channels of {input} do not fit the weights {weights}"
    );
    let axes = axes(node, volume, kernel)?;
    node.set_output_shape(
        0,
        &[
            images,
            axes[0].output,
            axes[1].output,
            axes[2].output,
            channels,
        ],
    )?;
    Volume {
        axes,
        depth,
        channels,
        is_transposed: false,
    }
    .kernel(node, 0, 2)
}

pub(super) fn conv_3d_transpose(node: &mut Node) -> OpResult<Kernel> {
    let [size, weights, input] = node.inputs()?;
    let ([images, volume @ .., depth], [kernel @ .., channels, weight_depth]) =
        (input.dimensions::<5>()?, weights.dimensions::<5>()?);
    ensure!(
        depth == weight_depth,
        "the channels of {input} do not fit the weights {weights}"
    );
    let shape = size.sizes()?;
    let [batch, front, height, width, last] = shape[..] else {
        return Err(invalid!("{size} should hold five sizes"));
    };
    node.set_output_shape(0, &shape)?;
    let axes = axes(node, [front, height, width], kernel)?;
    let fits = axes.map(|axis| axis.output) == volume && (batch, last) == (images, channels);
    ensure!(fits, "the shape {shape:?} in {size} does not fit {input}");
    Volume {
        axes,
        depth,
        channels,
        is_transposed: true,
    }
    .kernel(node, 2, 3)
}

fn axes(node: &Node, volume: [usize; 3], kernel: [usize; 3]) -> OpResult<[Axis; 3]> {
    let axis = |index: usize, name: &str| {
        let (stride, dilation) = (
            node.option(&format!("stride_{name}"))?,
            node.option(&format!("dilation_{name}_factor"))?,
        );
        sliding_axis(
            node.option("padding")?,
            volume[index],
            kernel[index],
            stride,
            dilation,
        )
    };
    Ok([axis(0, "d")?, axis(1, "h")?, axis(2, "w")?])
}

struct Volume {
    /// Those of the forward convolution, which a transposed one runs backwards.
    axes: [Axis; 3],
    depth: usize,
    channels: usize,
    is_transposed: bool,
}

impl Volume {
    fn kernel(self, node: &Node, input: usize, bias: usize) -> OpResult<Kernel> {
        for operand in [node.input(input)?, node.input(1)?, node.output(0)?] {
            operand.of_type(Float32)?;
        }
        ensure!(
            node.input(1)?.element_count() > 0,
            "{} is empty",
            node.input(1)?
        );
        if let Some(bias) = node.optional_input(bias) {
            ensure!(
                bias.of_type(Float32)?.element_count() == self.channels,
                "{bias} should have {} elements",
                self.channels
            );
        }
        let ((low, high), cpu) = (Activation::of(node)?.bounds()?, node.cpu());
        let sizes = [
            self.axes.iter().map(|axis| axis.input).product::<usize>(),
            self.axes.iter().map(|axis| axis.output).product(),
        ];
        let [before, after] = if self.is_transposed {
            [sizes[1], sizes[0]]
        } else {
            sizes
        };
        let (input_len, output_len) = (before * self.depth, after * self.channels);
        Ok(Kernel::new(move |run| {
            let (images, weights) = (run.inputs.get::<f32>(input)?, run.inputs.get(1)?);
            let bias = run
                .inputs
                .optional(bias)
                .map_or(Ok(&[0.0f32][..]), |bias| bias.values())?;
            for (index, output) in run
                .outputs
                .get::<f32>(0)?
                .chunks_exact_mut(output_len)
                .enumerate()
            {
                output.fill(0.0);
                let image = &images[index * input_len..][..input_len];
                for slice in 0..self.axes[0].output {
                    run.session.check_interrupt()?;
                    vectorize(
                        cpu,
                        #[inline(always)]
                        || self.accumulate(slice, image, weights, output),
                    );
                }
                output
                    .iter_mut()
                    .zip(bias.iter().cycle())
                    .for_each(|(sum, bias)| *sum = clamp(*sum + bias, low, high));
            }
            Ok(())
        }))
    }

    /// Adds the products that belong to one slice of the forward convolution's output.
    #[inline(always)]
    fn accumulate(&self, slice: usize, input: &[f32], weights: &[f32], output: &mut [f32]) {
        let ([slices, rows, columns], depth, channels) = (self.axes, self.depth, self.channels);
        for (row, column) in
            iproduct!(0..rows.output, 0..columns.output).take_while(|_| !interrupt::is_requested())
        {
            let narrow = (slice * rows.output + row) * columns.output + column;
            let taps = iproduct!(0..slices.kernel, 0..rows.kernel, 0..columns.kernel);
            for ((a, b, c), matrix) in taps.zip(weights.chunks_exact(depth * channels)) {
                let (Some(z), Some(y), Some(x)) = (
                    slices.source(slice, a),
                    rows.source(row, b),
                    columns.source(column, c),
                ) else {
                    continue;
                };
                let wide = (z * rows.input + y) * columns.input + x;
                let (from, to) = if self.is_transposed {
                    (narrow, wide)
                } else {
                    (wide, narrow)
                };
                let (values, sums) = (
                    &input[from * depth..][..depth],
                    &mut output[to * channels..][..channels],
                );
                if self.is_transposed {
                    for (sum, weights) in sums.iter_mut().zip(matrix.chunks_exact(depth)) {
                        *sum += weights
                            .iter()
                            .zip(values)
                            .map(|(weight, value)| weight * value)
                            .sum::<f32>();
                    }
                } else {
                    for (value, weights) in values.iter().zip(matrix.chunks_exact(channels)) {
                        sums.iter_mut()
                            .zip(weights)
                            .for_each(|(sum, weight)| *sum += weight * value);
                    }
                }
            }
        }
    }
}
