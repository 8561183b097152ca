//! USB Accelerators, as Linux's sysfs shows them.

use std::path::Path;

use runecoral_sys::device_node::usb_firmware_loaded;

use super::{
    files::{attribute, entries, name_of},
    report::{DeviceReport, Report},
};
use crate::{
    device::{Bus, DeviceInfo},
    problem::{Problem, ProblemKind},
};

/// In Mbit/s.
const USB_3_SPEED: u32 = 5000;

pub(super) fn examine(root: &Path, report: &mut Report) {
    for folder in entries(&root.join("sys/bus/usb/devices")) {
        let ids = attribute(&folder, "idVendor").zip(attribute(&folder, "idProduct"));
        let Some(has_firmware) =
            ids.and_then(|(vendor, product)| usb_firmware_loaded(&vendor, &product))
        else {
            continue;
        };
        let path = format!("/sys/bus/usb/devices/{}", name_of(&folder));
        if !has_firmware {
            report.problems.push(Problem::new(
                ProblemKind::NoFirmwareYet,
                format!(
                    "{path} shows as 1a6e:089a, which is normal before its first use. It then \
                     becomes 18d1:9302, which breaks pass-through by id to a container or virtual \
                     machine"
                ),
                "none on a host; for a container, docker run -v /dev/bus/usb:/dev/bus/usb \
                 --device-cgroup-rule 'c 189:* rmw'; for a virtual machine, pass the port through",
            ));
        }
        let usb_speed = attribute(&folder, "speed").and_then(|speed| speed.parse().ok());
        if let Some(speed) = usb_speed.filter(|&speed| speed < USB_3_SPEED) {
            report.problems.push(Problem::new(
                ProblemKind::SlowUsb,
                format!("{path} is on a USB 2 link of {speed} Mbit/s, which slows every inference"),
                "use a USB 3 port and cable; `lsusb -t` then shows 5000M",
            ));
        }
        report.devices.push(DeviceReport {
            usb_speed,
            ..DeviceReport::new(DeviceInfo {
                bus: Bus::Usb,
                path,
            })
        });
    }
}
