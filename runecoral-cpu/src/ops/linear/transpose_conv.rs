//! Transposed convolution, as an ordinary one that computes a whole block of output pixels for each
//! input pixel.

use bytemuck::cast_slice_mut;

use runecoral_kernels::{
    Axis, ConvShape, Window,
    scratch::{bytes, take},
};

use super::{
    geometry::{ConvKind, Geometry},
    layer::{Layer, packed},
    params::{ComputeType, LayerParams},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{Padding, copy_bytes, sliding_axis, zero_of},
};

pub(super) fn transpose_conv(node: &mut Node) -> OpResult<Kernel> {
    let [size, weights, input] = node.inputs()?;
    let params = LayerParams::new(node, [input, weights], 3, weights.dimensions::<4>()?[0])?;
    params.compute_type()?;
    let [_, height, width, channels] = size.sizes()?[..] else {
        return Err(invalid!("{size} should hold four sizes"));
    };
    ensure!(
        channels == params.channels,
        "{size} asks for {channels} channels, but the weights are {weights}"
    );
    let strides = [node.option("stride_h")?, node.option("stride_w")?];
    transposed(
        node,
        params,
        2,
        node.option("padding")?,
        strides,
        [height, width],
    )
}

/// The padding and the strides of [`mediapipe`], whose options are the bytes of a C struct.
pub(super) fn mediapipe_options(node: &Node) -> OpResult<(Padding, [usize; 2])> {
    let [padding, across, down, ..] = *node.custom_options().as_chunks().0 else {
        return Err(invalid!(
            "its options should hold the padding and two strides"
        ));
    };
    let padding = if u32::from_le_bytes(padding) == 1 {
        Padding::Same
    } else {
        Padding::Valid
    };
    let strides = [down, across].map(|stride| u32::from_le_bytes(stride) as usize);
    Ok((padding, strides))
}

/// MediaPipe's `Convolution2DTransposeBias`.
pub(super) fn mediapipe(node: &mut Node) -> OpResult<Kernel> {
    let (padding, strides) = mediapipe_options(node)?;
    let [input, weights] = node.inputs()?;
    let image = input.dimensions::<4>()?;
    let kernel = weights.dimensions::<4>()?;
    let size = [0, 1].map(|axis| {
        let input = image[axis + 1];
        let kernel = kernel[axis + 1];
        let stride = strides[axis];
        let cut = kernel.saturating_sub(input.saturating_sub(1) % stride.max(1) + 1);
        let full = stride
            .saturating_mul(input.saturating_sub(1))
            .saturating_add(kernel);
        if padding == Padding::Same {
            full - cut
        } else {
            full
        }
    });
    transposed(
        node,
        LayerParams::new(node, [input, weights], 2, kernel[0])?,
        0,
        padding,
        strides,
        size,
    )
}

/// One axis of the operator.
#[derive(Clone, Copy)]
struct TransposedAxis {
    /// The ordinary convolution, whose outputs are blocks of `stride` positions.
    blocks: Axis,
    stride: usize,
    /// The positions of the first block that lie before the output.
    skipped: usize,
    output: usize,
}

impl TransposedAxis {
    fn new(
        padding: Padding,
        input: usize,
        kernel: usize,
        stride: usize,
        output: usize,
    ) -> OpResult<TransposedAxis> {
        let cut = sliding_axis(padding, output, kernel, stride, 1)?.padding;
        let taps = kernel.div_ceil(stride);
        let skipped = cut % stride;
        let count = (skipped + output).div_ceil(stride);
        let padding = taps - 1 - cut / stride;
        let blocks = Axis {
            input,
            output: count,
            kernel: taps,
            stride: 1,
            dilation: 1,
            padding,
        };
        Ok(TransposedAxis {
            blocks,
            stride,
            skipped,
            output,
        })
    }

    /// The position in the original kernel that `tap` stands for at position `phase` of a block.
    fn source(&self, phase: usize, tap: usize) -> usize {
        phase + (self.blocks.kernel - 1 - tap) * self.stride
    }
}

