//! How an operator refuses.

use crate::{Error, InferError, OperatorFailure, TensorError, device::DeviceError};

/// Returns [`OpError::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {
        match $condition {
            true => {}
            false => return Err(invalid!($($reason)+)),
        }
    };
}

/// An [`OpError::Invalid`] with a formatted reason.
macro_rules! invalid {
    ($($reason:tt)+) => { $crate::ops::OpError::Invalid(format!($($reason)+)) };
}

/// An [`OpError::Unsupported`] that names a type or an option. Shapes are never a ground for it.
macro_rules! unsupported {
    ($($what:tt)+) => { $crate::ops::OpError::Unsupported(format!($($what)+)) };
}

/// Evaluates `$body` with `$alias` as whichever of the listed types holds the operand's elements.
macro_rules! with_type {
    ($operand:expr, $alias:ident in [$($type:ty),*] => $body:expr) => {
        match $operand.element_type().storage() {
            $(<$type as $crate::TensorElement>::ELEMENT_TYPE => {
                type $alias = $type;
                $body
            })*
            _ => Err(unsupported!("the type of {}", $operand)),
        }
    };
}

/// The result of preparing or running an operator.
pub type OpResult<T = ()> = Result<T, OpError>;

/// Why an operator stopped. The interpreter adds the operator's name and its inputs.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum OpError {
    /// A shape, value or option makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// This type or option is not implemented. It fails the load even where shapes are not yet
    /// known.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// A limit would be passed.
    #[error("{0}")]
    TooLarge(String),
    /// An input's value is not known yet. Pass this on: the operator is then prepared just before
    /// each run.
    #[error("an input's value is not known yet")]
    ValueNeeded,
    /// An operator of a subgraph failed.
    #[error(transparent)]
    Inner(Box<OperatorFailure>),
    /// The Edge TPU failed.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The caller cancelled the inference.
    #[error("cancelled")]
    Cancelled,
    /// The inference ran out of time.
    #[error("timed out")]
    TimedOut,
}

impl From<TensorError> for OpError {
    fn from(error: TensorError) -> OpError {
        OpError::Invalid(error.to_string())
    }
}

impl From<OpError> for Error {
    fn from(error: OpError) -> Error {
        match error {
            OpError::Inner(failure) => Error::Operator(failure),
            OpError::TooLarge(reason) => Error::TooLarge(reason),
            OpError::Device(cause) => Error::Device(cause),
            other => Error::InvalidModel(other.to_string()),
        }
    }
}

impl From<OpError> for InferError {
    fn from(error: OpError) -> InferError {
        match error {
            OpError::Inner(failure) => InferError::Operator(failure),
            OpError::TooLarge(reason) => InferError::TooLarge(reason),
            OpError::Device(cause) => InferError::Device(cause),
            OpError::Cancelled => InferError::Cancelled,
            OpError::TimedOut => InferError::TimedOut,
            other => InferError::Refused(other.to_string()),
        }
    }
}
