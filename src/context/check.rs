//! Compares a caller's tensors with the model's.

use std::fmt::Display;

use itertools::Itertools;
use runecoral_model::{
    tensor::{Tensor, TensorError, TensorInfo},
    text::Printable,
};

use crate::error::InferError;

/// Whether a tensor goes in or comes out.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Input,
    Output,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Input => "input",
            Role::Output => "output",
        }
    }

    pub fn mismatch(
        self,
        index: usize,
        expected: &TensorInfo,
        given: &Tensor,
        cause: TensorError,
    ) -> InferError {
        InferError::WrongTensor {
            role: self.name(),
            index,
            expected: Box::new(expected.clone()),
            given: given.descriptor().layout(),
            cause,
        }
    }

    /// Checks all but the shape.
    pub fn check_contents(
        self,
        index: usize,
        expected: &TensorInfo,
        given: &Tensor,
    ) -> Result<(), InferError> {
        let wanted = expected.element_type();
        let found = given.element_type;
        let checked = match self {
            _ if found != wanted && found != wanted.storage() => Err(TensorError::WrongType {
                expected: wanted,
                found,
            }),
            // A buffer that is to receive strings holds none yet.
            Role::Output if wanted.size() == 0 => Ok(()),
            _ => given.check(),
        };
        checked.map_err(|cause| self.mismatch(index, expected, given, cause))
    }

    pub fn check(
        self,
        index: usize,
        expected: &TensorInfo,
        given: &Tensor,
    ) -> Result<(), InferError> {
        if !same_but_for_ones(expected, given) {
            return Err(self.mismatch(index, expected, given, TensorError::WrongShape));
        }
        self.check_contents(index, expected, given)
    }
}

/// The checks of [`infer`](super::InferenceContext::infer), for inputs that reach a context later.
pub(crate) fn check_inputs(expected: &[TensorInfo], given: &[Tensor]) -> Result<(), InferError> {
    check_input_count(expected, given)?;
    expected
        .iter()
        .zip(given)
        .enumerate()
        .try_for_each(|(index, (info, input))| Role::Input.check(index, info, input))
}

/// The checks of [`run`](super::InferenceContext::run). It gives the inputs with their new shapes.
pub(crate) fn resized_inputs(
    expected: &[TensorInfo],
    given: &[Tensor],
) -> Result<Vec<TensorInfo>, InferError> {
    check_input_count(expected, given)?;
    let mut resized = expected.to_vec();
    for (index, (info, input)) in resized.iter_mut().zip(given).enumerate() {
        Role::Input.check_contents(index, info, input)?;
        if !has_shape_of(info, input) {
            let outcome = input.sizes().and_then(|shape| info.set_shape(&shape));
            outcome.map_err(|cause| Role::Input.mismatch(index, info, input, cause))?;
        }
    }
    Ok(resized)
}

fn check_input_count(expected: &[TensorInfo], given: &[Tensor]) -> Result<(), InferError> {
    if expected.len() != given.len() {
        return Err(InferError::WrongCount {
            role: Role::Input.name(),
            expected: expected.to_vec(),
            given: given.len(),
        });
    }
    Ok(())
}

/// With another rank, dimensions of 1 are taken for a shorthand and not for a new shape.
pub(super) fn has_shape_of(expected: &TensorInfo, given: &Tensor) -> bool {
    if expected.rank() == given.shape.len() {
        return expected.descriptor().shape == given.shape;
    }
    same_but_for_ones(expected, given)
}

/// Dimensions of 1 do not change where any element lies, so `[1]` fits `[1, 1]`.
fn same_but_for_ones(expected: &TensorInfo, given: &Tensor) -> bool {
    let significant = |size: &&i32| **size != 1;
    expected
        .descriptor()
        .shape
        .iter()
        .filter(significant)
        .eq(given.shape.iter().filter(significant))
}

pub(crate) fn not_found(
    role: &'static str,
    wanted: impl Display,
    known: impl Iterator<Item = impl Display>,
) -> InferError {
    let known = Some(known.format(", ").to_string())
        .filter(|known| !known.is_empty())
        .unwrap_or("none".into());
    InferError::NotFound {
        role,
        wanted: wanted.to_string(),
        known: Printable(&known).to_string(),
    }
}
