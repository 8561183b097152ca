//! Collecting the tensors and operators of a graph.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{TensorSpec, flexbuffer};
use crate::{
    ElementType, TensorElement,
    model::{
        Options,
        schema::{self, Builtin},
    },
    tensor::element_count,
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

/// A graph under construction, for a [`ModelBuilder`](super::ModelBuilder) or a
/// [fragment](crate::ops::Registry::with_fragment). Operators run in the order that they are added.
///
/// No method fails: the first mistake is reported when the graph is written.
#[derive(Debug, Clone, Default)]
pub struct GraphBuilder {
    pub(super) tensors: Vec<DraftTensor>,
    pub(super) inputs: Vec<i32>,
    pub(super) outputs: Vec<i32>,
    pub(super) nodes: Vec<DraftNode>,
    pub(super) mistake: Option<String>,
}

#[derive(Debug, Clone)]
pub(super) struct DraftTensor {
    serial: u64,
    pub spec: TensorSpec,
    /// As the file stores them.
    pub data: Vec<u8>,
    pub is_variable: bool,
}

#[derive(Debug, Clone)]
pub(super) struct DraftNode {
    pub operator: String,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub options: DraftOptions,
}

#[derive(Debug, Clone)]
pub(super) enum DraftOptions {
    Builtin(Options),
    Custom(Vec<u8>),
}

impl GraphBuilder {
    /// An empty graph.
    pub fn new() -> GraphBuilder {
        GraphBuilder::default()
    }

    /// Adds the graph's next input.
    pub fn input(&mut self, spec: TensorSpec) -> TensorId {
        let id = self.tensor(spec);
        self.inputs.push(id.index as i32);
        id
    }

    /// Makes `tensor` the graph's next output.
    pub fn output(&mut self, tensor: TensorId) {
        let index = self.index(tensor, "an output of the graph");
        self.outputs.push(index);
    }

    /// Adds a tensor for an operator to write.
    pub fn tensor(&mut self, spec: TensorSpec) -> TensorId {
        self.add(spec, Vec::new(), false)
    }

    /// Adds a tensor that holds a recurrent operator's state. It starts at zero and lasts between
    /// inferences.
    pub fn variable(&mut self, spec: TensorSpec) -> TensorId {
        self.add(spec, Vec::new(), true)
    }

    /// Adds a constant without quantization.
    pub fn constant<T: TensorElement>(&mut self, values: &[T], shape: &[usize]) -> TensorId {
        self.constant_as(
            TensorSpec::new(
                &format!("constant_{}", self.tensors.len()),
                T::ELEMENT_TYPE,
                shape,
            ),
            values,
        )
    }

    /// Adds a constant that `spec` describes. Types narrower than a byte take one `i8` or `u8` for
    /// each element, and strings take the [`buffer`](crate::Tensor::buffer) of a string tensor.
    pub fn constant_as<T: TensorElement>(&mut self, spec: TensorSpec, values: &[T]) -> TensorId {
        let (
            TensorSpec {
                name,
                element_type,
                shape,
                ..
            },
            given,
        ) = (&spec, T::ELEMENT_TYPE);
        let fits = match element_type {
            ElementType::String => given == ElementType::UInt8,
            _ => given == element_type.storage() && element_count(shape) == Ok(values.len()),
        };
        if !fits {
            self.note(format!(
                "{name:?} is {element_type}{shape:?}, but was given {} of {given}",
                values.len()
            ));
        }
        self.constant_bytes(spec, T::byte_buffer(values))
    }

    /// `bytes` are in the form that operators see.
    pub(crate) fn constant_bytes(&mut self, spec: TensorSpec, bytes: &[u8]) -> TensorId {
        let Some((bits, range)) =
            schema::packed_bits(spec.element_type).zip(spec.element_type.range())
        else {
            return self.add(spec, bytes.to_vec(), false);
        };
        if bytes
            .iter()
            .any(|&byte| !range.contains(&(byte as i8).into()))
        {
            self.note(format!("{:?} has values outside {range:?}", spec.name));
        }
        let pack = |codes: &[u8]| {
            codes
                .iter()
                .rfold(0, |byte, code| byte << bits | code & ((1 << bits) - 1))
        };
        self.add(spec, bytes.chunks(8 / bits).map(pack).collect(), false)
    }

    /// Adds an operator. A built-in one, such as `CONV_2D`, takes the options that the `.tflite`
    /// schema names, and the schema's defaults for the rest. Any other name is a custom
    /// operator, with `options` as a FlexBuffers map.
    pub fn operator(
        &mut self,
        name: &str,
        inputs: &[TensorId],
        outputs: &[TensorId],
        options: Options,
    ) {
        let options = match Builtin::named(name) {
            Some(_) => DraftOptions::Builtin(options),
            None => DraftOptions::Custom(flexbuffer::map(&options)),
        };
        self.add_node(name, inputs, outputs, options);
    }

    /// Adds a custom operator whose options are any bytes.
    pub fn custom_operator(
        &mut self,
        name: &str,
        inputs: &[TensorId],
        outputs: &[TensorId],
        options: &[u8],
    ) {
        self.add_node(
            name,
            inputs,
            outputs,
            DraftOptions::Custom(options.to_vec()),
        );
    }

    /// Adds an [`operator`](Self::operator) and its one output, which is declared like its first
    /// input.
    pub fn apply(&mut self, name: &str, inputs: &[TensorId], options: Options) -> TensorId {
        let Some(first) = inputs.first().and_then(|&first| self.get(first)) else {
            self.note(format!(
                "the first input of {name} is not a tensor of its graph"
            ));
            return TensorId::OMITTED;
        };
        let output = self.tensor(TensorSpec {
            name: format!("{name}_{}", self.nodes.len()),
            ..first.spec.clone()
        });
        self.operator(name, inputs, &[output], options);
        output
    }

    fn add(&mut self, spec: TensorSpec, data: Vec<u8>, is_variable: bool) -> TensorId {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let TensorSpec { name, shape, .. } = &spec;
        if let Err(error) = element_count(shape) {
            self.note(format!("{name:?} with shape {shape:?}: {error}"));
        } else if let Some(axis) = spec.free_axes.iter().find(|&&axis| axis >= shape.len()) {
            self.note(format!("{name:?} has no axis {axis} to leave free"));
        }
        let id = TensorId {
            serial: SERIALS.fetch_add(1, Relaxed),
            index: self.tensors.len(),
        };
        self.tensors.push(DraftTensor {
            serial: id.serial,
            spec,
            data,
            is_variable,
        });
        id
    }

    fn add_node(
        &mut self,
        name: &str,
        inputs: &[TensorId],
        outputs: &[TensorId],
        options: DraftOptions,
    ) {
        let (as_input, as_output) = (
            format!("an input of {name}"),
            format!("an output of {name}"),
        );
        let inputs = inputs.iter().map(|&id| {
            if id == TensorId::OMITTED {
                -1
            } else {
                self.index(id, &as_input)
            }
        });
        let inputs = inputs.collect();
        let outputs = outputs
            .iter()
            .map(|&id| self.index(id, &as_output))
            .collect();
        self.nodes.push(DraftNode {
            operator: name.to_owned(),
            inputs,
            outputs,
            options,
        });
    }

    fn get(&self, id: TensorId) -> Option<&DraftTensor> {
        self.tensors
            .get(id.index)
            .filter(|tensor| tensor.serial == id.serial)
    }

    fn index(&mut self, id: TensorId, role: &str) -> i32 {
        if self.get(id).is_none() {
            self.note(format!("{role} is not a tensor of its graph"));
        }
        id.index as i32
    }

    fn note(&mut self, mistake: String) {
        self.mistake.get_or_insert(mistake);
    }
}
