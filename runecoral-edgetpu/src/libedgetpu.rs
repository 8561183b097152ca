//! Calling libedgetpu in this process.

use runecoral_sys::edgetpu as sys;

use crate::{
    device::{Bus, ClockSpeed, DeviceInfo},
    error::DeviceError,
};

/// The attached devices, cards first and then by the numbers in their paths. This opens none.
pub fn list() -> Result<Vec<DeviceInfo>, DeviceError> {
    let listed = sys::list().map_err(|error| DeviceError::Library(error.to_string()))?;
    let describe = |(bus, path)| DeviceInfo {
        bus: match bus {
            sys::Bus::Pci => Bus::Pci,
            _ => Bus::Usb,
        },
        path,
    };
    let mut devices: Vec<_> = listed.into_iter().map(describe).collect();
    devices.sort_by_key(DeviceInfo::sort_key);
    Ok(devices)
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
