//! What answers for a compiled model without a device.

use std::{
    mem,
    sync::mpsc::{self, Receiver},
};

use runecoral_edgetpu::{emulator, error::DeviceError};
use runecoral_sys::fork::{self, ProcessLocal};

use super::{
    Backend, Engine, Fallback, background, batching, interpreted::Interpreted, loader::Loader,
};
use crate::{error::Error, model::Model};

type Prepared = Result<Box<dyn Engine>, Error>;

/// Prepares the twin, or else the model's own program. It is needed because of `cause`.
fn prepare(loader: &Loader, cause: &DeviceError) -> Prepared {
    if loader.settings.backend == Some(Backend::EdgeTpu) {
        return Err(cause.clone().into());
    }
    let Some(twin) = loader.usable_twin() else {
        return prepare_program(loader, cause);
    };
    let failure = match load(loader, &twin, Fallback::Twin) {
        Err(failure) if loader.settings.device.twin.given.is_none() => failure,
        outcome => return outcome,
    };
    // Its weights agree, but that says nothing of its operators.
    let Ok(program) = prepare_program(loader, cause) else {
        return Err(failure);
    };
    fork::without_fork(|| log::warn!("the twin cannot run, and is set aside: {failure}"));
    Ok(program)
}

fn prepare_program(loader: &Loader, cause: &DeviceError) -> Prepared {
    match load(loader, &loader.model, Fallback::Program) {
        Err(Error::NoTwin { refusal, .. }) => Err(loader.no_fallback(cause, refusal)),
        outcome => outcome,
    }
}

fn load(loader: &Loader, model: &Model, fallback: Fallback) -> Prepared {
    let mut settings = loader.settings.interpreter.clone();
    if fallback == Fallback::Program {
        settings.registry = emulator::on_cpu(&settings.registry);
    }
    let limits = settings.limits;
    let engine = Interpreted::new(model, settings, Backend::Cpu, loader.canceller.clone())?;
    Ok(batching::around(
        engine.standing_in_as(fallback),
        model,
        limits,
    ))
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
        if loader.settings.backend == Some(Backend::EdgeTpu) {
            return Standby::Unprepared;
        }
        let loader = loader.clone();
        let (send, prepared) = mpsc::channel();
        let work = move || _ = send.send(prepare(&loader, &DeviceError::NotWanted));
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
        match prepared {
            Some(Err(Error::NoTwin { refusal, .. })) if loader.usable_twin().is_none() => {
                Err(loader.no_fallback(cause, refusal))
            }
            // A twin may have been put beside the model since.
            None | Some(Err(Error::NoTwin { .. })) => prepare(loader, cause),
            Some(prepared) => prepared,
        }
    }
}

/// Says nothing if the model has no fallback, or has been warned about already.
pub(crate) fn warn_of_failure(error: &Error) {
    if !matches!(
        error,
        Error::NoTwin { .. } | Error::WrongTwin(_) | Error::Device(_)
    ) {
        fork::without_fork(|| log::warn!("there is nothing to fall back on: {error}"));
    }
}
