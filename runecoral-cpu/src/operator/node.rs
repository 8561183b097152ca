//! An operator's place in a graph, while it is being prepared.

use std::{
    any::TypeId,
    fmt,
    sync::{Arc, PoisonError},
};

use runecoral_kernels::Cpu;
use runecoral_model::{
    graph::{Fusion, Graph, NodeDef},
    limits::{self, Limits},
    memory::Lease,
    options::{FromOption, Options},
    tensor::TensorInfo,
};

use super::{Inputs, OnShapeMismatch, Operand, Subgraph, cache::CacheKey, environment::Scope};
use crate::error::OpResult;

/// The tensors and options of one use of an operator.
pub struct Node<'a> {
    pub(crate) definition: &'a NodeDef,
    pub(crate) scope: &'a Scope,
    pub(crate) inputs: Inputs<'a>,
    pub(crate) stage: Stage,
    pub(crate) output_shapes: Vec<OutputShape>,
}

/// What a node is being prepared for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// To learn its shapes. Its kernel runs too, unless a rewrite changes the node.
    ShapeInference,
    /// To run as it is.
    Execution,
}

#[derive(Clone)]
pub(crate) enum OutputShape {
    Declared,
    Known(Vec<usize>),
    Dynamic,
}

impl<'a> Node<'a> {
    /// The number of inputs, counting optional ones that are left out.
    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    /// An input that must be there.
    #[inline(never)]
    pub fn input(&self, index: usize) -> OpResult<Operand<'a>> {
        self.inputs.operand(index)
    }

    /// An input that may be left out.
    #[inline(never)]
    pub fn optional_input(&self, index: usize) -> Option<Operand<'a>> {
        self.inputs.optional(index)
    }

    /// All the inputs, as a kernel sees them.
    pub(crate) fn all_inputs(&self) -> Inputs<'a> {
        self.inputs
    }

    /// The first `N` inputs, which must be there.
    #[inline(never)]
    pub fn inputs<const N: usize>(&self) -> OpResult<[Operand<'a>; N]> {
        let mut inputs = [self.input(0)?; N];
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.input(index)?;
        }
        Ok(inputs)
    }

    /// Whether an input is a variable tensor, whose value lasts from one inference to the next.
    pub fn is_variable(&self, index: usize) -> bool {
        let id = self.definition.input(index);
        id.is_some_and(|id| self.scope.graph.tensors[id].is_variable)
    }

    /// An input with the shape that the model declares, whatever it has been resized to.
    #[doc(hidden)]
    pub fn declared_input(&self, index: usize) -> Option<&'a TensorInfo> {
        Some(&self.scope.graph.tensors[self.definition.input(index)?].info)
    }

    /// The number of outputs.
    pub fn output_count(&self) -> usize {
        self.definition.outputs.len()
    }

    /// An output as the model declares it. Its type and quantization bind; its shape is only a
    /// default.
    #[inline(never)]
    pub fn output(&self, index: usize) -> OpResult<Operand<'a>> {
        let id = self
            .definition
            .outputs
            .get(index)
            .ok_or_else(|| invalid!("its output {index} is missing"))?;
        let id = self.fusion().unfused_output.unwrap_or(*id);
        Ok(Operand::without_value(&self.scope.graph.tensors[id].info))
    }

    /// Sets an output's shape. Once this succeeds, any of its dimensions multiply to under 2³¹.
    #[inline(never)]
    pub fn set_output_shape(&mut self, index: usize, shape: &[usize]) -> OpResult {
        self.output(index)?;
        self.scope.environment.check_shape(shape)?;
        self.output_shapes[index] = OutputShape::Known(shape.to_vec());
        Ok(())
    }

    /// Leaves an output's shape to [`Outputs::resize`](super::Outputs::resize), when the kernel
    /// runs.
    pub fn defer_output_shape(&mut self, index: usize) -> OpResult {
        self.output(index)?;
        self.output_shapes[index] = OutputShape::Dynamic;
        Ok(())
    }

    /// The options of a built-in operator.
    pub fn options(&self) -> &'a Options {
        &self.definition.options
    }

    /// One option of a built-in operator, by its name in the `.tflite` schema.
    #[inline(never)]
    pub fn option<T: FromOption>(&self, name: &str) -> OpResult<T> {
        self.options().get(name)
    }

    /// The options of a custom operator, usually for [`Options::from_flexbuffer`].
    pub fn custom_options(&self) -> &'a [u8] {
        &self.definition.custom_options
    }

    /// The number of threads in [`Run::threads`](super::Run::threads).
    #[doc(hidden)]
    pub fn threads(&self) -> usize {
        self.scope.environment.threads.threads()
    }

    /// The instruction set that kernels may use.
    #[doc(hidden)]
    pub fn cpu(&self) -> Cpu {
        self.scope.environment.cpu
    }

    /// The work of other nodes that was fused into this one.
    pub(crate) fn fusion(&self) -> &'a Fusion {
        &self.definition.fusion
    }

    /// Whether rewrites may yet change the node, so that packing weights now may be wasted.
    pub(crate) fn awaits_rewrites(&self) -> bool {
        self.stage == Stage::ShapeInference
    }

    /// Counts memory that a kernel holds against the limit, for as long as the lease lives.
    #[doc(hidden)]
    #[inline(never)]
    pub fn lease(&self, bytes: usize) -> OpResult<Lease> {
        self.scope.environment.budget.lease(bytes)
    }

    /// Checks that a shape inside the operator is within the limits, and counts its elements.
    #[inline(never)]
    pub(crate) fn check_shape(&self, shape: &[usize]) -> OpResult<usize> {
        self.scope.environment.check_shape(shape)
    }

    /// Gives the only output `shape`, and checks that it has the type of `like`.
    #[inline(never)]
    pub(crate) fn output_like(&mut self, like: Operand, shape: &[usize]) -> OpResult<Operand<'a>> {
        ensure!(self.output_count() == 1, "it should have one output");
        let output = self.output(0)?.of_type(like.element_type())?;
        self.set_output_shape(0, shape).map(|()| output)
    }

    /// The context's limits.
    #[doc(hidden)]
    pub fn limits(&self) -> &'a Limits {
        &self.scope.environment.limits
    }

    /// Tells this node from all others, for state that it keeps in
    /// [`Session`](super::Session).
    pub(crate) fn id(&self) -> (u64, usize) {
        (self.scope.graph.id, self.definition.index)
    }

    /// A tensor that only carries the quantization of a value inside the operator.
    pub(crate) fn intermediate(&self, index: usize) -> Option<&'a TensorInfo> {
        self.definition
            .intermediates
            .get(index)
            .map(|&id| &self.scope.graph.tensors[id].info)
    }

    /// One of the model's subgraphs.
    pub(crate) fn subgraph(&self, index: usize) -> OpResult<&'a Arc<Graph>> {
        let graphs = &self.scope.environment.graphs;
        graphs
            .get(index)
            .ok_or_else(|| invalid!("it calls subgraph {index} of {}", graphs.len()))
    }

    /// Makes `graph` ready to run inside this node, on inputs of `input_shapes`.
    pub(crate) fn plan_subgraph(
        &self,
        graph: Arc<Graph>,
        input_shapes: Arc<[Vec<usize>]>,
        on_mismatch: OnShapeMismatch,
    ) -> OpResult<Box<dyn Subgraph>> {
        let environment = Arc::clone(&self.scope.environment);
        let depth = self.scope.depth + 1;
        limits::check(
            "nested subgraphs",
            depth,
            "subgraph_depth",
            self.limits().subgraph_depth,
        )?;
        (environment.plan_subgraph)(
            Scope {
                environment,
                graph,
                input_shapes,
                depth,
            },
            on_mismatch,
        )
    }

    /// The number of the resource variable with this container and name, the same in all graphs.
    pub(crate) fn resource_handle(&self, name: [Vec<u8>; 2]) -> i32 {
        let handles = &self.scope.environment.handles;
        let mut handles = handles.lock().unwrap_or_else(PoisonError::into_inner);
        let next = handles.len() as i32;
        *handles.entry(name).or_insert(next)
    }

    /// Derives a value, such as packed weights, once for all contexts of the model. Besides its
    /// type, it may depend only on options, constants, the shapes of the inputs and the output
    /// shapes set so far.
    pub fn shared<T: Send + Sync + 'static>(
        &self,
        derive: impl FnOnce() -> OpResult<T>,
    ) -> OpResult<Arc<T>> {
        self.cached(self.cache_key(TypeId::of::<T>()), derive)
    }

    /// Like [`shared`](Self::shared), for a value that depends on the options alone.
    #[doc(hidden)]
    pub fn shared_by_options<T: Send + Sync + 'static>(
        &self,
        derive: impl FnOnce() -> OpResult<T>,
    ) -> OpResult<Arc<T>> {
        let key = CacheKey {
            registry: 0,
            shapes: Vec::new(),
            entry_shapes: Arc::default(),
            ..self.cache_key(TypeId::of::<T>())
        };
        self.cached(key, derive)
    }

    fn cached<T: Send + Sync + 'static>(
        &self,
        key: CacheKey,
        derive: impl FnOnce() -> OpResult<T>,
    ) -> OpResult<Arc<T>> {
        let cache = &self.scope.environment.cache;
        if let Some(value) = cache.get(&key).and_then(|value| value.downcast().ok()) {
            return Ok(value);
        }
        let value = Arc::new(derive()?);
        cache.insert(key, Arc::<T>::downgrade(&value));
        Ok(value)
    }

    fn cache_key(&self, value: TypeId) -> CacheKey {
        let inputs = (0..self.input_count())
            .filter_map(|index| self.optional_input(index))
            .map(|input| input.shape());
        let outputs = self.output_shapes.iter().filter_map(|shape| match shape {
            OutputShape::Known(shape) => Some(&shape[..]),
            _ => None,
        });
        let (graph, node) = self.id();
        let shapes = inputs.chain(outputs).map(<[_]>::to_vec).collect();
        // What is constant, and so folded, can depend on the shapes of the graph's inputs.
        let entry_shapes = Arc::clone(&self.scope.input_shapes);
        let registry = self.scope.environment.registry.revision();
        CacheKey {
            graph,
            node,
            registry,
            isa: self.cpu().isa(),
            shapes,
            entry_shapes,
            value,
        }
    }
}

impl fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node")
            .field("operator", &self.definition.operator)
            .finish_non_exhaustive()
    }
}
