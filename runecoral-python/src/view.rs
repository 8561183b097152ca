//! NumPy's way into a tensor's memory.

use std::sync::Arc;

use pyo3::{
    exceptions::PyRuntimeError,
    prelude::*,
    types::{PyDict, PyTuple},
};
use runecoral::interpreter::Buffer;

/// Counts the views of one interpreter.
#[derive(Default, Clone)]
pub struct ViewCount(Arc<()>);

impl ViewCount {
    /// Ours would stay valid, but LiteRT refuses, and a view that went stale would mislead.
    pub fn require_none(&self) -> PyResult<()> {
        if Arc::strong_count(&self.0) > 1 {
            return Err(PyRuntimeError::new_err(
                "There is at least 1 reference to the interpreter's memory, as an array or a \
                 slice of one. Keep the function that tensor() returns, not its result.",
            ));
        }
        Ok(())
    }
}

/// The base of an array of bytes. It keeps their memory for as long as any array uses it.
#[pyclass(frozen, module = "runecoral._native")]
pub struct View {
    pub buffer: Buffer,
    pub is_read_only: bool,
    pub _counted: ViewCount,
}

#[pymethods]
impl View {
    #[getter(__array_interface__)]
    fn array_interface<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let bytes = self.buffer.as_raw();
        let address = bytes.cast::<u8>().expose_provenance();
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", PyTuple::new(py, [bytes.len()])?)?;
        interface.set_item("data", (address, self.is_read_only))?;
        Ok(interface)
    }
}
