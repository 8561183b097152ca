//! Reading pycoral's names for devices, and finding what they name.

use std::str::FromStr;

use crate::{
    device::{Bus, DeviceInfo, Selector},
    error::DeviceError,
};

impl Selector {
    /// The listed devices that this selects.
    pub(crate) fn select(&self, listed: &[DeviceInfo]) -> Result<Vec<DeviceInfo>, DeviceError> {
        let mut suitable = listed.iter().filter(|device| self.suits(device)).cloned();
        let selected: Vec<_> = match self.index() {
            Some(index) => suitable.nth(index).into_iter().collect(),
            None => suitable.collect(),
        };
        if selected.is_empty() {
            return Err(DeviceError::NoDevice {
                wanted: self.clone(),
                attached: listed.to_vec(),
            });
        }
        Ok(selected)
    }

    /// Whether `device` is on the right bus or at the right path, whatever its index.
    pub(crate) fn suits(&self, device: &DeviceInfo) -> bool {
        match self {
            Self::Any | Self::Nth(_) => true,
            Self::AnyOn(bus) | Self::NthOn(bus, _) => device.bus == *bus,
            Self::Path(path) => device.path == *path,
        }
    }

    pub(crate) fn index(&self) -> Option<usize> {
        match self {
            Self::Nth(index) | Self::NthOn(_, index) => Some(*index),
            _ => None,
        }
    }
}

impl FromStr for Selector {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self, DeviceError> {
        // Windows lists a card as `\\?\ApexDevice0`.
        if text.starts_with(['/', '\\']) {
            return Ok(Self::Path(text.trim_end_matches('/').to_owned()));
        }
        let invalid = || DeviceError::BadSelector(text.to_owned());
        let bus = |name| match name {
            "usb" => Ok(Bus::Usb),
            "pci" => Ok(Bus::Pci),
            _ => Err(invalid()),
        };
        let index = |digits: &str| digits.parse().map_err(|_| invalid());
        Ok(match text.split_once(':') {
            None if text.is_empty() => Self::Any,
            None => Self::AnyOn(bus(text)?),
            Some(("", digits)) => Self::Nth(index(digits)?),
            Some((name, digits)) => Self::NthOn(bus(name)?, index(digits)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(text: &str) -> Result<Vec<String>, DeviceError> {
        let listed = [
            (Bus::Pci, "/dev/apex_0"),
            (Bus::Usb, "/usb/2-1"),
            (Bus::Usb, "/usb/2-2"),
        ];
        let listed = listed.map(|(bus, path)| DeviceInfo {
            bus,
            path: path.to_owned(),
        });
        let selector: Selector = text.parse()?;
        assert_eq!(selector.to_string(), text);
        Ok(selector
            .select(&listed)?
            .into_iter()
            .map(|device| device.path)
            .collect())
    }

    #[test]
    fn each_spelling_selects_what_pycoral_does() {
        assert_eq!(select("").unwrap(), ["/dev/apex_0", "/usb/2-1", "/usb/2-2"]);
        assert_eq!(select("usb").unwrap(), ["/usb/2-1", "/usb/2-2"]);
        assert_eq!(select("pci").unwrap(), ["/dev/apex_0"]);
        assert_eq!(select("usb:1").unwrap(), ["/usb/2-2"]);
        assert_eq!(select("pci:0").unwrap(), ["/dev/apex_0"]);
        assert_eq!(select(":1").unwrap(), ["/usb/2-1"]);
        assert_eq!(select("/usb/2-2").unwrap(), ["/usb/2-2"]);
    }

    #[test]
    fn a_windows_path_is_a_path() {
        let path = r"\\?\ApexDevice0";
        assert_eq!(path.parse(), Ok(Selector::Path(path.to_owned())));
    }

    #[test]
    fn an_absent_device_is_reported_with_those_that_are_there() {
        for text in ["pci:1", ":3", "/usb/2-9"] {
            let message = select(text).unwrap_err().to_string();
            assert!(
                message.contains(text) && message.contains("/dev/apex_0, /usb/2-1, /usb/2-2"),
                "{message}"
            );
        }
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in ["gpu", "usb:", "usb:-1", "usb:0:1", "0", "USB"] {
            assert_eq!(select(text), Err(DeviceError::BadSelector(text.to_owned())));
        }
    }
}
