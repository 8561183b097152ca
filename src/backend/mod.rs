//! Chooses what runs a model.

pub(crate) mod background;
mod batching;
mod compiled;
mod engine;
pub(crate) mod event;
mod failover;
pub(crate) mod fallback;
mod interpreted;
mod loader;
pub(crate) mod retry;
mod tflite;

use std::{env, fmt, time::Duration};

pub(crate) use engine::Engine;
use runecoral_cpu::{interpreter, operator::Canceller};
use runecoral_edgetpu::{
    device::Selector,
    doctor,
    search::{OpenRequest, Search},
};
use runecoral_model::schema::EDGETPU_OP;
pub use tflite::Delegate;

use self::{interpreted::Interpreted, loader::Loader};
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
        let devices = Search::new(OpenRequest::default())
            .list()
            .unwrap_or_default();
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

impl Backend {
    /// The one that `RUNECORAL_BACKEND` names. `None` chooses for itself.
    pub(crate) fn from_environment() -> Result<Option<Backend>, Error> {
        let name = env::var_os("RUNECORAL_BACKEND").unwrap_or_default();
        match &*name.to_string_lossy() {
            "" | "auto" => Ok(None),
            "cpu" => Ok(Some(Backend::Cpu)),
            "edgetpu" => Ok(Some(Backend::EdgeTpu)),
            "tflite" => Ok(Some(Backend::TfLite)),
            other => Err(Error::BackendVariable(other.to_owned())),
        }
    }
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

/// What the CPU runs in place of an Edge TPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fallback {
    /// The uncompiled model, which rounds as TensorFlow Lite does.
    #[default]
    Twin,
    /// The compiled model's own Edge TPU program, which rounds as the chip does.
    Program,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Fallback::Twin => "twin",
            Fallback::Program => "program",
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
    /// Without a twin, it is the program either way.
    pub first_fallback: Fallback,
    pub observer: Observer,
    pub delegates: Vec<Delegate>,
    /// How long loading goes on looking for a device.
    pub wait: Duration,
    pub learns_timeout: bool,
}

impl DeviceSettings {
    /// Whether the application said which device it wants.
    fn is_named(&self) -> bool {
        self.request.selector != Selector::Any
    }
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
    let requires_device = settings.backend == Some(Backend::EdgeTpu);
    if !model.is_compiled() {
        if requires_device {
            return Err(Error::NotCompiled);
        }
        if settings.device.is_named() && settings.backend != Some(Backend::Cpu) {
            let selector = &settings.device.request.selector;
            log::warn!("not using the Edge TPU {selector}: {}", Error::NotCompiled);
        }
    }
    if settings.backend == Some(Backend::TfLite) {
        return tflite::open(&loader());
    }
    if model.is_compiled() && (requires_device || !is_replaced) {
        return Ok(Box::new(compiled::open(loader())?));
    }
    let settings = settings.interpreter.clone();
    let engine = Interpreted::new(model, settings, Backend::Cpu, canceller)?;
    Ok(Box::new(engine))
}
