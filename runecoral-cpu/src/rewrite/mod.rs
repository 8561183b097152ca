//! Passes that edit a graph so that it runs faster. None changes an integer result.
//!
//! Each pass is a module that states its pattern and its replacement, with its own tests. To add
//! one, write a function that takes a [`Rewriter`], and call it from [`for_shapes`]. One that needs
//! no shapes takes a [`Graph`], and goes in [`for_any_shapes`]. A fusion matches what operators say
//! of themselves in `operator/fusable.rs`, and records its result as a
//! `runecoral_model::graph::Fusion`.

mod attention;
mod constant_folding;
mod epilogues;
mod groups;
mod layer_norm;
mod lists;
mod padding;
mod rewriter;
mod shapes;
mod tables;
#[cfg(test)]
mod testing;

use runecoral_model::{file::ModelFile, graph::Graph, memory::Budget};

pub(crate) use self::rewriter::{Preparation, Rewriter};
use crate::{
    error::OpResult,
    operator::{OnShapeMismatch, Registry, environment::Scope},
};

/// The model's graphs after the passes that hold for any input shapes, which run once, at load.
pub(crate) fn for_any_shapes(file: &ModelFile, registry: &Registry, budget: &Budget) -> Vec<Graph> {
    let mut allowance = file.bytes.len();
    let graphs = file.def.graphs.iter().cloned();
    graphs
        .map(|graph| lists::merge(graph, registry))
        .map(|graph| groups::merge(graph, registry, budget, &mut allowance))
        .collect()
}

/// The passes that need the shapes of the inputs, which run for each plan.
pub(crate) fn for_shapes(
    graph: &mut Rewriter,
    scope: &Scope,
    on_mismatch: OnShapeMismatch,
) -> OpResult {
    constant_folding::fold(graph, scope, on_mismatch)?;
    attention::fuse(graph);
    layer_norm::fuse(graph);
    tables::fuse(graph);
    epilogues::fuse(graph);
    padding::fuse(graph);
    Ok(())
}
