//! Collecting the tensors and operators of a graph.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::TensorSpec;
use crate::{
    error::GraphError,
    graph::{Graph, NodeDef, TensorDef},
    memory::SharedBytes,
    options::Options,
    schema::{self, Builtin},
    tensor::{ElementType, TensorElement, element_count},
};

/// A tensor of a [`GraphBuilder`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TensorId {
    /// Unique in the process, so that a tensor of another graph is noticed.
    serial: u64,
    index: usize,
}

impl TensorId {
    /// Stands for an optional input that is left out.
    pub const OMITTED: TensorId = TensorId {
        serial: u64::MAX,
        index: usize::MAX,
    };
}

/// A graph under construction, for a `ModelBuilder` or a fragment. Operators run in the order that
/// they are added.
///
/// No method fails: the first mistake is reported when the graph is written.
#[derive(Debug, Clone, Default)]
pub struct GraphBuilder {
    graph: Graph,
    /// The serial number of each tensor.
    serials: Vec<u64>,
    mistake: Option<GraphError>,
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> GraphBuilder {
        GraphBuilder::default()
    }

    /// Adds the graph's next input.
    pub fn input(&mut self, spec: TensorSpec) -> TensorId {
        let id = self.tensor(spec);
        self.graph.inputs.push(id.index);
        id
    }

    /// Makes `tensor` the graph's next output.
    pub fn output(&mut self, tensor: TensorId) {
        let index = self.index(tensor, "an output of the graph");
        self.graph.outputs.push(index);
    }

    /// Adds a tensor for an operator to write.
    pub fn tensor(&mut self, spec: TensorSpec) -> TensorId {
        self.add(spec.declare())
    }

    /// Adds a tensor that holds a recurrent operator's state. It starts at zero and lasts between
    /// inferences.
    pub fn variable(&mut self, spec: TensorSpec) -> TensorId {
        let variable = spec.declare().map(|tensor| TensorDef {
            is_variable: true,
            ..tensor
        });
        self.add(variable)
    }

    /// Adds a constant without quantization.
    pub fn constant<T: TensorElement>(&mut self, values: &[T], shape: &[usize]) -> TensorId {
        let name = format!("constant_{}", self.graph.tensors.len());
        self.constant_as(TensorSpec::new(&name, T::ELEMENT_TYPE, shape), values)
    }

    /// Adds a constant that `spec` describes. Types narrower than a byte take one `i8` or `u8` for
    /// each element, and strings take the [`buffer`](crate::tensor::Tensor::buffer) of a string
    /// tensor.
    pub fn constant_as<T: TensorElement>(&mut self, spec: TensorSpec, values: &[T]) -> TensorId {
        let given = T::ELEMENT_TYPE;
        let fits = match spec.element_type {
            ElementType::String => given == ElementType::UInt8,
            wanted => given == wanted.storage() && element_count(&spec.shape) == Ok(values.len()),
        };
        if !fits {
            self.note(invalid!(
                "{:?} is {}{:?}, but was given {} of {given}",
                spec.name,
                spec.element_type,
                spec.shape,
                values.len()
            ));
        }
        self.constant_bytes(spec, T::byte_buffer(values))
    }

    /// Adds a constant whose `bytes` are in the form that operators see.
    #[doc(hidden)]
    pub fn constant_bytes(&mut self, spec: TensorSpec, bytes: &[u8]) -> TensorId {
        if schema::packed_bits(spec.element_type).is_some()
            && let Some(range) = spec.element_type.range()
            && bytes
                .iter()
                .any(|&byte| !range.contains(&(byte as i8).into()))
        {
            self.note(invalid!("{:?} has values outside {range:?}", spec.name));
        }
        let constant = spec.declare().and_then(|tensor| {
            Ok(TensorDef {
                data: Some(SharedBytes::copy_of(bytes)?),
                ..tensor
            })
        });
        self.add(constant)
    }

    /// Adds an operator. A built-in one, such as `CONV_2D`, takes the options that the `.tflite`
    /// schema names, and the schema's defaults for the rest. Any other name is a custom operator,
    /// with `options` as a FlexBuffers map.
    pub fn operator(
        &mut self,
        name: &str,
        inputs: &[TensorId],
        outputs: &[TensorId],
        options: Options,
    ) {
        if Builtin::named(name).is_none() {
            return self.custom_operator(name, inputs, outputs, &options.to_flexbuffer());
        }
        let node = self.node(name, inputs, outputs);
        self.graph.nodes.push(NodeDef { options, ..node });
    }

    /// Adds a custom operator whose options are any bytes.
    pub fn custom_operator(
        &mut self,
        name: &str,
        inputs: &[TensorId],
        outputs: &[TensorId],
        options: &[u8],
    ) {
        let node = self.node(name, inputs, outputs);
        match SharedBytes::copy_of(options) {
            Ok(custom_options) => self.graph.nodes.push(NodeDef {
                is_custom: true,
                custom_options,
                ..node
            }),
            Err(error) => self.note(error),
        }
    }

    /// Adds an [`operator`](Self::operator) and its one output, which is declared like its first
    /// input.
    pub fn apply(&mut self, name: &str, inputs: &[TensorId], options: Options) -> TensorId {
        let Some(first) = inputs.first().and_then(|&first| self.get(first)) else {
            self.note(invalid!(
                "the first input of {name} is not a tensor of its graph"
            ));
            return TensorId::OMITTED;
        };
        let output = self.tensor(TensorSpec {
            name: format!("{name}_{}", self.graph.nodes.len()),
            ..TensorSpec::from(&first.info)
        });
        self.operator(name, inputs, &[output], options);
        output
    }

    /// The graph, or the first mistake. It is not yet checked, and its nodes have only the options
    /// that they were given.
    #[doc(hidden)]
    pub fn finish(self) -> Result<Graph, GraphError> {
        self.mistake.map_or(Ok(self.graph), Err)
    }

    fn add(&mut self, tensor: Result<TensorDef, GraphError>) -> TensorId {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        match tensor {
            Ok(tensor) => self.graph.tensors.push(tensor),
            Err(mistake) => {
                self.note(mistake);
                return TensorId::OMITTED;
            }
        }
        let id = TensorId {
            serial: SERIALS.fetch_add(1, Relaxed),
            index: self.serials.len(),
        };
        self.serials.push(id.serial);
        id
    }

    fn node(&mut self, name: &str, inputs: &[TensorId], outputs: &[TensorId]) -> NodeDef {
        let as_input = format!("an input of {name}");
        let as_output = format!("an output of {name}");
        NodeDef {
            index: self.graph.nodes.len(),
            operator: name.into(),
            inputs: inputs
                .iter()
                .map(|&id| (id != TensorId::OMITTED).then(|| self.index(id, &as_input)))
                .collect(),
            outputs: outputs
                .iter()
                .map(|&id| self.index(id, &as_output))
                .collect(),
            ..NodeDef::default()
        }
    }

    fn get(&self, id: TensorId) -> Option<&TensorDef> {
        let is_ours = self.serials.get(id.index) == Some(&id.serial);
        is_ours.then(|| &self.graph.tensors[id.index])
    }

    fn index(&mut self, id: TensorId, role: &str) -> usize {
        if self.get(id).is_none() {
            self.note(invalid!("{role} is not a tensor of its graph"));
        }
        id.index
    }

    fn note(&mut self, mistake: GraphError) {
        self.mistake.get_or_insert(mistake);
    }
}
