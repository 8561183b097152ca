//! The engine that runs a model on our own interpreter.

use std::sync::Arc;

use runecoral_cpu::{
    interpreter::{Interpreter, OperatorProfile, Settings},
    operator::Canceller,
};
use runecoral_model::tensor::TensorInfo;
use runecoral_sys::fork;

use super::{Backend, Engine, Fallback};
use crate::{
    error::{Error, InferError},
    model::Model,
};

pub(super) struct Interpreted {
    interpreter: Interpreter,
    backend: Backend,
    fallback: Option<Fallback>,
}

impl Interpreted {
    /// `backend` is what it reports: the Edge TPU, when the registry has the operator for one.
    pub fn new(
        model: &Model,
        settings: Settings,
        backend: Backend,
        canceller: Canceller,
    ) -> Result<Interpreted, Error> {
        model.check_operators(&settings.registry)?;
        // Planning locks the cache and fills shared tables, which a forked child needs too.
        let cache = Arc::clone(&model.cache);
        let interpreter =
            fork::without_fork(|| Interpreter::new(&model.file, cache, settings, canceller))?;
        Ok(Interpreted {
            interpreter,
            backend,
            fallback: None,
        })
    }

    /// Makes it report that it stands in for a device.
    pub fn standing_in_as(self, fallback: Fallback) -> Interpreted {
        Interpreted {
            fallback: Some(fallback),
            ..self
        }
    }
}

impl Engine for Interpreted {
    fn backend(&self) -> Backend {
        self.backend
    }

    fn fallback(&self) -> Option<Fallback> {
        self.fallback
    }

    fn input_count(&self) -> usize {
        self.interpreter.input_count()
    }

    fn output_count(&self) -> usize {
        self.interpreter.output_count()
    }

    fn input(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        self.interpreter.input(index)
    }

    fn output(&self, index: usize) -> Option<(&TensorInfo, &[u8])> {
        self.interpreter.output(index)
    }

    fn output_is_dynamic(&self, index: usize) -> bool {
        self.interpreter.output_is_dynamic(index)
    }

    fn input_mut(&mut self, index: usize) -> Option<(&TensorInfo, &mut [u8])> {
        self.interpreter.input_mut(index)
    }

    fn set_input(&mut self, index: usize, bytes: &[u8]) -> Result<(), InferError> {
        Ok(self.interpreter.set_input(index, bytes)?)
    }

    fn resize(&mut self, shapes: &[&[usize]]) -> Result<(), InferError> {
        Ok(fork::without_fork(|| self.interpreter.resize(shapes))?)
    }

    fn invoke(&mut self) -> Result<(), InferError> {
        Ok(self.interpreter.invoke()?)
    }

    fn profile(&mut self) -> Result<Vec<OperatorProfile>, InferError> {
        Ok(self.interpreter.profile()?)
    }

    fn reset(&mut self) -> Result<(), InferError> {
        Ok(fork::without_fork(|| self.interpreter.reset())?)
    }

    fn select_graph(&mut self, graph: usize) -> Result<(), InferError> {
        Ok(fork::without_fork(|| self.interpreter.select_graph(graph))?)
    }
}
