//! M.2 and PCIe cards, as Linux's sysfs shows them.

use std::path::Path;

use super::{
    advice,
    files::{attribute, driver_of, entries, name_of},
    report::{DeviceReport, Report},
};
use crate::{
    device::{Bus, DeviceInfo},
    problem::{Problem, ProblemKind},
};

/// Where the apex driver first halves the clock, unless it is told otherwise.
const DEFAULT_TRIP_POINT: f32 = 85.0;

pub(super) fn examine(root: &Path, report: &mut Report) {
    for folder in entries(&root.join("sys/bus/pci/devices")) {
        let has = |name, value: &str| attribute(&folder, name).is_some_and(|found| found == value);
        if has("vendor", "0x1ac1") && has("device", "0x089a") {
            let problem = driver_problem(root, &folder);
            report
                .problems
                .extend(problem.map(|problem| with_board_advice(root, problem)));
        }
    }
    for folder in entries(&root.join("sys/class/apex")) {
        let name = name_of(&folder);
        let path = format!("/dev/{name}");
        let degrees = |name| Some(attribute(&folder, name)?.parse::<f32>().ok()? / 1000.0);
        let temperature = degrees("temp");
        let trip_point = degrees("trip_point0_temp").unwrap_or(DEFAULT_TRIP_POINT);
        if let Some(degrees) = temperature.filter(|&degrees| degrees >= trip_point) {
            let summary = format!(
                "{path} is at {degrees:.1} °C, and its driver slows the clock from \
                 {trip_point:.1} °C"
            );
            let fix =
                format!("add a heat sink or a fan, and watch `cat /sys/class/apex/{name}/temp`");
            report
                .problems
                .push(Problem::new(ProblemKind::TooHot, summary, fix));
        }
        let bus = Bus::Pci;
        report.devices.push(DeviceReport {
            temperature,
            ..DeviceReport::new(DeviceInfo { bus, path })
        });
    }
}

/// For a card that is missing or fails, adds what this board needs.
pub(super) fn with_board_advice(root: &Path, mut problem: Problem) -> Problem {
    if advice::is_raspberry_pi_5(root) {
        problem.fix = format!("{}; {}", problem.fix, advice::PI_5_OVERLAYS);
    }
    problem
}

fn driver_problem(root: &Path, card: &Path) -> Option<Problem> {
    let address = name_of(card);
    let problem = |state: &str, fix: &str| {
        let summary = format!("the PCIe card 1ac1:089a at {address} {state}");
        Some(Problem::new(ProblemKind::NoDriver, summary, fix))
    };
    match driver_of(card).as_deref() {
        Some("apex") => None,
        Some(driver) => problem(
            &format!("is held by the driver {driver} in place of apex"),
            &format!(
                "echo {address} | sudo tee /sys/bus/pci/drivers/{driver}/unbind \
                 /sys/bus/pci/drivers/apex/bind"
            ),
        ),
        None if root.join("sys/module/apex").exists() => problem(
            "was not taken by the apex driver",
            "sudo dmesg | grep -iE 'apex|gasket' says why",
        ),
        None => problem("lacks the gasket and apex drivers", advice::INSTALL_DRIVER),
    }
}
