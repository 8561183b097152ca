//! Runs one graph.

use std::time::Instant;

use super::{
    OperatorProfile, Place, Scope, Session,
    plan::{Misfit, Plan},
};
use crate::{
    ElementType, TensorInfo,
    model::Graph,
    ops::{OpError, OpResult, Operand},
};

/// A graph with its own tensors.
pub(crate) struct Executor {
    scope: Scope,
    plan: Plan,
}

impl Executor {
    pub fn new(scope: Scope) -> OpResult<Executor> {
        Ok(Executor {
            plan: first_plan(&scope)?,
            scope,
        })
    }

    /// For a graph whose input shapes are no placeholders, so that a node which refuses them fails
    /// now.
    pub fn for_declared_shapes(scope: Scope) -> OpResult<Executor> {
        Ok(Executor {
            plan: Plan::new(&scope, Misfit::Refuse)?,
            scope,
        })
    }

    pub fn graph(&self) -> &Graph {
        &self.scope.graph
    }

    fn operand(&self, id: usize) -> Operand<'_> {
        let store = self.plan.store.view();
        Operand {
            bytes: store.bytes(id),
            ..Operand::without_value(&store.infos[id])
        }
    }

    pub fn input(&self, index: usize) -> OpResult<Operand<'_>> {
        Ok(self.operand(tensor_id(&self.graph().inputs, index, "input")?))
    }

    pub fn output(&self, index: usize) -> OpResult<Operand<'_>> {
        Ok(self.operand(tensor_id(&self.graph().outputs, index, "output")?))
    }

    pub fn inputs(&self) -> impl ExactSizeIterator<Item = Operand<'_>> + Clone {
        self.graph().inputs.iter().map(|&id| self.operand(id))
    }

    pub fn outputs(&self) -> impl ExactSizeIterator<Item = Operand<'_>> + Clone {
        self.graph().outputs.iter().map(|&id| self.operand(id))
    }

    /// Whether an output's shape is known only after a run.
    pub fn output_is_dynamic(&self, index: usize) -> bool {
        self.graph()
            .outputs
            .get(index)
            .is_some_and(|&id| self.plan.is_dynamic[id])
    }

    /// Inputs keep their values until they are written again, also through a failed run.
    pub fn input_mut(&mut self, index: usize) -> OpResult<(&TensorInfo, &mut [u8])> {
        let id = tensor_id(&self.graph().inputs, index, "input")?;
        match &mut self.plan.store.places[id] {
            Place::Heap(bytes) => Ok((&self.plan.store.infos[id], bytes)),
            _ => Err(invalid!("input {index} has no memory")),
        }
    }

    /// Copies `bytes`, which must be a whole tensor of the input's type and shape.
    pub fn set_input(&mut self, index: usize, bytes: &[u8]) -> OpResult {
        let id = tensor_id(&self.graph().inputs, index, "input")?;
        let info = &self.plan.store.infos[id];
        info.view(bytes)
            .check()
            .map_err(|error| invalid!("{info}: {error}"))?;
        if let (ElementType::String, Place::Heap(own)) =
            (info.element_type(), &mut self.plan.store.places[id])
        {
            own.set_length(bytes.len(), &self.scope.program.budget)
                .map_err(OpError::TooLarge)?;
        }
        self.input_mut(index)?.1.copy_from_slice(bytes);
        Ok(())
    }

    /// Plans for new input shapes, unless they are the present ones. Inputs that keep their shape
    /// and variables keep their values. After an error nothing has changed.
    pub fn resize<'s>(&mut self, shapes: impl Iterator<Item = &'s [usize]> + Clone) -> OpResult {
        if shapes
            .clone()
            .eq(self.scope.input_shapes.iter().map(Vec::as_slice))
        {
            return Ok(());
        }
        let scope = Scope {
            input_shapes: shapes.map(<[_]>::to_vec).collect(),
            ..self.scope.clone()
        };
        let (given, wanted) = (scope.input_shapes.len(), scope.graph.inputs.len());
        ensure!(
            given == wanted,
            "the graph takes {wanted} inputs, not {given}"
        );
        let plan = Plan::new(&scope, Misfit::Refuse)?;
        self.scope = scope;
        let variables: Vec<_> = (0..)
            .zip(&self.graph().tensors)
            .filter(|(_, t)| t.is_variable)
            .map(|(id, _)| id)
            .collect();
        self.replace_plan(plan, &variables);
        Ok(())
    }

    /// Forgets all state, its kernels' included. Inputs keep their values.
    pub fn reset(&mut self) -> OpResult {
        let plan = Plan::new(&self.scope, Misfit::Postpone)?;
        self.replace_plan(plan, &[]);
        Ok(())
    }

    fn replace_plan(&mut self, plan: Plan, variables: &[usize]) {
        let mut old = std::mem::replace(&mut self.plan, plan).store;
        let graph = &self.scope.graph;
        let inputs = graph
            .inputs
            .iter()
            .filter(|&&id| !graph.tensors[id].is_variable);
        for &id in inputs.chain(variables) {
            if old.infos[id].shape() == self.plan.store.infos[id].shape()
                && matches!(old.places[id], Place::Heap(_))
            {
                self.plan.store.places[id] = std::mem::take(&mut old.places[id]);
            }
        }
    }

    /// Whether a run can change what later runs give.
    pub fn is_stateful(&self) -> bool {
        self.plan.steps.iter().any(|step| {
            step.prepared
                .as_ref()
                .is_none_or(|prepared| prepared.kernel.is_stateful)
        })
    }

    pub fn run(&mut self, session: &mut Session) -> OpResult {
        (0..self.plan.steps.len()).try_for_each(|index| self.run_step(index, session))
    }

    pub fn profile(&mut self, session: &mut Session) -> OpResult<Vec<OperatorProfile>> {
        let count = self.plan.steps.len();
        let time_step = |index| {
            let start = Instant::now();
            self.run_step(index, session).map(|()| start.elapsed())
        };
        let times: Vec<_> = (0..count).map(time_step).collect::<OpResult<_>>()?;
        let profiles = self.plan.steps.iter().zip(times).map(|(step, elapsed)| {
            let node = &self.graph().nodes[step.node];
            OperatorProfile {
                index: node.index,
                operator: node.operator.to_string(),
                output: step
                    .outputs
                    .first()
                    .map(|&id| self.plan.store.infos[id].clone()),
                multiply_adds: step
                    .prepared
                    .as_ref()
                    .map_or(0, |prepared| prepared.kernel.multiply_adds),
                elapsed,
            }
        });
        Ok(profiles.collect())
    }

    fn run_step(&mut self, index: usize, session: &mut Session) -> OpResult {
        let (step, store) = (&mut self.plan.steps[index], &mut self.plan.store);
        step.run(&self.scope, store, session)
            .map_err(|error| step.locate(error, &self.scope, store))
    }
}

/// Declared shapes are only placeholders in a subgraph, and where the model leaves an axis free.
fn first_plan(scope: &Scope) -> OpResult<Plan> {
    let has_free_axis = |&id: &usize| !scope.graph.tensors[id].info.free_axes().is_empty();
    let is_placeholder = scope.depth > 0 || scope.graph.inputs.iter().any(has_free_axis);
    Plan::new(
        scope,
        if is_placeholder {
            Misfit::Postpone
        } else {
            Misfit::Refuse
        },
    )
}

fn tensor_id(ids: &[usize], index: usize, role: &str) -> OpResult<usize> {
    ids.get(index)
        .copied()
        .ok_or_else(|| invalid!("the graph has no {role} {index}"))
}
