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

mod parallel;
mod pipeline;
mod pool;
mod queue;

pub use pipeline::Pipeline;
pub use pool::Pool;
pub use queue::Answer;
#[cfg(fuzzing)]
pub use runecoral_edgetpu::worker::check_worker_message;
pub use runecoral_edgetpu::{
    device::{Bus, ClockSpeed, DeviceInfo, Selector},
    error::DeviceError,
    libedgetpu::list,
    worker::run_worker_if_requested,
};

pub use crate::backend::event::DeviceEvent;
