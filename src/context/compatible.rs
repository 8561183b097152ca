//! How programs written for `hotg-runecoral` make a context.

use std::ffi::CString;

use super::InferenceContext;
use crate::{
    backend::{AccelerationBackend, Backend, Delegate},
    error::{Error, LoadError},
    model::Model,
};

/// The media type of the models that [`InferenceContext::create_context`] takes.
pub fn mimetype() -> &'static str {
    "application/tflite-model"
}

impl InferenceContext {
    /// Loads a copy of `model`, as the `hotg-runecoral` crate does.
    ///
    /// The flags are preferences: without the device, a model that can run on the CPU does. The
    /// cause of a failure is logged; the [`builder`](Self::builder) returns it instead.
    pub fn create_context(
        mimetype: &str,
        model: &[u8],
        acceleration_backend: AccelerationBackend,
    ) -> Result<Self, Error> {
        CString::new(mimetype)?;
        if mimetype != self::mimetype() {
            return Err(LoadError::IncorrectMimeType.into());
        }
        let mut builder = InferenceContext::builder();
        if !acceleration_backend.contains(AccelerationBackend::EDGETPU) {
            builder = builder.backend(Backend::Cpu);
        }
        let load = |model: Model| {
            let prefers_gpu = acceleration_backend.contains(AccelerationBackend::GPU)
                && matches!(Backend::from_environment()?, None | Some(Backend::TfLite));
            if prefers_gpu && !model.is_compiled() {
                match builder.clone().delegate(Delegate::Gpu).load(&model) {
                    Ok(context) => return Ok(context),
                    Err(error) => log::warn!("falling back to the CPU: {error}"),
                }
            }
            builder.load(&model)
        };
        Model::from_bytes(model).and_then(load).map_err(|error| {
            log::error!("{error}");
            LoadError::InternalError.into()
        })
    }
}
