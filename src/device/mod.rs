//! Edge TPU devices: listing and choosing them, isolating them, and using several at once.
//!
//! A compiled model runs on the first free device that opens, with libedgetpu in a worker process.
//! The [builder](crate::ContextBuilder) can choose another. A [`Pool`] runs one model on all
//! devices, and a [`Pipeline`] a segment on each.
//!
//! ```no_run
//! use runecoral::{InferenceContext, device};
//!
//! for device in device::list()? {
//!     println!("{} {}", device.bus, device.path);
//! }
//! let context = InferenceContext::builder()
//!     .device("usb:1".parse()?)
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
};

pub use crate::backend::event::DeviceEvent;

/// Returns at once: a worker process takes over before `main`, so no program needs this call.
pub fn run_worker_if_requested() {}
