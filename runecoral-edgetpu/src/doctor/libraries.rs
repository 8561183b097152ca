//! The libraries that are opened at run time.

use std::env;

use runecoral_sys::{
    edgetpu,
    library::{Cause, Library, LibraryError},
    tflite,
};

use super::{LibraryReport, Report};
use crate::problem::{Problem, ProblemKind};

pub(super) fn examine(report: &mut Report) {
    for library in [Library::EdgeTpu, Library::TfLite, Library::GpuDelegate] {
        let chosen_by = library
            .variable()
            .filter(|name| env::var_os(name).is_some_and(|file| !file.is_empty()));
        match library.load() {
            Ok(path) => {
                let version = match library {
                    Library::EdgeTpu => edgetpu::version().ok(),
                    Library::TfLite => tflite::version().ok(),
                    _ => None,
                };
                report.libraries.push(LibraryReport {
                    name: library.to_string(),
                    path,
                    version,
                });
            }
            Err(error)
                if library != Library::EdgeTpu
                    && error.cause == Cause::NotFound
                    && chosen_by.is_none() => {}
            Err(error) => report.problems.push(explain(&error, chosen_by)),
        }
    }
}

/// `chosen_by` is the environment variable that named the file, if one did.
fn explain(error: &LibraryError, chosen_by: Option<&str>) -> Problem {
    let kind = match error.cause {
        _ if error.library != Library::EdgeTpu => ProblemKind::BrokenOptionalLibrary,
        Cause::NotFound => ProblemKind::NoLibrary,
        Cause::WrongArchitecture(_) => ProblemKind::WrongArchitecture,
        Cause::MissingDependency(_) => ProblemKind::MissingDependency,
        Cause::MissingSymbol(_) | Cause::Refused(_) => ProblemKind::BrokenLibrary,
    };
    let architecture = env::consts::ARCH;
    let fix = match (&error.cause, chosen_by, kind) {
        (Cause::MissingDependency(name), ..) if name.starts_with("libusb") => {
            "sudo apt install libusb-1.0-0".to_owned()
        }
        (Cause::MissingDependency(name), ..) => {
            format!("apt-file search {name}, and install the package that has it")
        }
        (_, Some(variable), _) => {
            format!("unset {variable}, or set it to a build for {architecture}")
        }
        (_, _, ProblemKind::BrokenOptionalLibrary) => {
            format!("remove the file, or replace it with a build for {architecture}")
        }
        (Cause::NotFound, ..) => "`sudo apt install libedgetpu1-std` from Coral's package \
                                  repository, or set RUNECORAL_LIBEDGETPU to the file"
            .to_owned(),
        _ => format!(
            "sudo apt install --reinstall libedgetpu1-std:{}",
            debian_architecture()
        ),
    };
    Problem::new(kind, error.to_string(), fix)
}

fn debian_architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "arm" => "armhf",
        other => other,
    }
}
