//! Loads a compiled model: on an Edge TPU if one can be had, and else its twin on the CPU.

use std::sync::Arc;

use runecoral_cpu::{interpreter, operator::Canceller};
use runecoral_edgetpu::{
    connection::{Connection, OpenRequest},
    device::DeviceInfo,
    error::DeviceError,
    operator,
};
use runecoral_model::schema::EDGETPU_OP;

use super::{Backend, Engine, Settings, failover::Failover, interpreted::Interpreted};
use crate::{error::Error, model::Model};

/// All that it takes to load a compiled model or its twin, now or after a failure.
#[derive(Clone)]
pub(super) struct Loader {
    pub model: Model,
    pub settings: Settings,
    pub canceller: Canceller,
}

/// A compiled model that is loaded on a device.
pub(super) struct Attached {
    pub interpreter: Interpreted,
    pub device: DeviceInfo,
}

impl Loader {
    pub fn open(self) -> Result<Box<dyn Engine>, Error> {
        if self.settings.backend.is_none() {
            // This warns of a twin that disagrees now, and not only once the device has failed.
            self.model.twin_checks();
        }
        if self.settings.backend == Some(Backend::Cpu) {
            return self.fall_back(DeviceError::NotWanted);
        }
        match self.attach() {
            Ok(attached) => Ok(Box::new(Failover::on_device(self, attached))),
            // The application is set up wrongly, and would never use its device.
            Err(error @ Error::Device(DeviceError::Isolation(_))) => Err(error),
            Err(Error::Device(cause)) if self.settings.backend.is_none() => self.fall_back(cause),
            Err(error) => Err(error),
        }
    }

    fn fall_back(self, cause: DeviceError) -> Result<Box<dyn Engine>, Error> {
        let twin = self.load_twin(&cause)?;
        if cause != DeviceError::NotWanted {
            log::warn!("falling back to the CPU: {cause}");
        }
        Ok(Box::new(Failover::on_twin(self, twin, cause)))
    }

    /// With `may_isolate`, a model with state may get a worker process that it did not ask for.
    pub fn connect(&self, may_isolate: bool) -> Result<Arc<Connection>, Error> {
        // libedgetpu trusts these bytes, and damage is no reason to blame the device.
        let nodes = self
            .model
            .file
            .def
            .graphs
            .iter()
            .flat_map(|graph| &graph.nodes);
        for node in nodes.filter(|node| &*node.operator == EDGETPU_OP) {
            runecoral_sys::edgetpu::check_program(&node.custom_options)
                .map_err(|error| Error::InvalidModel(error.to_string()))?;
        }
        let request = OpenRequest {
            stateful: may_isolate && self.model.file.has_state(),
            ..self.settings.device.request.clone()
        };
        Ok(Connection::open(&request)?)
    }

    pub fn attach(&self) -> Result<Attached, Error> {
        let connection = self.connect(true)?;
        let device = connection.device().clone();
        let registry = operator::on_device(
            &self.settings.interpreter.registry,
            connection,
            self.settings.interpreter.timeout,
        );
        let settings = interpreter::Settings {
            registry,
            ..self.settings.interpreter.clone()
        };
        let interpreter = Interpreted::new(
            &self.model,
            settings,
            Backend::EdgeTpu,
            self.canceller.clone(),
        )?;
        Ok(Attached {
            interpreter,
            device,
        })
    }

    /// The twin, which is needed because of `cause`.
    pub fn find_twin(&self, cause: &DeviceError) -> Result<Model, Error> {
        self.model.twin()?.ok_or_else(|| Error::NoTwin {
            cause: cause.clone(),
            expected: self.model.twin_path(),
        })
    }

    pub fn load_twin(&self, cause: &DeviceError) -> Result<Interpreted, Error> {
        Interpreted::new(
            &self.find_twin(cause)?,
            self.settings.interpreter.clone(),
            Backend::Cpu,
            self.canceller.clone(),
        )
    }
}
