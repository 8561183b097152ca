//! What answers for a compiled model without a device.

use std::{
    mem,
    sync::mpsc::{self, Receiver},
};

use runecoral_cpu::interpreter::Settings;
use runecoral_edgetpu::error::DeviceError;
use runecoral_sys::fork::{self, ProcessLocal};

use super::{
    Backend, Engine, background, batching::Batching, interpreted::Interpreted, loader::Loader,
};
use crate::{error::Error, model::Model};

type Prepared = Result<Box<dyn Engine>, Error>;

/// A model with the compiled one's inputs and outputs, and the operators that run it on the CPU.
struct Fallback {
    model: Model,
    settings: Settings,
}

impl Fallback {
    /// Chooses the fallback, which is needed because of `cause`. This is quick, and `prepare` need
    /// not be.
    fn find(loader: &Loader, cause: &DeviceError) -> Result<Fallback, Error> {
        if loader.settings.backend == Some(Backend::EdgeTpu) {
            return Err(cause.clone().into());
        }
        Ok(Fallback {
            model: loader.find_twin(cause)?,
            settings: loader.settings.interpreter.clone(),
        })
    }

    fn prepare(self, loader: &Loader) -> Prepared {
        let limits = self.settings.limits;
        let canceller = loader.canceller.clone();
        let engine = Interpreted::new(&self.model, self.settings, Backend::Cpu, canceller)?;
        if self.model.file.has_state() {
            return Ok(Box::new(engine));
        }
        Ok(Box::new(Batching::new(engine, limits)))
    }
}

/// The fallback while it is not in use.
#[derive(Default)]
pub(super) enum Standby {
    /// It will be looked for when it is needed.
    #[default]
    Unprepared,
    Preparing(ProcessLocal<Receiver<Prepared>>),
    Ready(Box<dyn Engine>),
}

impl Standby {
    /// Prepares the fallback in the background, if there is one, so that a switch is quick.
    pub fn prepare(loader: &Loader) -> Standby {
        let Ok(fallback) = Fallback::find(loader, &DeviceError::NotWanted) else {
            return Standby::Unprepared;
        };
        let loader = loader.clone();
        let (send, prepared) = mpsc::channel();
        let work = move || _ = send.send(fallback.prepare(&loader));
        match background::spawn("runecoral-load", work) {
            Ok(_) => Standby::Preparing(ProcessLocal::new(prepared)),
            Err(_) => Standby::Unprepared,
        }
    }

    /// Collects what the background has made by now, and warns if that is a failure.
    pub fn poll(&mut self) {
        if let Standby::Preparing(prepared) = self
            && let Some(Ok(outcome)) = prepared.get().map(Receiver::try_recv)
        {
            *self = outcome
                .inspect_err(warn_of_failure)
                .map_or(Standby::Unprepared, Standby::Ready);
        }
    }

    /// The fallback, as soon as it can be had.
    pub fn take(&mut self, loader: &Loader, cause: &DeviceError) -> Prepared {
        let prepared = match mem::take(self) {
            Standby::Unprepared => None,
            Standby::Preparing(prepared) => prepared.get().and_then(|ready| ready.recv().ok()),
            Standby::Ready(engine) => Some(Ok(engine)),
        };
        prepared.unwrap_or_else(|| Fallback::find(loader, cause)?.prepare(loader))
    }
}

/// Says nothing if the model has no fallback, or has been warned about already.
pub(super) fn warn_of_failure(error: &Error) {
    if !matches!(
        error,
        Error::NoTwin { .. } | Error::WrongTwin(_) | Error::Device(_)
    ) {
        fork::without_fork(|| log::warn!("there is nothing to fall back on: {error}"));
    }
}
