//! The engine that hands a model to the TensorFlow Lite C library.

use std::{
    ffi::{CString, c_int},
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use runecoral_cpu::{error::OpError, interpreter::OperatorProfile};
use runecoral_edgetpu::{
    connection::Connection,
    device::DeviceInfo,
    error::{DeviceError, with_advice},
    search::{Isolation, OpenRequest, Search},
};
use runecoral_model::{
    limits,
    memory::{AlignedBytes, Budget},
    tensor::TensorInfo,
};
use runecoral_sys::tflite::{self as sys, Description};

use super::{
    Backend, Engine, Fallback,
    loader::Loader,
    retry::{Retry, Schedule},
};
use crate::{
    error::{Error, InferError},
    model::Model,
};

/// A delegate of the TensorFlow Lite library, which runs the operators that it knows on other
/// hardware.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Delegate {
    /// The GPU delegate, from `libtensorflowlite_gpu_delegate` or the file that
    /// `RUNECORAL_LIBTFLITE_GPU` names.
    Gpu,
    /// An external delegate: a library that exports `tflite_plugin_create_delegate`.
    Plugin {
        /// The library.
        path: PathBuf,
        /// The name and value of each of its options.
        options: Vec<(String, String)>,
    },
}

pub(super) fn open(loader: &Loader) -> Result<Box<dyn Engine>, Error> {
    let Loader {
        model, settings, ..
    } = loader;
    sys::version().map_err(failed)?;
    let mut options = sys::Options {
        threads: settings.interpreter.threads.threads(),
        ..Default::default()
    };
    for delegate in &settings.device.delegates {
        match delegate {
            Delegate::Gpu => options.gpu = true,
            Delegate::Plugin {
                path,
                options: pairs,
            } => {
                let pairs = pairs
                    .iter()
                    .map(|(key, value)| Ok((CString::new(&**key)?, CString::new(&**value)?)));
                let path = CString::new(path.as_os_str().as_encoded_bytes())?;
                options.plugins.push(sys::Plugin {
                    path,
                    options: pairs.collect::<Result<_, Error>>()?,
                });
            }
        }
    }
    let mut model = model.clone();
    let mut connection = None;
    let mut fallback_reason = None;
    if model.is_compiled() {
        if settings.device.request.isolation == Isolation::Required {
            let reason = "TensorFlow Lite needs the device in its own process";
            return Err(DeviceError::Isolation(reason.to_owned()).into());
        }
        match connect_in_process(loader) {
            Ok(open) => {
                options.device = open.in_process().cloned();
                connection = Some(open);
            }
            Err(Error::Device(cause)) => {
                let refusal = "TensorFlow Lite needs a device for it";
                let no_fallback = || loader.no_fallback(&cause, refusal.to_owned());
                model = loader.usable_twin().ok_or_else(no_fallback)?;
                log::warn!("falling back to the CPU: {cause}");
                fallback_reason = Some(cause.to_string());
            }
            Err(error) => return Err(error),
        }
    }
    // The library allocates whatever a model declares.
    let limit = settings.interpreter.limits.tensor_bytes;
    let largest = model
        .file
        .main()
        .tensors
        .iter()
        .map(|tensor| tensor.info.byte_length())
        .max()
        .unwrap_or(0);
    limits::check("bytes of tensors", largest, "tensor_bytes", limit)?;

    let budget = Budget::new(limit);
    let interpreter = sys::Interpreter::new(model.bytes(), &options).map_err(failed)?;
    let (inputs, outputs) =
        ports(&model, &interpreter, &budget).map_err(|error| Error::TfLite(error.to_string()))?;
    let engine = TfLite {
        interpreter,
        inputs,
        outputs,
        model,
        options,
        connection,
        fallback_reason,
        budget,
        timeout: settings.interpreter.timeout,
    };
    Ok(Box::new(engine))
}

fn connect_in_process(loader: &Loader) -> Result<Arc<Connection>, Error> {
    loader.check_programs()?;
    let device = &loader.settings.device;
    let mut search = Search::new(OpenRequest {
        isolation: Isolation::Off,
        ..device.request.clone()
    });
    let retry = Retry::start(Schedule::NowAndFor(device.wait), move || Ok(search.open()?))?;
    let outcome = retry.wait(Duration::MAX);
    let connection = outcome.unwrap_or(Err(DeviceError::Forked.into()))?;
    if connection.in_process().is_none() {
        let path = &connection.device().path;
        let reason = format!(
            "TensorFlow Lite needs {path} in this process, but a worker process has it; give the \
             other contexts `.isolate(false)`"
        );
        return Err(DeviceError::Refused(reason).into());
    }
    Ok(connection)
}

fn failed(error: runecoral_sys::Error) -> Error {
    Error::TfLite(error.to_string())
}

fn refused(error: impl ToString) -> InferError {
    InferError::Refused(error.to_string())
}

struct TfLite {
    interpreter: sys::Interpreter,
    /// Copies, since the library reuses its inputs' memory and libedgetpu changes signed ones.
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    model: Model,
    options: sys::Options,
    connection: Option<Arc<Connection>>,
    fallback_reason: Option<String>,
    budget: Budget,
    timeout: Option<Duration>,
}

struct Port {
    info: TensorInfo,
    bytes: AlignedBytes,
}

impl Port {
    fn new(
        declared: &TensorInfo,
        description: Description<'_>,
        budget: &Budget,
    ) -> Result<Port, OpError> {
        let mut port = Port {
            info: declared.clone(),
            bytes: AlignedBytes::default(),
        };
        port.reshape(description.shape)?;
        port.bytes = AlignedBytes::zeroed(port.info.byte_length(), budget)?;
        Ok(port)
    }

