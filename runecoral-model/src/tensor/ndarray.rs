//! Views that convert to and from the `ndarray` crate's without copying.

use bytemuck::Pod;
use ndarray::{ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Dimension};

use super::{Tensor, TensorElement, TensorError, TensorMut, elements_mut};

impl<'a, T: TensorElement + Pod> TryFrom<Tensor<'a>> for ArrayViewD<'a, T> {
    type Error = TensorError;

    fn try_from(tensor: Tensor<'a>) -> Result<Self, TensorError> {
        ArrayView::from_shape(tensor.sizes()?, tensor.as_slice()?)
            .map_err(|_| TensorError::InvalidShape)
    }
}

impl<'a, T: TensorElement + Pod> TryFrom<TensorMut<'a>> for ArrayViewMutD<'a, T> {
    type Error = TensorError;

    fn try_from(tensor: TensorMut<'a>) -> Result<Self, TensorError> {
        let shape = tensor
            .as_tensor()
            .check()
            .and_then(|()| tensor.as_tensor().sizes())?;
        let elements = elements_mut(tensor.element_type, tensor.buffer)?;
        ArrayViewMut::from_shape(shape, elements).map_err(|_| TensorError::InvalidShape)
    }
}

impl<'a, T: TensorElement, D: Dimension> TryFrom<ArrayView<'a, T, D>> for Tensor<'a> {
    type Error = TensorError;

    fn try_from(view: ArrayView<'a, T, D>) -> Result<Self, TensorError> {
        Ok(Tensor::from_slice(
            view.to_slice().ok_or(TensorError::NotContiguous)?,
            view.shape(),
        ))
    }
}

impl<'a, T: TensorElement, D: Dimension> TryFrom<ArrayViewMut<'a, T, D>> for TensorMut<'a> {
    type Error = TensorError;

    fn try_from(view: ArrayViewMut<'a, T, D>) -> Result<Self, TensorError> {
        let shape = view.shape().to_vec();
        Ok(TensorMut::from_slice(
            view.into_slice().ok_or(TensorError::NotContiguous)?,
            &shape,
        ))
    }
}
