//! A model whose weights can be changed, and whose runs are recorded.

use std::fmt;

use runecoral_cpu::recorder::{Recorder, TensorRef};
use runecoral_model::{
    graph::Graph,
    memory::Budget,
    read,
    tensor::{ElementType, Tensor, TensorInfo},
    write::{Buffers, write},
};

use super::Recording;
use crate::{
    context::{ContextBuilder, resized_inputs},
    error::{Error, InferError},
    model::Model,
};

/// A model that gives gradients, and whose weights can be changed. It runs on the CPU.
///
/// Its methods take and give real numbers as `f32`, however the model stores them. A clone has
/// weights of its own.
#[derive(Clone)]
pub struct Differentiable {
    model: Model,
    recorder: Recorder,
    /// The values that were set for weights of other types than `f32`, in the order of the tensors.
    unrounded: Vec<(TensorRef, Vec<f32>)>,
}

/// One operator of the main graph.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layer<'a> {
    /// The operator's name, such as `CONV_2D`.
    pub operator: &'a str,
    /// What it reads, without the optional inputs that are left out.
    pub inputs: Vec<TensorRef>,
    /// Those of its inputs that are weights. A weight behind a `DEQUANTIZE` belongs to that.
    pub weights: Vec<TensorRef>,
    /// What it writes.
    pub outputs: Vec<TensorRef>,
    /// Whether it has a backward rule, or needs none since it gives only integers or the like.
    /// For a loop or a branch that goes for each operator inside.
    pub has_backward: bool,
}

impl ContextBuilder {
    /// Loads a model for [gradients](crate::gradients), with this builder's registry, instruction
    /// set, threads, limits and timeout. For a compiled model it loads the twin.
    ///
    /// # Errors
    ///
    /// [`Error::NotDifferentiable`] for a compiled model with no twin, and those of
    /// [`load`](Self::load). Operators check their tensors in the first forward pass.
    pub fn load_differentiable(&self, model: &Model) -> Result<Differentiable, Error> {
        let mut model = self.resolve_twin(model);
        if model.file.is_compiled() {
            let reason = "it is compiled for an Edge TPU, and has no twin to take the weights from";
            let twin = model.twin()?;
            model = twin.ok_or_else(|| Error::NotDifferentiable(reason.into()))?;
        }
        let settings = self.interpreter_settings()?;
        model.check_operators(&settings.registry)?;
        let rules = settings.registry.check_rules();
        rules.map_err(|error| Error::NotDifferentiable(error.to_string()))?;
        Ok(Differentiable {
            recorder: Recorder::new(&model.file.def.graphs, settings)?,
            model,
            unrounded: Vec::new(),
        })
    }
}

impl Differentiable {
    /// The model as it was loaded, or the twin of a compiled one.
    pub fn model(&self) -> &Model {
        &self.model
    }

    pub(crate) fn budget(&self) -> &Budget {
        self.recorder.budget()
    }

