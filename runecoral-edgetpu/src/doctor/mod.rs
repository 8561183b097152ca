//! Finds out why a Coral does not work, and how to fix it.

mod advice;
mod files;
mod holder;
mod libraries;
mod node;
mod pci;
mod report;
pub mod trial;
mod usb;

use std::{path::Path, thread, time::Duration};

pub use holder::Reservation;
pub use report::{DeviceReport, LibraryReport, Report, Trial};
use runecoral_sys::device_node;

use self::advice::System;
use crate::{
    device::DeviceInfo,
    libedgetpu,
    problem::{Problem, ProblemKind, Severity},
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

    let listed = libedgetpu::list().ok();
    add_listed(&mut report, listed.as_deref().unwrap_or_default());
    let lacks_driver = |problem: &Problem| problem.kind == ProblemKind::NoDriver;
    if report.devices.is_empty() && !report.problems.iter().any(lacks_driver) {
        let summary = "no Edge TPU is attached";
        let problem = Problem::new(ProblemKind::NoDevice, summary, System::THIS.find_device());
        report.problems.push(pci::with_board_advice(&root, problem));
    }
    let problems = device_problems(&root, &report.devices, listed.as_deref());
    report.problems.extend(problems);
    report.sort_problems();
    report
}

fn add_listed(report: &mut Report, listed: &[DeviceInfo]) {
    for device in listed {
        if report.devices.iter().all(|known| known.device != *device) {
            report.devices.push(DeviceReport::new(device.clone()));
        }
    }
    for known in &mut report.devices {
        known.is_listed = listed.contains(&known.device);
    }
    report.devices.sort_by_key(|known| known.device.sort_key());
}

/// `listed` is `None` if libedgetpu could not be asked.
fn device_problems(
    root: &Path,
    devices: &[DeviceReport],
    listed: Option<&[DeviceInfo]>,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut has_accessible_device = false;
    for DeviceReport { device, .. } in devices {
        if let Some(problem) = node::examine(root, device) {
            problems.push(problem);
            continue;
        }
        has_accessible_device = true;
        if listed.is_some_and(|listed| !listed.contains(device)) {
            let summary = format!("libedgetpu does not list {}", device.path);
            let fix = "sudo udevadm trigger, or unplug it and plug it in again";
            problems.push(Problem::new(ProblemKind::NotListed, summary, fix));
        }
    }
    // A container sees every device in sysfs, and may have been given only some.
    for problem in &mut problems {
        if problem.kind == ProblemKind::NoDeviceNode && has_accessible_device {
            problem.severity = Severity::Note;
        }
    }
    problems
}

/// What would make libedgetpu retry an open for 25 seconds and then give no reason, or reset a
/// device that is in use.
pub fn check_before_open(device: &DeviceInfo) -> Result<(), Problem> {
    let root = device_node::system_root();
    twice_if_busy(|| node::examine(&root, device).map_or(Ok(()), Err))
}

/// Like [`check_before_open`], for a caller that opens the device while it keeps the result.
pub fn reserve(device: &DeviceInfo) -> Result<Reservation, Problem> {
    let root = device_node::system_root();
    twice_if_busy(|| {
        let reservation = Reservation::new(&root, device)?;
        node::examine(&root, device).map_or(Ok(reservation), Err)
    })
}

fn twice_if_busy<T>(check: impl Fn() -> Result<T, Problem>) -> Result<T, Problem> {
    match check() {
        Err(problem) if problem.kind == ProblemKind::DeviceBusy => {
            thread::sleep(GRACE);
            check()
        }
        outcome => outcome,
    }
}
