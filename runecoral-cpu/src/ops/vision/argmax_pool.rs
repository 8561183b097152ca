//! MediaPipe's max pooling that records where each maximum was, and its inverse.

use std::ops::Range;

use itertools::{iproduct, izip};
use runecoral_kernels::Axis;
use runecoral_model::{
    options::{FromOption, OptionValue},
    tensor::ElementType::{Float32, Int32},
};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, check_interrupt},
    ops::common::{Activation, Padding, position, sliding_axis},
};

/// The options, which are TensorFlow Lite's C structure for pooling. Pairs are height and width.
struct PoolParams {
    padding: Padding,
    strides: [usize; 2],
    filter: [usize; 2],
    activation: Option<Activation>,
}

impl PoolParams {
    fn read(node: &Node) -> OpResult<PoolParams> {
        let fields = node
            .custom_options()
            .as_chunks()
            .0
            .first_chunk()
            .ok_or_else(|| invalid!("its options are too short"))?;
        let [padding, stride_w, stride_h, filter_w, filter_h, activation] =
            fields.map(i32::from_le_bytes);
        let padding = match padding {
            1 => Padding::Same,
            2 => Padding::Valid,
            other => return Err(unsupported!("padding {other}")),
        };
        ensure!(
            [stride_w, stride_h, filter_w, filter_h]
                .iter()
                .all(|&size| size > 0),
            "its strides and filter must be positive"
        );
        Ok(PoolParams {
            padding,
            strides: [stride_h as usize, stride_w as usize],
            filter: [filter_h as usize, filter_w as usize],
            activation: Activation::from_option(&OptionValue::Int(activation.into())),
        })
    }
}

/// The taps at output `position` that lie inside the input, each with its position there.
fn taps(axis: Axis, position: usize) -> std::iter::Zip<Range<usize>, Range<usize>> {
    let origin = position * axis.stride;
    let first = axis.padding.saturating_sub(position * axis.stride);
    (first..axis.kernel).zip(origin + first - axis.padding..axis.input)
}

pub(super) fn pool(node: &mut Node) -> OpResult<Kernel> {
    const SHORT_WINDOW: usize = 100;
    let input = node.input(0)?.of_type(Float32)?;
    let options = PoolParams::read(node)?;
    let (low, high) = options
        .activation
        .ok_or_else(|| unsupported!("its activation"))?
        .bounds()?;
    let [batch, height, width, depth] = input.dimensions()?;
    let rows = sliding_axis(
        options.padding,
        height,
        options.filter[0],
        options.strides[0],
        1,
    )?;
    let columns = sliding_axis(
        options.padding,
        width,
        options.filter[1],
        options.strides[1],
        1,
    )?;
    ensure!(node.output_count() == 2, "it should have two outputs");
    for index in 0..2 {
        node.output(index)?.of_type(Float32)?;
        node.set_output_shape(index, &[batch, rows.output, columns.output, depth])?;
    }
    Ok(Kernel::new(move |run| {
        let input = run.inputs.get::<f32>(0)?;
        let [maxima, indices] = run
            .outputs
            .split()?
            .map(|bytes| bytemuck::cast_slice_mut::<_, f32>(bytes).chunks_mut(depth));
        let pixels = iproduct!(0..batch, 0..rows.output, 0..columns.output);
        for ((image, y, x), maxima, indices) in izip!(pixels, maxima, indices) {
            if rows.kernel.saturating_mul(columns.kernel) > SHORT_WINDOW {
                check_interrupt()?;
            }
            // The tenth keeps the number whole when a GPU truncates it.
            let place_of = |row: usize, column: usize| {
                row as f32 * columns.kernel as f32 + column as f32 + 0.1
            };
            maxima.fill(f32::MIN);
            indices.fill(place_of(0, 0));
            for ((row, from_y), (column, from_x)) in iproduct!(taps(rows, y), taps(columns, x)) {
                let pixel = &input[((image * height + from_y) * width + from_x) * depth..];
                let here = place_of(row, column);
                for (maximum, place, &value) in izip!(&mut *maxima, &mut *indices, pixel) {
                    // Selecting, and not branching, lets it vectorise.
                    let is_larger = value > *maximum;
                    *maximum = if is_larger { value } else { *maximum };
                    *place = if is_larger { here } else { *place };
                }
            }
            for maximum in maxima.iter_mut() {
                *maximum = maximum.clamp(low, high);
            }
        }
        Ok(())
    }))
}

pub(super) fn unpool(node: &mut Node) -> OpResult<Kernel> {
    let [input, indices] = node.inputs()?;
    let options = PoolParams::read(node)?;
    indices.of_types(&[Float32, Int32])?;
    let [batch, height, width, depth] = input.of_type(Float32)?.dimensions()?;
    ensure!(
        indices.shape() == input.shape(),
        "{input} and {indices} should have one shape"
    );
    if indices.element_type() == Int32 {
        return unpool_by_offsets(node, &options);
    }
    let axis = |index: usize, output: usize| {
        let kernel = options.filter[index];
        let stride = options.strides[index];
        let reach = output
            .saturating_sub(1)
            .saturating_mul(stride)
            .saturating_add(kernel);
        ensure!(i32::try_from(reach).is_ok(), "its strides are too long");
        let input = output.saturating_mul(kernel);
        Ok(Axis {
            input,
            output,
            kernel,
            stride,
            dilation: 1,
            padding: reach.saturating_sub(input) / 2,
        })
    };
    let rows = axis(0, height)?;
    let columns = axis(1, width)?;
    node.output_like(input, &[batch, rows.input, columns.input, depth])?;
    Ok(Kernel::new(move |run| {
        let indices = run.inputs.operand(1)?;
        let output = run.outputs.get::<f32>(0)?;
        output.fill(0.0);
        let values = run.inputs.get::<f32>(0)?.chunks(depth);
        let taps = indices.values::<f32>()?.chunks(depth);
        for ((image, y, x), values, taps) in
            izip!(iproduct!(0..batch, 0..height, 0..width), values, taps)
        {
            for (channel, &value, &tap) in izip!(0.., values, taps) {
                let tap = position(tap as i64, rows.kernel * columns.kernel, indices)? as u32;
                let row = tap / columns.kernel as u32;
                let column = tap % columns.kernel as u32;
                if let Some(y) = rows.source(y, row as usize)
                    && let Some(x) = columns.source(x, column as usize)
                {
                    output[((image * rows.input + y) * columns.input + x) * depth + channel] =
                        value;
                }
            }
        }
        Ok(())
    }))
}

/// TensorFlow Lite's operator of the same name, whose integers are offsets into the output's image.
fn unpool_by_offsets(node: &mut Node, options: &PoolParams) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let [batch, height, width, depth] = input.dimensions()?;
    let grown = |index: usize, size: usize| {
        let stride = options.strides[index];
        if options.padding == Padding::Valid && size > 0 {
            (size - 1)
                .saturating_mul(stride)
                .saturating_add(options.filter[index])
        } else {
            size.saturating_mul(stride)
        }
    };
    node.output_like(input, &[batch, grown(0, height), grown(1, width), depth])?;
    Ok(Kernel::new(move |run| {
        let indices = run.inputs.operand(1)?;
        let output = run.outputs.get::<f32>(0)?;
        output.fill(0.0);
        let mut entries = run
            .inputs
            .get::<f32>(0)?
            .iter()
            .zip(indices.values::<i32>()?);
        for image in output.chunks_mut(output.len() / batch) {
            for (&value, &offset) in entries.by_ref().take(height * width * depth) {
                image[position(offset.into(), image.len(), indices)?] = value;
            }
        }
        Ok(())
    }))
}
