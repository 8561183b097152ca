//! Infers the shapes of a node's outputs, by asking its operator.

use runecoral_model::graph::NodeDef;

use super::{Preparation, Rewriter};
use crate::{
    error::{OpError, OpResult},
    operator::{OnShapeMismatch, Source, Stage, Work, environment::Scope},
    prepare::Prepared,
};

/// Gives the outputs of the node at `position` their shapes, or marks them as dynamic. Its inputs
/// must have theirs.
pub(super) fn infer(
    graph: &mut Rewriter,
    position: usize,
    scope: &Scope,
    on_mismatch: OnShapeMismatch,
) -> OpResult {
    let Some(node) = graph.editor.node(position) else {
        return Ok(());
    };
    let tensors = graph.editor.tensors();
    let has_dynamic_input = node.present_inputs().any(|id| graph.has_dynamic_shape[id]);
    let will_be_folded = node
        .present_inputs()
        .all(|id| tensors[id].constant().is_some());
    let stage = if has_dynamic_input || will_be_folded {
        Stage::Execution
    } else {
        Stage::ShapeInference
    };
    let may_postpone = |error: &OpError| {
        let is_postponed =
            on_mismatch == OnShapeMismatch::Postpone && !matches!(error, OpError::TooLarge(_));
        (has_dynamic_input || is_postponed) && !is_unsupported(error)
    };

    let mut prepared = match Prepared::new(scope, node, Source::Graph(tensors), stage) {
        // This was a trial on the declared shapes, which finds unsupported options at load.
        Ok(prepared) if has_dynamic_input => return make_dynamic(graph, position, Some(prepared)),
        Ok(prepared) => prepared,
        Err(OpError::ValueNeeded) => return make_dynamic(graph, position, None),
        Err(error) if may_postpone(&error) => return make_dynamic(graph, position, None),
        Err(error) => return Err(error),
    };
    let has_one_output = node.only_output().is_some();
    for (id, shape) in outputs(graph, position)
        .into_iter()
        .zip(&prepared.output_shapes)
    {
        match shape {
            Some(shape) => graph.editor.tensor_mut(id).info.set_shape(shape)?,
            None => graph.has_dynamic_shape[id] = true,
        }
    }
    graph.fusable[position] = prepared.kernel.fusable.take().filter(|_| has_one_output);
    if !matches!(prepared.kernel.work, Work::Deferred) {
        graph.preparations[position] = Preparation::Done(prepared);
    }
    Ok(())
}

fn make_dynamic(graph: &mut Rewriter, position: usize, trial: Option<Prepared>) -> OpResult {
    for id in outputs(graph, position) {
        graph.has_dynamic_shape[id] = true;
    }
    graph.preparations[position] = Preparation::Dynamic(trial);
    Ok(())
}

fn outputs(graph: &Rewriter, position: usize) -> Vec<usize> {
    let node = graph.editor.node(position);
    node.map(|NodeDef { outputs, .. }| outputs.clone())
        .unwrap_or_default()
}

fn is_unsupported(error: &OpError) -> bool {
    match error {
        OpError::Inner(failure) => is_unsupported(&failure.cause),
        other => matches!(other, OpError::Unsupported(_)),
    }
}
