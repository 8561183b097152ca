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
//! | Choose, share and check Edge TPUs | [`device`], [`doctor`] |
//! | Add operators and write models | [`ops`], [`ModelBuilder`] |
//! | Load models that you do not trust | [`Limits`] |

#[macro_use]
pub mod ops;

pub mod device;
pub mod doctor;
#[cfg(feature = "tasks")]
pub mod tasks;

mod backend;
mod bidirectional;
mod context;
mod cpu;
mod error;
mod limits;
mod model;
mod tensor;
mod text;

pub use backend::{AccelerationBackend, Backend, Delegate};
pub use bidirectional::Bidirectional;
pub use context::{ContextBuilder, InferenceContext};
pub use cpu::{Canceller, OperatorProfile};
pub use error::{Error, InferError, LoadError, OperatorFailure};
pub use half::{bf16, f16};
pub use limits::Limits;
pub use model::{GraphBuilder, Model, ModelBuilder, Signature, TensorId, TensorSpec};
pub use num_complex::Complex;
pub use runecoral_kernels::{Isa, IsaError, ThreadPool};
pub use runecoral_sys::ffi;
pub use tensor::{
    Bool, Distribution, Element, ElementType, Precision, Quantization, StringBuffer, Strings,
    Tensor, TensorDescriptor, TensorElement, TensorError, TensorInfo, TensorMut,
};

// The crates whose traits and types appear in this one's signatures.
pub use bytemuck;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use num_traits;

/// The media type of the models that [`InferenceContext::create_context`] takes.
pub fn mimetype() -> &'static str {
    "application/tflite-model"
}

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "tasks"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/ci.md")]
#[doc = include_str!("../docs/classify.md")]
#[doc = include_str!("../docs/detect.md")]
#[doc = include_str!("../docs/devices.md")]
#[doc = include_str!("../docs/fallback.md")]
#[doc = include_str!("../docs/limits.md")]
#[doc = include_str!("../docs/migrating.md")]
#[doc = include_str!("../docs/pose.md")]
#[doc = include_str!("../docs/segment.md")]
#[doc = include_str!("../docs/tasks.md")]
#[doc = include_str!("../docs/tensors.md")]
struct Manual;
