//! Running a graph on a tape.

use std::{mem, sync::Arc};

use runecoral_model::{
    graph::{Graph, NodeDef, TensorDef},
    tensor::{ElementType, TensorInfo},
};

use super::{Arguments, Call, Tape, no_rule};
use crate::{
    error::OpResult,
    operator::{environment::Scope, registry::Gradient},
};

/// A rough count of the bytes that describe one tensor of a call, or the call itself.
const BOOKKEEPING: usize = 512;

/// One graph on a tape.
pub(crate) struct Frame<'a> {
    pub tape: &'a Tape,
    graph: &'a Graph,
    /// The graph's position, if it is one of the model's.
    position: Option<usize>,
    /// The slot of each tensor that has one so far.
    slots: Vec<Option<usize>>,
}

impl Tape {
    /// The model's graph at `position`, with the constants and variables that it last had.
    pub fn enter(&self, position: usize) -> OpResult<Frame<'_>> {
        let graphs = &self.program.graphs;
        let graph = graphs.get(position);
        let graph = graph.ok_or_else(|| invalid!("there is no subgraph {position}"))?;
        let mut latest = self.latest.borrow_mut();
        latest.resize(graphs.len(), Vec::new());
        let mut slots = mem::take(&mut latest[position]);
        slots.resize(graph.tensors.len(), None);
        Ok(Frame {
            tape: self,
            graph,
            position: Some(position),
            slots,
        })
    }

    /// Counts `bytes` of bookkeeping against the budget, for as long as the tape lasts.
    #[inline(never)]
    fn count(&self, bytes: usize) -> OpResult {
        let lease = self.budget().lease(bytes)?;
        self.bookkeeping.borrow_mut().push(lease);
        Ok(())
    }
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        if let Some(position) = self.position {
            self.tape.latest.borrow_mut()[position] = mem::take(&mut self.slots);
        }
    }
}

