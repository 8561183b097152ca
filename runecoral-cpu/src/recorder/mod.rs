//! Runs a model so that gradients can be carried back through it.
//!
//! Nothing is planned or fused: each operator runs as soon as it has its inputs. So shapes may
//! depend on data, and loops and branches are followed as they are taken.

mod evaluate;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use evaluate::StepCache;
use runecoral_kernels::interrupt::Interrupt;
use runecoral_model::{
    graph::{Graph, NodeDef, TensorDef},
    memory::{AlignedBytes, Budget, SharedBytes},
    tensor::{ElementType, TensorInfo},
};

use crate::{
    calls,
    error::OpResult,
    interpreter::{Settings, environment},
    operator::{
        Gradient, Registry,
        tape::{Program, Tape, floats, has_gradient},
    },
};

/// One of a model's tensors, by the numbers that the file gives it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorRef {
    /// The position of its graph. The main graph is 0.
    pub graph: usize,
    /// Its position among the tensors of that graph.
    pub index: usize,
}

impl TensorRef {
    /// A tensor of the main graph.
    pub fn main(index: usize) -> TensorRef {
        TensorRef { graph: 0, index }
    }
}

/// A model's graphs, ready to be recorded. Clones have weights of their own.
#[derive(Clone)]
pub struct Recorder {
    program: Arc<Program>,
    timeout: Option<Duration>,
}

/// One run of the main graph, with every value in it.
pub struct Recording {
    tape: Tape,
    timeout: Option<Duration>,
    /// The slots of the tensors whose gradients are wanted.
    wanted: Vec<usize>,
    /// The slot and the value of each tensor of the main graph that has one.
    tensors: Vec<Option<(usize, Arc<TensorDef>)>>,
}

impl Recorder {
    /// For the checked `graphs` of a model.
    pub fn new(graphs: &[Graph], mut settings: Settings) -> OpResult<Recorder> {
        calls::check(graphs, &settings.limits)?;
        // Rules compute with operators that the model may not have.
        settings.registry = Registry::builtin().with_layer(settings.registry);
        let mut graphs = graphs.to_vec();
        graphs.iter_mut().for_each(declare_hybrid_weights_signed);
        let timeout = settings.timeout;
        let budget = Budget::new(settings.limits.tensor_bytes);
        let environment = environment(graphs, Arc::default(), budget, settings);
        let program = Arc::new(Program {
            graphs: environment.graphs.clone(),
            environment,
            evaluator: Arc::new(StepCache::default()),
        });
        Ok(Recorder { program, timeout })
    }

    /// The graphs, with their weights as they now are.
    pub fn graphs(&self) -> &[Arc<Graph>] {
        &self.program.graphs
    }

    /// What its recordings count their memory against.
    pub fn budget(&self) -> &Budget {
        &self.program.environment.budget
    }

    /// Whether `node`, of the main graph, has a backward rule or needs none. For a loop or a branch
    /// that goes for each operator inside.
    pub fn has_backward(&self, node: &NodeDef) -> bool {
        self.has_backward_in(&self.graphs()[0], node)
    }

    /// `calls::check` has bounded the recursion.
    fn has_backward_in(&self, graph: &Graph, node: &NodeDef) -> bool {
        let needs_rule = |&id: &usize| has_gradient(&graph.tensors[id].info);
        if !node.outputs.iter().any(needs_rule) {
            return true;
        }
        let registration = self.program.environment.registry.get(&node.operator);
        match registration.and_then(|found| found.gradient.as_ref()) {
            None => false,
            Some(Gradient::Rule(_)) => true,
            Some(Gradient::Traced(_)) => calls::callees(node)
                .filter_map(|position| self.graphs().get(position))
                .all(|inner| {
                    inner
                        .nodes
                        .iter()
                        .all(|own| self.has_backward_in(inner, own))
                }),
        }
    }

    /// The declaration of `tensor`, with its values if it is a constant.
    pub fn tensor(&self, tensor: TensorRef) -> OpResult<&TensorDef> {
        let TensorRef { graph, index } = tensor;
        let found = self.graphs().get(graph);
        let found = found.and_then(|graph| graph.tensors.get(index));
        found.ok_or_else(|| invalid!("the model has no tensor {index} in graph {graph}"))
    }

    /// The declaration and the bytes of a constant that holds real numbers.
    pub fn weight(&self, weight: TensorRef) -> OpResult<(&TensorInfo, &[u8])> {
        let tensor = self.tensor(weight)?;
        let info = &tensor.info;
        match tensor.constant() {
            Some(bytes) if info.is_real() => Ok((info, bytes)),
            _ => Err(invalid!(
                "{info} is not a weight: a constant that is float or quantized"
            )),
        }
    }

    /// Gives a weight the values that its type has nearest to `reals`.
    pub fn set_weight(&mut self, weight: TensorRef, reals: &[f32]) -> OpResult {
        let (info, _) = self.weight(weight)?;
        ensure!(
            reals.len() == info.element_count(),
            "{} numbers do not fit {info}",
            reals.len()
        );
        let bytes = if info.element_type() == ElementType::Float32 {
            SharedBytes::copy_of(bytemuck::cast_slice(reals))?
        } else {
            let has_nan = reals.iter().any(|real| real.is_nan());
            ensure!(info.is_float() || !has_nan, "{info} cannot hold NaN");
            SharedBytes::copy_of(&info.encode_reals(reals))?
        };
        let graph = &mut Arc::make_mut(&mut self.program).graphs[weight.graph];
        Arc::make_mut(graph).tensors[weight.index].data = Some(bytes);
        Ok(())
    }

