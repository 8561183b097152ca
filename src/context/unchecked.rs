//! What [`Interpreter`](crate::interpreter::Interpreter), which makes its own checks, needs of a
//! context.

use super::InferenceContext;
use crate::error::InferError;

impl InferenceContext {
    /// Makes any of the model's graphs the one in use, whether or not a signature names it.
    pub(crate) fn select_graph(&mut self, graph: usize) -> Result<(), InferError> {
        self.engine.select_graph(graph)?;
        let mut signatures = self.model.signatures().iter();
        self.signature = signatures.position(|signature| signature.graph() == graph);
        Ok(())
    }

    /// Copies a whole tensor of the input's type and shape.
    pub(crate) fn set_input_bytes(&mut self, index: usize, bytes: &[u8]) -> Result<(), InferError> {
        self.engine.set_input(index, bytes)
    }
}
