//! The engine of a compiled model, which moves between a device and the CPU.

use std::{mem, time::Duration};

use itertools::Itertools;
use runecoral_cpu::interpreter::OperatorProfile;
use runecoral_edgetpu::{
    device::DeviceInfo, error::DeviceError, operator::OnDevice, search::Isolation,
};
use runecoral_model::{schema::EDGETPU_OP, tensor::TensorInfo};
use runecoral_sys::fork::{self, ProcessId};

use super::{
    Backend, Engine, Fallback,
    event::DeviceEvent,
    fallback::{Standby, warn_of_failure},
    loader::{Attached, Loader},
    retry::{Backoff, Retry, Schedule},
};
use crate::error::{Error, InferError};

pub(super) struct Failover {
    loader: Loader,
    /// Holds the tensors that the caller sees. With neither a device nor a fallback, it is the
    /// lost device's.
    active: Box<dyn Engine>,
    state: State,
    standby: Standby,
    retry: Option<Retry<Attached>>,
    backoff: Backoff,
    /// The process that made the last call.
    process: ProcessId,
}

enum State {
    OnDevice {
        device: DeviceInfo,
        operator: OnDevice,
    },
    OnCpu {
        cause: DeviceError,
        reason: String,
    },
    Down {
        cause: DeviceError,
        operator: OnDevice,
    },
}

impl State {
    fn on_device(operator: OnDevice) -> State {
        let device = operator.device();
        State::OnDevice { device, operator }
    }

    fn on_cpu(cause: DeviceError) -> State {
        let reason = cause.to_string();
        State::OnCpu { cause, reason }
    }
}

impl Failover {
    pub fn on_device(loader: Loader, attached: Attached, standby: Standby) -> Self {
        let state = State::on_device(attached.operator);
        Self {
            standby,
            ..Self::new(loader, attached.engine, state)
        }
    }

    pub fn on_cpu(
        loader: Loader,
        engine: Box<dyn Engine>,
        cause: DeviceError,
        retry: Option<Retry<Attached>>,
    ) -> Self {
        Self {
            retry,
            ..Self::new(loader, engine, State::on_cpu(cause))
        }
    }

    fn new(loader: Loader, active: Box<dyn Engine>, state: State) -> Self {
        Failover {
            loader,
            active,
            state,
            standby: Standby::Unprepared,
            retry: None,
            backoff: Backoff::default(),
            process: ProcessId::current(),
        }
    }

    /// Runs an inference on the device, and again on the CPU if the device fails it.
    fn infer<T>(
        &mut self,
        run: impl Fn(&mut dyn Engine) -> Result<T, InferError>,
    ) -> Result<T, InferError> {
        if !self.process.is_current() {
            self.recover_from_fork();
        }
        self.standby.poll();
        if let Some(outcome) = self.retry.as_ref().and_then(Retry::poll) {
            self.follow(outcome);
        }
        if let State::Down { cause, .. } = &self.state {
            return Err(cause.clone().into());
        }
        match run(&mut *self.active) {
            Err(InferError::Device(cause)) => {
                self.lose_device(&cause);
                match self.state {
                    State::OnCpu { .. } => run(&mut *self.active),
                    _ => Err(cause.into()),
                }
            }
            result => result,
        }
    }

    /// The device and the retrying thread stayed with the parent, so this process looks for a
    /// device of its own. With nothing else to answer, it waits for the first attempt.
    fn recover_from_fork(&mut self) {
        self.process = ProcessId::current();
        if let State::OnDevice { .. } = self.state {
            self.lose_device(&DeviceError::Forked);
        } else if self.retry.is_some() {
            self.start_retrying(Schedule::NowAndFor(Duration::ZERO));
        }
        if let State::Down { .. } = self.state
            && let Some(retry) = &self.retry
            && let Some(outcome) = retry.wait(Duration::MAX)
        {
            self.follow(outcome);
        }
    }

    /// Switches to the fallback if there is one.
    fn lose_device(&mut self, cause: &DeviceError) {
        let State::OnDevice { device, operator } = &self.state else {
            return;
        };
        let device = device.clone();
        let operator = operator.clone();
        let fallback = self.standby.take(&self.loader, cause);
        let fallback = fallback.inspect_err(warn_of_failure).ok();
        let fallback = fallback.and_then(|engine| self.prepare_to_take_over(engine));
        let fell_back = fallback.is_some();
        let mut state_was_reset = self.loader.model.file.has_state();
        if let Some(fallback) = fallback {
            self.active = fallback;
            self.state = State::on_cpu(cause.clone());
        } else if cause.ended_connection() {
            state_was_reset &= self.reset_unless_intact();
            self.state = State::Down {
                cause: cause.clone(),
                operator,
            };
        } else {
            // The device failed one call, and is still there for the next.
            return;
        }
        self.retry_after(cause);
        self.report(&DeviceEvent::Lost {
            device,
            cause: cause.clone(),
            fell_back,
            state_was_reset,
        });
    }

