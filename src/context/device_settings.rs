//! The builder's settings for accelerators.

use runecoral_edgetpu::{
    device::{ClockSpeed, DeviceInfo, Selector},
    twin::Trust,
};

use super::ContextBuilder;
use crate::{
    backend::{
        Backend, Delegate,
        event::{DeviceEvent, Observer},
    },
    model::Model,
};

impl ContextBuilder {
    /// Runs compiled models on this device. The default is the first that opens.
    ///
    /// Contexts share a device that is open already, and take turns with it.
    pub fn device(mut self, selector: Selector) -> Self {
        self.device.request.selector = selector;
        self
    }

    /// Sets the device's clock, unless another context has it open. The default is libedgetpu's.
    pub fn clock_speed(mut self, speed: ClockSpeed) -> Self {
        self.device.request.clock = Some(speed);
        self
    }

    /// Keeps libedgetpu in a worker process, since it aborts or blocks its own when a USB device
    /// misbehaves.
    ///
    /// A call that the device fails, or does not answer within the [`timeout`](Self::timeout) (5 s
    /// by default), is then answered by the twin. The device is tried again in the background,
    /// and used when it returns.
    /// See [`run_worker_if_requested`](crate::device::run_worker_if_requested).
    pub fn isolate(mut self, isolate: bool) -> Self {
        self.device.request.isolate = isolate;
        self
    }

    /// The uncompiled model to run when no Edge TPU can, in place of the one that [`Model::twin`]
    /// finds. Loading fails if its inputs, outputs or weights are not the compiled model's.
    pub fn twin(mut self, twin: Model) -> Self {
        self.device.twin.given = Some(twin);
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

    /// The attached devices that could run `model`. If there are none, loading it says why.
    pub(crate) fn devices_for(&self, model: &Model) -> Vec<DeviceInfo> {
        let is_for_device =
            model.is_compiled() && matches!(self.backend, None | Some(Backend::EdgeTpu));
        is_for_device
            .then(|| self.device.request.list().ok())
            .flatten()
            .unwrap_or_default()
    }
}