impl<'a> Frame<'a> {
    /// For a checked graph that is not one of the model's.
    pub fn new(tape: &'a Tape, graph: &'a Graph) -> Frame<'a> {
        Frame {
            tape,
            graph,
            position: None,
            slots: vec![None; graph.tensors.len()],
        }
    }

    /// The slot of a constant, a variable or a tensor that has been written.
    #[inline(never)]
    pub fn slot(&mut self, id: usize) -> OpResult<usize> {
        if let Some(slot) = self.slots[id] {
            return Ok(slot);
        }
        let tensor = &self.graph.tensors[id];
        let bytes = match &tensor.data {
            Some(bytes) => bytes.clone(),
            None if tensor.is_variable => {
                let evaluator = &self.tape.program.evaluator;
                evaluator.initial_value(tensor, self.tape.budget())?.into()
            }
            None => return Err(invalid!("no operator has written {}", tensor.info)),
        };
        let slot = self.tape.add_bytes(tensor.info.clone(), bytes);
        self.slots[id] = Some(slot);
        Ok(slot)
    }

    /// Runs the graph on `arguments`, and gives the slots of its outputs. Each of the `watched`
    /// tensors gets a watched slot of its own as it is written.
    pub fn run(&mut self, arguments: &[usize], watched: &[usize]) -> OpResult<Vec<usize>> {
        let tape = self.tape;
        let graph = self.graph;
        self.write("inputs", &graph.inputs, arguments, watched)?;
        for node in &graph.nodes {
            let mut inputs = vec![None; node.inputs.len()];
            for (input, &id) in inputs.iter_mut().zip(&node.inputs) {
                if let Some(id) = id {
                    *input = Some(self.slot(id)?);
                }
            }
            let outputs = match tape.gradient_of(node) {
                Some(Gradient::Traced(trace)) => trace(self, node, &inputs),
                // An operator with no output would lose a gradient without notice.
                None if node.outputs.is_empty() && self.reads_watched(&inputs) => Err(no_rule()),
                _ => self.call(node, &inputs),
            };
            outputs
                .and_then(|outputs| self.write("results", &node.outputs, &outputs, watched))
                .map_err(|error| tape.blame(error, node, &inputs))?;
        }
        let mut outputs = Vec::new();
        for &id in &graph.outputs {
            outputs.push(self.slot(id)?);
        }
        Ok(outputs)
    }

    /// Makes `slots` the values of the tensors `ids`, with the quantization that those declare.
    #[inline(never)]
    fn write(&mut self, what: &str, ids: &[usize], slots: &[usize], watched: &[usize]) -> OpResult {
        ensure!(
            slots.len() == ids.len(),
            "{} {what} cannot stand for {}",
            slots.len(),
            ids.len()
        );
        for (&id, &slot) in ids.iter().zip(slots) {
            let given = &self.tape.tensor(slot).info;
            let declared = &self.graph.tensors[id].info;
            ensure!(
                given.element_type() == declared.element_type(),
                "{given} cannot stand for {declared}"
            );
            let is_watched = watched.contains(&id);
            if !is_watched && given.channels == declared.channels {
                self.slots[id] = Some(slot);
                continue;
            }
            self.tape.count(BOOKKEEPING)?;
            let mut info = declared.clone();
            info.set_shape(given.shape())?;
            let alias = self.tape.alias(slot, info);
            if is_watched {
                self.tape.watch(alias);
            }
            self.slots[id] = Some(alias);
        }
        Ok(())
    }

    fn reads_watched(&self, inputs: Arguments) -> bool {
        let mut slots = inputs.iter().flatten();
        slots.any(|&slot| self.tape.is_watched(slot))
    }

    /// Runs the kernel of `node` on `inputs`, and gives the slots of its outputs.
    #[inline(never)]
    pub fn call(&mut self, node: &NodeDef, inputs: Arguments) -> OpResult<Vec<usize>> {
        let tape = self.tape;
        let described = 1 + inputs.len() + node.outputs.len() + node.intermediates.len();
        tape.count(BOOKKEEPING * described)?;

        let (scope, constants) = self.isolate(node, inputs);
        let call = Call {
            scope: &scope,
            constants: &constants,
            graph: self.position,
        };
        let evaluator = &tape.program.evaluator;
        let results = evaluator.evaluate(&call, &mut tape.session.borrow_mut())?;

        let is_watched = self.reads_watched(inputs);
        let own_inputs = &scope.graph.nodes[0].inputs;
        let mut outputs = Vec::new();
        for (id, tensor) in results {
            let has_gradient = is_watched && has_gradient(&tensor.info);
            let slot = tape.add(Arc::new(tensor));
            if has_gradient {
                tape.watch(slot);
            }
            if let Some(index) = own_inputs.iter().position(|&input| input == Some(id))
                && let Some(variable) = node.input(index)
            {
                self.slots[variable] = Some(slot);
            }
            outputs.push(slot);
        }
        if is_watched {
            tape.count(node.options.byte_length())?;
            tape.record(Some(scope), inputs, &outputs);
        }
        outputs.truncate(node.outputs.len());
        Ok(outputs)
    }

    /// A graph of `node` alone, whose inputs have their values, and which of them are constants.
    fn isolate(&self, node: &NodeDef, inputs: Arguments) -> (Scope, Vec<usize>) {
        let mut own = Graph::default();
        let mut constants = Vec::new();
        let mut copy = node.clone();
        copy.inputs.clear();
        for (index, &slot) in inputs.iter().enumerate() {
            let id = own.tensors.len();
            copy.inputs.push(slot.and(Some(id)));
            let Some(slot) = slot else {
                continue;
            };
            let mut tensor = TensorDef::clone(&self.tape.tensor(slot));
            let declared = node.input(index).map(|id| &self.graph.tensors[id]);
            tensor.is_variable = declared.is_some_and(|declared| declared.is_variable);
            if declared.and_then(TensorDef::constant).is_some() {
                constants.push(id);
            }
            own.tensors.push(tensor);
        }
        for ids in [&mut copy.outputs, &mut copy.intermediates] {
            for id in ids {
                own.tensors.push(self.graph.tensors[*id].clone());
                *id = own.tensors.len() - 1;
            }
        }
        own.nodes.push(copy);
        let environment = Arc::clone(&self.tape.program.environment);
        (Scope::new(environment, Arc::new(own)), constants)
    }
}

/// Complex numbers count, so that a gradient is refused there and not lost.
pub(crate) fn has_gradient(info: &TensorInfo) -> bool {
    use ElementType::{Complex64, Complex128};
    info.is_real() || matches!(info.element_type(), Complex64 | Complex128)
}
