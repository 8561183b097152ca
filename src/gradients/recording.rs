//! One forward pass, and the way back through it.

use std::fmt;

use runecoral_cpu::recorder::{self, TensorRef};
use runecoral_model::tensor::Tensor;

use crate::{context::not_found, error::InferError};

/// A [forward pass](super::Differentiable::forward), with every value that it computed and the
/// weights that it had. Its memory counts against [`Limits`](crate::Limits) until it is dropped.
pub struct Recording(pub(crate) recorder::Recording);

impl Recording {
    /// An output, in the model's type.
    pub fn output(&self, index: usize) -> Result<Tensor<'_>, InferError> {
        let outputs = self.0.outputs();
        let id = outputs.get(index);
        let id = id.ok_or_else(|| not_found("output", index, 0..outputs.len()))?;
        self.tensor(TensorRef::main(*id))
    }

    /// Any tensor of the main graph, in the model's type.
    pub fn tensor(&self, tensor: TensorRef) -> Result<Tensor<'_>, InferError> {
        let (info, bytes) = self.0.tensor(tensor)?;
        Ok(info.view(bytes))
    }

    /// The real numbers of a float or quantized tensor of the main graph.
    pub fn values(&self, tensor: TensorRef) -> Result<Vec<f32>, InferError> {
        let (info, bytes) = self.0.tensor(tensor)?;
        if !info.is_real() {
            let refusal = format!("{info} is neither float nor quantized");
            return Err(InferError::Refused(refusal));
        }
        Ok(info.reals(bytes))
    }

    /// Turns the gradient of each output into those of the wanted tensors, in their order and with
    /// their elements' order. An empty slice stands for zeros. It can be called many times.
    ///
    /// # Errors
    ///
    /// [`InferError::Operator`] names an operator that a gradient reaches and that has no backward
    /// rule.
    pub fn backward(&self, gradients: &[&[f32]]) -> Result<Vec<Vec<f32>>, InferError> {
        let outputs = self.0.outputs();
        if gradients.len() != outputs.len() {
            return Err(InferError::Refused(format!(
                "the model has {} output(s), but {} gradient(s) were given",
                outputs.len(),
                gradients.len()
            )));
        }
        let mut seeds = Vec::new();
        for (&id, &gradient) in outputs.iter().zip(gradients) {
            if !gradient.is_empty() {
                seeds.push((TensorRef::main(id), gradient));
            }
        }
        self.backward_from(&seeds)
    }

    /// Like [`backward`](Self::backward), from the gradients of any tensors of the main graph, such
    /// as the logits before a softmax.
    pub fn backward_from(
        &self,
        gradients: &[(TensorRef, &[f32])],
    ) -> Result<Vec<Vec<f32>>, InferError> {
        Ok(self.0.backward(gradients)?)
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").finish_non_exhaustive()
    }
}
