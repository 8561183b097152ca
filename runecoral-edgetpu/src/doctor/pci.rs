//! M.2 and PCIe cards, as Linux's sysfs shows them.

use std::path::Path;

use super::{DeviceReport, Report, attribute, entries, name_of};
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
            report.problems.extend(driver_problem(root, &folder));
        }
    }
    for folder in entries(&root.join("sys/class/apex")) {
        let path = format!("/dev/{}", name_of(&folder));
        let degrees = |name| Some(attribute(&folder, name)?.parse::<f32>().ok()? / 1000.0);
        let (temperature, trip_point) = (
            degrees("temp"),
            degrees("trip_point0_temp").unwrap_or(DEFAULT_TRIP_POINT),
        );
        if let Some(degrees) = temperature.filter(|&degrees| degrees >= trip_point) {
            report.problems.push(Problem::new(
                ProblemKind::TooHot,
                format!(
                    "{path} is at {degrees:.1} °C, and its driver slows the clock from \
                     {trip_point:.1} °C"
                ),
                format!(
                    "add a heat sink or a fan, and watch `cat /sys/class/apex/{}/temp`",
                    name_of(&folder)
                ),
            ));
        }
        report.devices.push(DeviceReport {
            temperature,
            ..DeviceReport::new(DeviceInfo {
                bus: Bus::Pci,
                path,
            })
        });
    }
}

fn driver_problem(root: &Path, card: &Path) -> Option<Problem> {
    let address = name_of(card);
    let (state, fix) = match card
        .join("driver")
        .read_link()
        .map(|driver| name_of(&driver))
    {
        Ok(driver) if driver == "apex" => return None,
        Ok(driver) => (
            format!("is held by the driver {driver} in place of apex"),
            format!(
                "echo {address} | sudo tee /sys/bus/pci/drivers/{driver}/unbind \
                 /sys/bus/pci/drivers/apex/bind"
            ),
        ),
        Err(_) if root.join("sys/module/apex").exists() => (
            "was not taken by the apex driver".to_owned(),
            "sudo dmesg | grep -iE 'apex|gasket' says why".to_owned(),
        ),
        Err(_) => (
            "lacks the gasket and apex drivers".to_owned(),
            "sudo apt install gasket-dkms && sudo modprobe apex".to_owned(),
        ),
    };
    Some(Problem::new(
        ProblemKind::NoDriver,
        format!("the PCIe card 1ac1:089a at {address} {state}"),
        fix,
    ))
}
