//! Calling libedgetpu in this process.

use runecoral_sys::edgetpu as sys;

use crate::{
    device::{Bus, ClockSpeed, DeviceInfo},
    error::DeviceError,
};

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

/// Opens a device in this process.
pub(crate) fn open(path: &str, clock: Option<ClockSpeed>) -> Result<sys::Device, DeviceError> {
    let clock = match clock {
        None => sys::Clock::Default,
        Some(ClockSpeed::Low) => sys::Clock::Low,
        Some(ClockSpeed::Medium) => sys::Clock::Medium,
        Some(ClockSpeed::High) => sys::Clock::High,
        Some(ClockSpeed::Max) => sys::Clock::Max,
    };
    sys::Device::open(path, clock).map_err(DeviceError::refused)
}
