//! Makes one step of 8-bit layers that feed each other, where the caches gain from that.
//!
//! That depends on how their weights were packed, so it comes after preparing and is no rewrite.

use runecoral_model::graph::Graph;

use crate::step::Step;

/// `graph` has the tensors and the outputs of `steps`.
pub(super) fn link_layers(steps: Vec<Step>, graph: &Graph, threads: usize) -> Vec<Step> {
    let mut use_counts = vec![0usize; graph.tensors.len()];
    let inputs = steps.iter().flat_map(|step| step.node.present_inputs());
    for id in inputs.chain(graph.outputs.iter().copied()) {
        use_counts[id] += 1;
    }
    // A variable may have changed by the time of the later step.
    let reads_variable = |step: &Step| {
        step.node
            .present_inputs()
            .any(|id| graph.tensors[id].is_variable)
    };

    let mut linked: Vec<Option<Step>> = Vec::with_capacity(steps.len());
    let mut producers: Vec<Option<usize>> = vec![None; graph.tensors.len()];
    for mut step in steps {
        if let Some(between) = step.node.input(0).filter(|&id| use_counts[id] == 1)
            && let Some(position) = producers[between]
            && let Some(first) =
                linked[position].take_if(|first| try_append(first, &mut step, threads))
        {
            step = first;
        }
        if let Some(output) = step.node.only_output().filter(|_| !reads_variable(&step)) {
            producers[output] = Some(linked.len());
        }
        linked.push(Some(step));
    }
    linked.into_iter().flatten().collect()
}

/// Returns whether `first` now does the work of `next` too, and writes its output.
fn try_append(first: &mut Step, next: &mut Step, threads: usize) -> bool {
    if first.is_dynamic || next.is_dynamic {
        return false;
    }
    let Some((own, appended)) = first.prepared.as_mut().zip(next.prepared.as_mut()) else {
        return false;
    };
    if !own.kernel.try_append(&mut appended.kernel, threads) {
        return false;
    }
    own.output_shapes.clone_from(&appended.output_shapes);
    first.node.outputs.clone_from(&next.node.outputs);
    true
}
