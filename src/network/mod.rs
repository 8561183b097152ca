//! A model with one input and one output, to be cut apart and added to.

mod anatomy;
mod save;

pub(crate) use anatomy::is_vector;
use runecoral_model::{
    file::ModelDef,
    graph::{Graph, NodeDef, TensorDef},
    limits::Limits,
    memory::SharedBytes,
    options::Options,
    tensor::{ElementType, Quantization, TensorInfo},
};

use crate::{error::Error, gradients::bypass_densify, model::Model};

/// Tensors keep their ids through every edit, until it is [saved](Self::to_bytes).
#[derive(Clone)]
pub(crate) struct Network {
    pub graph: Graph,
    /// All else of the model. Its graph number 0 is out of date.
    pub rest: ModelDef,
    limits: Limits,
}

impl Network {
    /// The network of `model` for one picture at a time, without its metadata. It must have one
    /// input, one output and no state.
    pub fn of(model: &Model) -> Option<Network> {
        let mut rest = model.file.def.clone();
        rest.graphs.iter_mut().for_each(bypass_densify);
        let graph = rest.graphs.first()?.clone();
        let (&[input], &[output]) = (&graph.inputs[..], &graph.outputs[..]) else {
            return None;
        };
        let mut network = Network {
            graph,
            rest,
            limits: model.file.limits,
        };
        network.rest.metadata.clear();
        network.rest.signatures.retain(|entry| entry.graph() == 0);
        network.drop_fixed_batch().ok()?;
        (!model.file.has_state()).then(|| network.part(input, output))
    }

    pub fn input(&self) -> usize {
        self.graph.inputs[0]
    }

    pub fn output(&self) -> usize {
        self.graph.outputs[0]
    }

    pub fn info(&self, tensor: usize) -> &TensorInfo {
        &self.graph.tensors[tensor].info
    }

    /// The position of the node that writes `tensor`.
    #[inline(never)]
    pub fn position(&self, tensor: usize) -> Option<usize> {
        let mut nodes = self.graph.nodes.iter();
        nodes.rposition(|node| node.outputs.contains(&tensor))
    }

    pub fn producer(&self, tensor: usize) -> Option<&NodeDef> {
        Some(&self.graph.nodes[self.position(tensor)?])
    }

    /// The constant that `tensor` is, or is dequantized from.
    #[inline(never)]
    pub fn stored(&self, tensor: usize) -> Option<usize> {
        let is_constant = |id: usize| self.graph.tensors[id].constant().is_some();
        if is_constant(tensor) {
            return Some(tensor);
        }
        let node = self.producer(tensor)?;
        let source = node.input(0)?;
        (&*node.operator == "DEQUANTIZE" && is_constant(source)).then_some(source)
    }

    /// The real numbers of a constant.
    #[inline(never)]
    pub fn reals(&self, constant: usize) -> Vec<f32> {
        let TensorDef { info, data, .. } = &self.graph.tensors[constant];
        match data {
            Some(bytes) if bytes.len() == info.byte_length() => info.reals(bytes),
            _ => Vec::new(),
        }
    }

    /// Only the nodes that lead from `input` to `output`.
    #[inline(never)]
    pub fn part(&self, input: usize, output: usize) -> Network {
        let mut part = self.clone();
        part.graph.inputs[0] = input;
        part.graph.outputs[0] = output;
        part.graph.nodes.clear();
        let mut is_needed = vec![false; self.graph.tensors.len()];
        is_needed[output] = true;
        for node in self.graph.nodes.iter().rev() {
            if node.outputs.iter().any(|&id| is_needed[id] && id != input) {
                node.present_inputs().for_each(|id| is_needed[id] = true);
                part.graph.nodes.push(node.clone());
            }
        }
        part.graph.nodes.reverse();
        part
    }

    pub fn until(&self, output: usize) -> Network {
        self.part(self.input(), output)
    }

