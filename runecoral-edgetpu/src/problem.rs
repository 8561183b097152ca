//! Something that is wrong, with its fix.

use std::fmt;

use runecoral_model::text::Printable;

/// Something that keeps a Coral from working, or from working well.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// What sort of problem it is.
    pub kind: ProblemKind,
    /// What was found.
    pub summary: String,
    /// The command that fixes it, or what to do where there is none.
    pub fix: String,
    pub(crate) severity: Severity,
}

/// The problems that the doctor knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ProblemKind {
    /// libedgetpu is not installed.
    NoLibrary,
    /// libedgetpu was built for another processor.
    WrongArchitecture,
    /// libedgetpu needs a library that is not installed.
    MissingDependency,
    /// The file is damaged, or is not libedgetpu.
    BrokenLibrary,
    /// libedgetpu is older than release 16, and refuses the models of the last compiler.
    OldLibrary,
    /// The TensorFlow Lite library or its GPU delegate is there, or named, but does not load.
    BrokenOptionalLibrary,
    /// No Edge TPU is attached.
    NoDevice,
    /// The system has the device, but libedgetpu does not list it.
    NotListed,
    /// A USB Accelerator still has the id 1a6e:089a, as it does until its first use.
    NoFirmwareYet,
    /// The device's file under `/dev` is missing, as in a container that was not given it.
    NoDeviceNode,
    /// This user or container may not open the device.
    NoPermission,
    /// Another process has the device open.
    DeviceBusy,
    /// A USB Accelerator is on a USB 2 link.
    SlowUsb,
    /// A PCIe card lacks the gasket and apex drivers.
    NoDriver,
    /// A PCIe card is hot enough to slow its clock.
    TooHot,
    /// The device was tried, and does not open.
    DoesNotOpen,
    /// It opens, but does not run the model.
    DoesNotRun,
    /// Its answer varies, or is far from the CPU's.
    WrongAnswer,
    /// Its answer is not, byte for byte, that of the model's own program on the CPU.
    DiffersFromProgram,
}

impl ProblemKind {
    fn usual_severity(self) -> Severity {
        match self {
            Self::NoFirmwareYet => Severity::Note,
            Self::DiffersFromProgram
            | Self::SlowUsb
            | Self::TooHot
            | Self::OldLibrary
            | Self::BrokenOptionalLibrary => Severity::Warning,
            _ => Severity::Error,
        }
    }
}

/// How much a [`Problem`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// It is normal, but can surprise.
    Note,
    /// The Coral works, though not as well as it could.
    Warning,
    /// A Coral cannot be used.
    Error,
}

impl Problem {
    /// Both texts may quote the names of files and processes.
    pub(crate) fn new(
        kind: ProblemKind,
        summary: impl AsRef<str>,
        fix: impl AsRef<str>,
    ) -> Problem {
        Problem {
            kind,
            summary: Printable(summary.as_ref()).to_string(),
            fix: Printable(fix.as_ref()).to_string(),
            severity: kind.usual_severity(),
        }
    }

    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        })
    }
}
