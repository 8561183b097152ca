//! Models on the TensorFlow Lite C library and its delegates.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use crate::edgetpu::Device;
use crate::error::{Error, checked, succeeded};
use crate::{ffi, raw};

/// The library's version, such as `2.9.0`.
pub fn version() -> Result<String, Error> {
    // SAFETY: the answer is null or a constant C string.
    checked(|error| unsafe {
        let version = raw::runecoral_tflite_version(error);
        (!version.is_null()).then(|| CStr::from_ptr(version).to_string_lossy().into_owned())
    })
}

/// Whether the library loads and its GPU delegate can be created.
pub fn has_gpu() -> bool {
    // SAFETY: the function has no preconditions.
    unsafe { raw::runecoral_tflite_has_gpu() }
}

/// An external delegate. Its library is run as it is, so it must be trusted.
#[derive(Debug, Clone)]
pub struct Plugin {
    /// Its library.
    pub path: CString,
    /// The name and value of each of its options.
    pub options: Vec<(CString, CString)>,
}

/// How to run a model.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The number of threads, or 0 for the library's default.
    pub threads: usize,
    /// External delegates, applied first.
    pub plugins: Vec<Plugin>,
    /// Runs the model's compiled nodes.
    pub device: Option<Arc<Device>>,
    /// Whether to apply the GPU delegate.
    pub gpu: bool,
}

/// An input or output of an [`Interpreter`].
#[derive(Debug, Clone, Copy)]
pub struct Description<'a> {
    /// Its name in the model.
    pub name: &'a CStr,
    /// The type of its elements.
    pub element_type: ffi::RuneCoralElementType,
    /// Its dimensions.
    pub shape: &'a [c_int],
}

/// A model that is ready to run.
#[derive(Debug)]
pub struct Interpreter {
    context: NonNull<ffi::RuneCoralContext>,
    device: Option<Arc<Device>>,
}

// SAFETY: an interpreter is tied to no thread, and `&mut self` keeps its uses apart.
unsafe impl Send for Interpreter {}

type TensorList =
    unsafe extern "C" fn(*const ffi::RuneCoralContext, *mut *const ffi::RuneCoralTensor) -> usize;

impl Interpreter {
    /// Loads a copy of `model`.
    pub fn new(model: &[u8], options: &Options) -> Result<Self, Error> {
        check_process(options.device.as_deref())?;
        let columns = |plugin: &Plugin| {
            plugin
                .options
                .iter()
                .map(|(key, value)| (key.as_ptr(), value.as_ptr()))
                .unzip()
        };
        let columns: Vec<(Vec<*const c_char>, Vec<*const c_char>)> =
            options.plugins.iter().map(columns).collect();
        let plugins = options
            .plugins
            .iter()
            .zip(&columns)
            .map(|(plugin, (keys, values))| raw::RuneCoralPlugin {
                path: plugin.path.as_ptr(),
                keys: keys.as_ptr(),
                values: values.as_ptr(),
                option_count: keys.len(),
            });
        let plugins: Vec<_> = plugins.collect();
        let raw_options = raw::RuneCoralOptions {
            threads: options.threads.try_into().unwrap_or(c_int::MAX),
            plugins: plugins.as_ptr(),
            plugin_count: plugins.len(),
            device: options
                .device
                .as_deref()
                .map_or(ptr::null_mut(), Device::as_ptr),
            gpu: options.gpu,
        };
        // SAFETY: the model and the plug-ins come with the lengths of their slices, and each
        // plug-in has `option_count` keys and values, all C strings that outlive the call. C copies
        // the model. `device` keeps the device open for as long as the context.
        let context = checked(|error| unsafe {
            NonNull::new(raw::runecoral_tflite_create(
                model.as_ptr().cast(),
                model.len(),
                &raw_options,
                error,
            ))
        })?;
        Ok(Self {
            context,
            device: options.device.clone(),
        })
    }

