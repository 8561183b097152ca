//! Edge TPU devices: listing and choosing them, isolating them, and using several at once.
//!
//! A compiled model runs on the first device that opens. The [builder](crate::ContextBuilder) can
//! choose another, and keep libedgetpu in a worker process. A [`Pool`] runs one model on all
//! devices, and a [`Pipeline`] a segment on each.
//!
//! ```no_run
//! use runecoral::{InferenceContext, device};
//!
//! device::run_worker_if_requested();
//! for device in device::list()? {
//!     println!("{} {}", device.bus, device.path);
//! }
//! let context = InferenceContext::builder()
//!     .device("usb:1".parse()?)
//!     .isolate(true)
//!     .on_device_event(|event| eprintln!("{event}"))
//!     .load_file("model_edgetpu.tflite")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod connection;
mod error;
mod event;
mod pipeline;
mod pool;
mod program;
mod queue;
mod retry;
mod selector;
#[cfg_attr(not(unix), path = "worker/unsupported.rs")]
mod worker;

use std::{
    fmt::{self, Display, Formatter},
    panic, thread,
};

use runecoral_sys::edgetpu as sys;

pub(crate) use connection::{Connection, Kernel, OpenRequest};
pub use error::DeviceError;
pub(crate) use error::with_advice;
pub use event::DeviceEvent;
pub(crate) use event::Observer;
pub use pipeline::Pipeline;
pub use pool::Pool;
pub(crate) use program::{Program, Role};
pub use queue::Answer;
pub(crate) use retry::{Backoff, Retry};
pub use selector::Selector;
#[cfg(fuzzing)]
pub use worker::check_worker_message;
pub use worker::run_worker_if_requested;

use crate::Error;

/// Without this in its environment, libedgetpu refuses to run a stateful model over USB. With it,
/// other models can stall.
const STATE_OVER_USB: &str = "USB_ENABLE_BULK_DESCRIPTORS_FROM_DEVICE";

/// How a device is attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Bus {
    /// An M.2 or PCIe card, or the Dev Board's own chip.
    Pci,
    /// A USB Accelerator.
    Usb,
}

impl Display for Bus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pci => "pci",
            Self::Usb => "usb",
        })
    }
}

/// An attached Edge TPU.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// How it is attached.
    pub bus: Bus,
    /// libedgetpu's name for it, such as `/dev/apex_0` or `/sys/bus/usb/devices/2-1`.
    pub path: String,
}

/// The speed of an Edge TPU's clock. A faster one draws more power and runs hotter.
///
/// The `libedgetpu1-std` build of libedgetpu holds a USB Accelerator to [`High`](Self::High).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClockSpeed {
    /// 62.5 MHz.
    Low,
    /// 125 MHz.
    Medium,
    /// 250 MHz.
    High,
    /// 500 MHz.
    Max,
}

/// The attached devices, in libedgetpu's order. This opens none of them.
pub fn list() -> Result<Vec<DeviceInfo>, DeviceError> {
    let listed = sys::list().map_err(|error| DeviceError::Library(error.to_string()))?;
    let describe = |(bus, path)| DeviceInfo {
        bus: if bus == sys::Bus::Pci {
            Bus::Pci
        } else {
            Bus::Usb
        },
        path,
    };
    Ok(listed.into_iter().map(describe).collect())
}

/// Does the work for each item on a thread of its own, so that several devices open in the time of
/// one.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Result<Vec<R>, Error> {
    thread::scope(|scope| {
        let threads = items
            .iter()
            .map(|item| thread::Builder::new().spawn_scoped(scope, || work(item)));
        let threads = threads
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| Error::Threads(error.to_string()))?;
        Ok(threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|cause| panic::resume_unwind(cause))
            })
            .collect())
    })
}

/// Opens a device in this process.
fn open(path: &str, clock: Option<ClockSpeed>) -> Result<sys::Device, DeviceError> {
    let clock = match clock {
        None => sys::Clock::Default,
        Some(ClockSpeed::Low) => sys::Clock::Low,
        Some(ClockSpeed::Medium) => sys::Clock::Medium,
        Some(ClockSpeed::High) => sys::Clock::High,
        Some(ClockSpeed::Max) => sys::Clock::Max,
    };
    sys::Device::open(path, clock).map_err(DeviceError::refused)
}
