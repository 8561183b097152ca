//! TensorFlow Lite's way to drive a model, on which the Python package and the C library are built.
//!
//! Tensors go by their numbers in the file, resizing takes effect at the next allocation, and a
//! tensor's memory stays where it is while the backend changes. That costs a copy of each input and
//! output, so Rust programs are better served by [`InferenceContext`].
//!
//! ```no_run
//! use runecoral::{InferenceContext, Model, Tensor, interpreter::Interpreter};
//!
//! let model = Model::from_file("sine.tflite")?;
//! let mut interpreter = Interpreter::new(&InferenceContext::builder(), &model)?;
//! interpreter.allocate(0)?;
//! let main = interpreter.subgraph_mut(0)?;
//! main.set_tensor(main.inputs()[0], &Tensor::from_slice(&[0.5f32], &[1, 1]))?;
//! let output = main.buffer(main.outputs()[0])?;
//! interpreter.invoke(0)?;
//! println!("{:?}", output.read(|bytes| bytes.to_vec()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod buffer;
mod delegate;
mod subgraph;

use std::{collections::BTreeMap, sync::Arc};

pub use buffer::Buffer;
pub use delegate::{EdgeTpuOptions, edgetpu_version};
use itertools::Itertools;
use runecoral_model::{file::ModelFile, signature::Signature};
pub use subgraph::{Node, Subgraph};

use crate::{
    context::{ContextBuilder, InferenceContext},
    error::{Error, InferError},
    model::Model,
};

/// A loaded model. Subgraph 0 is its main graph, and a signature may name another.
#[derive(Debug)]
pub struct Interpreter {
    context: Result<InferenceContext, Error>,
    subgraphs: Vec<Subgraph>,
    /// The one that the context has.
    selected: usize,
    file: Arc<ModelFile>,
}

/// A signature, with its inputs and outputs as tensor numbers.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SignatureDef<'a> {
    /// Its name, such as `serving_default`.
    pub key: &'a str,
    /// The subgraph that it runs.
    pub subgraph: usize,
    /// The tensor of each input, by name.
    pub inputs: BTreeMap<&'a str, usize>,
    /// The tensor of each output, by name.
    pub outputs: BTreeMap<&'a str, usize>,
}

impl Interpreter {
    /// Loads `model` with the settings of `builder`.
    ///
    /// As in TensorFlow Lite, a model whose operators cannot run can still be looked at: that error
    /// comes from [`allocate`](Self::allocate).
    pub fn new(builder: &ContextBuilder, model: &Model) -> Result<Interpreter, Error> {
        Interpreter::around(builder.load(model), model)
    }

    /// Like [`new`](Self::new), and keeps the value of every tensor that an operator writes. No
    /// operators are fused.
    pub fn preserving_all_tensors(
        builder: &ContextBuilder,
        model: &Model,
    ) -> Result<Interpreter, Error> {
        let mut file = ModelFile::clone(&model.file);
        let entry_points = model.signatures().iter().map(Signature::graph);
        for index in entry_points.chain([0]).unique() {
            let graph = &mut file.def.graphs[index];
            let written = graph.nodes.iter().flat_map(|node| &node.outputs);
            graph.outputs.extend(written);
        }
        Interpreter::around(builder.load(&Model::new(file)), model)
    }

    fn around(loaded: Result<InferenceContext, Error>, model: &Model) -> Result<Self, Error> {
        let context = match loaded {
            Err(error @ (Error::UnsupportedOperators(_) | Error::Operator(_))) => Err(error),
            other => Ok(other?),
        };
        let running = context.as_ref().map_or(model, InferenceContext::model);
        let subgraphs = running.file.def.graphs.iter().enumerate();
        let subgraphs = subgraphs
            .map(|(index, graph)| Subgraph::new(&model.file, index, graph.outputs.clone()))
            .collect();
        Ok(Interpreter {
            context,
            subgraphs,
            selected: 0,
            file: Arc::clone(&model.file),
        })
    }

    /// The context that runs the model, which says what backend answers and why; or the reason why
    /// the model cannot run.
    pub fn context(&self) -> Result<&InferenceContext, &Error> {
        self.context.as_ref()
    }

    /// All the subgraphs.
    pub fn subgraphs(&self) -> &[Subgraph] {
        &self.subgraphs
    }

    /// One subgraph.
    pub fn subgraph(&self, index: usize) -> Result<&Subgraph, InferError> {
        let count = self.subgraphs.len();
        self.subgraphs.get(index).ok_or_else(|| {
            InferError::Refused(format!(
                "subgraph_index is out of range: {index}, in a model with {count} subgraphs"
            ))
        })
    }

    /// One subgraph, to resize or set its inputs.
    pub fn subgraph_mut(&mut self, index: usize) -> Result<&mut Subgraph, InferError> {
        self.subgraph(index)?;
        Ok(&mut self.subgraphs[index])
    }

    /// The model's signatures, in the file's order.
    pub fn signatures(&self) -> impl ExactSizeIterator<Item = SignatureDef<'_>> {
        self.file.def.signatures.iter().map(|signature| {
            let graph = &self.file.def.graphs[signature.graph()];
            let inputs = signature.inputs();
            let outputs = signature.outputs();
            SignatureDef {
                key: signature.name(),
                subgraph: signature.graph(),
                inputs: inputs.map(|(name, at)| (name, graph.inputs[at])).collect(),
                outputs: outputs
                    .map(|(name, at)| (name, graph.outputs[at]))
                    .collect(),
            }
        })
    }

    /// Plans a subgraph for the shapes of its inputs, and gives its inputs and outputs memory.
    ///
    /// This does nothing unless an input was resized since the last time. Otherwise the variable
    /// tensors are reset, and inputs that kept their shapes keep their memory and values.
    pub fn allocate(&mut self, subgraph: usize) -> Result<(), InferError> {
        let (context, subgraph) = self.select(subgraph)?;
        subgraph.allocate(context)
    }

    /// Runs a subgraph that has been [allocated](Self::allocate).
    pub fn invoke(&mut self, subgraph: usize) -> Result<(), InferError> {
        let (context, subgraph) = self.select(subgraph)?;
        subgraph.invoke(context)
    }

    /// Clears the state of the main graph's recurrent layers. As in TensorFlow Lite, a model that
    /// has only resource variables keeps their values.
    pub fn reset_variable_tensors(&mut self) -> Result<(), InferError> {
        let (context, main) = self.select(0)?;
        main.reset_variable_tensors(context)
    }

    fn select(
        &mut self,
        index: usize,
    ) -> Result<(&mut InferenceContext, &mut Subgraph), InferError> {
        self.subgraph(index)?;
        let context = self.context.as_mut();
        let context = context.map_err(|error| InferError::Refused(error.to_string()))?;
        if index != self.selected {
            context.select_graph(index)?;
            self.selected = index;
        }
        Ok((context, &mut self.subgraphs[index]))
    }
}
