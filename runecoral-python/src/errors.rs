//! Python's exceptions, from the library's errors.

use pyo3::{
    PyErr,
    exceptions::{PyRuntimeError, PyValueError},
};

pub fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

pub fn runtime_error(error: impl ToString) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}
