//! The engine of a compiled model, which moves between a device and the twin.

use itertools::Itertools;
use runecoral_cpu::interpreter::OperatorProfile;
use runecoral_edgetpu::{device::DeviceInfo, error::DeviceError};
use runecoral_model::tensor::TensorInfo;

use super::{
    Backend, Engine,
    compiled::{Attached, Loader},
    event::DeviceEvent,
    interpreted::Interpreted,
    retry::{Backoff, Retry},
};
use crate::error::{Error, InferError};

pub(super) struct Failover {
    loader: Loader,
    /// Holds the tensors that the caller sees. With neither a device nor a twin, it is the lost
    /// device's.
    active: Interpreted,
    state: State,
    /// The twin, if it is loaded while the device works.
    standby: Option<Interpreted>,
    retry: Option<Retry<Attached>>,
    backoff: Backoff,
}

enum State {
    OnDevice(DeviceInfo),
    OnTwin { reason: String },
    Down(DeviceError),
}

impl Failover {
    pub fn on_device(
        loader: Loader,
        Attached {
            interpreter,
            device,
        }: Attached,
    ) -> Self {
        let mut failover = Self::new(loader, interpreter, State::OnDevice(device));
        // Loading the twin now makes a switch quick, and shows a bad one before it is needed.
        if failover.loader.settings.device.request.isolate {
            failover.standby = failover.load_twin();
        }
        failover
    }

    pub fn on_twin(loader: Loader, twin: Interpreted, cause: DeviceError) -> Self {
        let mut failover = Self::new(
            loader,
            twin,
            State::OnTwin {
                reason: cause.to_string(),
            },
        );
        failover.retry_after(&cause);
        failover
    }

    fn new(loader: Loader, active: Interpreted, state: State) -> Self {
        Failover {
            loader,
            active,
            state,
            standby: None,
            retry: None,
            backoff: Backoff::default(),
        }
    }

    fn load_twin(&self) -> Option<Interpreted> {
        if self.loader.settings.backend == Some(Backend::EdgeTpu) {
            return None;
        }
        let twin = self.loader.load_twin(&DeviceError::NotWanted);
        twin.inspect_err(|error| match error {
            Error::NoTwin { .. } | Error::WrongTwin(_) => {}
            other => log::warn!("there is nothing to fall back on: {other}"),
        })
        .ok()
    }

    /// Only a worker process may try a device that has failed, since libedgetpu can take its
    /// process down.
    fn retry_after(&mut self, cause: &DeviceError) {
        let mut loader = self.loader.clone();
        let request = &mut loader.settings.device.request;
        request.isolate |= cause.ended_worker();
        if request.isolate && *cause != DeviceError::NotWanted {
            self.retry = Some(Retry::start(&self.backoff, move || loader.attach()));
        }
    }

    /// Makes a call on the device, and again on the twin if the device fails it.
    fn call<T>(
        &mut self,
        call: impl Fn(&mut Interpreted) -> Result<T, InferError>,
    ) -> Result<T, InferError> {
        self.take_back_device();
        if let State::Down(cause) = &self.state {
            return Err(cause.clone().into());
        }
        match call(&mut self.active) {
            Err(InferError::Device(cause)) => {
                self.lose_device(cause)?;
                call(&mut self.active)
            }
            result => result,
        }
    }

    /// Succeeds if the twin has taken over.
    fn lose_device(&mut self, cause: DeviceError) -> Result<(), InferError> {
        let State::OnDevice(device) = &self.state else {
            return Err(cause.into());
        };
        let device = device.clone();
        let twin = self.standby.take().or_else(|| self.load_twin());
        let twin = twin.and_then(|twin| self.prepare_to_take_over(twin, "the twin"));
        let fell_back = twin.is_some();
        match twin {
            Some(twin) => {
                (self.active, self.state) = (
                    twin,
                    State::OnTwin {
                        reason: cause.to_string(),
                    },
                )
            }
            None if cause.ended_worker() => self.state = State::Down(cause.clone()),
            // libedgetpu refused one call and is still there for the next.
            None => return Err(cause.into()),
        }
        self.retry_after(&cause);
        let state_was_reset = self.loader.model.file.has_state();
        self.report(&DeviceEvent::Lost {
            device,
            cause: cause.clone(),
            fell_back,
            state_was_reset,
        });
        if fell_back { Ok(()) } else { Err(cause.into()) }
    }

