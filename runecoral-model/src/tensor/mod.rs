//! Element types, tensor views and quantization. Nothing here knows of models.

mod element;
mod element_type;
mod info;
#[cfg(feature = "ndarray")]
mod ndarray;
mod quantization;
pub mod random;
mod reals;
pub mod strings;
mod view;

use bytemuck::{Pod, PodCastError};
pub use element::{Element, Precision};
#[doc(hidden)]
pub use element::{Number, Sealed};
pub use element_type::{Bool, ElementType, TensorElement};
pub use info::{BlockScales, TensorInfo};
pub use quantization::Quantization;
pub use random::Distribution;
pub use strings::{StringBuffer, Strings};
pub use view::{Tensor, TensorDescriptor, TensorMut};

/// Why a tensor's bytes cannot be used as asked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorError {
    /// The element type is another.
    #[error("the element type is {found}, not {expected}")]
    WrongType {
        /// The type asked for.
        expected: ElementType,
        /// The tensor's type.
        found: ElementType,
    },
    /// The shape is another.
    #[error("the shapes differ")]
    WrongShape,
    /// The shape has a negative dimension, or 2³¹ elements or more.
    #[error("the shape is negative or has 2^31 elements or more")]
    InvalidShape,
    /// The shape changes the size of an axis that is quantized per channel.
    #[error("the shape does not fit the tensor's quantization per channel")]
    WrongChannels,
    /// The buffer's length does not fit the shape.
    #[error("the buffer's length is {found} bytes, but the shape needs {expected}")]
    WrongLength {
        /// Bytes needed.
        expected: usize,
        /// Bytes in the buffer.
        found: usize,
    },
    /// The buffer's address does not suit the element type.
    #[error("the buffer is not aligned for its element type")]
    Misaligned,
    /// The elements are not side by side in row-major order.
    #[error("the elements are not contiguous in row-major order")]
    NotContiguous,
    /// The buffer is not a table of as many strings as the shape has elements.
    #[error("the buffer is not a table of as many strings as the shape has elements")]
    InvalidStrings,
}

fn check_type<T: TensorElement>(found: ElementType) -> Result<(), TensorError> {
    if found == T::ELEMENT_TYPE || found.storage() == T::ELEMENT_TYPE {
        return Ok(());
    }
    Err(TensorError::WrongType {
        expected: T::ELEMENT_TYPE,
        found,
    })
}

fn cast_error<T>(error: PodCastError, found: usize) -> TensorError {
    match error {
        PodCastError::TargetAlignmentGreaterAndInputNotAligned => TensorError::Misaligned,
        _ => TensorError::WrongLength {
            expected: found.next_multiple_of(size_of::<T>().max(1)),
            found,
        },
    }
}

/// `bytes` as the elements of a tensor of `element_type`, which must be stored as `T`s.
pub fn elements<T: TensorElement + Pod>(
    element_type: ElementType,
    bytes: &[u8],
) -> Result<&[T], TensorError> {
    check_type::<T>(element_type)?;
    if bytes.is_empty() {
        return Ok(&[]);
    }
    bytemuck::try_cast_slice(bytes).map_err(|error| cast_error::<T>(error, bytes.len()))
}

/// Like [`elements`], to write to.
pub fn elements_mut<T: TensorElement + Pod>(
    element_type: ElementType,
    bytes: &mut [u8],
) -> Result<&mut [T], TensorError> {
    check_type::<T>(element_type)?;
    match bytes.len() {
        0 => Ok(&mut []),
        length => {
            bytemuck::try_cast_slice_mut(bytes).map_err(|error| cast_error::<T>(error, length))
        }
    }
}

/// The number of elements in `shape`. Even an empty shape's other dimensions must multiply to under
/// 2³¹, so that operators can multiply any of them without a check.
pub fn element_count(shape: &[usize]) -> Result<usize, TensorError> {
    let bound = shape.iter().try_fold(1i32, |product, &size| {
        product.checked_mul(size.max(1).try_into().ok()?)
    });
    bound
        .map(|_| shape.iter().product())
        .ok_or(TensorError::InvalidShape)
}
