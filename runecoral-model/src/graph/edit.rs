//! Editing a graph, while keeping track of what writes and reads each tensor.

use std::ops::Range;

use super::{Graph, NodeDef, TensorDef};

/// A checked [`Graph`] that is being edited. Nodes keep their positions until it is
/// [finished](Self::finish).
///
/// It is for the caller to keep each tensor written once, before it is read.
#[derive(Debug)]
pub struct GraphEditor {
    /// All but its nodes.
    graph: Graph,
    /// `None` where one was removed.
    nodes: Vec<Option<NodeDef>>,
    producers: Vec<Option<usize>>,
    use_counts: Vec<usize>,
}

impl GraphEditor {
    /// Starts to edit `graph`.
    pub fn new(mut graph: Graph) -> GraphEditor {
        let nodes = std::mem::take(&mut graph.nodes);
        let mut editor = GraphEditor {
            nodes: vec![None; nodes.len()],
            producers: vec![None; graph.tensors.len()],
            use_counts: vec![0; graph.tensors.len()],
            graph,
        };
        for &output in &editor.graph.outputs {
            editor.use_counts[output] += 1;
        }
        for (position, node) in nodes.into_iter().enumerate() {
            editor.replace(position, node);
        }
        editor
    }

    /// The positions of the nodes, those that were removed included.
    pub fn positions(&self) -> Range<usize> {
        0..self.nodes.len()
    }

    /// The node at `position`, unless it was removed.
    pub fn node(&self, position: usize) -> Option<&NodeDef> {
        self.nodes[position].as_ref()
    }

    /// The tensors, by id.
    pub fn tensors(&self) -> &[TensorDef] {
        &self.graph.tensors
    }

    /// A tensor, to give it another shape or values.
    pub fn tensor_mut(&mut self, id: usize) -> &mut TensorDef {
        &mut self.graph.tensors[id]
    }

    /// The position of the node that writes the tensor `id`.
    pub fn producer(&self, id: usize) -> Option<usize> {
        self.producers[id]
    }

    /// How often the tensor `id` is an input of a node or an output of the graph.
    pub fn use_count(&self, id: usize) -> usize {
        self.use_counts[id]
    }

    /// Adds a tensor, and returns its id.
    pub fn add_tensor(&mut self, tensor: TensorDef) -> usize {
        self.graph.tensors.push(tensor);
        self.producers.push(None);
        self.use_counts.push(0);
        self.graph.tensors.len() - 1
    }

    /// Puts `node` at `position`, in place of any that is there.
    pub fn replace(&mut self, position: usize, node: NodeDef) {
        self.remove(position);
        for input in node.present_inputs() {
            self.use_counts[input] += 1;
        }
        for &output in &node.outputs {
            self.producers[output] = Some(position);
        }
        self.nodes[position] = Some(node);
    }

    /// Takes out the node at `position`, if it is still there.
    pub fn remove(&mut self, position: usize) -> Option<NodeDef> {
        let node = self.nodes[position].take()?;
        for input in node.present_inputs() {
            self.use_counts[input] -= 1;
        }
        for &output in &node.outputs {
            if self.producers[output] == Some(position) {
                self.producers[output] = None;
            }
        }
        Some(node)
    }

    /// The graph as it now is.
    pub fn finish(self) -> Graph {
        Graph {
            nodes: self.nodes.into_iter().flatten().collect(),
            ..self.graph
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        build::{GraphBuilder, TensorSpec},
        options::Options,
        tensor::ElementType,
    };

    /// Tensor 1 is `ABS` of tensor 0, and the output, tensor 2, is tensor 1 times itself.
    fn editor() -> GraphEditor {
        let mut graph = GraphBuilder::new();
        let x = graph.input(TensorSpec::new("x", ElementType::Float32, &[2]));
        let size = graph.apply("ABS", &[x], Options::new());
        let square = graph.apply("MUL", &[size, size], Options::new());
        graph.output(square);
        GraphEditor::new(graph.finish().unwrap())
    }

    #[test]
    fn every_input_and_graph_output_is_a_use() {
        let editor = editor();
        assert_eq!([0, 1, 2].map(|id| editor.use_count(id)), [1, 2, 1]);
        assert_eq!(
            [0, 1, 2].map(|id| editor.producer(id)),
            [None, Some(0), Some(1)]
        );
    }

    #[test]
    fn edits_move_the_uses_and_leave_a_valid_graph() {
        let mut editor = editor();
        let product = NodeDef {
            inputs: vec![Some(0), Some(0)],
            ..editor.node(1).unwrap().clone()
        };
        editor.replace(1, product);
        assert_eq!([0, 1].map(|id| editor.use_count(id)), [3, 0]);

        assert!(editor.remove(0).is_some());
        assert!(editor.remove(0).is_none());
        assert_eq!(editor.use_count(0), 2);
        assert_eq!(editor.producer(1), None);

        let mut graph = editor.finish();
        assert_eq!(graph.check(), Ok(()));
        assert_eq!(graph.nodes.len(), 1);
        assert_eq!(graph.nodes[0].index, 1);
    }
}
