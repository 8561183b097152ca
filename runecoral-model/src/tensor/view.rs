//! Borrowed tensors.

use std::{
    borrow::Cow,
    ffi::{CStr, c_int},
    fmt,
};

use bytemuck::Pod;
use itertools::Itertools;
use runecoral_sys::ffi;

use super::{
    ElementType, Strings, TensorElement, TensorError, check_type, element_count, elements,
    elements_mut,
};
use crate::text::Printable;

/// A dimension too large for a `c_int` becomes negative, which every use refuses.
pub(super) fn dimensions(shape: &[usize]) -> Vec<c_int> {
    shape
        .iter()
        .map(|&size| size.try_into().unwrap_or(-1))
        .collect()
}

/// A tensor's name, element type and shape. Displays as `name: f32[1,2]`.
#[derive(Debug, Clone, PartialEq)]
pub struct TensorDescriptor<'a> {
    /// The name in the model; empty for a caller's tensor.
    pub name: &'a CStr,
    /// The type of the elements.
    pub element_type: ElementType,
    /// The size of each dimension, outermost first.
    pub shape: Cow<'a, [c_int]>,
}

impl<'a> TensorDescriptor<'a> {
    /// Describes a tensor of the C runtime.
    ///
    /// # Safety
    ///
    /// Unless null, `tensor.name` must point to a C string and `tensor.shape` to `tensor.rank`
    /// integers, both valid and unchanged for `'a`.
    #[allow(unsafe_code)]
    pub unsafe fn from_rune_coral_tensor(tensor: &'a ffi::RuneCoralTensor) -> TensorDescriptor<'a> {
        // SAFETY: a name that is not null ends in a zero byte, and lives unchanged for `'a`.
        let name = (!tensor.name.is_null()).then(|| unsafe { CStr::from_ptr(tensor.name) });
        // SAFETY: a shape that is not null is `rank` aligned integers, unchanged for `'a`.
        let shape = (!tensor.shape.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(tensor.shape, tensor.rank) });
        TensorDescriptor {
            name: name.unwrap_or_default(),
            element_type: tensor.type_.into(),
            shape: shape.unwrap_or_default().into(),
        }
    }

    /// The type and shape alone, as `f32[1,2]`.
    #[doc(hidden)]
    pub fn layout(&self) -> String {
        format!("{}[{}]", self.element_type, self.shape.iter().format(","))
    }
}

impl fmt::Display for TensorDescriptor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            Printable(&self.name.to_string_lossy()),
            self.layout()
        )
    }
}

/// A tensor to read, with its elements in row-major order.
///
/// ```
/// let tensor = runecoral::Tensor::from_slice(&[1.0f32, 2.0], &[1, 2]);
/// assert_eq!(tensor.as_slice::<f32>()?, [1.0, 2.0]);
/// assert!(tensor.as_slice::<u8>().is_err());
/// # Ok::<(), runecoral::TensorError>(())
/// ```
///
/// With the feature `ndarray`, [`TryFrom`] converts it to and from an `ArrayView` without copying,
/// and likewise a [`TensorMut`] and an `ArrayViewMut`.
#[derive(Debug, Clone, PartialEq)]
pub struct Tensor<'a> {
    /// The type of the elements.
    pub element_type: ElementType,
    /// The elements' bytes.
    pub buffer: &'a [u8],
    /// The size of each dimension, outermost first.
    pub shape: Cow<'a, [c_int]>,
}

impl<'a> Tensor<'a> {
    /// Views `slice` as a tensor with the given dimensions.
    pub fn from_slice<E: TensorElement>(slice: &'a [E], dimensions: &[usize]) -> Self {
        let shape = self::dimensions(dimensions).into();
        Tensor {
            element_type: E::ELEMENT_TYPE,
            buffer: E::byte_buffer(slice),
            shape,
        }
    }

    /// Its type and shape, with an empty name.
    pub fn descriptor(&self) -> TensorDescriptor<'_> {
        TensorDescriptor {
            name: c"",
            element_type: self.element_type,
            shape: Cow::Borrowed(&self.shape),
        }
    }

    /// The elements, if they are `T`s and aligned. A context's own tensors always are aligned.
    pub fn as_slice<T: TensorElement + Pod>(&self) -> Result<&'a [T], TensorError> {
        self.check()?;
        elements(self.element_type, self.buffer)
    }

    /// A copy of the elements, if they are `T`s.
    pub fn to_vec<T: TensorElement + Pod>(&self) -> Result<Vec<T>, TensorError> {
        check_type::<T>(self.element_type)?;
        self.check()?;
        Ok(bytemuck::pod_collect_to_vec(self.buffer))
    }

    /// The elements of a string tensor.
    pub fn strings(&self) -> Result<Strings<'a>, TensorError> {
        if self.element_type != ElementType::String {
            return Err(TensorError::WrongType {
                expected: ElementType::String,
                found: self.element_type,
            });
        }
        Strings::parse(self.buffer, self.count()?)
    }

    #[doc(hidden)]
    pub fn sizes(&self) -> Result<Vec<usize>, TensorError> {
        let sizes: Vec<usize> = self
            .shape
            .iter()
            .map(|&size| size.try_into().unwrap_or(usize::MAX))
            .collect();
        element_count(&sizes).map(|_| sizes)
    }

    fn count(&self) -> Result<usize, TensorError> {
        let count = self.shape.iter().try_fold(1, |count: c_int, &size| {
            count.checked_mul(size).filter(|_| size >= 0)
        });
        count
            .map(|count| count as usize)
            .ok_or(TensorError::InvalidShape)
    }

    /// Checks that the buffer holds exactly the elements of the shape.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), TensorError> {
        if self.element_type == ElementType::String {
            return self.strings().map(drop);
        }
        match (
            self.count()?.saturating_mul(self.element_type.size()),
            self.buffer.len(),
        ) {
            (expected, found) if expected != found => {
                Err(TensorError::WrongLength { expected, found })
            }
            _ => Ok(()),
        }
    }
}

/// A tensor to write, with its elements in row-major order.
#[derive(Debug, PartialEq)]
pub struct TensorMut<'a> {
    /// The type of the elements.
    pub element_type: ElementType,
    /// The elements' bytes.
    pub buffer: &'a mut [u8],
    /// The size of each dimension, outermost first.
    pub shape: Cow<'a, [c_int]>,
}

impl<'a> TensorMut<'a> {
    /// Views `slice` as a tensor with the given dimensions.
    pub fn from_slice<E: TensorElement>(slice: &'a mut [E], dimensions: &[usize]) -> Self {
        let shape = self::dimensions(dimensions).into();
        TensorMut {
            element_type: E::ELEMENT_TYPE,
            buffer: E::byte_buffer_mut(slice),
            shape,
        }
    }

    /// Its type and shape, with an empty name.
    pub fn descriptor(&self) -> TensorDescriptor<'_> {
        TensorDescriptor {
            name: c"",
            element_type: self.element_type,
            shape: Cow::Borrowed(&self.shape),
        }
    }

    /// The same tensor, to read.
    pub fn as_tensor(&self) -> Tensor<'_> {
        Tensor {
            element_type: self.element_type,
            buffer: self.buffer,
            shape: Cow::Borrowed(&self.shape),
        }
    }

    /// The elements, if they are `T`s and aligned. A context's own tensors always are aligned.
    pub fn as_mut_slice<T: TensorElement + Pod>(&mut self) -> Result<&mut [T], TensorError> {
        self.as_tensor().check()?;
        elements_mut(self.element_type, self.buffer)
    }
}
