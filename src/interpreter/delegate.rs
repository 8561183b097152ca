//! The options of libedgetpu's delegate.

use runecoral_edgetpu::{
    device::{ClockSpeed, Selector},
    error::DeviceError,
};

use crate::{context::ContextBuilder, error::InferError};

/// What a program asks of the Edge TPU's delegate. No device is looked for until a model is loaded.
///
/// ```
/// use runecoral::{InferenceContext, interpreter::EdgeTpuOptions};
///
/// let mut options = EdgeTpuOptions::default();
/// options.set("device", "usb:1")?;
/// let builder = options.apply(InferenceContext::builder());
/// # Ok::<(), runecoral::InferError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct EdgeTpuOptions {
    /// The option `device`.
    pub device: Selector,
    /// The option `Performance`.
    pub clock_speed: Option<ClockSpeed>,
}

impl EdgeTpuOptions {
    /// Sets an option by libedgetpu's name for it. Those that have no field are ignored with a
    /// warning.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), InferError> {
        match name {
            "device" => self.device = value.parse()?,
            "Performance" => self.clock_speed = Some(clock_speed(value)?),
            _ => log::warn!("ignoring the Edge TPU delegate's option {name:?}"),
        }
        Ok(())
    }

    /// `builder` with these options.
    pub fn apply(&self, builder: ContextBuilder) -> ContextBuilder {
        let builder = builder.device(self.device.clone());
        match self.clock_speed {
            Some(speed) => builder.clock_speed(speed),
            None => builder,
        }
    }
}

fn clock_speed(name: &str) -> Result<ClockSpeed, InferError> {
    match name {
        "Low" => Ok(ClockSpeed::Low),
        "Medium" => Ok(ClockSpeed::Medium),
        "High" => Ok(ClockSpeed::High),
        "Max" => Ok(ClockSpeed::Max),
        _ => Err(InferError::Refused(format!(
            "the option Performance is Low, Medium, High or Max, not {name:?}"
        ))),
    }
}

/// libedgetpu's description of itself, such as `BuildLabel(…), RuntimeVersion(14)`.
pub fn edgetpu_version() -> Result<String, DeviceError> {
    runecoral_sys::edgetpu::version().map_err(|error| DeviceError::Library(error.to_string()))
}
