//! The tensors of one graph, by their numbers in the file.

use std::{ffi::c_int, sync::Arc};

use itertools::Itertools;
use runecoral_model::{
    file::ModelFile,
    graph::Graph,
    limits,
    tensor::{ElementType, Tensor, TensorError, TensorInfo},
};

use super::buffer::Buffer;
use crate::{context::InferenceContext, error::InferError};

/// One graph of an [`Interpreter`](super::Interpreter).
#[derive(Debug)]
pub struct Subgraph {
    file: Arc<ModelFile>,
    index: usize,
    infos: Vec<TensorInfo>,
    buffers: Vec<Option<Buffer>>,
    /// The tensor behind each output of the context.
    results: Vec<usize>,
    is_allocated: bool,
}

/// An operator as the file has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node<'a> {
    /// Its name, such as `CONV_2D`.
    pub operator: &'a str,
    /// The tensors that it reads. `None` is an optional one that is left out.
    pub inputs: &'a [Option<usize>],
    /// The tensors that it writes.
    pub outputs: &'a [usize],
}

impl Subgraph {
    pub(super) fn new(file: &Arc<ModelFile>, index: usize, results: Vec<usize>) -> Subgraph {
        let tensors = &file.def.graphs[index].tensors;
        Subgraph {
            file: Arc::clone(file),
            index,
            infos: tensors.iter().map(|tensor| tensor.info.clone()).collect(),
            buffers: vec![None; tensors.len()],
            results,
            is_allocated: false,
        }
    }

    fn graph(&self) -> &Graph {
        &self.file.def.graphs[self.index]
    }

    /// The numbers of the inputs.
    pub fn inputs(&self) -> &[usize] {
        &self.graph().inputs
    }

    /// The numbers of the outputs.
    pub fn outputs(&self) -> &[usize] {
        &self.graph().outputs
    }

