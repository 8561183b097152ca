//! Whether this process can open a device's file under `/dev`.

use std::{io::ErrorKind, path::Path, process};

use runecoral_sys::device_node;

use super::{attribute, entries, name_of};
use crate::{
    device::{Bus, DeviceInfo},
    problem::{Problem, ProblemKind},
};

const USB_RULE: &str = r#"SUBSYSTEM=="usb", ATTR{idVendor}=="1a6e|18d1", ATTR{idProduct}=="089a|9302", MODE="0660", GROUP="plugdev""#;
const PCI_RULE: &str = r#"SUBSYSTEM=="apex", MODE="0660", GROUP="apex""#;

/// Finds nothing for a device that sysfs does not know.
pub(super) fn examine(root: &Path, device: &DeviceInfo) -> Option<Problem> {
    let file = device_node::find(root, Path::new(&device.path))?;
    let node = Path::new("/").join(file.strip_prefix(root).unwrap_or(&file));
    let shown = node.display();
    match device_node::check_access(&file) {
        Ok(()) => holder(root, &node).map(|(pid, name)| {
            let summary = format!("{shown} is held by another process, {name} (pid {pid})");
            Problem::new(
                ProblemKind::DeviceBusy,
                summary,
                format!("stop that program, or: kill {pid}"),
            )
        }),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let options = match device.bus {
                Bus::Usb => {
                    "-v /dev/bus/usb:/dev/bus/usb --device-cgroup-rule 'c 189:* rmw'".to_owned()
                }
                Bus::Pci => format!("--device {shown}"),
            };
            let summary = format!(
                "the Edge TPU is attached, but there is no {shown}, as in a container without it"
            );
            Some(Problem::new(
                ProblemKind::NoDeviceNode,
                summary,
                format!("docker run {options}"),
            ))
        }
        Err(_) => {
            let (rule, group) = if device.bus == Bus::Usb {
                (USB_RULE, "plugdev")
            } else {
                (PCI_RULE, "apex")
            };
            let fix = format!(
                "echo '{rule}' | sudo tee /etc/udev/rules.d/65-coral-{}.rules && sudo groupadd -f \
                 {group} && sudo usermod -aG {group} $USER && sudo udevadm control --reload && \
                 sudo udevadm trigger; then log in again",
                device.bus
            );
            Some(Problem::new(
                ProblemKind::NoPermission,
                format!("this user has no permission to open {shown}"),
                fix,
            ))
        }
    }
}

/// The id and name of a process that has `node` open, other than this one and its workers. Only
/// root sees all of them.
fn holder(root: &Path, node: &Path) -> Option<(u32, String)> {
    entries(&root.join("proc")).into_iter().find_map(|folder| {
        let pid: u32 = name_of(&folder).parse().ok()?;
        entries(&folder.join("fd"))
            .iter()
            .find(|link| link.read_link().is_ok_and(|target| target == node))?;
        let status = attribute(&folder, "status").unwrap_or_default();
        let parent = status
            .lines()
            .find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
        let is_ours = [Some(pid), parent].contains(&Some(process::id()));
        (!is_ours).then(|| (pid, attribute(&folder, "comm").unwrap_or_default()))
    })
}
