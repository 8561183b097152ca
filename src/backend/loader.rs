//! All that it takes to load a compiled model, now or after a failure.

use runecoral_cpu::{interpreter, operator::Canceller};
use runecoral_edgetpu::{
    device::Workload,
    error::DeviceError,
    operator::OnDevice,
    search::{OpenRequest, Search},
};
use runecoral_model::schema::EDGETPU_OP;

use super::{
    Backend, Engine, Fallback, Settings, batching,
    interpreted::Interpreted,
    retry::{Retry, Schedule},
};
use crate::{
    error::{Error, InferError},
    model::Model,
};

#[derive(Clone)]
pub(super) struct Loader {
    pub model: Model,
    pub settings: Settings,
    pub canceller: Canceller,
}

/// A compiled model that is loaded on a device.
pub(super) struct Attached {
    pub engine: Box<dyn Engine>,
    pub operator: OnDevice,
}

impl Loader {
    /// libedgetpu trusts these bytes, and damage is no reason to blame the device.
    pub fn check_programs(&self) -> Result<(), Error> {
        let graphs = &self.model.file.def.graphs;
        let nodes = graphs.iter().flat_map(|graph| &graph.nodes);
        for node in nodes.filter(|node| &*node.operator == EDGETPU_OP) {
            runecoral_sys::edgetpu::check_program(&node.custom_options)
                .map_err(|error| Error::InvalidModel(error.to_string()))?;
        }
        Ok(())
    }

    /// Tries to load the model on a device, in the background.
    pub fn start_attaching(&self, schedule: Schedule) -> Result<Retry<Attached>, Error> {
        let workload = if self.model.file.has_state() {
            Workload::Stateful
        } else {
            Workload::Stateless
        };
        let mut search = Search::new(OpenRequest {
            workload,
            ..self.settings.device.request.clone()
        });
        let loader = self.clone();
        Retry::start(schedule, move || loader.attach(&mut search))
    }

    fn attach(&self, search: &mut Search) -> Result<Attached, Error> {
        let settings = &self.settings.interpreter;
        let learns_timeout = self.settings.device.learns_timeout;
        let mut operator = OnDevice::new(search.open()?, settings.timeout);
        if learns_timeout {
            operator = operator.learning_timeout();
        }
        let settings = interpreter::Settings {
            registry: operator.added_to(&settings.registry),
            ..settings.clone()
        };
        let canceller = self.canceller.clone();
        let mut engine = Interpreted::new(&self.model, settings, Backend::EdgeTpu, canceller)?;
        // The device is timed before any frame depends on it.
        if learns_timeout
            && let Err(InferError::Device(cause)) = engine.invoke().and(engine.reset())
        {
            return Err(cause.into());
        }
        let engine = batching::around(engine, &self.model, self.settings.interpreter.limits);
        Ok(Attached { engine, operator })
    }

    /// The twin, if there is one that may answer.
    pub fn usable_twin(&self) -> Option<Model> {
        match self.settings.device.first_fallback {
            Fallback::Twin => self.model.twin().ok().flatten(),
            Fallback::Program => None,
        }
    }

    /// Why nothing can answer: the device is out because of `cause`, and the program because of
    /// `refusal`.
    pub fn no_fallback(&self, cause: &DeviceError, refusal: String) -> Error {
        let is_twin_wanted = self.settings.device.first_fallback == Fallback::Twin;
        match self.model.twin() {
            Err(Error::WrongTwin(reason)) if is_twin_wanted => Error::WrongTwin(format!(
                "{reason}. The model's own program cannot run on the CPU either: {refusal}"
            )),
            _ => Error::NoTwin {
                cause: cause.clone(),
                expected: self.model.twin_path(),
                refusal,
            },
        }
    }
}
