//! Runs one graph.

use std::{
    collections::HashMap,
    mem,
    time::{Duration, Instant},
};

use runecoral_model::{
    graph::Graph,
    tensor::{ElementType, TensorInfo},
};

use crate::{
    error::OpResult,
    internal::{ATTENTION, LAYER_NORM, SET_ITEM},
    operator::{
        OnShapeMismatch, Operand, Session, Source, Subgraph, environment::Scope, store::Place,
    },
    plan::Plan,
    prepare::blame,
    step::Step,
};

/// The cost of one operator in one inference.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct OperatorProfile {
    /// The operator's position in its graph.
    pub index: usize,
    /// Its name, such as `CONV_2D`.
    pub operator: String,
    /// Its first output.
    pub output: Option<TensorInfo>,
    /// Its multiply-adds; 0 for operators that do not count them.
    pub multiply_adds: u64,
    /// The time that it took, with any operators that were fused into it.
    pub elapsed: Duration,
}

/// A graph with its own tensors.
pub(crate) struct Executor {
    scope: Scope,
    plan: Plan,
}

impl Executor {
    pub fn new(scope: Scope, on_mismatch: OnShapeMismatch) -> OpResult<Executor> {
        Ok(Executor {
            plan: Plan::new(&scope, on_mismatch)?,
            scope,
        })
    }

    /// Inputs keep their values until they are written again, also through a failed run.
    pub fn input_mut(&mut self, index: usize) -> OpResult<(&TensorInfo, &mut [u8])> {
        let id = self.input_id(index)?;
        match &mut self.plan.store.places[id] {
            Place::Heap(bytes) => Ok((&self.plan.store.infos[id], bytes)),
            _ => Err(invalid!("input {index} has no memory")),
        }
    }

    fn input_id(&self, index: usize) -> OpResult<usize> {
        let id = self.scope.graph.inputs.get(index).copied();
        id.ok_or_else(|| invalid!("the graph has no input {index}"))
    }

    /// Forgets all state, its kernels' included. Inputs keep their values.
    pub fn reset(&mut self) -> OpResult {
        let plan = Plan::new(&self.scope, OnShapeMismatch::Postpone)?;
        self.replace_plan(plan, &[]);
        Ok(())
    }

    /// The inputs and those `variables` keep their values, where they keep their shapes.
    fn replace_plan(&mut self, plan: Plan, variables: &[usize]) {
        let mut old = mem::replace(&mut self.plan, plan).store;
        let new = &mut self.plan.store;
        let graph = &self.scope.graph;
        let inputs = graph
            .inputs
            .iter()
            .filter(|&&id| !graph.tensors[id].is_variable);
        for &id in inputs.chain(variables) {
            let keeps_shape = old.infos[id].shape() == new.infos[id].shape();
            if keeps_shape && matches!(old.places[id], Place::Heap(_)) {
                new.places[id] = mem::take(&mut old.places[id]);
            }
        }
    }

    pub fn profile(&mut self, session: &mut Session) -> OpResult<Vec<OperatorProfile>> {
        let mut times = Vec::with_capacity(self.plan.steps.len());
        for index in 0..self.plan.steps.len() {
            let start = Instant::now();
            self.run_step(index, session)?;
            times.push(start.elapsed());
        }
        // Steps go by the names in the model, unless none of those would say what they do.
        let nodes = self.scope.graph.nodes.iter();
        let names: HashMap<_, _> = nodes.map(|node| (node.index, &node.operator)).collect();
        let describe = |(step, elapsed): (&Step, Duration)| OperatorProfile {
            index: step.node.index,
            operator: match &*step.node.operator {
                fused @ (ATTENTION | LAYER_NORM | SET_ITEM) => fused.to_string(),
                _ => names[&step.node.index].to_string(),
            },
            output: step
                .node
                .outputs
                .first()
                .map(|&id| self.plan.store.infos[id].clone()),
            multiply_adds: step
                .prepared
                .as_ref()
                .map_or(0, |own| own.kernel.multiply_adds),
            elapsed,
        };
        Ok(self.plan.steps.iter().zip(times).map(describe).collect())
    }

    fn run_step(&mut self, index: usize, session: &mut Session) -> OpResult {
        let Plan { steps, store, .. } = &mut self.plan;
        let step = &mut steps[index];
        step.run(&self.scope, store, session)
            .map_err(|error| blame(error, &step.node, Source::Store(store.view())))
    }
}

impl Subgraph for Executor {
    fn graph(&self) -> &Graph {
        &self.scope.graph
    }

    fn tensor(&self, id: usize) -> Operand<'_> {
        let store = self.plan.store.view();
        Operand {
            bytes: store.bytes(id),
            ..Operand::without_value(&store.infos[id])
        }
    }

    fn output_is_dynamic(&self, index: usize) -> bool {
        let id = self.scope.graph.outputs.get(index);
        id.is_some_and(|&id| self.plan.has_dynamic_shape[id])
    }

    fn set_input(&mut self, index: usize, bytes: &[u8]) -> OpResult {
        let id = self.input_id(index)?;
        let info = &self.plan.store.infos[id];
        let is_string = info.element_type() == ElementType::String;
        // A loop comes here for each of its values in every step.
        if is_string || bytes.len() != info.byte_length() {
            info.view(bytes)
                .check()
                .map_err(|error| invalid!("{info}: {error}"))?;
        }
        if is_string && let Place::Heap(own) = &mut self.plan.store.places[id] {
            own.set_length(bytes.len(), &self.scope.environment.budget)?;
        }
        // Longer copies use `rep movsb`, which on Zen 3 is five times as slow for some addresses.
        let places = self.input_mut(index)?.1.chunks_mut(2048);
        for (place, part) in places.zip(bytes.chunks(2048)) {
            place.copy_from_slice(part);
        }
        Ok(())
    }

    fn input_shapes(&self) -> &[Vec<usize>] {
        &self.scope.input_shapes
    }

    fn plan_for(&mut self, input_shapes: Vec<Vec<usize>>) -> OpResult {
        let given = input_shapes.len();
        let wanted = self.scope.graph.inputs.len();
        ensure!(
            given == wanted,
            "the graph takes {wanted} inputs, not {given}"
        );
        let scope = Scope {
            input_shapes: input_shapes.into(),
            ..self.scope.clone()
        };
        let plan = Plan::new(&scope, OnShapeMismatch::Refuse)?;
        self.scope = scope;
        let tensors = &self.scope.graph.tensors;
        let variables: Vec<_> = (0..tensors.len())
            .filter(|&id| tensors[id].is_variable)
            .collect();
        self.replace_plan(plan, &variables);
        Ok(())
    }

    fn is_stateful(&self) -> bool {
        let may_have_state = |step: &Step| {
            step.prepared
                .as_ref()
                .is_none_or(|own| own.kernel.is_stateful)
        };
        self.plan.steps.iter().any(may_have_state)
    }

    fn run(&mut self, session: &mut Session) -> OpResult {
        (0..self.plan.steps.len()).try_for_each(|index| self.run_step(index, session))
    }
}
