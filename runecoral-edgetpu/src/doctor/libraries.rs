//! The libraries that are opened at run time.

use std::env;

use runecoral_sys::{
    edgetpu,
    library::{Cause, Library, LibraryError},
    tflite,
};

use super::{
    advice::System,
    report::{LibraryReport, Report},
};
use crate::problem::{Problem, ProblemKind};

/// What the models of compiler 16, the last, need. Release 16 is the first to have it.
const CURRENT_RUNTIME: u32 = 14;

pub(super) fn examine(report: &mut Report) {
    for library in [Library::EdgeTpu, Library::TfLite, Library::GpuDelegate] {
        let is_set = |name: &&str| env::var_os(name).is_some_and(|file| !file.is_empty());
        let chosen_by = library.variable().filter(is_set);
        let is_optional = library != Library::EdgeTpu && chosen_by.is_none();
        match library.load() {
            Ok(path) => {
                let version = match library {
                    Library::EdgeTpu => edgetpu::version().ok(),
                    Library::TfLite => tflite::version().ok(),
                    _ => None,
                };
                let problem = version.as_deref().and_then(old_runtime);
                report.problems.extend(problem);
                report.libraries.push(LibraryReport {
                    name: library.to_string(),
                    path,
                    version,
                });
            }
            Err(error) if is_optional && error.cause == Cause::NotFound => {}
            Err(error) => report.problems.push(explain(&error, chosen_by)),
        }
    }
}

fn old_runtime(version: &str) -> Option<Problem> {
    let (_, rest) = version.split_once("RuntimeVersion(")?;
    let runtime: u32 = rest.split_once(')')?.0.parse().ok()?;
    let summary = format!(
        "libedgetpu has runtime {runtime}, and refuses the models of compiler 16, which need \
         runtime {CURRENT_RUNTIME}"
    );
    let fix = format!("move to release 16: {}", System::THIS.install_runtime());
    (runtime < CURRENT_RUNTIME).then(|| Problem::new(ProblemKind::OldLibrary, summary, fix))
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
    let fix = if let Cause::MissingDependency(name) = &error.cause {
        System::THIS.install_dependency(name)
    } else if let Some(variable) = chosen_by {
        format!("unset {variable}, or set it to a build for {architecture}")
    } else if kind == ProblemKind::BrokenOptionalLibrary {
        format!("remove the file, or replace it with a build for {architecture}")
    } else {
        let install = System::THIS.install_runtime();
        format!("{install}; or set RUNECORAL_LIBEDGETPU to the file")
    };
    Problem::new(kind, error.to_string(), fix)
}
