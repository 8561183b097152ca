//! Checks the flow of data through a graph.

use super::{Graph, NodeDef};
use crate::{error::GraphError, memory::SharedBytes, schema::ETHOS_U_OP, text::Printable};

impl Graph {
    /// Checks the flow of data, and settles which tensors are constants.
    pub fn check(&mut self) -> Result<(), GraphError> {
        self.check_ids()?;
        let is_computed = self.check_single_assignment()?;
        self.mark_ethos_u_scratch(&is_computed);
        for (tensor, is_computed) in self.tensors.iter_mut().zip(is_computed) {
            if is_computed {
                tensor.data = None;
            } else if tensor.info.element_count() == 0 && !tensor.is_variable {
                tensor.data = Some(SharedBytes::default());
            }
        }
        self.check_order()
    }

    /// Vela gives an Ethos-U operator working memory as inputs that have no value.
    fn mark_ethos_u_scratch(&mut self, is_computed: &[bool]) {
        let compiled = self
            .nodes
            .iter()
            .filter(|node| &*node.operator == ETHOS_U_OP);
        for input in compiled.flat_map(NodeDef::present_inputs) {
            let tensor = &mut self.tensors[input];
            tensor.is_variable |= tensor.data.is_none() && !is_computed[input];
        }
    }

    fn check_ids(&self) -> Result<(), GraphError> {
        let count = self.tensors.len();
        let of_nodes = self.nodes.iter().flat_map(|node| {
            let inputs = node.inputs.iter().flatten();
            inputs.chain(&node.outputs).chain(&node.intermediates)
        });
        for &id in self.inputs.iter().chain(&self.outputs).chain(of_nodes) {
            ensure!(id < count, "it refers to tensor {id}, but has only {count}");
        }
        Ok(())
    }

    /// Returns, for each tensor, whether the caller or a node writes it.
    fn check_single_assignment(&self) -> Result<Vec<bool>, GraphError> {
        let mut is_computed = vec![false; self.tensors.len()];
        for &input in &self.inputs {
            is_computed[input] = true;
        }
        for &output in self.nodes.iter().flat_map(|node| &node.outputs) {
            let tensor = &self.tensors[output];
            ensure!(
                !is_computed[output] && !tensor.is_variable,
                "the tensor {} is written in two places",
                tensor.info
            );
            is_computed[output] = true;
        }
        Ok(is_computed)
    }

    fn check_order(&self) -> Result<(), GraphError> {
        let mut has_value: Vec<_> = self
            .tensors
            .iter()
            .map(|tensor| tensor.data.is_some() || tensor.is_variable)
            .collect();
        for &input in &self.inputs {
            has_value[input] = true;
        }
        for node in &self.nodes {
            for input in node.present_inputs() {
                ensure!(
                    has_value[input],
                    "{} (operator {}) reads {} before it has a value",
                    Printable(&node.operator),
                    node.index,
                    self.tensors[input].info
                );
            }
            for &output in &node.outputs {
                has_value[output] = true;
            }
        }
        for &output in &self.outputs {
            let info = &self.tensors[output].info;
            ensure!(has_value[output], "nothing computes the output {info}");
        }
        Ok(())
    }
}
