//! A loaded model.

mod builder;
mod check;
mod compatible;
mod device_settings;
mod unchecked;

use std::fmt;

pub use builder::ContextBuilder;
use check::{Role, has_shape_of};
pub(crate) use check::{check_inputs, not_found, resized_inputs};
pub use compatible::mimetype;
use runecoral_cpu::{
    interpreter::OperatorProfile,
    operator::{Canceller, Registry},
};
use runecoral_edgetpu::device::DeviceInfo;
use runecoral_kernels::Isa;
use runecoral_model::{
    signature::Signature,
    tensor::{Tensor, TensorDescriptor, TensorError, TensorInfo, TensorMut},
};

use crate::{
    backend,
    backend::{Backend, Engine, Fallback, Settings},
    error::{Error, InferError},
    model::Model,
};

/// A model that is ready to run, with the memory for its tensors.
///
/// There are three ways to run it:
///
/// - [`infer`](Self::infer) copies inputs from the caller's buffers and outputs to them.
/// - [`run`](Self::run) copies inputs of any shape that the model accepts; read the results with
///   [`output`](Self::output).
/// - [`invoke`](Self::invoke) copies nothing: write to [`input_mut`](Self::input_mut) and read
///   `output`.
///
/// # Errors
///
/// Tensors that do not fit the model give [`InferError::WrongCount`] or
/// [`InferError::WrongTensor`], and a position or name that it lacks gives
/// [`InferError::NotFound`]. The other variants arise while it is resized or runs. After any
/// error the context stays usable.
///
/// # Examples
///
/// ```
/// use runecoral::{InferenceContext, Tensor, TensorMut};
/// # let mut graph = runecoral::GraphBuilder::new();
/// # let x = graph.input(runecoral::TensorSpec::new("x", runecoral::ElementType::Float32, &[2]));
/// # let y = graph.apply("SQUARE", &[x], Default::default());
/// # graph.output(y);
/// # let squaring_model = runecoral::ModelBuilder::new(graph).to_bytes()?;
///
/// let mut context = InferenceContext::builder().load_bytes(&squaring_model)?;
///
/// let mut squares = [0.0f32; 2];
/// context.infer(&[Tensor::from_slice(&[2.0f32, 3.0], &[2])], &mut [TensorMut::from_slice(&mut squares, &[2])])?;
/// assert_eq!(squares, [4.0, 9.0]);
///
/// context.run(&[Tensor::from_slice(&[1.0f32, 2.0, 3.0], &[3])])?;
/// assert_eq!(context.output(0)?.as_slice::<f32>()?, [1.0, 4.0, 9.0]);
///
/// context.input_mut(0)?.as_mut_slice::<f32>()?.fill(5.0);
/// context.invoke()?;
/// assert_eq!(context.output(0)?.as_slice::<f32>()?, [25.0; 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct InferenceContext {
    model: Model,
    settings: Settings,
    engine: Box<dyn Engine>,
    canceller: Canceller,
    /// The position of the signature in use among the model's.
    signature: Option<usize>,
}