fn transposed(
    node: &mut Node,
    params: LayerParams,
    input_index: usize,
    padding: Padding,
    strides: [usize; 2],
    size: [usize; 2],
) -> OpResult<Kernel> {
    let input = params.input;
    let weights = params.weights;
    let [images, height, width, depth] = input.dimensions()?;
    let [channels, kernel_height, kernel_width, weight_depth] = weights.dimensions()?;
    ensure!(
        depth == weight_depth && weights.element_count() > 0,
        "the channels of {input} do not fit the weights {weights}"
    );
    node.set_output_shape(0, &[images, size[0], size[1], channels])?;
    let rows = TransposedAxis::new(padding, height, kernel_height, strides[0], size[0])?;
    let columns = TransposedAxis::new(padding, width, kernel_width, strides[1], size[1])?;
    let window = Window {
        rows: rows.blocks,
        columns: columns.blocks,
    };
    let block_channels = node.check_shape(&[rows.stride, columns.stride, channels])?;
    let weight_count = node.check_shape(&[
        block_channels,
        window.rows.kernel,
        window.columns.kernel,
        depth,
    ])?;
    let block_count =
        node.check_shape(&[window.rows.output, window.columns.output, block_channels])?;
    let shape = ConvShape {
        window,
        input_channels: depth,
        output_channels: block_channels,
    };
    let geometry = Geometry {
        shape,
        kind: ConvKind::Grouped(1),
        images: 1,
    };

    let [input_size, weight_size, output_size] =
        [input, weights, params.output].map(|operand| operand.element_type().size());
    let lease = node.lease(geometry.packed_size(weight_size))?;
    let layer = packed(node, &params, || {
        let original = weights.bytes()?;
        let run = depth * weight_size;
        let zero = if params.compute_type()? == ComputeType::Int8 {
            zero_of(weights)?[0]
        } else {
            0
        };
        let mut aligned =
            vec![u32::from_ne_bytes([zero; 4]); (weight_count * weight_size).div_ceil(4)];
        let expanded = &mut cast_slice_mut(&mut aligned)[..weight_count * weight_size];
        for (index, to) in expanded.chunks_exact_mut(run).enumerate() {
            // The axes are the two positions in a block, the channel, and the two of the kernel.
            let mut rest = index;
            let mut next = |size: usize| {
                let position = rest % size;
                rest /= size;
                position
            };
            let column = next(window.columns.kernel);
            let row = next(window.rows.kernel);
            let channel = next(channels);
            let across = next(columns.stride);
            let down = next(rows.stride);
            let y = rows.source(down, row);
            let x = columns.source(across, column);
            if y < kernel_height && x < kernel_width {
                let tap = (channel * kernel_height + y) * kernel_width + x;
                to.copy_from_slice(&original[tap * run..][..run]);
            }
        }
        Layer::new(node.cpu(), &geometry, &params, expanded)
    })?;

    let blocks_len = block_count.saturating_mul(output_size);
    let image_len = shape.input_len() * input_size;
    let scratch = layer
        .scratch_len(1, node.threads())
        .saturating_add(bytes::<u8>(blocks_len));
    let kernel = Kernel::new(move |run| {
        let input = run.inputs.bytes(input_index)?;
        let mut scratch = &mut *run.scratch;
        let pixel = channels * output_size;
        let blocks = take(&mut scratch, blocks_len);
        let outputs = run
            .outputs
            .bytes(0)?
            .chunks_exact_mut(size[0] * size[1] * pixel);
        for (index, output) in outputs.enumerate() {
            layer.run(
                &input[index * image_len..][..image_len],
                blocks,
                scratch,
                run.threads,
            );
            depth_to_space(rows, columns, pixel, blocks, output);
        }
        Ok(())
    });
    let multiply_adds = (input.element_count() / depth) as u64 * weights.element_count() as u64;
    Ok(kernel
        .keeping(lease)
        .with_scratch(scratch)
        .with_multiply_adds(multiply_adds)
        .not_reading([1]))
}

/// Lays the rows of each block where they belong in `image`, whose pixels have `pixel` bytes.
fn depth_to_space(
    rows: TransposedAxis,
    columns: TransposedAxis,
    pixel: usize,
    blocks: &[u8],
    image: &mut [u8],
) {
    let run = columns.stride * pixel;
    let skipped = columns.skipped * pixel;
    let block = rows.stride * run;
    for (y, line) in (rows.skipped..).zip(image.chunks_exact_mut(columns.output * pixel)) {
        let source =
            &blocks[y / rows.stride * columns.blocks.output * block + y % rows.stride * run..];
        let (first, rest) = line.split_at_mut((run - skipped).min(line.len()));
        first.copy_from_slice(&source[skipped..][..first.len()]);
        for (to, from) in rest.chunks_mut(run).zip(source.chunks(block).skip(1)) {
            copy_bytes(&from[..to.len()], to);
        }
    }
}
