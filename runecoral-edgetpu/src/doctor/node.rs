//! Whether this process can open a device's file under `/dev`.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

use runecoral_sys::device_node;

use super::{advice::USB_CGROUP_RULE, holder};
use crate::{
    device::{Bus, DeviceInfo},
    problem::{Problem, ProblemKind},
};

const USB_RULE: &str = concat!(
    r#"SUBSYSTEM=="usb", ATTR{idVendor}=="1a6e|18d1", ATTR{idProduct}=="089a|9302", "#,
    r#"MODE="0660", GROUP="plugdev""#
);
const PCI_RULE: &str = r#"SUBSYSTEM=="apex", MODE="0660", GROUP="apex""#;

/// How a device cgroup refuses, even root. A file's mode refuses with `EACCES`.
const EPERM: i32 = 1;

/// Finds nothing for a device that sysfs does not know.
pub(super) fn examine(root: &Path, device: &DeviceInfo) -> Option<Problem> {
    let file = device_node::find(root, Path::new(&device.path))?;
    let node = Path::new("/").join(file.strip_prefix(root).unwrap_or(&file));
    match device_node::check_access(&file) {
        Ok(()) => holder::examine(root, device, &node),
        Err(error) => Some(explain(&error, device.bus, &node)),
    }
}

fn explain(error: &io::Error, bus: Bus, node: &Path) -> Problem {
    let node = node.display();
    let container_fix = match bus {
        Bus::Usb => format!("docker run -v /dev/bus/usb:/dev/bus/usb {USB_CGROUP_RULE}"),
        Bus::Pci => format!("docker run --device {node}"),
    };
    if error.kind() == ErrorKind::NotFound {
        let summary = format!(
            "the Edge TPU is attached, but there is no {node}, as in a container without it"
        );
        return Problem::new(ProblemKind::NoDeviceNode, summary, container_fix);
    }
    if error.raw_os_error() == Some(EPERM) {
        let summary = format!("this container's device cgroup gives no permission to open {node}");
        return Problem::new(ProblemKind::NoPermission, summary, container_fix);
    }
    let (rule, group) = match bus {
        Bus::Usb => (USB_RULE, "plugdev"),
        Bus::Pci => (PCI_RULE, "apex"),
    };
    let fix = format!(
        "echo '{rule}' | sudo tee /etc/udev/rules.d/65-coral-{bus}.rules && sudo groupadd -f \
         {group} && sudo usermod -aG {group} $USER && sudo udevadm control --reload && sudo \
         udevadm trigger; then log in again"
    );
    let summary = format!("this user has no permission to open {node}");
    Problem::new(ProblemKind::NoPermission, summary, fix)
}

#[cfg(all(test, unix))]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn a_cgroup_is_told_from_a_files_mode() {
        let fix = |errno: Errno, bus| explain(&errno.into(), bus, Path::new("/dev/apex_1")).fix;
        assert!(fix(Errno::PERM, Bus::Usb).ends_with("--device-cgroup-rule 'c 189:* rmw'"));
        assert!(fix(Errno::PERM, Bus::Pci).ends_with("--device /dev/apex_1"));
        assert!(fix(Errno::ACCESS, Bus::Usb).contains("udev"));
    }
}
