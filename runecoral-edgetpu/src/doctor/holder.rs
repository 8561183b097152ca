//! Whether another process has a device.
//!
//! libedgetpu must not be left to find out. It resets a stick before it claims it, under whoever
//! holds it, and the apex driver lets root open a card that is in use.

use std::{
    fs::{File, TryLockError},
    path::Path,
    process,
};

use super::files::{attribute, driver_of, entries, name_of};
use crate::{
    device::{Bus, DeviceInfo},
    problem::{Problem, ProblemKind},
};

/// `node` is the device's file under `/dev`.
pub(super) fn examine(root: &Path, device: &DeviceInfo, node: &Path) -> Option<Problem> {
    let busy = |detail: String, fix: String| {
        let summary = format!("{} is held by another process, {detail}", node.display());
        Some(Problem::new(ProblemKind::DeviceBusy, summary, fix))
    };
    let holders = visible_holders(root, node);
    if let Some(pid) = holders.iter().find(|&&pid| !is_ours(root, pid)) {
        let name = attribute(&root.join(format!("proc/{pid}")), "comm").unwrap_or_default();
        let fix = format!("stop that program, or: kill {pid}");
        return busy(format!("{name} (pid {pid})"), fix);
    }
    if !holders.is_empty() {
        return None;
    }
    // `/proc` hides other users and other containers, and sysfs does not.
    let name = name_of(Path::new(&device.path));
    let command = match device.bus {
        Bus::Usb => {
            let interface = root.join(format!("sys/bus/usb/devices/{name}:1.0"));
            driver_of(&interface).filter(|driver| driver == "usbfs")?;
            format!("sudo fuser -v {}", node.display())
        }
        Bus::Pci => {
            let card = root.join("sys/class/apex").join(name);
            attribute(&card, "is_device_owned").filter(|is_owned| is_owned == "1")?;
            match attribute(&card, "device_owner").and_then(|pid| pid.parse().ok()) {
                Some(pid) if is_ours(root, pid) => return None,
                Some(pid) => format!("ps -p {pid}"),
                None => format!("sudo fuser -v {}", node.display()),
            }
        }
    };
    let fix = format!("stop that program; on the host, `{command}` names it");
    busy("perhaps of another user or container".to_owned(), fix)
}

/// The processes that have `node` open. Only root sees all of them.
fn visible_holders(root: &Path, node: &Path) -> Vec<u32> {
    let is_node = |link: &Path| link.read_link().is_ok_and(|target| target == node);
    let holder = |folder: &Path| {
        let pid = name_of(folder).parse().ok()?;
        let descriptors = entries(&folder.join("fd"));
        descriptors.iter().any(|link| is_node(link)).then_some(pid)
    };
    let folders = entries(&root.join("proc"));
    folders.iter().filter_map(|folder| holder(folder)).collect()
}

/// Whether it is this process or one of its workers. Any other child is a program like the rest.
fn is_ours(root: &Path, pid: u32) -> bool {
    let read = |name| attribute(&root.join(format!("proc/{pid}")), name).unwrap_or_default();
    let is_child = || {
        let status = read("status");
        let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
        parent.is_some_and(|parent| parent.trim().parse() == Ok(process::id()))
    };
    let is_worker = || read("cmdline").contains("\0--runecoral-worker\0");
    pid == process::id() || (is_child() && is_worker())
}

/// Keeps other processes from opening a device during the seconds in which this one has begun to,
/// and does not hold it yet.
#[must_use = "the device is reserved only until this is dropped"]
pub struct Reservation(Option<File>);

impl Reservation {
    /// Locks the device's folder in sysfs. Where that cannot be done, nothing is reserved.
    pub(super) fn new(root: &Path, device: &DeviceInfo) -> Result<Reservation, Problem> {
        let name = name_of(Path::new(&device.path));
        let folder = match device.bus {
            // A stick's own folder is made anew when it gets its firmware, and its port's is not.
            Bus::Usb => format!("sys/bus/usb/devices/{name}/port"),
            Bus::Pci => format!("sys/class/apex/{name}"),
        };
        let Ok(folder) = File::open(root.join(folder)) else {
            return Ok(Reservation(None));
        };
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            let summary = format!("{} is being opened by another process", device.path);
            let fix = "stop that program, or give each its own device";
            return Err(Problem::new(ProblemKind::DeviceBusy, summary, fix));
        }
        Ok(Reservation(Some(folder)))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // Closing is not enough, as a process that was forked meanwhile shares the lock.
        if let Some(folder) = &self.0 {
            let _ = folder.unlock();
        }
    }
}
