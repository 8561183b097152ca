//! From a rewritten graph to steps and memory: prepare each node, and place each tensor.

mod arena;
mod chain;
mod place;

pub(crate) use place::initial_value;

use runecoral_model::{
    graph::TensorDef,
    memory::{Lease, SharedBytes},
};

use crate::{
    error::OpResult,
    operator::{
        OnShapeMismatch, Source, Stage,
        environment::Scope,
        session::{check_interrupt, plan_in_time},
        store::Store,
    },
    prepare::{Prepared, blame},
    rewrite::{self, Preparation, Rewriter},
    step::Step,
};

/// A rough count of the bytes that describe one tensor or node, so that the memory limit also
/// bounds the number of subgraph instances.
const BOOKKEEPING: usize = 1024;

/// A graph, ready to run for one set of input shapes.
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    pub store: Store,
    /// For each tensor, whether its shape is known only when the graph runs.
    pub has_dynamic_shape: Vec<bool>,
    _bookkeeping: Lease,
}

impl Plan {
    pub fn new(scope: &Scope, on_mismatch: OnShapeMismatch) -> OpResult<Plan> {
        let environment = &scope.environment;
        let parts = scope.graph.tensors.len() + scope.graph.nodes.len() + 1;
        let bookkeeping = environment
            .budget
            .lease(parts.saturating_mul(BOOKKEEPING))?;
        plan_in_time(&environment.limits, || {
            let mut rewritten = Rewriter::new(scope)?;
            // First, so that inputs past the limit are refused before any work.
            let places = place::inputs_and_variables(
                &scope.graph.inputs,
                rewritten.editor.tensors(),
                &environment.budget,
            )?;
            rewrite::for_shapes(&mut rewritten, scope, on_mismatch)?;
            let steps = prepare(&mut rewritten, scope)?;
            let Rewriter {
                editor,
                has_dynamic_shape,
                ..
            } = rewritten;
            let graph = editor.finish();
            let mut steps = chain::link_layers(steps, &graph, environment.threads.threads());
            let store = place::the_rest(
                places,
                &mut steps,
                graph,
                &has_dynamic_shape,
                &environment.budget,
            )?;
            Ok(Plan {
                steps,
                store,
                has_dynamic_shape,
                _bookkeeping: bookkeeping,
            })
        })
    }
}

/// Moves the nodes out of `graph`, each with its kernel.
fn prepare(graph: &mut Rewriter, scope: &Scope) -> OpResult<Vec<Step>> {
    let mut steps = Vec::new();
    let mut is_read_when_running = vec![false; graph.editor.tensors().len()];
    for (position, preparation) in std::mem::take(&mut graph.preparations)
        .into_iter()
        .enumerate()
    {
        let Some(node) = graph.editor.remove(position) else {
            continue;
        };
        let step = match preparation {
            Preparation::Done(prepared) => Step::fixed(node, prepared),
            Preparation::Dynamic(trial) => Step::dynamic(node, trial),
            Preparation::Pending => {
                let source = Source::Graph(graph.editor.tensors());
                let prepared = Prepared::new(scope, &node, source, Stage::Execution);
                let prepared = prepared.map_err(|error| blame(error, &node, source))?;
                Step::fixed(node, prepared)
            }
        };

        let unread = step
            .fixed_kernel()
            .map_or(&[][..], |own| &own.kernel.unread);
        for (index, id) in step.node.inputs.iter().enumerate() {
            if let &Some(id) = id {
                is_read_when_running[id] |= !unread.contains(&index);
            }
        }
        for id in step.node.present_inputs() {
            if graph.editor.use_count(id) == 0 && !is_read_when_running[id] {
                release(graph.editor.tensor_mut(id));
            }
        }
        steps.push(step);
        check_interrupt()?;
    }
    Ok(steps)
}

/// Frees weights that have been packed, so that a model's are never all in memory twice.
fn release(tensor: &mut TensorDef) {
    if tensor.constant().is_some() {
        tensor.data = Some(SharedBytes::default());
    }
}
