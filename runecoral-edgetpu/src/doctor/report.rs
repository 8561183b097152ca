//! What the doctor found.

use std::{cmp::Reverse, fmt, path::PathBuf, time::Duration};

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
    /// What happened when it was tried, if it opened.
    pub trial: Option<Trial>,
}

/// A device's trial.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Trial {
    /// How long it took to open.
    pub open_time: Duration,
    /// How far its answer for a model is from the CPU's: 0 if they differ by at most one step, and
    /// about 1 if they are unrelated.
    pub distance: Option<f32>,
}

impl Trial {
    #[doc(hidden)]
    pub fn new(open_time: Duration, distance: Option<f32>) -> Trial {
        Trial {
            open_time,
            distance,
        }
    }
}

impl DeviceReport {
    pub(super) fn new(device: DeviceInfo) -> Self {
        DeviceReport {
            device,
            is_listed: false,
            usb_speed: None,
            temperature: None,
            trial: None,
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

    pub(super) fn sort_problems(&mut self) {
        self.problems
            .sort_by_key(|problem| Reverse(problem.severity()));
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
        write_section(f, "Libraries", &self.libraries)?;
        writeln!(f)?;
        write_section(f, "Devices", &self.devices)?;
        writeln!(f)?;
        let describe = |problem: &Problem| {
            let Problem { summary, fix, .. } = problem;
            format!("{}: {summary}\n    fix: {fix}", problem.severity())
        };
        let problems: Vec<_> = self.problems.iter().map(describe).collect();
        write_section(f, "Problems", &problems)
    }
}

fn write_section(f: &mut fmt::Formatter, title: &str, items: &[impl fmt::Display]) -> fmt::Result {
    write!(f, "\n{title}")?;
    if items.is_empty() {
        write!(f, ": none")?;
    }
    for item in items {
        write!(f, "\n  {item}")?;
    }
    Ok(())
}

impl fmt::Display for LibraryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.to_string_lossy();
        write!(f, "{}: {}", self.name, Printable(&path))?;
        if let Some(version) = &self.version {
            write!(f, ", {}", Printable(version))?;
        }
        Ok(())
    }
}

impl fmt::Display for DeviceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.device.bus, Printable(&self.device.path))?;
        if let Some(speed) = self.usb_speed {
            write!(f, ", {speed} Mbit/s")?;
        }
        if let Some(degrees) = self.temperature {
            write!(f, ", {degrees:.1} °C")?;
        }
        if let Some(trial) = &self.trial {
            write!(f, ", opens in {:.1} s", trial.open_time.as_secs_f32())?;
            if let Some(distance) = trial.distance {
                write!(f, ", answers {:.1}% away from the CPU", 100.0 * distance)?;
            }
        }
        Ok(())
    }
}
