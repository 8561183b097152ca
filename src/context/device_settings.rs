//! The builder's settings for accelerators.

use std::time::Duration;

use runecoral_edgetpu::{
    device::{ClockSpeed, DeviceInfo, Selector},
    search::{Isolation, Search},
    twin::Trust,
};

use super::ContextBuilder;
use crate::{
    backend::{
        Backend, Delegate, Fallback,
        event::{DeviceEvent, Observer},
        retry::{Retry, Schedule},
    },
    error::Error,
    model::Model,
};

impl ContextBuilder {
    /// Runs compiled models on this device, and warns of any other model. The default is the first
    /// free one that opens.
    ///
    /// Contexts share a device when none is free, and take turns with it.
    pub fn device(mut self, selector: Selector) -> Self {
        self.device.request.selector = selector;
        self
    }

    /// Sets the device's clock, unless another context has it open. The default is libedgetpu's.
    pub fn clock_speed(mut self, speed: ClockSpeed) -> Self {
        self.device.request.clock = Some(speed);
        self
    }

    /// Says where libedgetpu runs. It aborts or blocks its process when a USB device misbehaves, so
    /// by default it is in a worker process, on every system but Windows.
    ///
    /// A call that the device fails, or does not answer within the [`timeout`](Self::timeout) (5 s
    /// by default), is then answered by the CPU. The device is tried again in the background, and
    /// used when it returns.
    ///
    /// `false` runs libedgetpu in this process. `true` makes loading fail where there can be no
    /// worker; by default that is a warning, and the CPU runs the model.
    pub fn isolate(mut self, isolate: bool) -> Self {
        self.device.request.isolation = if isolate {
            Isolation::Required
        } else {
            Isolation::Off
        };
        self
    }

    /// Gives a device three times as long as its slowest recent inference, and at least 50 ms more,
    /// before the CPU answers for it. That is for a program whose frames cannot wait for seconds.
    ///
    /// The [`timeout`](Self::timeout) is still the most that it gets. The turn of each other
    /// context on the device is awaited as long, or for 100 ms if that is more. A device is timed
    /// with one inference whenever it is opened.
    pub fn learn_timeout(mut self) -> Self {
        self.device.learns_timeout = true;
        self
    }

    /// Makes loading a compiled model wait up to `time` for a device that is not there yet, before
    /// it falls back or fails. [`Duration::MAX`] waits for ever.
    pub fn wait_for_device(mut self, time: Duration) -> Self {
        self.device.wait = time;
        self
    }

    /// The uncompiled model to run when no Edge TPU can, in place of the one that [`Model::twin`]
    /// finds. Loading fails if its inputs, outputs or weights are not the compiled model's.
    pub fn twin(mut self, twin: Model) -> Self {
        self.device.twin.given = Some(twin);
        self
    }

    /// Makes the CPU run a compiled model's own program even if it has a twin, so that the numbers
    /// are the same with and without a device. A twin still supplies labels and normalization.
    pub fn no_twin(mut self) -> Self {
        self.device.first_fallback = Fallback::Program;
        self
    }

    /// Uses a twin, given or found, even if its weights are not the compiled model's.
    pub fn trust_twin(mut self) -> Self {
        self.device.twin.trust = Trust::Override;
        self
    }

    /// `model` as this builder's contexts have it: its [`twin`](Model::twin) and
    /// [`twin_checks`](Model::twin_checks) follow [`twin`](Self::twin) and
    /// [`trust_twin`](Self::trust_twin).
    pub fn resolve_twin(&self, model: &Model) -> Model {
        model.with_twin_settings(&self.device.twin)
    }

    /// Calls `callback` whenever a loaded context loses or regains its device, from the call that
    /// notices it.
    pub fn on_device_event(
        mut self,
        callback: impl Fn(&DeviceEvent) + Send + Sync + 'static,
    ) -> Self {
        self.device.observer = Observer::new(callback);
        self
    }

    /// Chooses [`Backend::TfLite`] and adds a delegate to it. The Edge TPU's is added when a model
    /// needs it.
    pub fn delegate(mut self, delegate: Delegate) -> Self {
        self.device.delegates.push(delegate);
        self.backend(Backend::TfLite)
    }

    pub(crate) fn falls_back_on_program(&self, model: &Model) -> bool {
        self.device.first_fallback == Fallback::Program
            || !matches!(self.resolve_twin(model).twin(), Ok(Some(_)))
    }

    /// For a caller that has done the waiting in [`devices_for`](Self::devices_for).
    pub(crate) fn without_waiting(self) -> Self {
        self.wait_for_device(Duration::ZERO)
    }

    /// The attached devices that this builder could run `model` on. If there are none, loading it
    /// says why.
    pub fn devices_for(&self, model: &Model) -> Result<Vec<DeviceInfo>, Error> {
        let may_use_device = matches!(self.chosen_backend()?, None | Some(Backend::EdgeTpu));
        if !model.is_compiled() || !may_use_device {
            return Ok(Vec::new());
        }
        let mut search = Search::new(self.device.request.clone());
        let schedule = Schedule::NowAndFor(self.device.wait);
        let retry = Retry::start(schedule, move || Ok(search.list()?))?;
        let listed = retry.wait(Duration::MAX).and_then(Result::ok);
        Ok(listed.unwrap_or_default())
    }
}
