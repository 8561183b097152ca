//! Bounds the calls between subgraphs before any is planned.
//!
//! Each call has an executor of its own, so a few subgraphs that each call the next many times
//! would take for ever.

use runecoral_model::{
    graph::{Graph, NodeDef},
    limits,
    limits::Limits,
};

use crate::error::{OpError, OpResult};

const CALLEES: [&str; 6] = [
    "then_subgraph_index",
    "else_subgraph_index",
    "cond_subgraph_index",
    "body_subgraph_index",
    "init_subgraph_index",
    "decomposition_subgraph_index",
];

pub(crate) fn callees(node: &NodeDef) -> impl Iterator<Item = usize> {
    let branches: Vec<i64> = node
        .options
        .get_or("branch_subgraph_indices", Vec::new())
        .unwrap_or_default();
    let named = CALLEES
        .iter()
        .filter_map(|name| node.options.get_or(name, -1i64).ok());
    named
        .chain(branches)
        .filter_map(|index| index.try_into().ok())
}

/// What a call of a graph comes to, with all that it calls in turn.
#[derive(Clone, Copy, Default)]
struct Extent {
    depth: usize,
    operators: usize,
}

pub(crate) fn check(graphs: &[Graph], limits: &Limits) -> OpResult {
    // Graphs are measured once all that they call have been, which those in a cycle never are.
    let mut callers = vec![Vec::new(); graphs.len()];
    let mut waiting_for = vec![0usize; graphs.len()];
    for (caller, graph) in graphs.iter().enumerate() {
        for callee in graph
            .nodes
            .iter()
            .flat_map(callees)
            .filter(|&callee| callee < graphs.len())
        {
            callers[callee].push(caller);
            waiting_for[caller] += 1;
        }
    }
    let mut extents: Vec<_> = graphs
        .iter()
        .map(|graph| Extent {
            depth: 0,
            operators: graph.nodes.len(),
        })
        .collect();
    let mut measured: Vec<_> = (0..graphs.len())
        .filter(|&graph| waiting_for[graph] == 0)
        .collect();
    while let Some(callee) = measured.pop() {
        let Extent { depth, operators } = extents[callee];
        limits::check(
            "nested subgraphs",
            depth,
            "subgraph_depth",
            limits.subgraph_depth,
        )?;
        limits::check(
            "operators, counting each call,",
            operators,
            "operators",
            limits.operators,
        )?;
        for &caller in &callers[callee] {
            let extent = &mut extents[caller];
            extent.depth = extent.depth.max(depth + 1);
            extent.operators = extent.operators.saturating_add(operators.max(1));
            waiting_for[caller] -= 1;
            if waiting_for[caller] == 0 {
                measured.push(caller);
            }
        }
    }
    match waiting_for.iter().position(|&count| count > 0) {
        Some(graph) => Err(OpError::Invalid(format!(
            "subgraph {graph} leads to one that calls itself"
        ))),
        None => Ok(()),
    }
}
