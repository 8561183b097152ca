//! Output sizes and padding of convolutions and pools.

use runecoral_kernels::{Axis, Window};
use runecoral_model::options::{FromOption, OptionValue};

use crate::{error::OpResult, operator::Node};

/// The schema's `Padding`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Padding {
    Same,
    Valid,
}

impl FromOption for Padding {
    fn from_option(value: &OptionValue) -> Option<Padding> {
        [Padding::Same, Padding::Valid]
            .get(usize::from_option(value)?)
            .copied()
    }
}

/// How a kernel slides along one axis. All positions, padding included, are under 2³¹.
pub(crate) fn sliding_axis(
    padding: Padding,
    input: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
) -> OpResult<Axis> {
    ensure!(
        kernel > 0 && stride > 0 && dilation > 0,
        "kernel {kernel}, stride {stride} and dilation {dilation} must be positive"
    );
    let reach = (kernel - 1).saturating_mul(dilation).saturating_add(1);
    ensure!(
        i32::try_from(reach.saturating_add(input)).is_ok(),
        "its kernel is too wide"
    );
    let output = match padding {
        Padding::Same => input.div_ceil(stride),
        Padding::Valid => (input + stride)
            .checked_sub(reach)
            .map(|span| span / stride)
            .ok_or_else(|| {
                invalid!("its kernel, {reach} wide, does not fit an input {input} wide")
            })?,
    };
    let padding = (output.saturating_sub(1) * stride + reach).saturating_sub(input) / 2;
    Ok(Axis {
        input,
        output,
        kernel,
        stride,
        dilation,
        padding,
    })
}

/// How a `kernel` slides over an `image`, both as height and width, under the node's padding,
/// strides and dilations.
pub(crate) fn sliding_window(
    node: &Node,
    image: [usize; 2],
    kernel: [usize; 2],
) -> OpResult<Window> {
    let along = |index: usize, stride: &str, dilation: &str| {
        let [before, after] = node.fusion().padding[index];
        let padded = image[index].saturating_add(before).saturating_add(after);
        let stride = node.option(stride)?;
        let dilation = node.options().get_or(dilation, 1)?;
        let axis = sliding_axis(
            node.option("padding")?,
            padded,
            kernel[index],
            stride,
            dilation,
        )?;
        OpResult::Ok(Axis {
            input: image[index],
            padding: axis.padding + before,
            ..axis
        })
    };
    Ok(Window {
        rows: along(0, "stride_h", "dilation_h_factor")?,
        columns: along(1, "stride_w", "dilation_w_factor")?,
    })
}