    /// The operators, in order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node<'_>> {
        self.graph().nodes.iter().map(|node| Node {
            operator: &node.operator,
            inputs: &node.inputs,
            outputs: &node.outputs,
        })
    }

    /// Every tensor. Those that have a [`buffer`](Self::buffer) have their present shapes, and the
    /// others those of the file.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.infos
    }

    /// One of the [`tensors`](Self::tensors).
    pub fn tensor(&self, id: usize) -> Result<&TensorInfo, InferError> {
        self.infos.get(id).ok_or_else(|| {
            InferError::Refused(format!(
                "Invalid tensor index {id} exceeds max tensor index {}",
                self.infos.len()
            ))
        })
    }

    /// The shape that the file declares with -1 for each free axis, or the present one if it has
    /// none.
    pub fn shape_signature(&self, id: usize) -> Result<Vec<c_int>, InferError> {
        let mut info = self.tensor(id)?;
        if !info.free_axes().is_empty() {
            info = &self.graph().tensors[id].info;
        }
        let mut signature = info.descriptor().shape.into_owned();
        for &axis in info.free_axes() {
            signature[axis] = -1;
        }
        Ok(signature)
    }

    /// Whether a tensor's values are in the file, and never change.
    pub fn is_constant(&self, id: usize) -> bool {
        let tensor = self.graph().tensors.get(id);
        tensor.is_some_and(|tensor| tensor.constant().is_some())
    }

    /// Whether it is ready to be invoked.
    pub fn is_allocated(&self) -> bool {
        self.is_allocated
    }

    /// The memory of an input, an output or a preserved tensor, or a copy of a constant.
    pub fn buffer(&self, id: usize) -> Result<Buffer, InferError> {
        self.tensor(id)?;
        if let Some(buffer) = &self.buffers[id] {
            return Ok(buffer.clone());
        }
        let constant = self.graph().tensors[id].constant();
        Buffer::copy_of(constant.ok_or_else(|| self.has_no_memory(id))?)
    }

    fn has_no_memory(&self, id: usize) -> InferError {
        let reason = if self.inputs().contains(&id) || self.results.contains(&id) {
            "is unallocated: allocate the tensors first"
        } else if self.graph().tensors[id].is_variable {
            "holds the model's state, which cannot be read or written"
        } else {
            "is neither an input nor an output, so it is kept only if all tensors are preserved"
        };
        InferError::Refused(format!("tensor {id} ({}) {reason}", self.infos[id]))
    }

    /// Copies `value`, which has exactly the tensor's type and shape.
    pub fn set_tensor(&mut self, id: usize, value: &Tensor<'_>) -> Result<(), InferError> {
        let info = self.changeable(id)?;
        check_value(info, value).map_err(|cause| InferError::WrongTensor {
            role: "tensor",
            index: id,
            expected: Box::new(info.clone()),
            given: value.descriptor().layout(),
            cause,
        })?;
        // Strings bring their own memory.
        let is_text_input =
            value.element_type == ElementType::String && self.inputs().contains(&id);
        if self.buffers[id].is_none() && !is_text_input {
            return Err(self.has_no_memory(id));
        }
        self.store(id, value.buffer)
    }

    fn changeable(&self, id: usize) -> Result<&TensorInfo, InferError> {
        let info = self.tensor(id)?;
        if self.is_constant(id) {
            let reason = format!("tensor {id} ({info}) is a constant");
            return Err(InferError::Refused(reason));
        }
        Ok(info)
    }

    /// Gives an input another shape, after which it has no memory until the subgraph is allocated.
    ///
    /// Programs often resize outputs too. That does nothing, since their shapes follow the inputs'.
    pub fn resize_input(&mut self, id: usize, shape: &[usize]) -> Result<(), InferError> {
        if self.changeable(id)?.shape() == shape || !self.inputs().contains(&id) {
            return Ok(());
        }
        limits::check("dimensions", shape.len(), "rank", self.file.limits.rank)?;
        self.set_shape(id, shape)?;
        self.buffers[id] = None;
        self.is_allocated = false;
        Ok(())
    }

    /// Like [`resize_input`](Self::resize_input), but only free axes may change.
    pub fn resize_input_strict(&mut self, id: usize, shape: &[usize]) -> Result<(), InferError> {
        let signature = self.shape_signature(id)?;
        let allows = |(&fixed, &size)| fixed == -1 || usize::try_from(fixed) == Ok(size);
        if signature.len() != shape.len() || !signature.iter().zip(shape).all(allows) {
            return Err(InferError::Refused(format!(
                "a strict resize changes only axes of -1, so tensor {id} cannot go from \
                 {signature:?} to {shape:?}"
            )));
        }
        self.resize_input(id, shape)
    }

    pub(super) fn allocate(&mut self, context: &mut InferenceContext) -> Result<(), InferError> {
        if self.is_allocated {
            return Ok(());
        }
        let shapes = self.inputs().iter().map(|&id| self.infos[id].shape());
        context.resize_inputs(&shapes.collect_vec())?;
        self.reset_variable_tensors(context)?;
        for position in 0..self.inputs().len() {
            let id = self.inputs()[position];
            if self.buffers[id].is_none() {
                self.store(id, context.input_mut(position)?.buffer)?;
            }
        }
        for position in 0..self.results.len() {
            let id = self.results[position];
            if self.inputs().contains(&id) {
                continue;
            }
            self.fetch_result(position, context)?;
            // An output that cannot be planned before the first inference has no bytes yet.
            let length = self.infos[id].byte_length();
            if context.output(position)?.buffer.len() < length {
                self.buffers[id] = Some(Buffer::zeroed(length)?);
            }
        }
        self.is_allocated = true;
        Ok(())
    }

    pub(super) fn invoke(&mut self, context: &mut InferenceContext) -> Result<(), InferError> {
        if !self.is_allocated {
            return Err(InferError::Refused(
                "Invoke called on model that is not ready: allocate its tensors first".into(),
            ));
        }
        for (position, &id) in self.inputs().iter().enumerate() {
            let buffer = self.buffers[id].as_ref();
            let buffer = buffer.ok_or_else(|| self.has_no_memory(id))?;
            buffer.read(|bytes| context.set_input_bytes(position, bytes))?;
        }
        context.invoke()?;
        for position in 0..self.results.len() {
            self.fetch_result(position, context)?;
        }
        self.fetch_variable_inputs(context)
    }

    pub(super) fn reset_variable_tensors(
        &mut self,
        context: &mut InferenceContext,
    ) -> Result<(), InferError> {
        if self.graph().tensors.iter().any(|tensor| tensor.is_variable) {
            context.reset_state()?;
            self.fetch_variable_inputs(context)?;
        }
        Ok(())
    }

    fn fetch_result(
        &mut self,
        position: usize,
        context: &InferenceContext,
    ) -> Result<(), InferError> {
        let id = self.results[position];
        self.set_shape(id, context.output_info(position)?.shape())?;
        self.store(id, context.output(position)?.buffer)
    }

    /// An input that is also state changes as the model runs.
    fn fetch_variable_inputs(&self, context: &mut InferenceContext) -> Result<(), InferError> {
        for (position, &id) in self.inputs().iter().enumerate() {
            if self.graph().tensors[id].is_variable
                && let Some(buffer) = &self.buffers[id]
            {
                buffer.overwrite(context.input_mut(position)?.buffer);
            }
        }
        Ok(())
    }

    fn set_shape(&mut self, id: usize, shape: &[usize]) -> Result<(), InferError> {
        self.infos[id].set_shape(shape).map_err(|cause| {
            InferError::Refused(format!("tensor {id} cannot be {shape:?}: {cause}"))
        })
    }

    fn store(&mut self, id: usize, bytes: &[u8]) -> Result<(), InferError> {
        let buffer = &mut self.buffers[id];
        if !buffer.as_ref().is_some_and(|own| own.overwrite(bytes)) {
            *buffer = Some(Buffer::copy_of(bytes)?);
        }
        Ok(())
    }
}

fn check_value(info: &TensorInfo, value: &Tensor<'_>) -> Result<(), TensorError> {
    let expected = info.element_type();
    let found = value.element_type;
    if found.storage() != expected.storage() {
        return Err(TensorError::WrongType { expected, found });
    }
    if value.shape != info.descriptor().shape {
        return Err(TensorError::WrongShape);
    }
    value.check()
}
