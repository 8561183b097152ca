//! The interpreter, in plain Python values. `interpreter.py` makes arrays of them.

use std::{
    collections::BTreeMap,
    ffi::c_int,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
};

use pyo3::{
    prelude::*,
    sync::MutexExt,
    types::{PyByteArray, PyBytes},
};
use runecoral::{
    ElementType, Error, InferenceContext, Model, StringBuffer, Tensor,
    interpreter::{self, Subgraph},
};

use crate::{
    errors::{runtime_error, value_error},
    logging,
    view::{View, ViewCount},
};

/// With the phrases that programs for LiteRT look for.
fn load_error(error: Error) -> PyErr {
    value_error(match error {
        Error::Io { path, message, .. } => {
            format!("Could not open '{}': {message}", path.display())
        }
        Error::InvalidModel(_) => format!("The model is not a valid Flatbuffer buffer: {error}"),
        other => other.to_string(),
    })
}

#[pyclass(frozen, module = "runecoral._native")]
pub struct EdgeTpuOptions(interpreter::EdgeTpuOptions);

#[pymethods]
impl EdgeTpuOptions {
    #[new]
    fn new(py: Python<'_>, given: BTreeMap<String, String>) -> PyResult<Self> {
        logging::start();
        let mut options = interpreter::EdgeTpuOptions::default();
        for (name, value) in &given {
            options.set(name, value).map_err(value_error)?;
        }
        logging::deliver(py)?;
        Ok(Self(options))
    }
}

#[derive(FromPyObject)]
enum ModelSource<'py> {
    Content(Bound<'py, PyBytes>),
    Path(PathBuf),
}

#[derive(IntoPyObject)]
struct TensorDetails {
    name: String,
    type_code: u32,
    shape: Vec<usize>,
    shape_signature: Vec<c_int>,
    scales: Vec<f32>,
    zero_points: Vec<i32>,
    quantized_dimension: usize,
    block_size: usize,
}

#[derive(IntoPyObject)]
struct SignatureDetails {
    subgraph: usize,
    inputs: BTreeMap<String, usize>,
    outputs: BTreeMap<String, usize>,
}

#[derive(IntoPyObject)]
struct NodeDetails {
    operator: String,
    inputs: Vec<Option<usize>>,
    outputs: Vec<usize>,
}

#[derive(IntoPyObject)]
struct Status {
    backend: String,
    device: Option<String>,
    fallback_reason: Option<String>,
}

#[pyclass(frozen, module = "runecoral._native")]
pub struct Interpreter {
    inner: Mutex<interpreter::Interpreter>,
    views: ViewCount,
}

impl Interpreter {
    fn lock(&self, py: Python<'_>) -> MutexGuard<'_, interpreter::Interpreter> {
        let locked = self.inner.lock_py_attached(py);
        locked.unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `work` without the GIL. Its failure is a `RuntimeError`.
    fn run(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut interpreter::Interpreter) -> Result<(), runecoral::InferError> + Send,
    ) -> PyResult<()> {
        let locked = || self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = py.detach(|| work(&mut locked()));
        logging::deliver(py)?;
        outcome.map_err(runtime_error)
    }

    /// Calls `work` with a subgraph. Its failure is a `ValueError`.
    fn with_subgraph<T>(
        &self,
        py: Python<'_>,
        index: usize,
        work: impl FnOnce(&mut Subgraph) -> Result<T, runecoral::InferError>,
    ) -> PyResult<T> {
        let outcome = self.lock(py).subgraph_mut(index).and_then(work);
        outcome.map_err(value_error)
    }
}

#[pymethods]
impl Interpreter {
    #[new]
    #[pyo3(signature = (source, *, threads, options, preserve_all_tensors))]
    fn new(
        py: Python<'_>,
        source: ModelSource<'_>,
        threads: usize,
        options: Option<&EdgeTpuOptions>,
        preserve_all_tensors: bool,
    ) -> PyResult<Self> {
        logging::start();
        let model = match source {
            ModelSource::Content(bytes) => Model::from_bytes(bytes.as_bytes()),
            ModelSource::Path(path) => py.detach(|| Model::from_file(path)),
        };
        let model = model.map_err(load_error)?;
        let mut builder = InferenceContext::builder().threads(threads);
        if let Some(options) = options {
            builder = options.0.apply(builder);
        }
        let load = if preserve_all_tensors {
            interpreter::Interpreter::preserving_all_tensors
        } else {
            interpreter::Interpreter::new
        };
        let loaded = py.detach(|| load(&builder, &model));
        logging::deliver(py)?;
        Ok(Self {
            inner: Mutex::new(loaded.map_err(load_error)?),
            views: ViewCount::default(),
        })
    }

    fn require_no_views(&self) -> PyResult<()> {
        self.views.require_none()
    }

    fn allocate(&self, py: Python<'_>, subgraph: usize) -> PyResult<()> {
        self.run(py, |interpreter| interpreter.allocate(subgraph))
    }

    fn invoke(&self, py: Python<'_>, subgraph: usize) -> PyResult<()> {
        self.run(py, |interpreter| interpreter.invoke(subgraph))
    }

    /// One call in place of two, which shows in a small model.
    fn invoke_without_views(&self, py: Python<'_>) -> PyResult<()> {
        self.views.require_none()?;
        self.invoke(py, 0)
    }

    fn reset_variables(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, |interpreter| interpreter.reset_variable_tensors())
    }

