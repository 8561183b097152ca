//! A model together with the settings that it runs under.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use itertools::Itertools;
use runecoral_kernels::Cpu;

use crate::{
    Error, Limits, Model, ThreadPool, limits,
    model::{Cache, Graph},
    ops::{OpError, OpResult, Registry},
    tensor::{self, Budget},
};

/// What all the executors of one context have in common.
pub(crate) struct Program {
    pub graphs: Vec<Arc<Graph>>,
    pub registry: Registry,
    pub cpu: Cpu,
    pub threads: ThreadPool,
    pub limits: Limits,
    pub budget: Budget,
    pub cache: Arc<Cache>,
    /// The handle of each resource variable, by its container and its name.
    pub handles: Mutex<HashMap<[Vec<u8>; 2], i32>>,
}

impl Program {
    pub fn new(
        model: &Model,
        registry: Registry,
        cpu: Cpu,
        threads: ThreadPool,
        limits: Limits,
    ) -> Result<Program, Error> {
        let missing = model
            .operators()
            .unique()
            .filter(|name| registry.get(name).is_none());
        let missing = missing.sorted().map(str::to_owned).collect_vec();
        if !missing.is_empty() {
            return Err(Error::UnsupportedOperators(missing));
        }
        super::calls::check(&model.contents.graphs, &limits)?;
        let (budget, cache) = (
            Budget::new(limits.tensor_bytes),
            Arc::clone(&model.contents.cache),
        );
        let (mut graphs, mut allowance) = (model.contents.graphs.to_vec(), model.bytes().len());
        graphs
            .iter_mut()
            .for_each(|graph| super::groups::merge(graph, &registry, &budget, &mut allowance));
        let graphs = graphs.into_iter().map(Arc::new).collect();
        Ok(Program {
            graphs,
            registry,
            cpu,
            threads,
            limits,
            budget,
            cache,
            handles: Mutex::default(),
        })
    }

    /// The number of elements in a shape that is within the limits.
    pub fn check_shape(&self, shape: &[usize]) -> OpResult<usize> {
        limits::check("dimensions", shape.len(), "rank", self.limits.rank)
            .map_err(OpError::TooLarge)?;
        tensor::element_count(shape).map_err(|_| {
            OpError::TooLarge(format!("the shape {shape:?} has 2^31 elements or more"))
        })
    }
}

/// One graph of a program, as it is being planned.
#[derive(Clone)]
pub(crate) struct Scope {
    pub program: Arc<Program>,
    pub graph: Arc<Graph>,
    pub input_shapes: Arc<[Vec<usize>]>,
    /// The number of graphs that call this one, each inside the last.
    pub depth: usize,
}

impl Scope {
    /// `graph` with the input shapes that it declares.
    pub fn new(program: Arc<Program>, graph: Arc<Graph>) -> Scope {
        let input_shapes = graph
            .inputs
            .iter()
            .map(|&id| graph.tensors[id].info.shape().to_vec())
            .collect();
        Scope {
            program,
            graph,
            input_shapes,
            depth: 0,
        }
    }

    /// The scope of a graph that this one calls.
    pub fn enter(&self, graph: Arc<Graph>) -> Result<Scope, String> {
        let depth = self.depth + 1;
        limits::check(
            "nested subgraphs",
            depth,
            "subgraph_depth",
            self.program.limits.subgraph_depth,
        )?;
        Ok(Scope {
            depth,
            ..Scope::new(Arc::clone(&self.program), graph)
        })
    }
}
