//! Finds out why a Coral does not work, and how to fix it.
//!
//! ```
//! for problem in runecoral::doctor::examine().problems {
//!     println!("{}\n    {}", problem.summary, problem.fix);
//! }
//! ```

pub use runecoral_edgetpu::{
    doctor::{DeviceReport, LibraryReport, Report},
    problem::{Problem, ProblemKind, Severity},
};

/// Examines this machine's libraries, devices and permissions. It opens no device.
///
/// `RUNECORAL_SYSROOT` names another folder than `/` in which to look for `sys`, `dev` and `proc`.
pub fn examine() -> Report {
    runecoral_edgetpu::doctor::examine(env!("RUNECORAL_TARGET"), env!("RUNECORAL_C_RUNTIME"))
}
