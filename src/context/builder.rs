//! The settings of a new context.

use std::{path::Path, time::Duration};

use runecoral_cpu::{interpreter, isa::default_cpu, operator::Registry};
use runecoral_kernels::{Cpu, Isa, ThreadPool};
use runecoral_model::limits::Limits;

use super::InferenceContext;
use crate::{
    backend::{Backend, DeviceSettings, Settings},
    error::Error,
    model::Model,
};

/// Makes [`InferenceContext`]s. Its errors say what went wrong.
///
/// ```no_run
/// let context = runecoral::InferenceContext::builder().threads(2).load_file("model_edgetpu.tflite")?;
/// println!("running on the {}", context.backend());
/// # Ok::<(), runecoral::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ContextBuilder {
    registry: Registry,
    backend: BackendChoice,
    isa: Option<Isa>,
    threads: Threads,
    limits: Limits,
    timeout: Option<Duration>,
    pub(crate) device: DeviceSettings,
}

#[derive(Debug, Clone, Copy)]
enum BackendChoice {
    FromEnvironment,
    Automatic,
    Required(Backend),
}

#[derive(Debug, Clone)]
enum Threads {
    Own(usize),
    Shared(ThreadPool),
}

impl ContextBuilder {
    /// A builder whose contexts know the operators of `registry`, in place of
    /// [`Registry::builtin`].
    pub fn with_registry(registry: Registry) -> ContextBuilder {
        ContextBuilder {
            registry,
            backend: BackendChoice::FromEnvironment,
            isa: None,
            threads: Threads::Own(1),
            limits: Limits::default(),
            timeout: None,
            device: DeviceSettings::default(),
        }
    }

    /// Requires `backend`. The default is the one that `RUNECORAL_BACKEND` names, or else
    /// [automatic](Self::automatic_backend).
    pub fn backend(self, backend: Backend) -> Self {
        Self {
            backend: BackendChoice::Required(backend),
            ..self
        }
    }

    /// Runs a compiled model on an Edge TPU if it can, and all else on the CPU, whatever
    /// `RUNECORAL_BACKEND` says.
    pub fn automatic_backend(self) -> Self {
        Self {
            backend: BackendChoice::Automatic,
            ..self
        }
    }

    /// For a part of a model that only the CPU can run.
    #[cfg(feature = "tasks")]
    pub(crate) fn on_cpu(&self) -> Self {
        Self {
            device: DeviceSettings::default(),
            ..self.clone().backend(Backend::Cpu)
        }
    }

    /// `None` chooses for itself.
    pub(crate) fn chosen_backend(&self) -> Result<Option<Backend>, Error> {
        match self.backend {
            BackendChoice::FromEnvironment => Backend::from_environment(),
            BackendChoice::Automatic => Ok(None),
            BackendChoice::Required(backend) => Ok(Some(backend)),
        }
    }

    /// Uses the kernels for `isa`. The default is the one that `RUNECORAL_ISA` names, or else the
    /// fastest.
    pub fn isa(self, isa: Isa) -> Self {
        Self {
            isa: Some(isa),
            ..self
        }
    }

    /// Gives each context `count` threads, the caller's included. The default is 1.
    pub fn threads(self, count: usize) -> Self {
        Self {
            threads: Threads::Own(count),
            ..self
        }
    }

    /// Uses a pool that other contexts may share.
    pub fn thread_pool(self, pool: ThreadPool) -> Self {
        Self {
            threads: Threads::Shared(pool),
            ..self
        }
    }

    /// Bounds what a model may use. The limits on the file itself apply as it is read, so read a
    /// model for [`load`](Self::load) with [`Model::from_file_within`].
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Fails an inference that takes longer than `timeout` on the CPU. An [isolated](Self::isolate)
    /// Edge TPU has as long for each item of a batch, the wait for other contexts included, and
    /// then the CPU answers if it can. Other devices and TensorFlow Lite are never interrupted.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..self
        }
    }

    /// Reads the [`Model`] at `path` and [loads](Self::load) it.
    pub fn load_file(&self, path: impl AsRef<Path>) -> Result<InferenceContext, Error> {
        self.load(&Model::from_file_within(path, self.limits)?)
    }

    /// Reads a copy of the [`Model`] in `bytes` and [loads](Self::load) it.
    pub fn load_bytes(&self, bytes: &[u8]) -> Result<InferenceContext, Error> {
        self.load(&Model::from_bytes_within(bytes, self.limits)?)
    }

    /// Loads a model that has been read. Contexts of one [`Model`] share its packed weights.
    ///
    /// # Errors
    ///
    /// - [`Error::UnsupportedOperators`], [`Error::Operator`], [`Error::InvalidModel`] or
    ///   [`Error::TooLarge`] if the model cannot run.
    /// - [`Error::NoTwin`] or [`Error::WrongTwin`] if a compiled model has nothing to fall back on.
    /// - [`Error::Device`], [`Error::NotCompiled`], [`Error::TfLite`], [`Error::Isa`],
    ///   [`Error::IsaVariable`], [`Error::BackendVariable`] or [`Error::Threads`] if a setting
    ///   cannot be followed.
    pub fn load(&self, model: &Model) -> Result<InferenceContext, Error> {
        let settings = Settings {
            backend: self.chosen_backend()?,
            interpreter: self.interpreter_settings()?,
            device: self.device.clone(),
        };
        let model = self.resolve_twin(model);
        model.check_given_twin()?;
        InferenceContext::open(model, settings)
    }

    pub(crate) fn interpreter_settings(&self) -> Result<interpreter::Settings, Error> {
        let threads = match &self.threads {
            Threads::Own(count) => {
                ThreadPool::new(*count).map_err(|error| Error::Threads(error.to_string()))?
            }
            Threads::Shared(pool) => pool.clone(),
        };
        Ok(interpreter::Settings {
            registry: self.registry.clone(),
            cpu: self.cpu()?,
            threads,
            limits: self.limits,
            timeout: self.timeout,
        })
    }

    fn cpu(&self) -> Result<Cpu, Error> {
        match self.isa {
            Some(isa) => Ok(Cpu::new(isa)?),
            None => default_cpu().map_err(Error::IsaVariable),
        }
    }
}
