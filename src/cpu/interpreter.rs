//! The engine that runs a model's graphs with our own operators.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use super::{Canceller, Executor, OperatorProfile, Program, Scope, Session};
use crate::{
    Backend, Error, InferError, Model, TensorInfo,
    backend::{Engine, Settings},
    ops::{OpResult, Operand},
};

pub(crate) struct Interpreter {
    program: Arc<Program>,
    backend: Backend,
    session: Session,
    canceller: Canceller,
    timeout: Option<Duration>,
    executor: Executor,
    graph: usize,
    /// The executors of signatures that were used earlier, which keep their inputs and variables.
    resting: HashMap<usize, Executor>,
}

impl Interpreter {
    /// `backend` is what it reports: the Edge TPU, when the registry in `settings` has the operator
    /// for one.
    pub fn new(
        model: &Model,
        settings: &Settings,
        backend: Backend,
        canceller: Canceller,
    ) -> Result<Interpreter, Error> {
        let Settings {
            registry,
            cpu,
            threads,
            limits,
            timeout,
            ..
        } = settings.clone();
        let program = Arc::new(Program::new(model, registry, cpu, threads, limits)?);
        let session = Session::new(&limits, program.budget.clone());
        let executor = executor(&program, 0)?;
        Ok(Interpreter {
            program,
            backend,
            session,
            canceller,
            timeout,
            executor,
            graph: 0,
            resting: HashMap::new(),
        })
    }

    fn infer<T>(
        &mut self,
        run: impl FnOnce(&mut Executor, &mut Session) -> OpResult<T>,
    ) -> Result<T, InferError> {
        let awake = |session: &mut Session| {
            self.program
                .threads
                .keep_awake(|| run(&mut self.executor, session))
        };
        Ok(self.session.infer(&self.canceller, self.timeout, awake)?)
    }
}

fn executor(program: &Arc<Program>, graph: usize) -> OpResult<Executor> {
    Executor::new(Scope::new(
        Arc::clone(program),
        Arc::clone(&program.graphs[graph]),
    ))
}

fn port(operand: OpResult<Operand<'_>>) -> Option<(&TensorInfo, &[u8])> {
    operand
        .ok()
        .map(|operand| (operand.info, operand.bytes.unwrap_or_default()))
}

impl Engine for Interpreter {
    fn backend(&self) -> Backend {
        self.backend
    }

    fn input_count(&self) -> usize {
        self.executor.graph().inputs.len()
    }

    fn output_count(&self) -> usize {
        self.executor.graph().outputs.len()
    }

    fn input(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        port(self.executor.input(index))
    }

    fn output(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        port(self.executor.output(index))
    }

    fn output_is_dynamic(&self, index: usize) -> bool {
        self.executor.output_is_dynamic(index)
    }

    fn input_mut(&mut self, index: usize) -> Option<(&TensorInfo, &mut [u8])> {
        self.executor.input_mut(index).ok()
    }

    fn set_input(&mut self, index: usize, bytes: &[u8]) -> Result<(), InferError> {
        Ok(self.executor.set_input(index, bytes)?)
    }

    fn resize(&mut self, shapes: &[&[usize]]) -> Result<(), InferError> {
        Ok(self.executor.resize(shapes.iter().copied())?)
    }

    fn invoke(&mut self) -> Result<(), InferError> {
        self.infer(Executor::run)
    }

    fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError> {
        self.infer(Executor::profile)
    }

    fn reset(&mut self) -> Result<(), InferError> {
        self.session.clear_resources();
        let mut stateful = self
            .resting
            .values_mut()
            .chain([&mut self.executor])
            .filter(|executor| executor.is_stateful());
        Ok(stateful.try_for_each(Executor::reset)?)
    }

    fn select_graph(&mut self, graph: usize) -> Result<(), InferError> {
        if graph != self.graph {
            let next = match self.resting.entry(graph) {
                Entry::Occupied(resting) => resting.remove(),
                Entry::Vacant(_) => executor(&self.program, graph)?,
            };
            self.resting
                .insert(self.graph, std::mem::replace(&mut self.executor, next));
            self.graph = graph;
        }
        Ok(())
    }
}
