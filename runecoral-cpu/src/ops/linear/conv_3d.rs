//! Three-dimensional convolutions.

use runecoral_kernels::{Axis, Cpu, float::functions::clamp, interrupt, simd::vectorize};
use runecoral_model::tensor::ElementType::Float32;

use crate::{
    error::OpResult,
    operator::{Kernel, Node, check_interrupt},
    ops::common::{Activation, sliding_axis},
};

pub(super) fn conv_3d(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let [images, volume @ .., depth] = input.dimensions::<5>()?;
    let [kernel @ .., weight_depth, channels] = weights.dimensions::<5>()?;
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
    Conv3d {
        axes,
        depth,
        channels,
        direction: Direction::Forward,
    }
    .kernel(node, 0, 2)
}

pub(super) fn conv_3d_transpose(node: &mut Node) -> OpResult<Kernel> {
    let [size, weights, input] = node.inputs()?;
    let [images, volume @ .., depth] = input.dimensions::<5>()?;
    let [kernel @ .., channels, weight_depth] = weights.dimensions::<5>()?;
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
    let fits = axes.map(|axis| axis.output) == volume && batch == images && last == channels;
    ensure!(fits, "the shape {shape:?} in {size} does not fit {input}");
    Conv3d {
        axes,
        depth,
        channels,
        direction: Direction::Transposed,
    }
    .kernel(node, 2, 3)
}

pub(super) fn axes(node: &Node, volume: [usize; 3], kernel: [usize; 3]) -> OpResult<[Axis; 3]> {
    let axis = |index: usize, name: &str| {
        let stride = node.option(&format!("stride_{name}"))?;
        let dilation = node.option(&format!("dilation_{name}_factor"))?;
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

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Transposed,
}

struct Conv3d {
    /// Those of the forward convolution, which a transposed one runs backwards.
    axes: [Axis; 3],
    depth: usize,
    channels: usize,
    direction: Direction,
}

impl Conv3d {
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
        let (low, high) = Activation::of(node)?.bounds()?;
        let cpu = node.cpu();
        let sizes = [
            self.axes.iter().map(|axis| axis.input).product::<usize>(),
            self.axes.iter().map(|axis| axis.output).product(),
        ];
        let [before, after] = if self.direction == Direction::Transposed {
            [sizes[1], sizes[0]]
        } else {
            sizes
        };
        let input_len = before * self.depth;
        let output_len = after * self.channels;
        Ok(Kernel::new(move |run| {
            let images = run.inputs.get::<f32>(input)?;
            let weights = run.inputs.get(1)?;
            let bias = run
                .inputs
                .optional(bias)
                .map_or(Ok(&[0.0f32][..]), |bias| bias.values())?;
            let outputs = run.outputs.get::<f32>(0)?.chunks_exact_mut(output_len);
            for (index, output) in outputs.enumerate() {
                output.fill(0.0);
                let image = &images[index * input_len..][..input_len];
                for slice in 0..self.axes[0].output {
                    check_interrupt()?;
                    self.accumulate(cpu, slice, image, weights, output);
                }
                for (sum, bias) in output.iter_mut().zip(bias.iter().cycle()) {
                    *sum = clamp(*sum + bias, low, high);
                }
            }
            Ok(())
        }))
    }

    /// Adds the products that belong to one slice of the forward convolution's output.
    fn accumulate(
        &self,
        cpu: Cpu,
        slice: usize,
        input: &[f32],
        weights: &[f32],
        output: &mut [f32],
    ) {
        let [_, rows, columns] = self.axes;
        for row in 0..rows.output {
            for column in 0..columns.output {
                if interrupt::is_requested() {
                    return;
                }
                vectorize(
                    cpu,
                    #[inline(always)]
                    || self.accumulate_window([slice, row, column], input, weights, output),
                );
            }
        }
    }

    #[inline(always)]
    fn accumulate_window(
        &self,
        [slice, row, column]: [usize; 3],
        input: &[f32],
        weights: &[f32],
        output: &mut [f32],
    ) {
        let [slices, rows, columns] = self.axes;
        let matrix_len = self.depth * self.channels;
        let centre = (slice * rows.output + row) * columns.output + column;
        for a in 0..slices.kernel {
            let Some(z) = slices.source(slice, a) else {
                continue;
            };
            for b in 0..rows.kernel {
                let Some(y) = rows.source(row, b) else {
                    continue;
                };
                for c in 0..columns.kernel {
                    let Some(x) = columns.source(column, c) else {
                        continue;
                    };
                    let tap = (a * rows.kernel + b) * columns.kernel + c;
                    let matrix = &weights[tap * matrix_len..][..matrix_len];
                    let source = (z * rows.input + y) * columns.input + x;
                    self.add_product([source, centre], input, matrix, output);
                }
            }
        }
    }

    /// `source` and `centre` are positions in the forward convolution's input and output.
    #[inline(always)]
    fn add_product(
        &self,
        [source, centre]: [usize; 2],
        input: &[f32],
        matrix: &[f32],
        output: &mut [f32],
    ) {
        let Conv3d {
            depth, channels, ..
        } = *self;
        match self.direction {
            Direction::Forward => {
                let sums = &mut output[centre * channels..][..channels];
                for (index, value) in input[source * depth..][..depth].iter().enumerate() {
                    for (sum, weight) in sums.iter_mut().zip(&matrix[index * channels..]) {
                        *sum += weight * value;
                    }
                }
            }
            Direction::Transposed => {
                let values = &input[centre * depth..][..depth];
                let sums = &mut output[source * channels..][..channels];
                for (index, sum) in sums.iter_mut().enumerate() {
                    let pairs = matrix[index * depth..].iter().zip(values);
                    *sum += pairs.map(|(weight, value)| weight * value).sum::<f32>();
                }
            }
        }
    }
}
