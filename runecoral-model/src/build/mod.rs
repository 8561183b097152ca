//! Building a graph from nothing.

mod graph;
mod spec;

pub use graph::{GraphBuilder, TensorId};
pub use spec::TensorSpec;
