//! A program's inputs and outputs, as tensors.

use runecoral_model::{error::GraphError, tensor::ElementType, text::Printable};

use crate::executable::Layer;

/// The bytes of one input or output.
#[derive(Debug, Clone, Copy)]
pub struct Port {
    /// Never zero, and under 2 GiB.
    pub bytes: usize,
    pub element_type: ElementType,
    /// Bytes in an element.
    pub width: usize,
    /// The chip computes on unsigned values, so these have their top bit flipped.
    pub is_signed: bool,
}

impl Port {
    pub fn of(layer: &Layer) -> Result<Port, GraphError> {
        let name = Printable(&layer.name);
        let element_type = match layer.data_type {
            0 => ElementType::UInt8,
            8 => ElementType::Int8,
            1 | 9 => ElementType::Int16,
            other => return Err(unsupported!("the data type {other} of its layer {name}")),
        };
        if layer.executions != 1 {
            return Err(unsupported!("transferring its layer {name} in parts"));
        }
        let width = 1 + usize::from(element_type == ElementType::Int16);
        let bytes = layer.shape.into_iter().fold(width, usize::saturating_mul);
        ensure!(
            (1..1 << 31).contains(&bytes),
            "its layer {name} has the shape {:?}",
            layer.shape
        );
        Ok(Port {
            bytes,
            element_type,
            width,
            is_signed: layer.data_type >= 8,
        })
    }
}
