//! A checked graph of tensors and operators.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::Options;
use crate::{ElementType, TensorInfo, tensor::SharedBytes, text::Printable};

/// One subgraph of a model. Once [checked](Graph::check), its indices are in range and every tensor
/// is written once, before it is read.
#[derive(Debug, Clone)]
pub(crate) struct Graph {
    /// Unique in the process.
    pub id: u64,
    pub tensors: Vec<TensorDef>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub nodes: Vec<NodeDef>,
}

#[derive(Debug, Clone)]
pub(crate) struct TensorDef {
    pub info: TensorInfo,
    /// The values of a constant: dense, aligned, and a byte or more each.
    pub data: Option<SharedBytes>,
    pub is_variable: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct NodeDef {
    /// Its position in the file, which outlasts rewrites.
    pub index: usize,
    pub operator: Arc<str>,
    /// `None` stands for an optional input that is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// Tensors that only carry the quantization of values inside the operator.
    pub intermediates: Vec<usize>,
    pub options: Options,
    pub custom_options: SharedBytes,
}

impl Default for Graph {
    fn default() -> Graph {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        let id = GRAPHS.fetch_add(1, Relaxed);
        Graph {
            id,
            tensors: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            nodes: Vec::new(),
        }
    }
}

/// Operators whose output has the type of their first input in LiteRT, whatever the file declares.
const INHERITING: [&str; 10] = [
    "ADD",
    "DIV",
    "EXPAND_DIMS",
    "GATHER",
    "MAXIMUM",
    "MINIMUM",
    "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
    "SQUARED_DIFFERENCE",
    "SUB",
];

impl Graph {
    /// Some files give a quantized result no type, which reads as f32. Call it on a checked graph.
    pub fn inherit_code_types(&mut self) {
        for node in self
            .nodes
            .iter()
            .filter(|node| INHERITING.contains(&&*node.operator))
        {
            let (Some(&Some(input)), Some(&output)) = (node.inputs.first(), node.outputs.first())
            else {
                continue;
            };
            let code_type = self.tensors[input].info.element_type();
            let info = &mut self.tensors[output].info;
            if let (ElementType::Float32, [own], Some(codes)) =
                (info.element_type, &*info.channels, code_type.range())
                && codes.contains(&own.zero_point)
            {
                info.element_type = code_type;
            }
        }
    }

    /// Checks the flow of data, and settles which tensors are constants.
    pub fn check(&mut self) -> Result<(), String> {
        let count = self.tensors.len();
        let of_nodes = self.nodes.iter().flat_map(|n| {
            n.inputs
                .iter()
                .flatten()
                .chain(&n.outputs)
                .chain(&n.intermediates)
        });
        if let Some(index) = self
            .inputs
            .iter()
            .chain(&self.outputs)
            .chain(of_nodes)
            .find(|&&index| index >= count)
        {
            return Err(format!("it refers to tensor {index}, but has only {count}"));
        }

        let mut computed = vec![false; count];
        self.inputs.iter().for_each(|&input| computed[input] = true);
        let mut ready = computed.clone();
        for &output in self.nodes.iter().flat_map(|node| &node.outputs) {
            if std::mem::replace(&mut computed[output], true) || self.tensors[output].is_variable {
                return Err(format!(
                    "the tensor {} is written in two places",
                    self.tensors[output].info
                ));
            }
        }
        for ((tensor, computed), ready) in self.tensors.iter_mut().zip(computed).zip(&mut ready) {
            if computed {
                tensor.data = None;
            } else if tensor.info.element_count() == 0 && !tensor.is_variable {
                tensor.data = Some(SharedBytes::default());
            }
            *ready |= tensor.data.is_some() || tensor.is_variable;
        }

        for node in &self.nodes {
            if let Some(&input) = node.inputs.iter().flatten().find(|&&input| !ready[input]) {
                let (operator, tensor) = (Printable(&node.operator), &self.tensors[input].info);
                return Err(format!(
                    "{operator} (operator {}) reads {tensor} before it has a value",
                    node.index
                ));
            }
            node.outputs.iter().for_each(|&output| ready[output] = true);
        }
        match self.outputs.iter().find(|&&output| !ready[output]) {
            Some(&output) => Err(format!(
                "nothing computes the output {}",
                self.tensors[output].info
            )),
            None => Ok(()),
        }
    }
}
