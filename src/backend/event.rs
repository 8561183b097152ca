//! Telling the application that a device went or came.

use std::{fmt, sync::Arc};

use runecoral_edgetpu::{device::DeviceInfo, error::DeviceError};
use runecoral_sys::fork;

/// A change in what runs a compiled model. See
/// [`ContextBuilder::on_device_event`](crate::ContextBuilder::on_device_event).
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum DeviceEvent {
    /// The device stopped working.
    #[non_exhaustive]
    Lost {
        /// The device.
        device: DeviceInfo,
        /// What happened to it.
        cause: DeviceError,
        /// Whether the CPU has taken over. If not, its calls fail until the device
        /// returns.
        fell_back: bool,
        /// Whether the state that the model keeps between calls starts afresh.
        state_was_reset: bool,
    },
    /// A device is in use again, or for the first time.
    #[non_exhaustive]
    Returned {
        /// The device.
        device: DeviceInfo,
        /// Whether the state that the model keeps between calls starts afresh.
        state_was_reset: bool,
    },
}

impl fmt::Display for DeviceEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Lost {
            state_was_reset, ..
        }
        | Self::Returned {
            state_was_reset, ..
        }) = self;
        match self {
            Self::Lost {
                cause,
                fell_back: true,
                ..
            } => write!(f, "falling back to the CPU: {cause}")?,
            Self::Lost { device, cause, .. } => write!(f, "lost {}: {cause}", device.path)?,
            Self::Returned { device, .. } => {
                write!(f, "switching to the Edge TPU at {}", device.path)?
            }
        }
        if *state_was_reset {
            f.write_str("; the model's state was reset")?;
        }
        Ok(())
    }
}

/// The application's callback, if it has one.
#[derive(Clone, Default)]
pub(crate) struct Observer(Option<Arc<Callback>>);

type Callback = dyn Fn(&DeviceEvent) + Send + Sync;

impl Observer {
    pub fn new(callback: impl Fn(&DeviceEvent) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    pub fn report(&self, event: &DeviceEvent) {
        fork::without_fork(|| log::warn!("{event}"));
        if let Some(callback) = &self.0 {
            callback(event);
        }
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}
