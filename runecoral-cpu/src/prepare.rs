//! Asking an operator for the kernel of one node.

use itertools::Itertools;
use runecoral_model::{
    graph::{NodeDef, TensorDef},
    tensor::TensorInfo,
};

use crate::{
    error::{OpError, OpResult, contain_panic},
    internal,
    operator::{Inputs, Kernel, Node, OutputShape, Source, Stage, Work, environment::Scope},
};

/// A node's kernel, for certain shapes of its inputs.
pub(crate) struct Prepared {
    pub kernel: Kernel,
    pub input_shapes: Vec<Vec<usize>>,
    /// `None` for an output that the kernel resizes.
    pub output_shapes: Vec<Option<Vec<usize>>>,
    /// The variable tensors that the kernel updates.
    pub variables: Vec<usize>,
}

impl Prepared {
    /// Prepares `definition`, whose inputs are in `source`.
    pub fn new(
        scope: &Scope,
        definition: &NodeDef,
        source: Source,
        stage: Stage,
    ) -> OpResult<Prepared> {
        let inputs = Inputs {
            ids: &definition.inputs,
            source,
        };
        let mut node = Node {
            definition,
            scope,
            inputs,
            stage,
            output_shapes: vec![OutputShape::Declared; definition.outputs.len()],
        };
        let kernel = if let Some(prepare) = internal::find(definition) {
            prepare(&mut node)?
        } else {
            let registration = scope.environment.registry.get(&definition.operator);
            let operator = &registration
                .ok_or_else(|| unsupported!("this operator"))?
                .operator;
            contain_panic(|| operator.prepare(&mut node))?
        };

        let variable = |&index: &usize| {
            let id = definition.input(index).filter(|_| node.is_variable(index));
            id.ok_or_else(|| {
                invalid!("its input {index} holds state, so it should be a variable tensor")
            })
        };
        let variables: Vec<_> = kernel.updated.iter().map(variable).try_collect()?;
        ensure!(
            variables.iter().all_unique(),
            "it keeps two states in one tensor"
        );

        let input_shapes = definition
            .present_inputs()
            .map(|id| source.info(id).shape().to_vec())
            .collect();
        let output_shapes = node
            .output_shapes
            .into_iter()
            .zip(&definition.outputs)
            .map(|(shape, &id)| match shape {
                OutputShape::Declared => Some(scope.graph.tensors[id].info.shape().to_vec()),
                OutputShape::Known(shape) => Some(shape),
                OutputShape::Dynamic => None,
            })
            .collect();
        Ok(Prepared {
            kernel,
            input_shapes,
            output_shapes,
            variables,
        })
    }

    /// The input of `node` whose memory can be its output's too. A variable's cannot, as it may
    /// change.
    pub fn aliased_input(&self, node: &NodeDef, tensors: &[TensorDef]) -> Option<usize> {
        let input = node.input(0)?;
        let output = node.only_output()?;
        let layout = |id: usize| {
            let info = &tensors[id].info;
            (info.element_type().size(), info.element_count())
        };
        let is_copy = matches!(self.kernel.work, Work::Identity)
            && self.output_shapes[0].is_some()
            && layout(input) == layout(output);
        (is_copy && !tensors[input].is_variable).then_some(input)
    }

    /// Whether running would change nothing.
    pub fn is_idle(&self) -> bool {
        let is_empty =
            |shape: &Option<Vec<usize>>| shape.as_ref().is_some_and(|shape| shape.contains(&0));
        !self.kernel.is_stateful && self.output_shapes.iter().all(is_empty)
    }
}

/// Adds the name and the inputs of `node` to its error.
pub(crate) fn blame(error: OpError, node: &NodeDef, source: Source) -> OpError {
    let inputs: Vec<TensorInfo> = node
        .present_inputs()
        .map(|id| source.info(id).clone())
        .collect();
    error.in_operator(&node.operator, node.index, inputs)
}
