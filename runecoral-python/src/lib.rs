//! `runecoral._native`, beneath the Python package. `_native.pyi` describes it.

#![forbid(unsafe_code)]

mod errors;
mod interpreter;
mod learn;
mod logging;
mod view;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use std::{ffi::OsString, process::ExitCode};

    use pyo3::prelude::*;
    use runecoral::{device, interpreter::edgetpu_version};

    #[pymodule_export]
    use crate::interpreter::{EdgeTpuOptions, Interpreter};
    #[pymodule_export]
    use crate::learn::{Imprinter, SoftmaxRegression};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The bus and path of each Edge TPU. There are none without libedgetpu.
    #[pyfunction]
    fn list_devices(py: Python<'_>) -> Vec<(String, String)> {
        let devices = py.detach(device::list).unwrap_or_default().into_iter();
        devices
            .map(|device| (device.bus.to_string(), device.path))
            .collect()
    }

    #[pyfunction]
    fn libedgetpu_version() -> Option<String> {
        edgetpu_version().ok()
    }

    /// Returns the exit status.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        let status = py.detach(|| runecoral_cli::main(arguments));
        let is_status = |&number: &u8| ExitCode::from(number) == status;
        (0..u8::MAX).find(is_status).unwrap_or(u8::MAX)
    }
}
