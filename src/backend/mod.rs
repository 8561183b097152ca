//! Chooses what runs a model.

mod compiled;
mod engine;
pub(crate) mod event;
mod failover;
mod interpreted;
pub(crate) mod retry;
mod tflite;

use std::fmt;

use compiled::Loader;
pub(crate) use engine::Engine;
use runecoral_cpu::{interpreter, operator::Canceller};
use runecoral_edgetpu::{connection::OpenRequest, doctor, libedgetpu};
use runecoral_model::schema::EDGETPU_OP;
pub use tflite::Delegate;

use self::interpreted::Interpreted;
use crate::{
    backend::event::Observer,
    error::Error,
    model::{Model, TwinSettings},
};

bitflags::bitflags! {
    /// The accelerators that [`create_context`](crate::InferenceContext::create_context) may use.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct AccelerationBackend: u32 {
        /// Only the CPU.
        const NONE = 0;
        /// A Coral Edge TPU.
        const EDGETPU = 1;
        /// TensorFlow Lite's GPU delegate.
        const GPU = 2;
    }
}

impl AccelerationBackend {
    /// The accelerators that can be used now: an Edge TPU that libedgetpu lists and this process
    /// may open, and a GPU delegate that loads together with TensorFlow Lite.
    pub fn currently_available() -> Self {
        let mut available = Self::NONE;
        let devices = libedgetpu::list().unwrap_or_default();
        available.set(
            Self::EDGETPU,
            devices
                .iter()
                .any(|device| doctor::check_before_open(device).is_ok()),
        );
        available.set(Self::GPU, runecoral_sys::tflite::has_gpu());
        available
    }
}

/// What runs a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// This crate's interpreter.
    Cpu,
    /// A Coral Edge TPU, with this crate's interpreter for the operators around it.
    EdgeTpu,
    /// The TensorFlow Lite C library.
    TfLite,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Backend::Cpu => "cpu",
            Backend::EdgeTpu => "edgetpu",
            Backend::TfLite => "tflite",
        })
    }
}

/// A builder's settings, checked and with their defaults filled in.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// `None` chooses for itself.
    pub backend: Option<Backend>,
    pub interpreter: interpreter::Settings,
    pub device: DeviceSettings,
}

/// The settings that concern accelerators.
#[derive(Debug, Clone, Default)]
pub(crate) struct DeviceSettings {
    pub request: OpenRequest,
    pub twin: TwinSettings,
    pub observer: Observer,
    pub delegates: Vec<Delegate>,
}

pub(crate) fn open(
    model: &Model,
    settings: &Settings,
    canceller: Canceller,
) -> Result<Box<dyn Engine>, Error> {
    // An application may put an operator of its own in the device's place.
    let registry = &settings.interpreter.registry;
    let is_replaced = registry.get(EDGETPU_OP).is_some() && !registry.is_builtin(EDGETPU_OP);
    let loader = || Loader {
        model: model.clone(),
        settings: settings.clone(),
        canceller: canceller.clone(),
    };
    match settings.backend {
        Some(Backend::TfLite) => tflite::open(&loader()),
        Some(Backend::EdgeTpu) if !model.is_compiled() => Err(Error::NotCompiled),
        backend if model.is_compiled() && (!is_replaced || backend == Some(Backend::EdgeTpu)) => {
            loader().open()
        }
        _ => Ok(Box::new(Interpreted::new(
            model,
            settings.interpreter.clone(),
            Backend::Cpu,
            canceller,
        )?)),
    }
}
