//! Two-dimensional convolutions.

use itertools::Itertools;
use runecoral_kernels::ConvShape;

use super::{
    fused::whole_layer,
    layer::{Geometry, Numbers, Wiring},
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::sliding_window,
};

pub(super) fn conv_2d(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let ([.., channels], [filters, .., depth]) =
        (input.dimensions::<4>()?, weights.dimensions::<4>()?);
    let groups = channels
        .checked_div(depth)
        .filter(|&groups| groups > 0 && groups * depth == channels);
    let groups = groups.filter(|groups| filters % groups == 0);
    let groups = groups
        .ok_or_else(|| invalid!("the channels of {input} do not fit the weights {weights}"))?;
    let has_own_scales = !weights
        .channel_quantization()
        .iter()
        .map(|channel| channel.scale)
        .all_equal();
    let numbers = Numbers {
        asymmetric: has_own_scales || groups > 1,
        ..Numbers::new(node, [input, weights], 2, filters)?
    };
    convolution(node, numbers, Wiring::Groups(groups))
}

pub(super) fn depthwise_conv_2d(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let ([.., channels], [one, .., filters]) =
        (input.dimensions::<4>()?, weights.dimensions::<4>()?);
    // The option `depth_multiplier` is wrong in some files, so the shapes decide.
    ensure!(
        one == 1 && channels > 0 && filters % channels == 0,
        "the channels of {input} do not fit the weights {weights}"
    );
    convolution(
        node,
        Numbers::new(node, [input, weights], 2, filters)?,
        Wiring::Depthwise,
    )
}

fn convolution(node: &mut Node, numbers: Numbers, wiring: Wiring) -> OpResult<Kernel> {
    let [images, height, width, input_channels] = numbers.input.dimensions()?;
    let [_, kernel_height, kernel_width, _] = numbers.weights.dimensions()?;
    let window = sliding_window(node, [height, width], [kernel_height, kernel_width])?;
    node.set_output_shape(
        0,
        &[
            images,
            window.rows.output,
            window.columns.output,
            numbers.channels,
        ],
    )?;
    let shape = ConvShape {
        window,
        input_channels,
        output_channels: numbers.channels,
    };
    whole_layer(
        node,
        Geometry {
            shape,
            wiring,
            images,
        },
        numbers,
    )
}
