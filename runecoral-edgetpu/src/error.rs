//! Why an Edge TPU cannot be used.

use std::time::Duration;

use itertools::Itertools;
use runecoral_model::error::{ExternalError, GraphError};

use crate::{
    device::{DeviceInfo, STATE_OVER_USB, Selector},
    problem::Problem,
};

/// Why an Edge TPU cannot be used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The text is none of the spellings of a [`Selector`].
    #[error("{0:?} names no device: use usb, pci, usb:N, pci:N, :N or a path")]
    BadSelector(String),
    /// libedgetpu is missing or does not load.
    #[error("{0}")]
    Library(String),
    /// libedgetpu lists no such device.
    #[error("{}", describe_absence(wanted, attached))]
    #[non_exhaustive]
    NoDevice {
        /// What was asked for.
        wanted: Selector,
        /// What there is.
        attached: Vec<DeviceInfo>,
    },
    /// A check before the open found that it would fail.
    #[error("{} (to fix it: {})", .0.summary, .0.fix)]
    Unusable(Box<Problem>),
    /// libedgetpu refused to open the device, or to load or run the model.
    #[error("{0}")]
    Refused(String),
    /// The worker process ended, which is what libedgetpu makes it do when a device is unplugged or
    /// stalls.
    #[error("the Edge TPU was unplugged or stopped working: {0}")]
    Lost(String),
    /// The worker process did not answer within this time, and was ended.
    #[error("the Edge TPU did not answer within {0:?}")]
    TimedOut(Duration),
    /// Other contexts kept the device for so long that the call could not finish in this time.
    #[error("the Edge TPU was busy with other contexts, and did not answer within {0:?}")]
    Busy(Duration),
    /// libedgetpu had not opened the device after this time, and goes on trying.
    #[error("the Edge TPU had not opened after {0:?}")]
    StillOpening(Duration),
    /// This process was forked from the one that has the device.
    #[error("the Edge TPU stayed with the process that this one was forked from")]
    Forked,
    /// libedgetpu cannot be given a worker process.
    #[error("cannot isolate the Edge TPU: {0}")]
    Isolation(String),
    /// `Backend::Cpu` was chosen.
    #[error("the CPU was asked for")]
    NotWanted,
}

impl DeviceError {
    pub(crate) fn refused(error: runecoral_sys::Error) -> Self {
        Self::Refused(with_advice(&error))
    }

    #[cfg(unix)]
    pub(crate) fn no_shared_memory(error: std::io::Error) -> Self {
        Self::Refused(format!(
            "cannot share memory with the worker process ({error}); `--no-isolate`, or \
             `.isolate(false)` on the builder, runs libedgetpu in this process"
        ))
    }

    /// Whether the device has to be opened again.
    #[doc(hidden)]
    pub fn ended_connection(&self) -> bool {
        matches!(self, Self::Lost(_) | Self::TimedOut(_) | Self::Forked)
    }
}

impl From<DeviceError> for GraphError {
    fn from(error: DeviceError) -> GraphError {
        GraphError::External(ExternalError::new(error))
    }
}

/// libedgetpu's message, and the remedy where its words do not point to one.
pub fn with_advice(error: &runecoral_sys::Error) -> String {
    let message = error.to_string();
    if !message.contains("must have fully deterministic DMA hints") {
        return message;
    }
    format!(
        "{message} To run a model with state over USB, set {STATE_OVER_USB}=1, or isolate it on a \
         device of its own"
    )
}

fn describe_absence(wanted: &Selector, attached: &[DeviceInfo]) -> String {
    if attached.is_empty() {
        return "no Edge TPU is attached".to_owned();
    }
    format!(
        "there is no Edge TPU {wanted}; those attached are {}",
        attached.iter().map(|device| &device.path).join(", ")
    )
}
