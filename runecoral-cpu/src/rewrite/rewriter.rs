//! A graph that is being rewritten, with what is known of its nodes.

use std::mem;

use runecoral_model::graph::{Graph, GraphEditor, NodeDef};

use crate::{
    error::OpResult,
    operator::{Fusable, environment::Scope},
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

    /// A variable may have changed by the time of a later node.
    fn reads_variable(&self, node: &NodeDef) -> bool {
        node.present_inputs()
            .any(|id| self.editor.tensors()[id].is_variable)
    }

    /// Puts `node` at `position`, and removes the fusable nodes that this leaves unread.
    pub(super) fn replace(&mut self, position: usize, node: NodeDef) {
        let replaced = self.editor.remove(position);
        self.editor.replace(position, node);
        self.preparations[position] = Preparation::Pending;

        let mut released: Vec<_> = replaced.iter().flat_map(NodeDef::present_inputs).collect();
        while let Some(tensor) = released.pop() {
            if self.editor.use_count(tensor) == 0
                && let Some(Match { position, .. }) = self.producer(tensor)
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