    fn reshape(&mut self, shape: &[c_int]) -> Result<(), OpError> {
        if *self.info.descriptor().shape == *shape {
            return Ok(());
        }
        let shape = shape
            .iter()
            .map(|&size| size.try_into().unwrap_or(usize::MAX))
            .collect_vec();
        self.info
            .set_shape(&shape)
            .map_err(|error| OpError::Invalid(format!("{}: {error}", self.info)))
    }

    fn fill(&mut self, bytes: &[u8], budget: &Budget) -> Result<(), OpError> {
        self.info
            .view(bytes)
            .check()
            .map_err(|error| OpError::Invalid(format!("{}: {error}", self.info)))?;
        self.bytes.set_length(bytes.len(), budget)?;
        self.bytes.copy_from_slice(bytes);
        Ok(())
    }
}

fn ports(
    model: &Model,
    interpreter: &sys::Interpreter,
    budget: &Budget,
) -> Result<(Vec<Port>, Vec<Port>), OpError> {
    let port = |(declared, description)| Port::new(declared, description, budget);
    let inputs = model
        .inputs()
        .zip(interpreter.inputs())
        .map(port)
        .try_collect()?;
    Ok((
        inputs,
        model
            .outputs()
            .zip(interpreter.outputs())
            .map(port)
            .try_collect()?,
    ))
}

impl TfLite {
    /// Replaces the interpreter: the library cannot undo a failed resize, nor reset every kind of
    /// state.
    fn reload(&mut self, shapes: &[&[usize]]) -> Result<(), InferError> {
        let mut resized = Vec::new();
        for (port, shape) in self.inputs.iter().zip(shapes) {
            let mut info = port.info.clone();
            info.set_shape(shape).map_err(refused)?;
            self.budget.lease(info.byte_length())?;
            resized.push(info.descriptor().shape.into_owned());
        }
        let interpreter = sys::Interpreter::new(self.model.bytes(), &self.options)
            .and_then(|interpreter| {
                interpreter.resized(&resized.iter().map(Vec::as_slice).collect_vec())
            })
            .map_err(refused)?;
        let (mut inputs, outputs) =
            ports(&self.model, &interpreter, &self.budget).map_err(refused)?;
        for (new, old) in inputs
            .iter_mut()
            .zip(&mut self.inputs)
            .filter(|(new, old)| new.info == old.info)
        {
            std::mem::swap(new, old);
        }
        self.interpreter = interpreter;
        self.inputs = inputs;
        self.outputs = outputs;
        Ok(())
    }
}

impl Engine for TfLite {
    fn backend(&self) -> Backend {
        Backend::TfLite
    }

    fn fallback(&self) -> Option<Fallback> {
        self.fallback_reason.is_some().then_some(Fallback::Twin)
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }

    fn device(&self) -> Option<&DeviceInfo> {
        self.connection.as_deref().map(Connection::device)
    }

    fn input_count(&self) -> usize {
        self.inputs.len()
    }

    fn output_count(&self) -> usize {
        self.outputs.len()
    }

    fn input(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        self.inputs
            .get(index)
            .map(|port| (&port.info, &*port.bytes))
    }

    fn output(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        self.outputs
            .get(index)
            .map(|port| (&port.info, &*port.bytes))
    }

    /// The library does not say which are.
    fn output_is_dynamic(&self, _index: usize) -> bool {
        true
    }

    fn input_mut(&mut self, index: usize) -> Option<(&TensorInfo, &mut [u8])> {
        self.inputs
            .get_mut(index)
            .map(|port| (&port.info, &mut *port.bytes))
    }

    fn set_input(&mut self, index: usize, bytes: &[u8]) -> Result<(), InferError> {
        let port = self
            .inputs
            .get_mut(index)
            .ok_or_else(|| refused(format_args!("the model has no input {index}")))?;
        port.fill(bytes, &self.budget).map_err(refused)
    }

    fn resize(&mut self, shapes: &[&[usize]]) -> Result<(), InferError> {
        let is_current = self
            .inputs
            .iter()
            .map(|port| port.info.shape())
            .eq(shapes.iter().copied());
        if is_current {
            Ok(())
        } else {
            self.reload(shapes)
        }
    }

    fn invoke(&mut self) -> Result<(), InferError> {
        let started = Instant::now();
        let results = self
            .interpreter
            .invoke(self.inputs.iter().map(|port| &*port.bytes));
        let results = results.map_err(|error| refused(with_advice(&error)))?;
        for (port, (description, bytes)) in self.outputs.iter_mut().zip(results) {
            port.reshape(description.shape)
                .and_then(|()| port.fill(bytes, &self.budget))
                .map_err(refused)?;
        }
        // The library cannot be interrupted.
        if self
            .timeout
            .is_some_and(|timeout| started.elapsed() > timeout)
        {
            Err(InferError::TimedOut)
        } else {
            Ok(())
        }
    }

    fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError> {
        Err(refused(
            "the TensorFlow Lite C library does not time its operators",
        ))
    }

    fn reset(&mut self) -> Result<(), InferError> {
        let shapes = self
            .inputs
            .iter()
            .map(|port| port.info.shape().to_vec())
            .collect_vec();
        self.reload(&shapes.iter().map(Vec::as_slice).collect_vec())
    }

    fn select_graph(&mut self, graph: usize) -> Result<(), InferError> {
        if graph == 0 {
            Ok(())
        } else {
            Err(refused(
                "the TensorFlow Lite backend runs only a model's main graph",
            ))
        }
    }
}
