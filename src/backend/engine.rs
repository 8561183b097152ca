//! What a context needs from any backend.

use runecoral_cpu::interpreter::OperatorProfile;
use runecoral_edgetpu::device::DeviceInfo;
use runecoral_model::tensor::TensorInfo;

use super::{Backend, Fallback};
use crate::error::InferError;

/// A loaded model that owns the memory of its inputs and outputs, aligned for their element types.
///
/// The context checks callers' tensors first. After any error the engine must still work.
pub(crate) trait Engine: Send {
    fn backend(&self) -> Backend;

    /// What stands in for the Edge TPU.
    fn fallback(&self) -> Option<Fallback> {
        None
    }

    /// Why a model compiled for the Edge TPU is running on the CPU.
    fn fallback_reason(&self) -> Option<&str> {
        None
    }

    /// The Edge TPU in use.
    fn device(&self) -> Option<&DeviceInfo> {
        None
    }

    fn input_count(&self) -> usize;

    fn output_count(&self) -> usize;

    fn input(&self, index: usize) -> Option<(&TensorInfo, &[u8])>;

    fn output(&self, index: usize) -> Option<(&TensorInfo, &[u8])>;

    /// Whether an output's shape is known only after an inference.
    fn output_is_dynamic(&self, _index: usize) -> bool {
        false
    }

    fn input_mut(&mut self, index: usize) -> Option<(&TensorInfo, &mut [u8])>;

    /// Copies a whole tensor, whose length may differ from the last only for strings.
    fn set_input(&mut self, index: usize, bytes: &[u8]) -> Result<(), InferError>;

    /// Gives every input a shape. After an error the old shapes hold.
    fn resize(&mut self, shapes: &[&[usize]]) -> Result<(), InferError>;

    fn invoke(&mut self) -> Result<(), InferError>;

    /// Like `invoke`, timing each operator.
    fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError>;

    /// Returns all state to its value at load.
    fn reset(&mut self) -> Result<(), InferError>;

    /// Makes one of the model's graphs the one that the other methods work on.
    fn select_graph(&mut self, graph: usize) -> Result<(), InferError>;
}
