//! What the doctor found.

use std::{fmt, path::PathBuf};

use runecoral_cpu::isa::default_cpu;
use runecoral_kernels::{Isa, IsaError};
use runecoral_model::text::Printable;

use crate::{
    device::DeviceInfo,
    problem::{Problem, Severity},
};

/// The state of this machine. It displays as `runecoral doctor` prints it.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// This crate's version.
    pub version: &'static str,
    /// The version of its C runtime.
    pub c_runtime: &'static str,
    /// The target that it was built for.
    pub target: &'static str,
    /// The CPU kernels that a context gets by default, or why `RUNECORAL_ISA` cannot be followed.
    pub isa: Result<Isa, IsaError>,
    /// The libraries that load.
    pub libraries: Vec<LibraryReport>,
    /// The devices that the system or libedgetpu knows.
    pub devices: Vec<DeviceReport>,
    /// What is wrong, worst first.
    pub problems: Vec<Problem>,
}

/// A library that loads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LibraryReport {
    /// What it is, such as `libedgetpu`.
    pub name: String,
    /// Its file.
    pub path: PathBuf,
    /// Its own statement of its version, if it makes one.
    pub version: Option<String>,
}

/// An Edge TPU.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct DeviceReport {
    /// Its bus and path.
    pub device: DeviceInfo,
    /// Whether libedgetpu lists it.
    pub is_listed: bool,
    /// The speed of its USB link, in Mbit/s.
    pub usb_speed: Option<u32>,
    /// The temperature of a PCIe device, in °C.
    pub temperature: Option<f32>,
}

impl DeviceReport {
    pub(super) fn new(device: DeviceInfo) -> Self {
        DeviceReport {
            device,
            is_listed: false,
            usb_speed: None,
            temperature: None,
        }
    }
}

impl Report {
    pub(super) fn of_build(target: &'static str, c_runtime: &'static str) -> Report {
        Report {
            version: env!("CARGO_PKG_VERSION"),
            c_runtime,
            target,
            isa: default_cpu().map(|cpu| cpu.isa()),
            libraries: Vec::new(),
            devices: Vec::new(),
            problems: Vec::new(),
        }
    }

    /// Whether there is a Coral and nothing stands in the way of using it.
    pub fn is_healthy(&self) -> bool {
        self.isa.is_ok()
            && self
                .problems
                .iter()
                .all(|problem| problem.severity() < Severity::Error)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "runecoral {} for {}, C runtime {}",
            self.version, self.target, self.c_runtime
        )?;
        match &self.isa {
            Ok(isa) => writeln!(f, "CPU kernels: {isa}")?,
            Err(error) => writeln!(f, "CPU kernels: {error} (to fix it: unset RUNECORAL_ISA)")?,
        }
        writeln!(
            f,
            "\nLibraries{}",
            if self.libraries.is_empty() {
                ": none"
            } else {
                ""
            }
        )?;
        for LibraryReport {
            name,
            path,
            version,
        } in &self.libraries
        {
            write!(f, "  {name}: {}", Printable(&path.to_string_lossy()))?;
            version
                .iter()
                .try_for_each(|version| write!(f, ", {}", Printable(version)))?;
            writeln!(f)?;
        }
        writeln!(
            f,
            "\nDevices{}",
            if self.devices.is_empty() {
                ": none"
            } else {
                ""
            }
        )?;
        for DeviceReport {
            device,
            usb_speed,
            temperature,
            ..
        } in &self.devices
        {
            write!(f, "  {} {}", device.bus, Printable(&device.path))?;
            usb_speed
                .iter()
                .try_for_each(|speed| write!(f, ", {speed} Mbit/s"))?;
            temperature
                .iter()
                .try_for_each(|degrees| write!(f, ", {degrees:.1} °C"))?;
            writeln!(f)?;
        }
        write!(
            f,
            "\nProblems{}",
            if self.problems.is_empty() {
                ": none"
            } else {
                ""
            }
        )?;
        for problem in &self.problems {
            write!(
                f,
                "\n  {}: {}\n    fix: {}",
                problem.severity(),
                problem.summary,
                problem.fix
            )?;
        }
        Ok(())
    }
}