    /// Runs the main graph from its state at load, for the gradients of `wanted`.
    pub fn run(&self, inputs: &[(TensorInfo, &[u8])], wanted: &[TensorRef]) -> OpResult<Recording> {
        let tape = Tape::new(&self.program);
        let mut arguments = Vec::new();
        for (info, bytes) in inputs {
            self.program.environment.check_shape(info.shape())?;
            let bytes = AlignedBytes::copy_of(bytes, tape.budget())?;
            arguments.push(tape.add_bytes(info.clone(), bytes.into()));
        }

        // Constants and the first values of variables have slots now, and the rest after the run.
        let mut stored = Vec::new();
        let mut computed = Vec::new();
        for &tensor in wanted {
            let slot = self.watch_if_stored(&tape, tensor)?;
            if slot.is_none() {
                computed.push(tensor.index);
            }
            stored.push(slot);
        }
        let mut main = tape.enter(0)?;
        within(self.timeout).watch(|| main.run(&arguments, &computed))?;

        let mut slots = Vec::new();
        for (tensor, slot) in wanted.iter().zip(stored) {
            slots.push(slot.map_or_else(|| main.slot(tensor.index), Ok)?);
        }
        let mut tensors = Vec::new();
        for id in 0..self.graphs()[0].tensors.len() {
            tensors.push(main.slot(id).ok().map(|slot| (slot, tape.tensor(slot))));
        }
        drop(main);
        Ok(Recording {
            tape,
            timeout: self.timeout,
            wanted: slots,
            tensors,
        })
    }

    /// Checks that `wanted` can have a gradient, and gives its slot unless the run writes it.
    fn watch_if_stored(&self, tape: &Tape, wanted: TensorRef) -> OpResult<Option<usize>> {
        let tensor = self.tensor(wanted)?;
        let info = &tensor.info;
        ensure!(
            info.is_real(),
            "{info} has no gradient, since it is neither float nor quantized"
        );
        let is_input = self.graphs()[wanted.graph].inputs.contains(&wanted.index);
        if is_input || tensor.data.is_none() && !tensor.is_variable {
            ensure!(
                wanted.graph == 0,
                "{info} is computed in a subgraph, where only weights have gradients"
            );
            return Ok(None);
        }
        let slot = tape.enter(wanted.graph)?.slot(wanted.index)?;
        tape.watch(slot);
        Ok(Some(slot))
    }
}

impl Recording {
    /// The ids of the main graph's outputs.
    pub fn outputs(&self) -> &[usize] {
        &self.tape.program.graphs[0].outputs
    }

    fn find(&self, tensor: TensorRef) -> OpResult<&(usize, Arc<TensorDef>)> {
        let TensorRef { graph, index } = tensor;
        match self.tensors.get(index) {
            Some(Some(found)) if graph == 0 => Ok(found),
            _ => Err(invalid!(
                "tensor {index} of graph {graph} is not one that the main graph reads or writes"
            )),
        }
    }

    /// A tensor of the main graph, as the run left it.
    pub fn tensor(&self, tensor: TensorRef) -> OpResult<(&TensorInfo, &[u8])> {
        let (_, tensor) = self.find(tensor)?;
        Ok((&tensor.info, tensor.data.as_deref().unwrap_or_default()))
    }

    /// The gradients of the wanted tensors, from those of some tensors of the main graph.
    pub fn backward(&self, gradients: &[(TensorRef, &[f32])]) -> OpResult<Vec<Vec<f32>>> {
        let mut seeds = Vec::new();
        for &(tensor, gradient) in gradients {
            let (slot, tensor) = self.find(tensor)?;
            ensure!(
                tensor.info.is_real(),
                "{} takes no gradient, since it is neither float nor quantized",
                tensor.info
            );
            let bytes = AlignedBytes::copy_of(bytemuck::cast_slice(gradient), self.tape.budget())?;
            seeds.push((*slot, bytes.into()));
        }
        let found = within(self.timeout).watch(|| self.tape.pull_back(&seeds, &self.wanted))?;
        let mut results = Vec::new();
        for (&slot, gradient) in self.wanted.iter().zip(&found) {
            results.push(match gradient {
                Some(bytes) => floats(bytes).to_vec(),
                None => vec![0.0; self.tape.tensor(slot).info.element_count()],
            });
        }
        Ok(results)
    }
}

fn within(timeout: Option<Duration>) -> Interrupt {
    Interrupt {
        cancelled: None,
        deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
    }
}

/// Old converters declared the signed weights of a layer on floats as `u8`.
fn declare_hybrid_weights_signed(graph: &mut Graph) {
    for node in &graph.nodes {
        let is_float = |&id: &usize| graph.tensors[id].info.element_type() == ElementType::Float32;
        let is_layer = !node.is_custom && node.inputs.len() > 1;
        if !is_layer || !node.outputs.first().is_some_and(is_float) {
            continue;
        }
        for id in node.present_inputs() {
            let tensor = &mut graph.tensors[id];
            if tensor.constant().is_some() && tensor.info.element_type() == ElementType::UInt8 {
                tensor.info.reinterpret_as_signed();
            }
        }
    }
}
