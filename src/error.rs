//! What can go wrong when loading and running a model.

use std::{
    ffi::NulError,
    io,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use runecoral_cpu::error::OpError;
use runecoral_edgetpu::{emulator::Refusal, error::DeviceError};
use runecoral_kernels::IsaError;
use runecoral_model::{
    error::OperatorFailure,
    schema::ETHOS_U_OP,
    tensor::{TensorError, TensorInfo},
    text::Printable,
};
use runecoral_sys::ffi;

/// Why a model could not be read, written or loaded.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The media type holds a zero byte.
    #[error("Invalid string")]
    InvalidString(#[from] NulError),
    /// All that [`create_context`](crate::InferenceContext::create_context) says of a failure; it
    /// logs the detail.
    #[error("Unable to load the model")]
    Load(#[from] LoadError),
    /// A file could not be read or written.
    #[error("{}: {message}", Printable(&path.to_string_lossy()))]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The kind of failure.
        kind: io::ErrorKind,
        /// The operating system's explanation.
        message: String,
    },
    /// The bytes are not a model, or a damaged one.
    #[error("not a valid TensorFlow Lite model: {0}")]
    InvalidModel(String),
    /// The model asks for more than the [`Limits`](crate::Limits) allow, or than the machine has.
    #[error("the model is too large: {0}")]
    TooLarge(String),
    /// The registry lacks these operators.
    #[error("{}", unsupported(.0))]
    UnsupportedOperators(Vec<String>),
    /// An operator refused its tensors or options.
    #[error(transparent)]
    Operator(Box<OperatorFailure>),
    /// The chosen instruction set cannot be used.
    #[error(transparent)]
    Isa(#[from] IsaError),
    /// The instruction set that the variable `RUNECORAL_ISA` names cannot be used.
    #[error("cannot follow RUNECORAL_ISA: {0}")]
    IsaVariable(IsaError),
    /// The variable `RUNECORAL_BACKEND` holds this, which names no backend.
    #[error("cannot follow RUNECORAL_BACKEND: {0:?} is none of auto, cpu, edgetpu and tflite")]
    BackendVariable(String),
    /// The threads could not be started.
    #[error("cannot start threads: {0}")]
    Threads(String),
    /// The Edge TPU that was required cannot be used.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The model is compiled for an Edge TPU, none can be used, the CPU cannot run its program, and
    /// it has no twin.
    #[error(
        "the model is compiled for an Edge TPU, but {cause}, and its program cannot run on the \
         CPU: {refusal}. Its twin, the uncompiled model, would do: put it {}, or join the two with \
         `runecoral pack`",
        twin_place(expected.as_deref())
    )]
    #[non_exhaustive]
    NoTwin {
        /// Why no Edge TPU can be used.
        cause: DeviceError,
        /// The file in which the twin was looked for.
        expected: Option<PathBuf>,
        /// What is not understood in the program.
        refusal: String,
    },
    /// The twin is damaged, or its inputs, outputs or weights disagree with the compiled model's.
    #[error("the twin cannot stand in for the compiled model: {0}")]
    WrongTwin(String),
    /// The models of a [`Pipeline`](crate::device::Pipeline) are in the wrong order, or of
    /// different networks.
    #[error("the segments do not fit together: {0}")]
    WrongSegments(String),
    /// A model does not have the one input and the output that
    /// [`Bidirectional`](crate::Bidirectional) needs.
    #[error("the model does not turn [batch, steps, ...] into [batch, steps, features]: {0}")]
    NotASequenceModel(String),
    /// The model cannot be loaded for [gradients](crate::gradients).
    #[error("the model cannot give gradients: {0}")]
    NotDifferentiable(String),
    /// A [`Pool`](crate::device::Pool) was given a model with state, of which each device would
    /// hold a part.
    #[error("a model with state cannot be spread over a pool")]
    HasState,
    /// This needs a model that the Edge TPU compiler made.
    #[error(
        "the model is not compiled for the Edge TPU: edgetpu_compiler makes NAME_edgetpu.tflite \
         from it"
    )]
    NotCompiled,
    /// The TensorFlow Lite library or one of its delegates is missing, or refused the model.
    #[error("{0}")]
    TfLite(String),
}

impl Error {
    pub(crate) fn io(path: &Path, error: &io::Error) -> Error {
        Error::Io {
            path: path.to_owned(),
            kind: error.kind(),
            message: error.to_string(),
        }
    }
}

fn twin_place(expected: Option<&Path>) -> String {
    match expected {
        Some(path) => format!("at {}", Printable(&path.to_string_lossy())),
        None => "beside it as NAME.tflite for NAME_edgetpu.tflite".to_owned(),
    }
}