    fn status(&self, py: Python<'_>) -> PyResult<Status> {
        let interpreter = self.lock(py);
        let context = interpreter.context().map_err(runtime_error)?;
        Ok(Status {
            backend: context.backend().to_string(),
            device: context.device().map(|device| device.path.clone()),
            fallback_reason: context.fallback_reason().map(str::to_owned),
        })
    }

    fn subgraph_count(&self, py: Python<'_>) -> usize {
        self.lock(py).subgraphs().len()
    }

    fn signatures(&self, py: Python<'_>) -> BTreeMap<String, SignatureDetails> {
        let owned = |names: BTreeMap<&str, usize>| {
            let names = names.into_iter();
            names.map(|(name, id)| (name.to_owned(), id)).collect()
        };
        let interpreter = self.lock(py);
        let signatures = interpreter.signatures().map(|signature| {
            let details = SignatureDetails {
                subgraph: signature.subgraph,
                inputs: owned(signature.inputs),
                outputs: owned(signature.outputs),
            };
            (signature.key.to_owned(), details)
        });
        signatures.collect()
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        self.with_subgraph(py, 0, |main| Ok(main.inputs().to_vec()))
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<usize>> {
        self.with_subgraph(py, 0, |main| Ok(main.outputs().to_vec()))
    }

    fn nodes(&self, py: Python<'_>) -> PyResult<Vec<NodeDetails>> {
        self.with_subgraph(py, 0, |main| {
            let nodes = main.nodes().map(|node| NodeDetails {
                operator: node.operator.to_owned(),
                inputs: node.inputs.to_vec(),
                outputs: node.outputs.to_vec(),
            });
            Ok(nodes.collect())
        })
    }

    fn tensor_count(&self, py: Python<'_>, subgraph: usize) -> PyResult<usize> {
        self.with_subgraph(py, subgraph, |graph| Ok(graph.tensors().len()))
    }

    fn details(&self, py: Python<'_>, subgraph: usize, id: usize) -> PyResult<TensorDetails> {
        self.with_subgraph(py, subgraph, |graph| {
            let info = graph.tensor(id)?;
            let channels = info.channel_quantization().iter();
            Ok(TensorDetails {
                name: info.name().into_owned(),
                type_code: info.element_type() as u32,
                shape: info.shape().to_vec(),
                shape_signature: graph.shape_signature(id)?,
                scales: channels.clone().map(|channel| channel.scale).collect(),
                zero_points: channels.map(|channel| channel.zero_point).collect(),
                quantized_dimension: info.quantized_axis(),
                block_size: info.blocks.as_ref().map_or(0, |blocks| blocks.size),
            })
        })
    }

    fn resize(
        &self,
        py: Python<'_>,
        subgraph: usize,
        id: usize,
        shape: Vec<usize>,
    ) -> PyResult<()> {
        self.with_subgraph(py, subgraph, |graph| graph.resize_input(id, &shape))
    }

    fn resize_strictly(&self, py: Python<'_>, id: usize, shape: Vec<usize>) -> PyResult<()> {
        let resize = |main: &mut Subgraph| {
            main.tensor(id)?;
            Ok(main.resize_input_strict(id, &shape))
        };
        self.with_subgraph(py, 0, resize)?.map_err(runtime_error)
    }

    fn set_numbers(
        &self,
        py: Python<'_>,
        subgraph: usize,
        id: usize,
        type_code: u32,
        shape: Vec<c_int>,
        bytes: &[u8],
    ) -> PyResult<()> {
        let value = Tensor {
            element_type: ElementType::from(type_code),
            buffer: bytes,
            shape: shape.into(),
        };
        self.with_subgraph(py, subgraph, |graph| graph.set_tensor(id, &value))
    }

    fn set_strings(
        &self,
        py: Python<'_>,
        subgraph: usize,
        id: usize,
        shape: Vec<usize>,
        strings: Vec<Bound<'_, PyBytes>>,
    ) -> PyResult<()> {
        let strings = StringBuffer::new(strings.iter().map(|string| string.as_bytes()));
        self.with_subgraph(py, subgraph, |graph| {
            graph.set_tensor(id, &strings.tensor(&shape))
        })
    }

    /// A tensor's type, its shape, and a copy of its bytes or strings.
    fn copy<'py>(
        &self,
        py: Python<'py>,
        subgraph: usize,
        id: usize,
    ) -> PyResult<(u32, Vec<usize>, Bound<'py, PyAny>)> {
        let (info, buffer) = self.with_subgraph(py, subgraph, |graph| {
            Ok((graph.tensor(id)?.clone(), graph.buffer(id)?))
        })?;
        let values = if info.element_type() == ElementType::String {
            let bytes = buffer.read(<[u8]>::to_vec);
            let strings = info.view(&bytes).strings().map_err(value_error)?;
            strings.iter().collect::<Vec<_>>().into_pyobject(py)?
        } else {
            buffer.read(|bytes| PyByteArray::new(py, bytes)).into_any()
        };
        Ok((info.element_type() as u32, info.shape().to_vec(), values))
    }

    /// A tensor's type, its shape and its memory.
    fn view(&self, py: Python<'_>, id: usize) -> PyResult<(u32, Vec<usize>, View)> {
        self.with_subgraph(py, 0, |main| {
            let info = main.tensor(id)?;
            let view = View {
                buffer: main.buffer(id)?,
                is_read_only: main.is_constant(id),
                _counted: self.views.clone(),
            };
            Ok((info.element_type() as u32, info.shape().to_vec(), view))
        })
    }
}
