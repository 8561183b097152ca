//! Chooses quantizations, and stores float weights in 8 bits.

use runecoral_model::{
    graph::NodeDef,
    options::Options,
    tensor::{ElementType, Quantization, TensorInfo},
};

use crate::{
    error::Error,
    network::{Network, declare},
};

/// As in TensorFlow's converter: smaller layers save little, and lose the most.
const FEWEST_WEIGHTS: usize = 1024;

/// The lowest and the highest of `values` and zero.
#[inline(never)]
pub fn span(values: &[f32]) -> [f32; 2] {
    values.iter().fold([0.0; 2], |[low, high], &value| {
        [low.min(value), high.max(value)]
    })
}

/// For `u8` or `i8` elements from `low`, at most zero, to `high`, at least zero.
#[inline(never)]
pub fn affine(element_type: ElementType, [low, high]: [f32; 2]) -> Quantization {
    let scale = (high - low).max(1e-12) / 255.0;
    let first = if element_type == ElementType::Int8 {
        -128
    } else {
        0
    };
    Quantization {
        scale,
        zero_point: first + (-low / scale).round() as i32,
    }
}

/// For `i8` weights.
pub fn symmetric([low, high]: [f32; 2]) -> Quantization {
    Quantization {
        scale: high.max(-low).max(1e-12) / 127.0,
        zero_point: 0,
    }
}

#[inline(never)]
pub fn add_reals(network: &mut Network, info: TensorInfo, reals: &[f32]) -> Result<usize, Error> {
    let bytes = info.encode_reals(reals);
    network.add_tensor(info, Some(&bytes))
}

/// Adds a float tensor, from `position` on, whose values are stored in 8 bits with a scale for each
/// row. The arithmetic stays float, so no activation needs a range.
pub fn add_dequantized(
    network: &mut Network,
    position: usize,
    shape: &[usize],
    reals: &[f32],
) -> Result<usize, Error> {
    let name = format!("weights_{}", network.graph.tensors.len());
    let mut stored = declare(&name, ElementType::Int8, shape, None)?;
    let rows = reals.chunks(reals.len() / shape[0]);
    stored.channels = Vec::from_iter(rows.map(|row| symmetric(span(row))))
        .as_slice()
        .into();
    let stored = add_reals(network, stored, reals)?;
    let floats = declare(&(name + "_dequantized"), ElementType::Float32, shape, None)?;
    network.insert(
        position,
        NodeDef::of("DEQUANTIZE", Options::new())?,
        &[stored],
        floats,
    )
}

/// Does so to the float filters of every large convolution and dense layer.
pub fn quantize_weights(network: &mut Network) -> Result<(), Error> {
    for position in (0..network.graph.nodes.len()).rev() {
        let node = &network.graph.nodes[position];
        let (Some(weights), Some(operand)) = (network.weights(node), node.input(1)) else {
            continue;
        };
        let info = network.info(weights).clone();
        let is_float = network.info(operand).element_type() == ElementType::Float32
            && info.element_type().range().is_none();
        let has_rows = matches!(&*node.operator, "CONV_2D" | "FULLY_CONNECTED");
        let reals = if is_float && has_rows {
            network.reals(weights)
        } else {
            Vec::new()
        };
        if reals.len() >= FEWEST_WEIGHTS {
            let floats = add_dequantized(network, position, info.shape(), &reals)?;
            network.graph.nodes[position + 1].inputs[1] = Some(floats);
        }
    }
    *network = network.until(network.output());
    Ok(())
}
