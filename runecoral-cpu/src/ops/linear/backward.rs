//! Backward rules. All but the depthwise one come down to matrix products.

use runecoral_kernels::{Axis, Window};

use super::{conv_3d, transpose_conv::mediapipe_options};
use crate::{
    error::OpResult,
    operator::{Backward, Rule, Value},
    ops::common::{
        Padding, Taps, add_products, backward::gradient_before_activation, sliding_axis,
        sliding_window,
    },
};

#[rustfmt::skip]
pub(in crate::ops) const RULES: &[Rule] = &[
    ("BATCH_MATMUL", batch_matmul),
    ("CONV_2D", conv_2d),
    ("CONV_3D", conv_3d),
    ("CONV_3D_TRANSPOSE", conv_3d_transpose),
    ("Convolution2DTransposeBias", mediapipe),
    ("DEPTHWISE_CONV_2D", depthwise_conv_2d),
    ("FULLY_CONNECTED", fully_connected),
    ("TRANSPOSE_CONV", transpose_conv),
];

const WEIGHTS: usize = 1;

/// The gradient of a layer's sums, as a row for each pixel. It gives that of the input `bias`.
#[inline(never)]
fn gradient_of_sums<'a>(call: &'a Backward, bias: usize) -> OpResult<Value<'a>> {
    let (&channels, pixels) = call.output_shape(0).split_last().unwrap_or((&1, &[]));
    let shape = [pixels.iter().product(), channels];
    let gradient = gradient_before_activation(call)?.reshape(&shape);
    call.give(bias, || gradient.sum_to(&[channels]));
    Ok(gradient)
}

fn fully_connected(call: &Backward) -> OpResult {
    let node = call.node();
    if node.option::<i64>("weights_format")? != 0 {
        return Err(unsupported!("a gradient through shuffled weights"));
    }
    let [_, depth] = node.input(WEIGHTS)?.dimensions()?;
    let rows = node.input(0)?.element_count() / depth;
    let gradient = gradient_of_sums(call, 2)?;
    call.give(0, || gradient.matmul(call.input(WEIGHTS)));
    call.give(WEIGHTS, || {
        gradient.transposed_matmul(call.input(0).reshape(&[rows, depth]))
    });
    Ok(())
}

fn batch_matmul(call: &Backward) -> OpResult {
    let node = call.node();
    let transposes_left: bool = node.option("adj_x")?;
    let transposes_right: bool = node.option("adj_y")?;
    let gradient = gradient_before_activation(call)?;
    call.give(0, || {
        let product = if transposes_left {
            call.input(1).product(gradient, [transposes_right, true])
        } else {
            gradient.product(call.input(1), [false, !transposes_right])
        };
        product.sum_to(call.input_shape(0))
    });
    call.give(1, || {
        let product = if transposes_right {
            gradient.product(call.input(0), [true, transposes_left])
        } else {
            call.input(0).product(gradient, [!transposes_left, false])
        };
        product.sum_to(call.input_shape(1))
    });
    Ok(())
}

/// The order of the axes of a convolution's weights.
#[derive(Clone, Copy)]
enum Order {
    FiltersTapsChannels,
    TapsChannelsFilters,
    ChannelsTapsFilters,
}

/// A convolution, as the product of its input's patches and a matrix of weights for each group. A
/// transposed one is the same with the roles of input and output exchanged.
struct Convolution<'a> {
    call: &'a Backward<'a>,
    taps: Taps,
    channels: usize,
    filters: usize,
    groups: usize,
    order: Order,
}

impl<'a> Convolution<'a> {
    /// The channels that a filter reads.
    fn depth(&self) -> usize {
        self.channels / self.groups
    }