    /// What follows `tensor`, which becomes an input of the `shape` that it has when it runs.
    pub fn after(&self, tensor: usize, shape: &[usize]) -> Result<Network, Error> {
        let mut tail = self.part(tensor, self.output());
        tail.set_shape(tensor, shape)?;
        Ok(tail)
    }

    #[inline(never)]
    pub fn set_shape(&mut self, tensor: usize, shape: &[usize]) -> Result<(), Error> {
        let info = &mut self.graph.tensors[tensor].info;
        let resized = info.set_shape(shape);
        resized.map_err(|error| Error::InvalidModel(format!("{info}: {error}")))
    }

    fn drop_fixed_batch(&mut self) -> Result<(), Error> {
        let &[batch @ (2..), _, _, _] = self.info(self.input()).shape() else {
            return Ok(());
        };
        for id in 0..self.graph.tensors.len() {
            let mut shape = self.info(id).shape().to_vec();
            let is_batched = shape.len() > 1 && shape[0] == batch;
            if is_batched && self.stored(id).is_none() {
                shape[0] = 1;
                self.set_shape(id, &shape)?;
            }
        }
        self.free_batch()
    }

    /// Makes each `RESHAPE` to a fixed shape keep any batch.
    pub fn free_batch(&mut self) -> Result<(), Error> {
        for position in 0..self.graph.nodes.len() {
            let node = &self.graph.nodes[position];
            let is_fixed = node.input(1).is_none_or(|id| self.stored(id).is_some());
            if &*node.operator == "RESHAPE"
                && let (Some(source), Some(output)) = (node.input(0), node.only_output())
                && let [1, rest @ ..] = self.info(output).shape()
                && is_fixed
                && self.stored(source).is_none()
            {
                let mut shape = vec![-1];
                shape.extend(rest.iter().map(|&size| size as i32));
                let shape = self.add_integers("shape", &shape)?;
                self.graph.nodes[position].inputs = vec![Some(source), Some(shape)];
            }
        }
        Ok(())
    }

    /// Adds a constant, or without `data` a tensor for a node to write.
    #[inline(never)]
    pub fn add_tensor(&mut self, info: TensorInfo, data: Option<&[u8]>) -> Result<usize, Error> {
        self.graph.tensors.push(TensorDef {
            info,
            data: data.map(SharedBytes::copy_of).transpose()?,
            is_variable: false,
        });
        Ok(self.graph.tensors.len() - 1)
    }

    pub fn add_integers(&mut self, name: &str, values: &[i32]) -> Result<usize, Error> {
        let info = declare(name, ElementType::Int32, &[values.len()], None)?;
        self.add_tensor(info, Some(bytemuck::cast_slice(values)))
    }

    /// Adds a node at `position`, and returns the tensor that it writes.
    pub fn insert(
        &mut self,
        position: usize,
        mut node: NodeDef,
        inputs: &[usize],
        output: TensorInfo,
    ) -> Result<usize, Error> {
        let output = self.add_tensor(output, None)?;
        node.inputs = inputs.iter().copied().map(Some).collect();
        node.outputs = vec![output];
        self.graph.nodes.insert(position, node);
        Ok(output)
    }

    /// Passes the output, and then `operands`, through one more operator.
    #[inline(never)]
    pub fn append(
        &mut self,
        operator: &str,
        options: Options,
        operands: &[usize],
        output: TensorInfo,
    ) -> Result<(), Error> {
        let inputs = [&[self.output()], operands].concat();
        let node = NodeDef::of(operator, options)?;
        self.graph.outputs[0] = self.insert(self.graph.nodes.len(), node, &inputs, output)?;
        Ok(())
    }
}

/// A new tensor's declaration.
#[inline(never)]
pub(crate) fn declare(
    name: &str,
    element_type: ElementType,
    shape: &[usize],
    quantization: Option<Quantization>,
) -> Result<TensorInfo, Error> {
    let name = format!("retrained/{name}");
    let mut info = TensorInfo::new(name.as_bytes(), element_type, shape)
        .map_err(|error| Error::TooLarge(format!("{name}: {error}")))?;
    info.channels = quantization.as_slice().into();
    Ok(info)
}
