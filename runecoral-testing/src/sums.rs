//! A model of any length.

use runecoral::{ElementType, GraphBuilder, ModelBuilder, TensorSpec, ops::Options};

/// Which sums are outputs of the model.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outputs {
    Last,
    /// All are then alive at once.
    All,
}

/// A chain of `count` sums.
pub fn sums(count: usize, outputs: Outputs) -> Vec<u8> {
    let mut graph = GraphBuilder::new();
    let mut last = graph.input(TensorSpec::new("x", ElementType::Float32, &[16]));
    for index in 0..count {
        let term = graph.constant(&[index as f32; 16], &[16]);
        last = graph.apply("ADD", &[last, term], Options::new());
        if outputs == Outputs::All || index + 1 == count {
            graph.output(last);
        }
    }
    ModelBuilder::new(graph).to_bytes().unwrap()
}
