//! Describing and naming devices.

use std::fmt::{self, Display, Formatter};

/// Without this in its environment, libedgetpu refuses to run a stateful model over USB. With it,
/// other models can stall.
pub(crate) const STATE_OVER_USB: &str = "USB_ENABLE_BULK_DESCRIPTORS_FROM_DEVICE";

/// What a device is opened for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Workload {
    /// Models that keep nothing between calls.
    #[default]
    Stateless,
    /// A model with state, whose worker process gets a setting that it needs over USB.
    Stateful,
}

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

impl DeviceInfo {
    /// Cards come first, and then each bus goes by the numbers in the path, so that port 2-9 is
    /// before 2-10. libedgetpu's own order changes whenever a stick gets its firmware.
    pub(crate) fn sort_key(&self) -> impl Ord + use<> {
        let words = self.path.split(|letter: char| !letter.is_ascii_digit());
        let numbers: Vec<u64> = words.flat_map(str::parse).collect();
        (self.bus != Bus::Pci, numbers, self.path.clone())
    }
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

/// Which Edge TPU to use.
///
/// It parses from pycoral's spellings: `usb`, `pci`, `usb:1`, `pci:0`, `:2`, or a path that
/// [`list`](crate::libedgetpu::list) gives. Indices count from 0 in the order of that list.
///
/// ```
/// use runecoral::device::{Bus, Selector};
///
/// assert_eq!("usb:1".parse(), Ok(Selector::NthOn(Bus::Usb, 1)));
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Selector {
    /// The first free device that opens, or else the one that fewest contexts use.
    #[default]
    Any,
    /// The same, among those on this bus.
    AnyOn(Bus),
    /// The device with this index.
    Nth(usize),
    /// The device with this index among those on this bus.
    NthOn(Bus, usize),
    /// The device at this path.
    Path(String),
}

impl From<&DeviceInfo> for Selector {
    fn from(device: &DeviceInfo) -> Self {
        Self::Path(device.path.clone())
    }
}

impl Display for Selector {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => Ok(()),
            Self::AnyOn(bus) => write!(f, "{bus}"),
            Self::Nth(index) => write!(f, ":{index}"),
            Self::NthOn(bus, index) => write!(f, "{bus}:{index}"),
            Self::Path(path) => f.write_str(path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_go_by_bus_and_then_by_the_numbers_of_their_ports() {
        let cards = ["apex_2", "apex_10"].map(|name| (Bus::Pci, format!("/dev/{name}")));
        let sticks = ["1-4", "2-1", "2-1.2", "2-1.10", "2-9", "2-10", "10-1"]
            .map(|port| (Bus::Usb, format!("/sys/bus/usb/devices/{port}")));
        let devices = cards.into_iter().chain(sticks);
        let keys = devices.map(|(bus, path)| DeviceInfo { bus, path }.sort_key());
        assert!(keys.is_sorted());
    }
}