    /// A failed inference leaves the state as it was if the model's only compiled node has all of
    /// it. Other state may be partly advanced. Says whether it reset.
    fn reset_unless_intact(&mut self) -> bool {
        let model = &self.loader.model;
        let graph = model.file.main();
        let is_variable = |id: usize| graph.tensors[id].is_variable;
        let nodes = graph.nodes.iter();
        let mut with_state = nodes.filter(|node| node.present_inputs().any(is_variable));
        let is_intact = with_state.all(|node| &*node.operator == EDGETPU_OP)
            && model.operators().filter(|&name| name == EDGETPU_OP).count() == 1
            && !model.operators().contains("VAR_HANDLE");
        !is_intact && self.active.reset().is_ok()
    }

    fn retry_after(&mut self, cause: &DeviceError) {
        // It would refuse again, and each switch would cost the state that the CPU has built up.
        if matches!(cause, DeviceError::Refused(_)) && self.loader.model.file.has_state() {
            return;
        }
        // Only a worker may try a device that has failed, since libedgetpu can end its process.
        let isolation = &mut self.loader.settings.device.request.isolation;
        if *isolation == Isolation::Off && cause.ended_connection() {
            *isolation = Isolation::Preferred;
        }
        if isolation.uses_worker() {
            self.start_retrying(match cause {
                DeviceError::Forked => Schedule::NowAndFor(Duration::ZERO),
                _ => Schedule::After(self.backoff.first_delay()),
            });
        }
    }

    fn start_retrying(&mut self, schedule: Schedule) {
        let retry = self.loader.start_attaching(schedule);
        self.retry = retry.inspect_err(warn_of_last_attempt).ok();
    }

    /// Acts on an attempt to attach a device.
    fn follow(&mut self, outcome: Result<Attached, Error>) {
        match outcome {
            Ok(attached) => self.take_back_device(attached),
            Err(Error::Device(latest)) => match &mut self.state {
                State::OnCpu {
                    cause: DeviceError::StillOpening(_),
                    ..
                } => self.state = State::on_cpu(latest),
                State::Down {
                    cause: cause @ DeviceError::Forked,
                    ..
                } => *cause = latest,
                _ => {}
            },
            Err(error) => {
                warn_of_last_attempt(&error);
                self.retry = None;
            }
        }
    }

    fn take_back_device(&mut self, attached: Attached) {
        self.retry = None;
        self.backoff.note_return();
        let device = attached.operator.device();
        let mut state_was_reset = false;
        if let State::Down { operator, .. } = &self.state {
            operator.move_to(attached.operator);
            self.state = State::on_device(operator.clone());
        } else {
            let Some(engine) = self.prepare_to_take_over(attached.engine) else {
                return self.start_retrying(Schedule::After(self.backoff.first_delay()));
            };
            self.standby = Standby::Ready(mem::replace(&mut self.active, engine));
            self.state = State::on_device(attached.operator);
            state_was_reset = self.loader.model.file.has_state();
        }
        self.report(&DeviceEvent::Returned {
            device,
            state_was_reset,
        });
    }

    /// Gives `next` fresh state, and the shapes and values of the caller's inputs.
    fn prepare_to_take_over(&self, mut next: Box<dyn Engine>) -> Option<Box<dyn Engine>> {
        if let Err(error) = copy_inputs(&*self.active, &mut *next) {
            let backend = next.backend();
            fork::without_fork(|| log::warn!("the {backend} backend cannot take over: {error}"));
            return None;
        }
        Some(next)
    }

    fn report(&self, event: &DeviceEvent) {
        self.loader.settings.device.observer.report(event);
    }
}

fn copy_inputs(source: &dyn Engine, target: &mut dyn Engine) -> Result<(), InferError> {
    let inputs = (0..source.input_count()).filter_map(|index| source.input(index));
    let inputs = inputs.collect_vec();
    target.resize(&inputs.iter().map(|(info, _)| info.shape()).collect_vec())?;
    target.reset()?;
    for (index, (_, bytes)) in inputs.iter().enumerate() {
        target.set_input(index, bytes)?;
    }
    Ok(())
}

fn warn_of_last_attempt(error: &Error) {
    fork::without_fork(|| log::warn!("the Edge TPU will not be tried again: {error}"));
}

impl Engine for Failover {
    fn backend(&self) -> Backend {
        self.active.backend()
    }

    fn fallback(&self) -> Option<Fallback> {
        self.active.fallback()
    }

    fn fallback_reason(&self) -> Option<&str> {
        match &self.state {
            State::OnCpu { reason, .. } => Some(reason),
            _ => None,
        }
    }

    fn device(&self) -> Option<&DeviceInfo> {
        match &self.state {
            State::OnDevice { device, .. } => Some(device),
            _ => None,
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
        self.active.resize(shapes)
    }

    fn invoke(&mut self) -> Result<(), InferError> {
        self.infer(|engine| engine.invoke())
    }

    fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError> {
        self.infer(|engine| engine.profile())
    }

    fn reset(&mut self) -> Result<(), InferError> {
        self.active.reset()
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
