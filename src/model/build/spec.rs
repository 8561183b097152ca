//! The declaration of a tensor.

use crate::{ElementType, Quantization, TensorInfo};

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
        let (name, shape) = (name.to_owned(), shape.to_vec());
        TensorSpec {
            name,
            element_type,
            shape,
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
}

impl From<&TensorInfo> for TensorSpec {
    fn from(info: &TensorInfo) -> TensorSpec {
        TensorSpec::new(&info.name(), info.element_type(), info.shape())
            .with_channel_quantization(info.quantized_axis(), info.channel_quantization())
            .with_free_axes(info.free_axes())
    }
}
