//! The graph of tensors and operators that is read, rewritten, run and written.

mod check;
mod edit;
mod fusion;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

pub use edit::GraphEditor;
pub use fusion::{EpilogueOp, Fusion, LookupTable};

use crate::{
    error::GraphError, memory::SharedBytes, options::Options, schema::Builtin, tensor::TensorInfo,
};

/// One subgraph of a model. Tensors go by their positions in [`tensors`](Self::tensors), their ids.
///
/// Once it is [checked](Graph::check), its ids are in range, and every tensor is written once,
/// before it is read.
#[derive(Debug, Clone)]
pub struct Graph {
    /// Unique in the process, but for clones.
    pub id: u64,
    /// Edits never remove or renumber them.
    pub tensors: Vec<TensorDef>,
    /// The tensors that the caller writes.
    pub inputs: Vec<usize>,
    /// The tensors that the caller reads.
    pub outputs: Vec<usize>,
    /// In the order that they run.
    pub nodes: Vec<NodeDef>,
}

impl Default for Graph {
    fn default() -> Graph {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        Graph {
            id: GRAPHS.fetch_add(1, Relaxed),
            tensors: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            nodes: Vec::new(),
        }
    }
}

impl Graph {
    /// The declarations of the inputs.
    pub fn input_infos(&self) -> impl ExactSizeIterator<Item = &TensorInfo> + Clone {
        self.inputs.iter().map(|&id| &self.tensors[id].info)
    }

    /// The declarations of the outputs.
    pub fn output_infos(&self) -> impl ExactSizeIterator<Item = &TensorInfo> + Clone {
        self.outputs.iter().map(|&id| &self.tensors[id].info)
    }
}

/// A tensor of a [`Graph`].
#[derive(Debug, Clone)]
pub struct TensorDef {
    /// Its name, type, shape and quantization.
    pub info: TensorInfo,
    /// The values of a constant, or the first of a variable: dense, aligned, and a byte or more
    /// each.
    pub data: Option<SharedBytes>,
    /// Whether it holds state, which lasts from one inference to the next.
    pub is_variable: bool,
}

impl TensorDef {
    /// Its values, if they never change.
    pub fn constant(&self) -> Option<&SharedBytes> {
        self.data.as_ref().filter(|_| !self.is_variable)
    }
}

/// One use of an operator in a [`Graph`].
#[derive(Debug, Clone, Default)]
pub struct NodeDef {
    /// Its position in the file, which outlasts rewrites.
    pub index: usize,
    /// The operator's name, such as `CONV_2D`.
    pub operator: Arc<str>,
    /// Whether the file names the operator, where a built-in one has a number.
    pub is_custom: bool,
    /// `None` stands for an optional input that is left out.
    pub inputs: Vec<Option<usize>>,
    /// The tensors that it writes.
    pub outputs: Vec<usize>,
    /// Tensors that only carry the quantization of values inside the operator.
    pub intermediates: Vec<usize>,
    /// The options of a built-in operator.
    pub options: Options,
    /// The options of a custom operator.
    pub custom_options: SharedBytes,
    /// The work of other nodes that it does too.
    pub fusion: Fusion,
}

impl NodeDef {
    /// A use of the operator `name`, with no tensors yet. A built-in one gets the schema's defaults
    /// for the options that it lacks, and a custom one gets them as a FlexBuffers map.
    pub fn of(name: &str, mut options: Options) -> Result<NodeDef, GraphError> {
        let mut node = NodeDef {
            operator: name.into(),
            ..NodeDef::default()
        };
        let Some((_, builtin)) = Builtin::named(name) else {
            node.is_custom = true;
            node.custom_options = SharedBytes::copy_of(&options.to_flexbuffer())?;
            return Ok(node);
        };
        for field in builtin.fields {
            if options.value(field.name).is_none() {
                options.0.push((field.name.into(), field.default_value()));
            }
        }
        node.options = options;
        Ok(node)
    }

    /// The tensor that is its input number `index`, unless that is left out.
    pub fn input(&self, index: usize) -> Option<usize> {
        *self.inputs.get(index)?
    }

    /// The inputs that are not left out.
    pub fn present_inputs(&self) -> impl Iterator<Item = usize> + Clone {
        self.inputs.iter().flatten().copied()
    }

    /// Its output, if it has exactly one.
    pub fn only_output(&self) -> Option<usize> {
        match self.outputs[..] {
            [output] => Some(output),
            _ => None,
        }
    }
}