    fn main(&self) -> &Graph {
        self.model.file.main()
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> Vec<TensorRef> {
        in_main(&self.main().inputs)
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> Vec<TensorRef> {
        in_main(&self.main().outputs)
    }

    /// The operators of the main graph, in the order that they run.
    pub fn layers(&self) -> Vec<Layer<'_>> {
        let mut layers = Vec::new();
        for node in &self.main().nodes {
            let inputs: Vec<_> = node.present_inputs().map(TensorRef::main).collect();
            let mut weights = inputs.clone();
            weights.retain(|&input| self.is_weight(input));
            layers.push(Layer {
                operator: &node.operator,
                inputs,
                weights,
                outputs: in_main(&node.outputs),
                has_backward: self.recorder.has_backward(node),
            });
        }
        layers
    }

    /// Every constant that is float or quantized and that an operator reads, graph by graph and in
    /// the order of first use. A file does not tell learned weights from fixed numbers, such as an
    /// epsilon.
    pub fn weights(&self) -> Vec<TensorRef> {
        let mut weights = Vec::new();
        for (graph, definition) in self.recorder.graphs().iter().enumerate() {
            let mut is_listed = vec![false; definition.tensors.len()];
            for node in &definition.nodes {
                for index in node.present_inputs() {
                    let tensor = TensorRef { graph, index };
                    if !is_listed[index] && self.is_weight(tensor) {
                        weights.push(tensor);
                    }
                    is_listed[index] = true;
                }
            }
        }
        weights
    }

    fn is_weight(&self, tensor: TensorRef) -> bool {
        self.weight_info(tensor).is_ok()
    }

    pub(crate) fn weight_info(&self, weight: TensorRef) -> Result<&TensorInfo, InferError> {
        Ok(self.recorder.weight(weight)?.0)
    }

    /// The first tensor that is named `name`, in any graph.
    pub fn find(&self, name: &str) -> Result<TensorRef, InferError> {
        for (graph, definition) in self.recorder.graphs().iter().enumerate() {
            let mut tensors = definition.tensors.iter();
            if let Some(index) = tensors.position(|tensor| tensor.info.name() == name) {
                return Ok(TensorRef { graph, index });
            }
        }
        let refusal = format!("the model has no tensor named {name:?}");
        Err(InferError::Refused(refusal))
    }

    /// A tensor's name, type, quantization and declared shape.
    pub fn info(&self, tensor: TensorRef) -> Result<&TensorInfo, InferError> {
        Ok(&self.recorder.tensor(tensor)?.info)
    }

    fn place_of(&self, weight: TensorRef) -> Result<usize, usize> {
        self.unrounded
            .binary_search_by_key(&weight, |entry| entry.0)
    }

    /// The values of a weight: those that were last set, or else the model's.
    pub fn weight(&self, weight: TensorRef) -> Result<Vec<f32>, InferError> {
        let (info, bytes) = self.recorder.weight(weight)?;
        Ok(match self.place_of(weight) {
            Ok(place) => self.unrounded[place].1.clone(),
            Err(_) => info.reals(bytes),
        })
    }

    /// Changes a weight for the passes that follow.
    ///
    /// It keeps its type and quantization, so the model runs on the nearest values that those have.
    /// [`weight`](Self::weight) gives `values` back as they are, so that small steps add up.
    pub fn set_weight(&mut self, weight: TensorRef, values: &[f32]) -> Result<(), InferError> {
        self.recorder.set_weight(weight, values)?;
        if self.info(weight)?.element_type() == ElementType::Float32 {
            return Ok(());
        }
        match self.place_of(weight) {
            Ok(place) => self.unrounded[place].1.copy_from_slice(values),
            Err(place) => self.unrounded.insert(place, (weight, values.to_vec())),
        }
        Ok(())
    }

    /// Runs the main graph on `inputs`, from its state at load, and records what the gradients of
    /// `wanted` need. The inputs are as for [`run`](crate::InferenceContext::run).
    ///
    /// Any float or quantized tensor of the main graph can be wanted, and any weight. For a
    /// variable the gradient is that of its first value.
    pub fn forward(
        &self,
        inputs: &[Tensor<'_>],
        wanted: &[TensorRef],
    ) -> Result<Recording, InferError> {
        let declared: Vec<_> = self.model.inputs().cloned().collect();
        let mut arguments = Vec::new();
        for (info, input) in resized_inputs(&declared, inputs)?.into_iter().zip(inputs) {
            arguments.push((info, input.buffer));
        }
        Ok(Recording(self.recorder.run(&arguments, wanted)?))
    }

    /// A `.tflite` file of the model with its weights as they now are. It keeps the signatures,
    /// metadata and embedded files.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let file = &self.model.file;
        let mut def = file.def.clone();
        for (graph, trained) in def.graphs.iter_mut().zip(self.recorder.graphs()) {
            for (tensor, trained) in graph.tensors.iter_mut().zip(&trained.tensors) {
                tensor.data.clone_from(&trained.data);
            }
            bypass_densify(graph);
        }
        let bytes = write(&def, Buffers::Inline)?;
        let members = file.embedded_files_besides("")?;
        if members.is_empty() {
            return Ok(bytes);
        }
        Ok(read::read_copy(&bytes, file.limits)?.with_embedded_files(&members)?)
    }
}

/// Sparse constants are written dense, and LiteRT refuses a `DENSIFY` of one that is.
pub(crate) fn bypass_densify(graph: &mut Graph) {
    let mut sources: Vec<_> = (0..graph.tensors.len()).collect();
    graph.nodes.retain_mut(|node| {
        for id in node.inputs.iter_mut().flatten() {
            *id = sources[*id];
        }
        match (&*node.operator, node.input(0), node.only_output()) {
            ("DENSIFY", Some(sparse), Some(dense)) => sources[dense] = sparse,
            _ => return true,
        }
        false
    });
    for id in &mut graph.outputs {
        *id = sources[*id];
    }
}

fn in_main(ids: &[usize]) -> Vec<TensorRef> {
    ids.iter().copied().map(TensorRef::main).collect()
}

impl fmt::Debug for Differentiable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Differentiable")
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}
