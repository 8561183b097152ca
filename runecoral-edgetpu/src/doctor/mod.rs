//! Finds out why a Coral does not work, and how to fix it.

mod libraries;
mod node;
mod pci;
mod report;
mod usb;

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

pub use report::{DeviceReport, LibraryReport, Report};
use runecoral_sys::device_node;

use crate::{
    device::DeviceInfo,
    libedgetpu,
    problem::{Problem, ProblemKind},
};

/// Time for a process that is exiting, or only listing devices, to let go of one.
const GRACE: Duration = Duration::from_millis(400);

/// Examines this machine, for a build that has that `target` and version of the C runtime.
pub fn examine(target: &'static str, c_runtime: &'static str) -> Report {
    let root = device_node::system_root();
    let mut report = Report::of_build(target, c_runtime);
    libraries::examine(&mut report);
    usb::examine(&root, &mut report);
    pci::examine(&root, &mut report);

    let listed = libedgetpu::list();
    for device in listed.iter().flatten() {
        match report
            .devices
            .iter_mut()
            .find(|known| known.device == *device)
        {
            Some(known) => known.is_listed = true,
            None => report.devices.push(DeviceReport {
                is_listed: true,
                ..DeviceReport::new(device.clone())
            }),
        }
    }
    let is_explained = report
        .problems
        .iter()
        .any(|problem| problem.kind == ProblemKind::NoDriver);
    if report.devices.is_empty() && !is_explained {
        let fix = "plug one in; `lsusb` shows a USB Accelerator as 1a6e:089a or 18d1:9302, and \
                   `lspci -nn` a card as 1ac1:089a";
        report.problems.push(Problem::new(
            ProblemKind::NoDevice,
            "no Edge TPU is attached",
            fix,
        ));
    }
    for known in &report.devices {
        let problem = node::examine(&root, &known.device);
        let unlisted = (listed.is_ok() && !known.is_listed).then(|| {
            let summary = format!("libedgetpu does not list {}", known.device.path);
            Problem::new(
                ProblemKind::NotListed,
                summary,
                "sudo udevadm trigger, or unplug it and plug it in again",
            )
        });
        report.problems.extend(problem.or(unlisted));
    }
    report
        .problems
        .sort_by_key(|problem| std::cmp::Reverse(problem.severity()));
    report
}

/// What would make libedgetpu retry an open for 25 seconds, and then give no reason.
pub fn check_before_open(device: &DeviceInfo) -> Result<(), Problem> {
    let root = device_node::system_root();
    let mut problem = node::examine(&root, device);
    if problem
        .as_ref()
        .is_some_and(|problem| problem.kind == ProblemKind::DeviceBusy)
    {
        thread::sleep(GRACE);
        problem = node::examine(&root, device);
    }
    problem.map_or(Ok(()), Err)
}

/// The entries of a folder, in order. One that cannot be read has none.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(
        fs::read_to_string(folder.join(name))
            .ok()?
            .trim()
            .to_owned(),
    )
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
