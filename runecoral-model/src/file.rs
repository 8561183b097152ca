//! A whole model.

use crate::{
    graph::Graph, limits::Limits, memory::SharedBytes, schema::EDGETPU_OP, signature::Signature,
};

/// All that the flatbuffer of a `.tflite` file says.
#[derive(Debug, Clone, Default)]
pub struct ModelDef {
    /// The main graph, and then those for control flow and signatures.
    pub graphs: Vec<Graph>,
    /// What the converter says of itself.
    pub description: String,
    /// Named buffers, such as `TFLITE_METADATA`.
    pub metadata: Vec<(String, SharedBytes)>,
    /// The named entry points.
    pub signatures: Vec<Signature>,
}

/// A `.tflite` file that has been read and checked. It has at least one graph.
#[derive(Debug, Clone)]
pub struct ModelFile {
    /// What it says.
    pub def: ModelDef,
    /// The whole file, which the constants borrow.
    pub bytes: SharedBytes,
    /// The limits that it was read within, which also bound its embedded files.
    pub limits: Limits,
}

impl ModelFile {
    /// The graph that runs unless a signature selects another.
    pub fn main(&self) -> &Graph {
        &self.def.graphs[0]
    }

    /// The name of every operator of every graph, in order.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        let nodes = self.def.graphs.iter().flat_map(|graph| &graph.nodes);
        nodes.map(|node| &*node.operator)
    }

    /// Whether the Edge TPU compiler made it.
    pub fn is_compiled(&self) -> bool {
        self.operators().any(|name| name == EDGETPU_OP)
    }

    /// Whether an inference can change what later ones give.
    pub fn has_state(&self) -> bool {
        self.main().tensors.iter().any(|tensor| tensor.is_variable)
            || self.operators().any(|name| name == "VAR_HANDLE")
    }
}