    /// Gives each input a new shape. A failure leaves the library's tensors unusable, so it costs
    /// the interpreter.
    pub fn resized(self, shapes: &[&[c_int]]) -> Result<Self, Error> {
        let describe = |shape: &&[c_int]| ffi::RuneCoralTensor {
            shape: shape.as_ptr(),
            rank: shape.len(),
            ..Default::default()
        };
        let inputs: Vec<_> = shapes.iter().map(describe).collect();
        let context = self.context.as_ptr();
        // SAFETY: the context is alive and nothing borrows from it. The inputs and each shape come
        // with their lengths. C refuses a wrong count, a negative dimension and an overflow.
        succeeded(|error| unsafe {
            raw::runecoral_tflite_resize(context, inputs.as_ptr(), inputs.len(), error)
        })?;
        Ok(self)
    }

    /// The model's inputs.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Description<'_>> {
        self.describe(ffi::inference_inputs)
    }

    /// The model's outputs, with the shapes that the last run gave them.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = Description<'_>> {
        self.describe(ffi::inference_outputs)
    }

    /// Runs the model on the bytes of each input, and yields each output with its bytes.
    pub fn invoke<'a>(
        &mut self,
        mut inputs: impl Iterator<Item = &'a [u8]>,
    ) -> Result<impl Iterator<Item = (Description<'_>, &[u8])>, Error> {
        check_process(self.device.as_deref())?;
        let input_count = self.inputs().len();
        for index in 0..input_count {
            let (buffer, size) = self.buffer(index);
            let Some(input) = inputs.next().filter(|input| input.len() == size) else {
                return Err(Error::new(&format!(
                    "TensorFlow Lite needs {size} bytes for input {index}"
                )));
            };
            // SAFETY: both have `size` bytes, and the caller cannot hold a borrow of the context's.
            unsafe { ptr::copy_nonoverlapping(input.as_ptr(), buffer.as_ptr(), size) };
        }
        // SAFETY: the context is alive and nothing borrows from it. Every input has been filled,
        // and C refuses to run a model with inputs of strings, which cannot be.
        succeeded(|error| unsafe {
            let status = raw::runecoral_tflite_invoke(self.context.as_ptr(), error);
            status == ffi::RuneCoralInferenceResult__Ok
        })?;

        let this = &*self;
        Ok(this.outputs().enumerate().map(move |(index, description)| {
            let (buffer, size) = this.buffer(input_count + index);
            // SAFETY: the run has just filled these `size` bytes, which stay as they are while
            // `self` is borrowed.
            let bytes = unsafe { slice::from_raw_parts(buffer.as_ptr(), size) };
            (description, bytes)
        }))
    }

    fn buffer(&self, tensor: usize) -> (NonNull<u8>, usize) {
        let mut size = 0;
        // SAFETY: the context is alive. For a tensor that it lacks, C answers null and a size of 0.
        let data =
            unsafe { raw::runecoral_tflite_buffer(self.context.as_ptr(), tensor, &mut size) };
        let data = NonNull::new(data.cast()).unwrap_or(NonNull::dangling());
        (data, size)
    }

    fn describe(&self, list: TensorList) -> impl ExactSizeIterator<Item = Description<'_>> {
        let mut first = ptr::null();
        // SAFETY: the context is alive, so `list` points `first` at `count` descriptions, and never
        // at null. They stay as they are while `self` is borrowed.
        let tensors = unsafe {
            let count = list(self.context.as_ptr(), &mut first);
            slice::from_raw_parts(first, count)
        };
        // SAFETY: each name is a C string and each shape has `rank` dimensions. Neither is null,
        // and both last as long as their description.
        tensors.iter().map(|tensor| unsafe {
            Description {
                name: CStr::from_ptr(tensor.name),
                element_type: tensor.type_,
                shape: slice::from_raw_parts(tensor.shape, tensor.rank),
            }
        })
    }
}

fn check_process(device: Option<&Device>) -> Result<(), Error> {
    device.map_or(Ok(()), Device::check_process)
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        if check_process(self.device.as_deref()).is_err() {
            return;
        }
        // SAFETY: we own the context, and its device is dropped after it.
        unsafe { ffi::destroy_inference_context(self.context.as_ptr()) }
    }
}
