//! Why a graph cannot be read, prepared or run.

use std::{error::Error, fmt, sync::Arc};

use itertools::Itertools;

use crate::{
    tensor::{TensorError, TensorInfo},
    text::Printable,
};

/// Returns [`GraphError::Invalid`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($reason:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($reason)+));
        }
    }};
}

/// A [`GraphError::Invalid`] with a formatted reason.
#[macro_export]
macro_rules! invalid {
    ($($reason:tt)+) => { $crate::error::GraphError::Invalid(format!($($reason)+)) };
}

/// A [`GraphError::Unsupported`] that names a type or an option. Shapes are never a ground for it.
#[macro_export]
macro_rules! unsupported {
    ($($what:tt)+) => { $crate::error::GraphError::Unsupported(format!($($what)+)) };
}

/// Why a graph or one of its operators cannot go on. The interpreter adds the operator's name and
/// its inputs.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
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
    /// What the operator hands its work to has failed.
    #[doc(hidden)]
    #[error(transparent)]
    External(ExternalError),
    /// The caller cancelled the inference.
    #[error("cancelled")]
    Cancelled,
    /// The inference ran out of time.
    #[error("timed out")]
    TimedOut,
}

impl From<TensorError> for GraphError {
    fn from(error: TensorError) -> GraphError {
        GraphError::Invalid(error.to_string())
    }
}

/// An error of a layer above the interpreter, which passes through it unchanged.
#[derive(Debug, Clone, thiserror::Error)]
#[error(transparent)]
pub struct ExternalError(Arc<dyn Error + Send + Sync>);

impl ExternalError {
    /// Wraps `error`.
    pub fn new(error: impl Error + Send + Sync + 'static) -> ExternalError {
        ExternalError(Arc::new(error))
    }

    /// The error, if it is an `E`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl PartialEq for ExternalError {
    fn eq(&self, other: &ExternalError) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// An operator's error, with the place in the model where it arose.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct OperatorFailure {
    /// The operator's name, such as `CONV_2D`.
    pub operator: String,
    /// Its position in its subgraph.
    pub index: usize,
    /// The tensors that it reads.
    pub inputs: Vec<TensorInfo>,
    /// What it objects to.
    pub cause: GraphError,
}

impl GraphError {
    /// Adds the name, position and inputs of the operator that is to blame, if one is.
    #[doc(hidden)]
    pub fn in_operator(self, operator: &str, index: usize, inputs: Vec<TensorInfo>) -> GraphError {
        if matches!(self, Self::Cancelled | Self::TimedOut | Self::External(_)) {
            return self;
        }
        let failure = OperatorFailure {
            operator: operator.to_owned(),
            index,
            inputs,
            cause: self,
        };
        match failure.cause {
            Self::TooLarge(_) => Self::TooLarge(failure.to_string()),
            _ => Self::Inner(Box::new(failure)),
        }
    }
}

impl fmt::Display for OperatorFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let operator = Printable(&self.operator);
        write!(f, "{operator} (operator {}): {}", self.index, self.cause)?;
        if !self.inputs.is_empty() {
            let shown = self.inputs.iter().take(SHOWN).format("; ");
            let more = if self.inputs.len() > SHOWN {
                "; …"
            } else {
                ""
            };
            write!(f, " (its inputs are {shown}{more})")?;
        }
        Ok(())
    }
}

impl Error for OperatorFailure {}
