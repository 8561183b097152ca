//! The declaration of a tensor.

use crate::{
    error::GraphError,
    graph::TensorDef,
    tensor::{ElementType, Quantization, TensorInfo},
};

/// A tensor for a [`GraphBuilder`](super::GraphBuilder) to add.
#[derive(Debug, Clone, PartialEq)]
#[must_use]
pub struct TensorSpec {
    pub(super) name: String,
    pub(super) element_type: ElementType,
    pub(super) shape: Vec<usize>,
    pub(super) free_axes: Vec<usize>,
    pub(super) channels: Vec<Quantization>,
    pub(super) quantized_axis: usize,
}

impl TensorSpec {
    /// A tensor without quantization. For an operator's output the shape is only a default, which
    /// loading corrects.
    pub fn new(name: &str, element_type: ElementType, shape: &[usize]) -> TensorSpec {
        TensorSpec {
            name: name.to_owned(),
            element_type,
            shape: shape.to_vec(),
            free_axes: Vec::new(),
            channels: Vec::new(),
            quantized_axis: 0,
        }
    }

    /// Gives all elements one quantization.
    pub fn with_quantization(self, quantization: Quantization) -> TensorSpec {
        self.with_channel_quantization(0, &[quantization])
    }

    /// Gives each position along `axis` a quantization of its own.
    pub fn with_channel_quantization(self, axis: usize, channels: &[Quantization]) -> TensorSpec {
        TensorSpec {
            channels: channels.to_vec(),
            quantized_axis: axis,
            ..self
        }
    }

    /// Marks `axes` as open to resizing.
    pub fn with_free_axes(self, axes: &[usize]) -> TensorSpec {
        TensorSpec {
            free_axes: axes.to_vec(),
            ..self
        }
    }

    /// A tensor without values.
    pub(super) fn declare(self) -> Result<TensorDef, GraphError> {
        let TensorSpec { name, shape, .. } = &self;
        let mut info = TensorInfo::new(name.as_bytes(), self.element_type, shape)
            .map_err(|error| invalid!("{name:?} with shape {shape:?}: {error}"))?;
        for &axis in &self.free_axes {
            ensure!(
                axis < shape.len(),
                "{name:?} has no axis {axis} to leave free"
            );
        }
        info.free_axes = self.free_axes;
        info.channels = self.channels.into();
        info.quantized_axis = self.quantized_axis;
        Ok(TensorDef {
            info,
            data: None,
            is_variable: false,
        })
    }
}

impl From<&TensorInfo> for TensorSpec {
    fn from(info: &TensorInfo) -> TensorSpec {
        TensorSpec::new(&info.name(), info.element_type(), info.shape())
            .with_channel_quantization(info.quantized_axis(), info.channel_quantization())
            .with_free_axes(info.free_axes())
    }
}