impl InferenceContext {
    /// A builder with the default settings and every built-in operator.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::with_registry(Registry::builtin())
    }

    fn open(model: Model, settings: Settings) -> Result<Self, Error> {
        let canceller = Canceller::new();
        let engine = backend::open(&model, &settings, canceller.clone())?;
        let signature = model
            .signatures()
            .iter()
            .position(|signature| signature.graph() == 0);
        Ok(InferenceContext {
            model,
            settings,
            engine,
            canceller,
            signature,
        })
    }

    /// Another context with the same model and settings, as it was when loaded. The two share
    /// weights and threads.
    pub fn fresh_copy(&self) -> Result<Self, Error> {
        InferenceContext::open(self.model.clone(), self.settings.clone())
    }

    /// Runs the model on `inputs` and copies the results to `outputs`, both in the model's order.
    ///
    /// Shapes must be the model's, give or take dimensions of 1. A buffer for strings may be longer
    /// than they are.
    pub fn infer(
        &mut self,
        inputs: &[Tensor<'_>],
        outputs: &mut [TensorMut<'_>],
    ) -> Result<(), InferError> {
        self.check_count(Role::Input, inputs.len())?;
        self.check_count(Role::Output, outputs.len())?;
        for (index, input) in inputs.iter().enumerate() {
            Role::Input.check(index, self.input_info(index)?, input)?;
        }
        // Checked before the run, so that a refused call does not advance the model's state.
        for (index, output) in outputs.iter().enumerate() {
            let check = if self.engine.output_is_dynamic(index) {
                Role::check_contents
            } else {
                Role::check
            };
            check(
                Role::Output,
                index,
                self.output_info(index)?,
                &output.as_tensor(),
            )?;
        }
        self.invoke_on(inputs)?;
        for (index, output) in outputs.iter_mut().enumerate() {
            let (info, bytes) = self.port(Role::Output, index)?;
            Role::Output.check(index, info, &output.as_tensor())?;
            if output.buffer.len() < bytes.len() {
                let cause = TensorError::WrongLength {
                    expected: bytes.len(),
                    found: output.buffer.len(),
                };
                return Err(Role::Output.mismatch(index, info, &output.as_tensor(), cause));
            }
            output.buffer[..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }

    /// Runs the model on `inputs`, in the model's order, first resizing to their shapes if they are
    /// others.
    pub fn run(&mut self, inputs: &[Tensor<'_>]) -> Result<(), InferError> {
        self.check_count(Role::Input, inputs.len())?;
        for (index, (info, input)) in self.infos(Role::Input).zip(inputs).enumerate() {
            Role::Input.check_contents(index, info, input)?;
        }
        let fits = |(info, input)| has_shape_of(info, input);
        if !self.infos(Role::Input).zip(inputs).all(fits) {
            self.resize_to(inputs)?;
        }
        self.invoke_on(inputs)
    }

    fn resize_to(&mut self, inputs: &[Tensor<'_>]) -> Result<(), InferError> {
        let mut shapes = Vec::new();
        for (index, (info, input)) in self.infos(Role::Input).zip(inputs).enumerate() {
            if has_shape_of(info, input) {
                shapes.push(info.shape().to_vec());
            } else {
                let mismatch = |cause| Role::Input.mismatch(index, info, input, cause);
                shapes.push(input.sizes().map_err(mismatch)?);
            }
        }
        self.resize_inputs(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    fn invoke_on(&mut self, inputs: &[Tensor<'_>]) -> Result<(), InferError> {
        inputs
            .iter()
            .enumerate()
            .try_for_each(|(index, input)| self.engine.set_input(index, input.buffer))?;
        self.invoke()
    }

    /// Runs the model on the values that its inputs hold, which stay as they are.
    pub fn invoke(&mut self) -> Result<(), InferError> {
        self.engine.invoke()
    }

    /// Like [`invoke`](Self::invoke), and times each operator that runs.
    pub fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError> {
        self.engine.profile()
    }

    /// Copies `tensor` to an input of the same type and shape.
    pub fn set_input(&mut self, index: usize, tensor: &Tensor<'_>) -> Result<(), InferError> {
        Role::Input.check(index, self.input_info(index)?, tensor)?;
        self.engine.set_input(index, tensor.buffer)
    }

    /// An input's own memory, to write to.
    pub fn input_mut(&mut self, index: usize) -> Result<TensorMut<'_>, InferError> {
        let count = self.engine.input_count();
        let (info, bytes) = self
            .engine
            .input_mut(index)
            .ok_or_else(|| not_found("input", index, 0..count))?;
        Ok(info.view_mut(bytes))
    }

    /// An output's own memory, with the result of the last inference if that succeeded.
    pub fn output(&self, index: usize) -> Result<Tensor<'_>, InferError> {
        self.port(Role::Output, index)
            .map(|(info, bytes)| info.view(bytes))
    }

    /// Gives each input a new shape. One that keeps its shape keeps its values, and after an error
    /// all do.
    pub fn resize_inputs(&mut self, shapes: &[&[usize]]) -> Result<(), InferError> {
        self.check_count(Role::Input, shapes.len())?;
        self.engine.resize(shapes)
    }

    /// Returns variables, recurrent state and random generators to their values at load.
    pub fn reset_state(&mut self) -> Result<(), InferError> {
        self.engine.reset()
    }

    /// Makes the signature `name` the one whose inputs and outputs the context has. All signatures
    /// share the model's variables.
    pub fn select_signature(&mut self, name: &str) -> Result<(), InferError> {
        let names = self.model.signatures().iter().map(Signature::name);
        let index = names.clone().position(|known| known == name);
        let index = index.ok_or_else(|| not_found("signature", format_args!("{name:?}"), names))?;
        self.engine
            .select_graph(self.model.signatures()[index].graph())?;
        self.signature = Some(index);
        Ok(())
    }

    /// The signature in use, if the model has one for its main graph or one was selected.
    pub fn signature(&self) -> Option<&Signature> {
        self.signature.map(|index| &self.model.signatures()[index])
    }

    /// The position of the input that the signature, or else the tensor itself, names `name`.
    pub fn input_index(&self, name: &str) -> Result<usize, InferError> {
        self.index_of(
            Role::Input,
            name,
            self.signature().into_iter().flat_map(Signature::inputs),
        )
    }

    /// The position of the output that the signature, or else the tensor itself, names `name`.
    pub fn output_index(&self, name: &str) -> Result<usize, InferError> {
        self.index_of(
            Role::Output,
            name,
            self.signature().into_iter().flat_map(Signature::outputs),
        )
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> impl Iterator<Item = TensorDescriptor<'_>> + '_ {
        self.infos(Role::Input).map(TensorInfo::descriptor)
    }

    /// The outputs, in order. A shape that depends on data is that of the last inference.
    pub fn outputs(&self) -> impl Iterator<Item = TensorDescriptor<'_>> + '_ {
        self.infos(Role::Output).map(TensorInfo::descriptor)
    }

    /// An input's name, type, shape and quantization.
    pub fn input_info(&self, index: usize) -> Result<&TensorInfo, InferError> {
        self.port(Role::Input, index).map(|(info, _)| info)
    }

    /// An output's name, type, shape and quantization.
    pub fn output_info(&self, index: usize) -> Result<&TensorInfo, InferError> {
        self.port(Role::Output, index).map(|(info, _)| info)
    }

    /// The number of operators in the file.
    pub fn opcount(&self) -> u64 {
        self.model.operators().count() as u64
    }

    /// The model that it was made from.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// What runs the model.
    pub fn backend(&self) -> Backend {
        self.engine.backend()
    }

    /// Whether the twin or the model's own program stands in for the Edge TPU, if either does.
    pub fn fallback(&self) -> Option<Fallback> {
        self.engine.fallback()
    }

    /// Why a model compiled for the Edge TPU is running on the CPU, if it is.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.engine.fallback_reason()
    }

    /// The Edge TPU that runs the model, if one does.
    pub fn device(&self) -> Option<&DeviceInfo> {
        self.engine.device()
    }

    /// The instruction set of the CPU kernels.
    pub fn isa(&self) -> Isa {
        self.settings.interpreter.cpu.isa()
    }

    /// The number of threads, the caller's included.
    pub fn threads(&self) -> usize {
        self.settings.interpreter.threads.threads()
    }

    /// A handle with which another thread can stop this context's inferences.
    pub fn canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    fn count(&self, role: Role) -> usize {
        if role == Role::Input {
            self.engine.input_count()
        } else {
            self.engine.output_count()
        }
    }

    fn port(&self, role: Role, index: usize) -> Result<(&TensorInfo, &[u8]), InferError> {
        let port = if role == Role::Input {
            self.engine.input(index)
        } else {
            self.engine.output(index)
        };
        port.ok_or_else(|| not_found(role.name(), index, 0..self.count(role)))
    }

    fn infos(&self, role: Role) -> impl Iterator<Item = &TensorInfo> + Clone {
        (0..self.count(role))
            .flat_map(move |index| self.port(role, index))
            .map(|(info, _)| info)
    }

    fn check_count(&self, role: Role, given: usize) -> Result<(), InferError> {
        if given == self.count(role) {
            return Ok(());
        }
        Err(InferError::WrongCount {
            role: role.name(),
            expected: self.infos(role).cloned().collect(),
            given,
        })
    }

    fn index_of<'a>(
        &'a self,
        role: Role,
        name: &str,
        in_signature: impl Iterator<Item = (&'a str, usize)> + Clone,
    ) -> Result<usize, InferError> {
        let of_signature = in_signature.map(|(name, index)| (name.into(), index));
        let known = of_signature.chain(self.infos(role).map(TensorInfo::name).zip(0..));
        let found = known
            .clone()
            .find(|(known, _)| known == name)
            .map(|(_, index)| index);
        found.ok_or_else(|| {
            not_found(
                role.name(),
                format_args!("{name:?}"),
                known.map(|(name, _)| name),
            )
        })
    }
}

impl fmt::Debug for InferenceContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InferenceContext")
            .field("model", &self.model)
            .field("backend", &self.backend())
            .finish_non_exhaustive()
    }
}