    /// `[groups, filters of a group, taps × depth]`
    fn weights(&self) -> Value<'a> {
        let weights = self.call.input(WEIGHTS);
        let taps = self.taps.count();
        let by_filter = match self.order {
            Order::FiltersTapsChannels => weights,
            Order::TapsChannelsFilters => weights
                .reshape(&[taps * self.channels, self.filters])
                .transpose(&[1, 0]),
            Order::ChannelsTapsFilters => weights
                .reshape(&[self.channels, taps, self.filters])
                .transpose(&[2, 1, 0]),
        };
        by_filter.reshape(&[self.groups, self.filters / self.groups, taps * self.depth()])
    }

    /// Turns `[outputs, count, groups × width]` into `[groups, outputs, count × width]`.
    #[inline(never)]
    fn by_group(&self, value: Value<'a>, count: usize, width: usize) -> Value<'a> {
        let outputs = self.taps.outputs();
        value
            .reshape(&[outputs * count, self.groups, width])
            .transpose(&[1, 0, 2])
            .reshape(&[self.groups, outputs, count * width])
    }

    fn patches(&self, images: Value<'a>) -> OpResult<Value<'a>> {
        let patches = self.taps.gather(images, self.channels)?;
        Ok(self.by_group(patches, self.taps.count(), self.depth()))
    }

    /// `results` and `patches` are by group.
    fn give_weights(&self, results: Value<'a>, patches: Value<'a>) {
        let by_filter = results.transposed_matmul(patches).reshape(&[
            self.filters,
            self.taps.count(),
            self.depth(),
        ]);
        self.call.give(WEIGHTS, || match self.order {
            Order::FiltersTapsChannels => by_filter,
            Order::TapsChannelsFilters => by_filter.transpose(&[1, 2, 0]),
            Order::ChannelsTapsFilters => by_filter.transpose(&[2, 1, 0]),
        });
    }

    fn ordinary(&self) -> OpResult {
        let call = self.call;
        let gradient = self.by_group(gradient_of_sums(call, 2)?, 1, self.filters / self.groups);
        if call.wants(WEIGHTS) {
            self.give_weights(gradient, self.patches(call.input(0))?);
        }
        if call.wants(0) {
            let taps = self.taps.outputs().saturating_mul(self.taps.count());
            let patches = gradient
                .matmul(self.weights())
                .reshape(&[self.groups, taps, self.depth()])
                .transpose(&[1, 0, 2]);
            let images = self.taps.scatter(patches, self.channels)?;
            call.give(0, || images);
        }
        Ok(())
    }

    fn transposed(&self, input: usize, bias: usize) -> OpResult {
        let call = self.call;
        let patches = self.patches(gradient_of_sums(call, bias)?)?;
        if call.wants(WEIGHTS) {
            self.give_weights(self.by_group(call.input(input), 1, self.filters), patches);
        }
        call.give(input, || patches.matmul_transposed(self.weights()));
        Ok(())
    }
}

/// The taps of a two-dimensional convolution, and the channels of its input.
#[inline(never)]
fn taps_2d(call: &Backward) -> OpResult<(Taps, usize)> {
    let node = call.node();
    let [images, height, width, channels] = node.input(0)?.dimensions()?;
    let [_, kernel @ .., _] = node.input(WEIGHTS)?.dimensions::<4>()?;
    let window = sliding_window(&node, [height, width], kernel)?;
    Ok((Taps::of_window(images, window), channels))
}

fn conv_2d(call: &Backward) -> OpResult {
    let (taps, channels) = taps_2d(call)?;
    let [filters, .., depth] = call.node().input(WEIGHTS)?.dimensions::<4>()?;
    Convolution {
        call,
        taps,
        channels,
        filters,
        groups: channels / depth,
        order: Order::FiltersTapsChannels,
    }
    .ordinary()
}

/// The convolution that reads volumes of `shape`.
fn over_volumes<'a>(call: &'a Backward<'a>, shape: &[usize]) -> OpResult<Convolution<'a>> {
    let node = call.node();
    let [kernel @ .., channels, filters] = node.input(WEIGHTS)?.dimensions::<5>()?;
    let &[images, front, height, width, _] = shape else {
        return Err(invalid!("{shape:?} should have five dimensions"));
    };
    let axes = conv_3d::axes(&node, [front, height, width], kernel)?;
    Ok(Convolution {
        call,
        taps: Taps { images, axes },
        channels,
        filters,
        groups: 1,
        order: Order::TapsChannelsFilters,
    })
}

fn conv_3d(call: &Backward) -> OpResult {
    over_volumes(call, call.input_shape(0))?.ordinary()
}

fn conv_3d_transpose(call: &Backward) -> OpResult {
    over_volumes(call, call.output_shape(0))?.transposed(2, 3)
}

fn transpose_conv(call: &Backward) -> OpResult {
    let node = call.node();
    let strides = [node.option("stride_h")?, node.option("stride_w")?];
    reversed_2d(call, 2, node.option("padding")?, strides)?.transposed(2, 3)
}

fn mediapipe(call: &Backward) -> OpResult {
    let (padding, strides) = mediapipe_options(&call.node())?;
    reversed_2d(call, 0, padding, strides)?.transposed(0, 2)
}

/// The convolution that goes from a transposed one's output to its `input`.
fn reversed_2d<'a>(
    call: &'a Backward<'a>,
    input: usize,
    padding: Padding,
    strides: [usize; 2],
) -> OpResult<Convolution<'a>> {
    let node = call.node();
    let [images, size @ .., filters] = node.input(input)?.dimensions::<4>()?;
    let [channels, kernel @ .., _] = node.input(WEIGHTS)?.dimensions::<4>()?;
    let along = |index: usize| {
        let spread = call.output_shape(0)[index + 1];
        let axis = sliding_axis(padding, spread, kernel[index], strides[index], 1)?;
        OpResult::Ok(Axis {
            output: size[index],
            ..axis
        })
    };
    let window = Window {
        rows: along(0)?,
        columns: along(1)?,
    };
    Ok(Convolution {
        call,
        taps: Taps::of_window(images, window),
        channels,
        filters,
        groups: 1,
        order: Order::ChannelsTapsFilters,
    })
}

fn depthwise_conv_2d(call: &Backward) -> OpResult {
    let (taps, channels) = taps_2d(call)?;
    let [.., filters] = call.node().input(WEIGHTS)?.dimensions::<4>()?;
    let gradient = &*gradient_of_sums(call, 2)?.floats()?;
    // Each filter gets a copy of its channel.
    let narrow = [taps.inputs(), channels, 1];
    let wide = [taps.inputs(), channels, filters / channels];
    if call.wants(WEIGHTS) {
        let pixels = &*call
            .input(0)
            .reshape(&narrow)
            .broadcast_to(&wide)
            .floats()?;
        let sums = call.computed(call.input_shape(WEIGHTS), &mut |sums| {
            taps.for_each(&mut |span| {
                let tap = span.tap;
                for (output, input) in span {
                    let sums = &mut sums[tap * filters..][..filters];
                    add_products(
                        sums,
                        &gradient[output * filters..],
                        &pixels[input * filters..],
                    );
                }
            });
        });
        call.give(WEIGHTS, || sums);
    }
    if call.wants(0) {
        let weights = &*call.input(WEIGHTS).floats()?;
        let sums = call.computed(&wide, &mut |sums| {
            taps.for_each(&mut |span| {
                let tap = span.tap;
                for (output, input) in span {
                    let sums = &mut sums[input * filters..][..filters];
                    add_products(
                        sums,
                        &gradient[output * filters..],
                        &weights[tap * filters..],
                    );
                }
            });
        });
        call.give(0, || sums.sum_to(&narrow));
    }
    Ok(())
}
