//! Runs one node for a tape, and keeps its kernel for the next time.

use std::{
    mem, ptr,
    sync::{Mutex, PoisonError},
};

use runecoral_model::{
    graph::{Graph, TensorDef},
    memory::{AlignedBytes, Budget, SharedBytes},
};

use crate::{
    error::OpResult,
    operator::{
        Session,
        store::{Place, Store},
        tape::{Call, Evaluator},
    },
    plan,
    step::Step,
};

/// A step, and the constants that it was prepared with.
struct Kept {
    step: Step,
    constants: Vec<SharedBytes>,
}

impl Kept {
    /// Weights are replaced and never overwritten, so their addresses tell whether they changed.
    fn has(&self, constants: &[SharedBytes]) -> bool {
        let mut pairs = self.constants.iter().zip(constants);
        pairs.all(|(then, now)| ptr::eq(&**then, &**now))
    }
}

/// A step for each node that has run, by the positions of its graph and of itself.
#[derive(Default)]
struct Steps(Vec<Vec<Option<Kept>>>);

impl Steps {
    #[inline(never)]
    fn entry(&mut self, graph: usize, node: usize) -> &mut Option<Kept> {
        if self.0.len() <= graph {
            self.0.resize_with(graph + 1, Vec::new);
        }
        let steps = &mut self.0[graph];
        if steps.len() <= node {
            steps.resize_with(node + 1, || None);
        }
        &mut steps[node]
    }
}

/// Holds the steps that have no state. The others last for one run, in its session.
#[derive(Default)]
pub(super) struct StepCache(Mutex<Steps>);

impl StepCache {
    #[inline(never)]
    fn replace(&self, graph: usize, node: usize, kept: Option<Kept>) -> Option<Kept> {
        let mut steps = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        mem::replace(steps.entry(graph, node), kept)
    }
}

impl Evaluator for StepCache {
    fn evaluate(&self, call: &Call, session: &mut Session) -> OpResult<Vec<(usize, TensorDef)>> {
        let Graph { tensors, nodes, .. } = &*call.scope.graph;
        let node = &nodes[0];
        let mut constants = Vec::new();
        for &id in call.constants {
            constants.push(tensors[id].data.clone().unwrap_or_default());
        }
        let kept = call.graph.and_then(|graph| {
            let with_state = session.resource::<Steps>().entry(graph, node.index).take();
            with_state.or_else(|| self.replace(graph, node.index, None))
        });
        let mut step = match kept {
            Some(kept) if kept.has(&constants) => kept.step,
            _ => Step::dynamic(node.clone(), None),
        };

        let mut store = store_for(call)?;
        step.allocate_outputs(call.scope, &mut store)?;
        step.run(call.scope, &mut store, session)?;

        let mut written = node.outputs.clone();
        let mut is_stateful = false;
        if let Some(prepared) = &step.prepared {
            written.extend_from_slice(&prepared.variables);
            is_stateful = prepared.kernel.is_stateful;
        }
        let mut results = Vec::new();
        for id in written {
            let data = match mem::take(&mut store.places[id]) {
                Place::Heap(bytes) => bytes.into(),
                _ => SharedBytes::default(),
            };
            let tensor = TensorDef {
                info: store.infos[id].clone(),
                data: Some(data),
                is_variable: false,
            };
            results.push((id, tensor));
        }

        if let Some(graph) = call.graph {
            let kept = Some(Kept { step, constants });
            if is_stateful {
                *session.resource::<Steps>().entry(graph, node.index) = kept;
            } else {
                self.replace(graph, node.index, kept);
            }
        }
        Ok(results)
    }

    fn initial_value(&self, variable: &TensorDef, budget: &Budget) -> OpResult<AlignedBytes> {
        plan::initial_value(variable, budget)
    }
}

/// The inputs of a call, and places for its outputs.
fn store_for(call: &Call) -> OpResult<Store> {
    let tensors = &call.scope.graph.tensors;
    let mut store = Store::default();
    for tensor in tensors {
        store.add(tensor.info.clone(), Place::Heap(AlignedBytes::default()));
    }
    for id in call.scope.graph.nodes[0].present_inputs() {
        let tensor = &tensors[id];
        let bytes = tensor.data.clone().unwrap_or_default();
        store.places[id] = if tensor.is_variable {
            Place::Heap(AlignedBytes::copy_of(
                &bytes,
                &call.scope.environment.budget,
            )?)
        } else if call.constants.contains(&id) {
            Place::Constant(bytes)
        } else {
            // An alias shares the bytes, and the operator does not take them for a constant.
            Place::Alias(store.add(tensor.info.clone(), Place::Constant(bytes)), None)
        };
    }
    Ok(store)
}
