//! The model and the settings that operators are prepared under.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use runecoral_kernels::{Cpu, ThreadPool};
use runecoral_model::{
    graph::Graph,
    limits::{self, Limits},
    memory::Budget,
    tensor,
};

use super::{Cache, OnShapeMismatch, Registry, Subgraph};
use crate::error::{OpError, OpResult};

/// What all the graphs of one interpreter have in common.
pub(crate) struct Environment {
    pub graphs: Vec<Arc<Graph>>,
    pub registry: Registry,
    pub cpu: Cpu,
    pub threads: ThreadPool,
    pub limits: Limits,
    pub budget: Budget,
    pub cache: Arc<Cache>,
    /// The handle of each resource variable, by its container and its name.
    pub handles: Mutex<HashMap<[Vec<u8>; 2], i32>>,
    /// Lets an operator run a graph without knowing how.
    pub plan_subgraph: fn(Scope, OnShapeMismatch) -> OpResult<Box<dyn Subgraph>>,
}

impl Environment {
    /// The number of elements in a shape that is within the limits.
    pub fn check_shape(&self, shape: &[usize]) -> OpResult<usize> {
        limits::check("dimensions", shape.len(), "rank", self.limits.rank)?;
        tensor::element_count(shape).map_err(|_| {
            OpError::TooLarge(format!("the shape {shape:?} has 2^31 elements or more"))
        })
    }
}

/// One graph, with the input shapes that it is planned for.
#[derive(Clone)]
pub(crate) struct Scope {
    pub environment: Arc<Environment>,
    /// With the shapes that the model declares.
    pub graph: Arc<Graph>,
    pub input_shapes: Arc<[Vec<usize>]>,
    /// The number of graphs that call this one, each inside the last.
    pub depth: usize,
}

impl Scope {
    /// A graph that no other calls, with the input shapes that it declares.
    pub fn new(environment: Arc<Environment>, graph: Arc<Graph>) -> Scope {
        let input_shapes = graph
            .input_infos()
            .map(|info| info.shape().to_vec())
            .collect();
        Scope {
            environment,
            graph,
            input_shapes,
            depth: 0,
        }
    }
}