fn unsupported(names: &[String]) -> String {
    let list = names.iter().map(|name| Printable(name)).join(", ");
    let advice = if names.iter().any(|name| name.starts_with("Flex")) {
        ". Flex operators need TensorFlow itself: convert the model without SELECT_TF_OPS"
    } else if names.iter().any(|name| name == ETHOS_U_OP) {
        ". Vela compiled it for Arm's Ethos-U, which is not an Edge TPU: use the model from before \
         Vela"
    } else {
        ""
    };
    format!("the model uses unsupported operators: {list}{advice}")
}

/// The C runtime's codes for a failed load.
#[derive(Debug, Copy, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// The media type is not [`mimetype`](crate::mimetype).
    #[error("Incorrect mimetype")]
    IncorrectMimeType,
    /// The model could not be loaded.
    #[error("Internal error")]
    InternalError,
    /// A code that this crate does not know.
    #[error("Unknown error {return_code}")]
    Other {
        /// The code.
        return_code: ffi::RuneCoralLoadResult,
    },
}

/// Why a call on a context failed. The context stays usable.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum InferError {
    /// The TensorFlow Lite library failed.
    #[error("The TensorFlow Lite interpreter encountered an error")]
    InterpreterError,
    /// A delegate of the TensorFlow Lite library failed.
    #[error("A delegate returned an error")]
    DelegateError,
    /// The TensorFlow Lite library and its delegate do not fit together.
    #[error("Invalid model graph or incompatibility between runtime and delegates")]
    ApplicationError,
    /// A code of the C runtime that this crate does not know.
    #[error("Unknown inference error {return_code}")]
    Other {
        /// The code.
        return_code: ffi::RuneCoralInferenceResult,
    },
    /// Too few or too many tensors were passed.
    #[error(
        "wrong number of {role}s: the model has {}, but {given} were given",
        list(expected)
    )]
    #[non_exhaustive]
    WrongCount {
        /// `"input"` or `"output"`.
        role: &'static str,
        /// The model's tensors.
        expected: Vec<TensorInfo>,
        /// How many were passed.
        given: usize,
    },
    /// A tensor has the wrong element type, shape or buffer length.
    #[error("{role} {index} should be {expected}, but {given} was given: {cause}")]
    #[non_exhaustive]
    WrongTensor {
        /// `"input"` or `"output"`.
        role: &'static str,
        /// Its position.
        index: usize,
        /// The model's tensor.
        expected: Box<TensorInfo>,
        /// The type and shape that were passed, such as `f32[1,2]`.
        given: String,
        /// What differs.
        cause: TensorError,
    },
    /// The model has no input, output or signature with this name or position.
    #[error("the model has no {role} {wanted}; it has {known}")]
    #[non_exhaustive]
    NotFound {
        /// `"input"`, `"output"` or `"signature"`.
        role: &'static str,
        /// The name or position asked for.
        wanted: String,
        /// The ones that exist.
        known: String,
    },
    /// An operator refused a value or a shape.
    #[error(transparent)]
    Operator(Box<OperatorFailure>),
    /// The Edge TPU failed, and the CPU cannot answer in its place.
    #[error(transparent)]
    Device(#[from] DeviceError),
    /// The model or the backend cannot do what was asked.
    #[error("{0}")]
    Refused(String),
    /// The inference asks for more than the [`Limits`](crate::Limits) allow, or than the machine
    /// has.
    #[error("the inference is too large: {0}")]
    TooLarge(String),
    /// The inference was stopped through a [`Canceller`](crate::Canceller).
    #[error("the inference was cancelled")]
    Cancelled,
    /// The inference took longer than the context's timeout.
    #[error("the inference did not finish within its timeout")]
    TimedOut,
}

fn list(tensors: &[TensorInfo]) -> String {
    format!("{} ({})", tensors.len(), tensors.iter().join("; "))
}

impl From<OpError> for Error {
    fn from(error: OpError) -> Error {
        if let Some(cause) = device_error(&error) {
            return Error::Device(cause);
        }
        if let OpError::External(external) = &error
            && let Some(Refusal(refusal)) = external.downcast_ref()
        {
            return Error::NoTwin {
                cause: DeviceError::NotWanted,
                expected: None,
                refusal: refusal.clone(),
            };
        }
        match error {
            OpError::Inner(failure) => Error::Operator(failure),
            OpError::TooLarge(reason) => Error::TooLarge(reason),
            other => Error::InvalidModel(other.to_string()),
        }
    }
}

impl From<OpError> for InferError {
    fn from(error: OpError) -> InferError {
        if let Some(cause) = device_error(&error) {
            return InferError::Device(cause);
        }
        match error {
            OpError::Inner(failure) => InferError::Operator(failure),
            OpError::TooLarge(reason) => InferError::TooLarge(reason),
            OpError::Cancelled => InferError::Cancelled,
            OpError::TimedOut => InferError::TimedOut,
            other => InferError::Refused(other.to_string()),
        }
    }
}

fn device_error(error: &OpError) -> Option<DeviceError> {
    let OpError::External(external) = error else {
        return None;
    };
    external.downcast_ref().cloned()
}
