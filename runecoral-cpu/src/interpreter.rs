//! A model that runs on the operators of a registry.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use runecoral_kernels::{Cpu, ThreadPool};
use runecoral_model::{
    file::ModelFile, graph::Graph, limits::Limits, memory::Budget, tensor::TensorInfo,
};

pub use crate::executor::OperatorProfile;
use crate::{
    calls,
    error::OpResult,
    executor::Executor,
    operator::{
        Cache, Canceller, OnShapeMismatch, Operand, Registry, Session, Subgraph,
        environment::{Environment, Scope},
    },
    rewrite,
};

/// What an [`Interpreter`] runs with.
#[derive(Debug, Clone)]
pub struct Settings {
    /// The operators.
    pub registry: Registry,
    /// The instruction set of their kernels.
    pub cpu: Cpu,
    /// The threads that large operators are split over.
    pub threads: ThreadPool,
    /// The most that the model may use.
    pub limits: Limits,
    /// The longest that an inference may take.
    pub timeout: Option<Duration>,
}

/// A loaded model, which owns the memory of its tensors. It still works after any error.
pub struct Interpreter {
    environment: Arc<Environment>,
    session: Session,
    canceller: Canceller,
    timeout: Option<Duration>,
    executor: Executor,
    graph: usize,
    /// The executors of signatures that were used earlier, which keep their inputs and variables.
    resting: HashMap<usize, Executor>,
}

impl Interpreter {
    /// Plans the main graph of `file`. Interpreters with one `cache` share their packed weights.
    pub fn new(
        file: &ModelFile,
        cache: Arc<Cache>,
        settings: Settings,
        canceller: Canceller,
    ) -> OpResult<Interpreter> {
        calls::check(&file.def.graphs, &settings.limits)?;
        let budget = Budget::new(settings.limits.tensor_bytes);
        let graphs = rewrite::for_any_shapes(file, &settings.registry, &budget);
        let session = Session::new(&settings.limits);
        let timeout = settings.timeout;
        let environment = environment(graphs, cache, budget, settings);
        Ok(Interpreter {
            executor: plan_graph(&environment, 0)?,
            environment,
            session,
            canceller,
            timeout,
            graph: 0,
            resting: HashMap::new(),
        })
    }

    /// The number of inputs.
    pub fn input_count(&self) -> usize {
        self.executor.graph().inputs.len()
    }

    /// The number of outputs.
    pub fn output_count(&self) -> usize {
        self.executor.graph().outputs.len()
    }

    /// An input and its bytes.
    pub fn input(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        let &id = self.executor.graph().inputs.get(index)?;
        Some(with_bytes(self.executor.tensor(id)))
    }

    /// An output and its bytes.
    pub fn output(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        let &id = self.executor.graph().outputs.get(index)?;
        Some(with_bytes(self.executor.tensor(id)))
    }

    /// Whether an output's shape is known only after an inference.
    pub fn output_is_dynamic(&self, index: usize) -> bool {
        self.executor.output_is_dynamic(index)
    }

    /// An input and its bytes, which keep their values until they are written again.
    pub fn input_mut(&mut self, index: usize) -> Option<(&TensorInfo, &mut [u8])> {
        self.executor.input_mut(index).ok()
    }

    /// Copies a whole tensor, whose length may differ from the last only for strings.
    pub fn set_input(&mut self, index: usize, bytes: &[u8]) -> OpResult {
        self.executor.set_input(index, bytes)
    }

    /// Gives every input a shape. After an error the old shapes hold.
    pub fn resize(&mut self, shapes: &[&[usize]]) -> OpResult {
        <dyn Subgraph>::resize(&mut self.executor, shapes.iter().copied())
    }

    /// Runs the model.
    pub fn invoke(&mut self) -> OpResult {
        self.infer(Executor::run)
    }

    /// Like [`invoke`](Self::invoke), timing each operator.
    pub fn profile(&mut self) -> OpResult<Vec<OperatorProfile>> {
        self.infer(Executor::profile)
    }

    fn infer<T>(
        &mut self,
        run: impl FnOnce(&mut Executor, &mut Session) -> OpResult<T>,
    ) -> OpResult<T> {
        let threads = &self.environment.threads;
        self.session
            .infer(&self.canceller, self.timeout, |session| {
                threads.keep_awake(|| run(&mut self.executor, session))
            })
    }

    /// Returns all state to its value at load.
    pub fn reset(&mut self) -> OpResult {
        self.session.clear_resources();
        self.resting
            .values_mut()
            .chain([&mut self.executor])
            .filter(|executor| executor.is_stateful())
            .try_for_each(Executor::reset)
    }

    /// Makes one of the model's graphs the one that the other methods work on.
    pub fn select_graph(&mut self, graph: usize) -> OpResult {
        if graph == self.graph {
            return Ok(());
        }
        let next = match self.resting.remove(&graph) {
            Some(resting) => resting,
            None => plan_graph(&self.environment, graph)?,
        };
        self.resting
            .insert(self.graph, mem::replace(&mut self.executor, next));
        self.graph = graph;
        Ok(())
    }
}

pub(crate) fn environment(
    graphs: Vec<Graph>,
    cache: Arc<Cache>,
    budget: Budget,
    settings: Settings,
) -> Arc<Environment> {
    Arc::new(Environment {
        graphs: graphs.into_iter().map(Arc::new).collect(),
        registry: settings.registry,
        cpu: settings.cpu,
        threads: settings.threads,
        limits: settings.limits,
        budget,
        cache,
        handles: Default::default(),
        plan_subgraph: |scope, on_mismatch| Ok(Box::new(Executor::new(scope, on_mismatch)?)),
    })
}

fn plan_graph(environment: &Arc<Environment>, index: usize) -> OpResult<Executor> {
    let graph = environment
        .graphs
        .get(index)
        .ok_or_else(|| invalid!("the model has no graph {index}"))?;
    // The declared size of a free axis is only a placeholder.
    let on_mismatch = if graph
        .input_infos()
        .all(|input| input.free_axes().is_empty())
    {
        OnShapeMismatch::Refuse
    } else {
        OnShapeMismatch::Postpone
    };
    Executor::new(
        Scope::new(Arc::clone(environment), Arc::clone(graph)),
        on_mismatch,
    )
}

fn with_bytes(operand: Operand<'_>) -> (&TensorInfo, &[u8]) {
    (operand.info, operand.bytes.unwrap_or_default())
}
