//! The file under `/dev` through which libedgetpu reaches a device on Linux.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The folder that holds `sys`, `dev` and `proc`: `RUNECORAL_SYSROOT` if it is set, and `/` if not.
pub fn system_root() -> PathBuf {
    env::var_os("RUNECORAL_SYSROOT")
        .filter(|root| !root.is_empty())
        .unwrap_or_else(|| "/".into())
        .into()
}

/// The node of the device that libedgetpu lists at `path`, or `None` if sysfs does not know that
/// device.
///
/// The node itself need not exist: a container sees all of sysfs, but only the nodes that it was
/// given.
pub fn find(root: &Path, path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?;
    if path.starts_with("/dev") {
        return root
            .join("sys/class/apex")
            .join(name)
            .exists()
            .then(|| root.join("dev").join(name));
    }
    let device = root.join("sys/bus/usb/devices").join(name);
    let attribute = |name| {
        let text = fs::read_to_string(device.join(name)).ok()?;
        Some(text.trim().to_owned())
    };
    let number = |name| attribute(name)?.parse::<u32>().ok();
    // A virtual device's port may hold something else altogether.
    usb_firmware_loaded(&attribute("idVendor")?, &attribute("idProduct")?)?;
    let bus = number("busnum")?;
    let address = number("devnum")?;
    Some(root.join(format!("dev/bus/usb/{bus:03}/{address:03}")))
}

/// Whether the USB Accelerator with these ids has been given its firmware. `None` for any other
/// device.
pub fn usb_firmware_loaded(vendor: &str, product: &str) -> Option<bool> {
    match (vendor, product) {
        ("1a6e", "089a") => Some(false),
        ("18d1", "9302") => Some(true),
        _ => None,
    }
}

/// Asks the kernel whether this process may read and write `node`, without opening it, which would
/// reset a card.
#[cfg(unix)]
pub fn check_access(node: &Path) -> io::Result<()> {
    use rustix::fs::{Access, access};

    Ok(access(node, Access::READ_OK | Access::WRITE_OK)?)
}

/// Checks that `node` exists.
#[cfg(not(unix))]
pub fn check_access(node: &Path) -> io::Result<()> {
    fs::metadata(node).map(drop)
}
