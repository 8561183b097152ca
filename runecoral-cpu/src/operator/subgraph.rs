//! How an operator runs another graph.

use runecoral_model::graph::Graph;

use super::{Operand, Session};
use crate::error::OpResult;

/// What to do with a node that refuses the shapes of its inputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnShapeMismatch {
    Refuse,
    /// The shapes are placeholders that the caller may yet replace, so fail only if they are run.
    Postpone,
}

/// A graph that is ready to run, with tensors of its own.
pub(crate) trait Subgraph: Send {
    /// The graph before any rewrite.
    fn graph(&self) -> &Graph;

    /// The shape and the values that the tensor `id`, an input or an output, now has.
    fn tensor(&self, id: usize) -> Operand<'_>;

    /// Whether an output's shape is known only after a run.
    fn output_is_dynamic(&self, index: usize) -> bool;

    /// Copies `bytes`, which must be a whole tensor of the input's type and shape.
    fn set_input(&mut self, index: usize, bytes: &[u8]) -> OpResult;

    /// The shapes that it is planned for.
    fn input_shapes(&self) -> &[Vec<usize>];

    /// Plans for new input shapes. Inputs that keep their shape and variables keep their values.
    /// After an error nothing has changed.
    fn plan_for(&mut self, input_shapes: Vec<Vec<usize>>) -> OpResult;

    /// Whether a run can change what later runs give.
    fn is_stateful(&self) -> bool;

    fn run(&mut self, session: &mut Session) -> OpResult;
}

impl dyn Subgraph + '_ {
    pub fn output(&self, index: usize) -> OpResult<Operand<'_>> {
        let id = self.graph().outputs.get(index);
        Ok(self.tensor(*id.ok_or_else(|| invalid!("the graph has no output {index}"))?))
    }

    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Operand<'_>> + Clone {
        self.graph().inputs.iter().map(|&id| self.tensor(id))
    }

    pub fn outputs(&self) -> impl ExactSizeIterator<Item = Operand<'_>> + Clone {
        self.graph().outputs.iter().map(|&id| self.tensor(id))
    }

    /// Plans for `shapes`, unless they are the present ones.
    pub fn resize<'s>(&mut self, shapes: impl Iterator<Item = &'s [usize]> + Clone) -> OpResult {
        if shapes
            .clone()
            .eq(self.input_shapes().iter().map(Vec::as_slice))
        {
            return Ok(());
        }
        self.plan_for(shapes.map(<[_]>::to_vec).collect())
    }
}
