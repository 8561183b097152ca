//! Two-dimensional convolutions.

use itertools::Itertools;
use runecoral_kernels::{ConvShape, mixed::Symmetry};

use super::{
    fused::layer_kernel,
    geometry::{ConvKind, Geometry},
    params::LayerParams,
};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::sliding_window,
};

pub(super) fn conv_2d(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let [.., channels] = input.dimensions::<4>()?;
    let [filters, .., depth] = weights.dimensions::<4>()?;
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
    let mut params = LayerParams::new(node, [input, weights], 2, filters)?;
    if !has_own_scales && groups == 1 {
        params.symmetry = Symmetry::Symmetric;
    }
    convolution(node, params, ConvKind::Grouped(groups))
}

pub(super) fn depthwise_conv_2d(node: &mut Node) -> OpResult<Kernel> {
    let [input, weights] = node.inputs()?;
    let [.., channels] = input.dimensions::<4>()?;
    let [one, .., filters] = weights.dimensions::<4>()?;
    // The option `depth_multiplier` is wrong in some files, so the shapes decide.
    ensure!(
        one == 1 && channels > 0 && filters % channels == 0,
        "the channels of {input} do not fit the weights {weights}"
    );
    convolution(
        node,
        LayerParams::new(node, [input, weights], 2, filters)?,
        ConvKind::Depthwise,
    )
}

fn convolution(node: &mut Node, params: LayerParams, kind: ConvKind) -> OpResult<Kernel> {
    let [images, height, width, input_channels] = params.input.dimensions()?;
    let [_, kernel_height, kernel_width, _] = params.weights.dimensions()?;
    let window = sliding_window(node, [height, width], [kernel_height, kernel_width])?;
    node.set_output_shape(
        0,
        &[
            images,
            window.rows.output,
            window.columns.output,
            params.channels,
        ],
    )?;
    let shape = ConvShape {
        window,
        input_channels,
        output_channels: params.channels,
    };
    let geometry = Geometry {
        shape,
        kind,
        images,
    };
    layer_kernel(node, geometry, params)
}