    fn take_back_device(&mut self) {
        let Some(attached) = self
            .retry
            .as_ref()
            .and_then(|retry| retry.poll(&mut self.backoff))
        else {
            return;
        };
        self.retry = None;
        let Attached {
            interpreter,
            device,
        } = attached;
        let Some(interpreter) = self.prepare_to_take_over(interpreter, "the Edge TPU") else {
            return self.retry_after(&DeviceError::Lost(String::new()));
        };
        let previous = std::mem::replace(&mut self.active, interpreter);
        if let State::OnTwin { .. } =
            std::mem::replace(&mut self.state, State::OnDevice(device.clone()))
        {
            self.standby = Some(previous);
        }
        self.report(&DeviceEvent::Returned {
            device,
            state_was_reset: self.loader.model.file.has_state(),
        });
    }

    /// Gives `next` fresh state, and the shapes and values of the caller's inputs.
    fn prepare_to_take_over(&self, mut next: Interpreted, name: &str) -> Option<Interpreted> {
        let inputs = (0..self.active.input_count())
            .filter_map(|index| self.active.input(index))
            .collect_vec();
        let prepared = next
            .resize(&inputs.iter().map(|(info, _)| info.shape()).collect_vec())
            .and_then(|()| next.reset())
            .and_then(|()| {
                inputs
                    .iter()
                    .enumerate()
                    .try_for_each(|(index, (_, bytes))| next.set_input(index, bytes))
            });
        prepared
            .inspect_err(|error| log::warn!("{name} cannot take over: {error}"))
            .ok()
            .map(|()| next)
    }

    fn report(&self, event: &DeviceEvent) {
        self.loader.settings.device.observer.report(event);
    }
}

impl Engine for Failover {
    fn backend(&self) -> Backend {
        self.active.backend()
    }

    fn fallback_reason(&self) -> Option<&str> {
        if let State::OnTwin { reason } = &self.state {
            Some(reason)
        } else {
            None
        }
    }

    fn device(&self) -> Option<&DeviceInfo> {
        if let State::OnDevice(device) = &self.state {
            Some(device)
        } else {
            None
        }
    }

    fn input_count(&self) -> usize {
        self.active.input_count()
    }

    fn output_count(&self) -> usize {
        self.active.output_count()
    }

    fn input(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        self.active.input(index)
    }

    fn output(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        self.active.output(index)
    }

    fn output_is_dynamic(&self, index: usize) -> bool {
        self.active.output_is_dynamic(index)
    }

    fn input_mut(&mut self, index: usize) -> Option<(&TensorInfo, &mut [u8])> {
        self.active.input_mut(index)
    }

    fn set_input(&mut self, index: usize, bytes: &[u8]) -> Result<(), InferError> {
        self.active.set_input(index, bytes)
    }

    fn resize(&mut self, shapes: &[&[usize]]) -> Result<(), InferError> {
        self.call(|engine| engine.resize(shapes))
    }

    fn invoke(&mut self) -> Result<(), InferError> {
        self.call(Interpreted::invoke)
    }

    fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError> {
        self.call(Interpreted::profile)
    }

    fn reset(&mut self) -> Result<(), InferError> {
        match self.state {
            // The state went with the device.
            State::Down(_) => Ok(()),
            _ => self.call(Interpreted::reset),
        }
    }

    fn select_graph(&mut self, graph: usize) -> Result<(), InferError> {
        match graph {
            0 => Ok(()),
            _ => Err(InferError::Refused(
                "a model compiled for the Edge TPU runs only its main graph".into(),
            )),
        }
    }
}
