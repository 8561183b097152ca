//! Run TensorFlow Lite models on a Coral Edge TPU or on the CPU.
//!
//! ```no_run
//! use runecoral::{InferenceContext, Tensor};
//!
//! let mut context = InferenceContext::builder().load_file("model_edgetpu.tflite")?;
//! let pixels = vec![0u8; 224 * 224 * 3];
//! context.run(&[Tensor::from_slice(&pixels, &[1, 224, 224, 3])])?;
//! println!("{:?}, from the {}", context.output(0)?.as_slice::<u8>()?, context.backend());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! | --- | --- |
//! | Load and run a model | [`ContextBuilder`], [`InferenceContext`] |
//! | Pass and read values | [`Tensor`], [`TensorMut`], [`StringBuffer`], [`Quantization`] |
//! | Look at a model without running it | [`Model`], [`TensorInfo`] |
//! | Classify, detect, segment or find poses in photos | `tasks`, with the default feature of that name |
//! | Teach a classifier new classes | `training`, with the same feature |
//! | Choose, share and check Edge TPUs | [`device`], [`doctor`] |
//! | Find gradients, and change weights | [`gradients`] |
//! | Add operators and write models | [`ops`], [`ModelBuilder`] |
//! | Load models that you do not trust | [`Limits`] |
//! | Write a binding that follows TensorFlow Lite's API | [`interpreter`] |

#![forbid(unsafe_code)]

pub mod device;
pub mod doctor;
pub mod gradients;
pub mod interpreter;
pub mod ops;
#[cfg(feature = "tasks")]
pub mod tasks;
#[cfg(feature = "tasks")]
pub mod training;

mod backend;
mod bidirectional;
mod context;
mod error;
mod model;
#[cfg(feature = "tasks")]
mod network;

pub use backend::{AccelerationBackend, Backend, Delegate, Fallback};
pub use bidirectional::{Bidirectional, BidirectionalGradients, BidirectionalRecording};
// The crates whose traits and types appear in this one's signatures.
pub use bytemuck;
pub use context::{ContextBuilder, InferenceContext, mimetype};
pub use error::{Error, InferError, LoadError};
pub use half::{bf16, f16};
pub use model::{Model, ModelBuilder, TwinCheck, TwinSource};
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use num_complex::Complex;
pub use num_traits;
pub use runecoral_cpu::{interpreter::OperatorProfile, operator::Canceller};
pub use runecoral_edgetpu::twin::Verdict;
pub use runecoral_kernels::{Isa, IsaError, ThreadPool};
pub use runecoral_model::{
    build::{GraphBuilder, TensorId, TensorSpec},
    error::OperatorFailure,
    limits::Limits,
    signature::Signature,
    tensor::{
        Bool, Distribution, Element, ElementType, Precision, Quantization, StringBuffer, Strings,
        Tensor, TensorDescriptor, TensorElement, TensorError, TensorInfo, TensorMut,
    },
};
pub use runecoral_sys::ffi;

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "tasks"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/devices.md")]
#[doc = include_str!("../docs/fallback.md")]
#[doc = include_str!("../docs/gradients.md")]
#[doc = include_str!("../docs/limits.md")]
#[doc = include_str!("../docs/migrating.md")]
#[doc = include_str!("../docs/retraining.md")]
#[doc = include_str!("../docs/tasks.md")]
#[doc = include_str!("../docs/tensors.md")]
struct Manual;
