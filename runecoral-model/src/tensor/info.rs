//! Everything about a model's tensor but its values.

use std::{
    borrow::Cow,
    ffi::{CStr, CString, c_int},
    fmt,
    sync::Arc,
};

use super::{
    ElementType, Quantization, Tensor, TensorDescriptor, TensorError, TensorMut, element_count,
    view::dimensions,
};

/// The name, element type, shape and quantization of one of a model's tensors. Displays as `name:
/// f32[1,2]`.
#[derive(Debug, Clone, PartialEq)]
pub struct TensorInfo {
    name: Arc<CStr>,
    pub(crate) element_type: ElementType,
    shape: Vec<usize>,
    /// `shape` again, for views to borrow.
    dimensions: Vec<c_int>,
    pub(crate) free_axes: Vec<usize>,
    #[doc(hidden)]
    pub channels: Arc<[Quantization]>,
    #[doc(hidden)]
    pub quantized_axis: usize,
    /// In place of `channels`.
    #[doc(hidden)]
    pub blocks: Option<BlockScales>,
}

/// A symmetric quantization with a scale for each `size` elements of a constant matrix. Blocks do
/// not cross rows.
#[derive(Debug, Clone, PartialEq)]
pub struct BlockScales {
    /// The elements in a block.
    pub size: usize,
    /// The scale of each block.
    pub scales: Arc<[f32]>,
    /// The tensor that holds the scales in a file.
    pub(crate) tensor: usize,
}

impl TensorInfo {
    /// A name ends at its first zero byte.
    #[doc(hidden)]
    pub fn new(
        name: &[u8],
        element_type: ElementType,
        shape: &[usize],
    ) -> Result<TensorInfo, TensorError> {
        element_count(shape)?;
        let name = name
            .split(|&byte| byte == 0)
            .next()
            .and_then(|name| CString::new(name).ok());
        Ok(TensorInfo {
            name: name.unwrap_or_default().into(),
            element_type,
            shape: shape.to_vec(),
            dimensions: dimensions(shape),
            free_axes: Vec::new(),
            channels: Arc::default(),
            quantized_axis: 0,
            blocks: None,
        })
    }

    /// The name in the model, with any bytes that are not UTF-8 replaced.
    pub fn name(&self) -> Cow<'_, str> {
        self.name.to_string_lossy()
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The size of each dimension, outermost first. Any of them multiply to under 2³¹.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The axes that the model's author left open to resizing.
    pub fn free_axes(&self) -> &[usize] {
        &self.free_axes
    }

    /// The quantization of an integer tensor that has one for all its elements.
    pub fn quantization(&self) -> Option<Quantization> {
        match *self.channels {
            [quantization] if self.element_type.range().is_some() => Some(quantization),
            _ => None,
        }
    }

    /// The quantization as the file states it: none, one for the tensor, or one for each position
    /// along [`quantized_axis`](Self::quantized_axis).
    pub fn channel_quantization(&self) -> &[Quantization] {
        &self.channels
    }

    /// The axis of a quantization per channel.
    pub fn quantized_axis(&self) -> usize {
        self.quantized_axis
    }

    /// The name, element type and shape.
    pub fn descriptor(&self) -> TensorDescriptor<'_> {
        TensorDescriptor {
            name: &self.name,
            element_type: self.element_type,
            shape: Cow::Borrowed(&self.dimensions),
        }
    }

    /// The bytes that the elements take; 0 for strings.
    #[doc(hidden)]
    pub fn byte_length(&self) -> usize {
        self.element_count()
            .saturating_mul(self.element_type.size())
    }

    #[doc(hidden)]
    pub fn set_shape(&mut self, shape: &[usize]) -> Result<(), TensorError> {
        if self.shape != shape {
            element_count(shape)?;
            if self.channels.len() > 1
                && shape.get(self.quantized_axis) != Some(&self.channels.len())
            {
                return Err(TensorError::WrongChannels);
            }
            self.shape = shape.to_vec();
            self.dimensions = dimensions(shape);
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn view<'a>(&'a self, buffer: &'a [u8]) -> Tensor<'a> {
        Tensor {
            element_type: self.element_type,
            buffer,
            shape: Cow::Borrowed(&self.dimensions),
        }
    }

    #[doc(hidden)]
    pub fn view_mut<'a>(&'a self, buffer: &'a mut [u8]) -> TensorMut<'a> {
        TensorMut {
            element_type: self.element_type,
            buffer,
            shape: Cow::Borrowed(&self.dimensions),
        }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.descriptor().fmt(f)
    }
}
