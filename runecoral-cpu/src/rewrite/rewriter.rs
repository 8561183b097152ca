//! A graph that is being rewritten, with what is known of its nodes.

use std::{mem, sync::Arc};

use runecoral_model::{
    graph::{Graph, GraphEditor, NodeDef},
    tensor::ElementType::Float32,
};

use crate::{
    error::OpResult,
    internal,
    operator::{
        Fusable, Inputs, Source,
        environment::{Environment, Scope},
    },
    prepare::Prepared,
};

/// How far a node is from running.
#[derive(Default)]
pub(crate) enum Preparation {
    /// Planning has to prepare it.
    #[default]
    Pending,
    /// Inferring its shapes gave a kernel, and no pass has touched it since.
    Done(Prepared),
    /// It is prepared as the graph runs. It may have a kernel for the declared shapes.
    Dynamic(Option<Prepared>),
}

/// A graph with the shapes of one plan.
pub(crate) struct Rewriter {
    pub editor: GraphEditor,
    /// By position. `None` for every node with dynamic shapes.
    pub(super) fusable: Vec<Option<Fusable>>,
    /// By position.
    pub preparations: Vec<Preparation>,
    /// By tensor: whether its shape is known only when the graph runs.
    pub has_dynamic_shape: Vec<bool>,
    environment: Arc<Environment>,
}

/// A node that is a part of a pattern.
#[derive(Clone, Copy)]
pub(super) struct Match<'a> {
    pub position: usize,
    pub node: &'a NodeDef,
    pub fusable: &'a Fusable,
}

impl Rewriter {
    /// The graph of `scope`, in which only the inputs have their shapes yet.
    pub fn new(scope: &Scope) -> OpResult<Rewriter> {
        let mut graph = Graph::clone(&scope.graph);
        for (&id, shape) in graph.inputs.iter().zip(&*scope.input_shapes) {
            scope.environment.check_shape(shape)?;
            graph.tensors[id].info.set_shape(shape)?;
        }
        Ok(Rewriter {
            fusable: graph.nodes.iter().map(|_| None).collect(),
            preparations: graph.nodes.iter().map(|_| Preparation::Pending).collect(),
            has_dynamic_shape: vec![false; graph.tensors.len()],
            editor: GraphEditor::new(graph),
            environment: Arc::clone(&scope.environment),
        })
    }

    /// The node at `position`, if it can be fused.
    pub(super) fn at(&self, position: usize) -> Option<Match<'_>> {
        Some(Match {
            position,
            node: self.editor.node(position)?,
            fusable: self.fusable[position].as_ref()?,
        })
    }

    /// The node that writes `tensor`, if its work can move to a later node.
    pub(super) fn producer(&self, tensor: usize) -> Option<Match<'_>> {
        let producer = self.at(self.editor.producer(tensor)?)?;
        (!self.reads_variable(producer.node)).then_some(producer)
    }

    /// Like [`producer`](Self::producer), for a tensor that is read only once.
    pub(super) fn exclusive_producer(&self, tensor: usize) -> Option<Match<'_>> {
        self.producer(tensor)
            .filter(|_| self.editor.use_count(tensor) == 1)
    }

    /// The node at `position`, if it is a built-in operator that has accepted its fixed shapes,
    /// reads no variable and writes one tensor with floats in it.
    pub(super) fn float_node(&self, position: usize) -> Option<&NodeDef> {
        let node = self.editor.node(position)?;
        let output = &self.editor.tensors()[node.only_output()?].info;
        let fits = output.element_type() == Float32
            && output.element_count() > 0
            && matches!(self.preparations[position], Preparation::Done(_))
            && self.environment.registry.is_builtin(&node.operator)
            && !self.reads_variable(node);
        fits.then_some(node)
    }

    /// The values of `tensor`, if it is a constant of floats.
    pub(super) fn float_constant(&self, tensor: usize) -> Option<&[f32]> {
        let tensor = &self.editor.tensors()[tensor];
        let bytes = tensor
            .constant()
            .filter(|_| tensor.info.element_type() == Float32)?;
        bytemuck::try_cast_slice(bytes).ok()
    }

    /// The axes that the second input of `node` lists, among those of its first.
    pub(super) fn listed_axes(&self, node: &NodeDef) -> Option<Vec<usize>> {
        let inputs = Inputs {
            ids: &node.inputs,
            source: Source::Graph(self.editor.tensors()),
        };
        let rank = inputs.optional(0)?.rank() as i64;
        let axes = inputs.optional(1)?.integers().ok()?;
        axes.map(|axis| Some(axis.checked_rem_euclid(rank)? as usize))
            .collect()
    }

    pub(super) fn shape(&self, tensor: usize) -> &[usize] {
        self.editor.tensors()[tensor].info.shape()
    }

    /// Whether the node at `position` has no effect but to write its only output.
    fn is_pure(&self, position: usize) -> bool {
        let is_stateless = match &self.preparations[position] {
            Preparation::Done(prepared) => !prepared.kernel.is_stateful,
            _ => false,
        };
        self.editor.node(position).is_some_and(|node| {
            let is_known = self.fusable[position].is_some() || internal::find(node).is_some();
            node.outputs.len() == 1 && (is_known || is_stateless)
        })
    }

    /// A variable may have changed by the time of a later node.
    fn reads_variable(&self, node: &NodeDef) -> bool {
        node.present_inputs()
            .any(|id| self.editor.tensors()[id].is_variable)
    }

    /// Puts `node` at `position`, and removes the nodes that this leaves unread.
    pub(super) fn replace(&mut self, position: usize, node: NodeDef) {
        let replaced = self.editor.remove(position);
        self.editor.replace(position, node);
        self.preparations[position] = Preparation::Pending;

        let mut released: Vec<_> = replaced.iter().flat_map(NodeDef::present_inputs).collect();
        while let Some(tensor) = released.pop() {
            if self.editor.use_count(tensor) == 0
                && let Some(position) = self.editor.producer(tensor)
                && self.is_pure(position)
            {
                released.extend(
                    self.remove(position)
                        .iter()
                        .flat_map(NodeDef::present_inputs),
                );
            }
        }
    }

    /// Takes out the node at `position`, and frees its kernel.
    pub(super) fn remove(&mut self, position: usize) -> Option<NodeDef> {
        self.fusable[position] = None;
        mem::take(&mut self.preparations[position]);
        self.editor.remove(position)
    }
}

/// A shape or an order of axes, as an option.
pub(super) fn integers(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().map(|&size| size as i64).collect()
}
