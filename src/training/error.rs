//! What can go wrong while learning.

use runecoral_model::text::Printable;

use crate::{
    error::{Error, InferError},
    tasks::TaskError,
};

/// Why nothing was learned.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TrainError {
    /// A file or a folder could not be read, or the model could not be loaded or run.
    #[error(transparent)]
    Task(#[from] TaskError),
    /// The model cannot learn in the way that was asked for.
    #[error("{}", Printable(.0))]
    Model(String),
    /// The photos or embeddings are too few, or do not fit.
    #[error("{}", Printable(.0))]
    Data(String),
    /// A setting is out of its range, or at odds with another.
    #[error("invalid setting: {0}")]
    Setting(String),
}

impl From<Error> for TrainError {
    fn from(error: Error) -> TrainError {
        TrainError::Task(error.into())
    }
}

impl From<InferError> for TrainError {
    fn from(error: InferError) -> TrainError {
        TrainError::Task(error.into())
    }
}

pub(super) type Result<T> = std::result::Result<T, TrainError>;

/// Returns the `variant` of [`TrainError`] with a formatted text, unless the condition holds.
macro_rules! require {
    ($condition:expr, $variant:ident, $($text:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::training::error::TrainError::$variant(format!($($text)*)));
        }
    };
}
pub(super) use require;
