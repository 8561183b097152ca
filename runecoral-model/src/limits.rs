//! Bounds on what a model may ask for.

use std::time::Duration;

use crate::error::GraphError;

/// The most that a model may use. Past a limit it is refused before anything is allocated.
///
/// The defaults are far above what edge models need. Start from them and change fields:
///
/// ```
/// let mut limits = runecoral::Limits::default();
/// limits.tensor_bytes = 64 << 20;
/// let builder = runecoral::InferenceContext::builder().limits(limits);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Size of the model file. 2 GiB by default.
    pub file_bytes: usize,
    /// Memory for a context's tensors, and again for a model's unpacked constants. 1 GiB by
    /// default.
    pub tensor_bytes: usize,
    /// Dimensions of one tensor. 16 by default.
    pub rank: usize,
    /// Tensors in the model. A million by default.
    pub tensors: usize,
    /// Operators in the model, and again in one graph with a subgraph's counted for each call. A
    /// million by default.
    pub operators: usize,
    /// Subgraphs that call each other, one inside the next. 16 by default.
    pub subgraph_depth: usize,
    /// Iterations of all loops in one inference. A million by default.
    pub loop_iterations: usize,
    /// Unpacked size of one file embedded in the model. 256 MiB by default.
    pub embedded_file_bytes: usize,
    /// Size of an embedded file of labels, which take up to 60 times that once they are parsed. 4
    /// MiB by default.
    pub label_bytes: usize,
    /// Time to pack weights and compute constants, at a load or a resize. A minute by default.
    pub planning_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            file_bytes: 2 << 30,
            tensor_bytes: 1 << 30,
            rank: 16,
            tensors: 1_000_000,
            operators: 1_000_000,
            subgraph_depth: 16,
            loop_iterations: 1_000_000,
            embedded_file_bytes: 256 << 20,
            label_bytes: 4 << 20,
            planning_time: Duration::from_secs(60),
        }
    }
}

/// Explains that `amount` of `what` is over the limit in the field `name` of [`Limits`].
pub fn check(what: &str, amount: usize, name: &str, limit: usize) -> Result<(), GraphError> {
    if amount > limit {
        return Err(GraphError::TooLarge(format!(
            "{amount} {what} is over the limit of {limit} (Limits::{name})"
        )));
    }
    Ok(())
}
