//! Writing `.tflite` files.

use runecoral_model::{
    build::GraphBuilder,
    error::GraphError,
    file::ModelDef,
    memory::SharedBytes,
    signature::Signature,
    write::{Buffers, write},
};

use super::Model;
use crate::error::Error;

/// Writes graphs to a `.tflite` file that both this crate and LiteRT load.
///
/// ```
/// use runecoral::{ElementType, GraphBuilder, InferenceContext, ModelBuilder, Tensor, TensorSpec, ops::Options};
///
/// let mut graph = GraphBuilder::new();
/// let x = graph.input(TensorSpec::new("x", ElementType::Float32, &[2, 2]));
/// let order = graph.constant(&[1, 0], &[2]);
/// let y = graph.apply("TRANSPOSE", &[x, order], Options::new());
/// graph.output(y);
/// let bytes = ModelBuilder::new(graph).to_bytes()?;
///
/// let mut context = InferenceContext::builder().load_bytes(&bytes)?;
/// context.run(&[Tensor::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])])?;
/// assert_eq!(context.output(0)?.as_slice::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct ModelBuilder {
    graphs: Vec<GraphBuilder>,
    signatures: Vec<(String, usize)>,
    metadata: Vec<(String, Vec<u8>)>,
    buffers: Buffers,
}

impl ModelBuilder {
    /// A model whose main graph, number 0, is `main`.
    pub fn new(main: GraphBuilder) -> ModelBuilder {
        ModelBuilder {
            graphs: vec![main],
            signatures: Vec::new(),
            metadata: Vec::new(),
            buffers: Buffers::Inline,
        }
    }

    /// Adds a graph for control flow or a signature. They are numbered from 1, in order.
    pub fn with_subgraph(mut self, graph: GraphBuilder) -> ModelBuilder {
        self.graphs.push(graph);
        self
    }

    /// Names graph number `graph` as an entry point. Its inputs and outputs go by their tensors'
    /// names.
    pub fn with_signature(mut self, name: &str, graph: usize) -> ModelBuilder {
        self.signatures.push((name.to_owned(), graph));
        self
    }

    /// Adds a buffer for [`Model::metadata`].
    pub fn with_metadata(mut self, name: &str, bytes: &[u8]) -> ModelBuilder {
        self.metadata.push((name.to_owned(), bytes.to_vec()));
        self
    }

    /// Stores constants and metadata after the flatbuffer, as a file of 2 GiB or more has to.
    pub fn with_trailing_buffers(self) -> ModelBuilder {
        ModelBuilder {
            buffers: Buffers::Trailing,
            ..self
        }
    }

    /// The file. A mistake in a graph's structure is an [`Error::InvalidModel`] that names it.
    /// Operators check their types and shapes only when the model is loaded.
    pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
        let bytes = write(&self.def()?, self.buffers)?;
        match Model::from_bytes(&bytes) {
            // Limits are for whoever loads the file to choose.
            Ok(_) | Err(Error::TooLarge(_)) => Ok(bytes),
            Err(error) => Err(error),
        }
    }

    fn def(&self) -> Result<ModelDef, GraphError> {
        let mut def = ModelDef {
            description: "Written by runecoral".to_owned(),
            ..ModelDef::default()
        };
        for graph in &self.graphs {
            def.graphs.push(graph.clone().finish()?);
        }
        for (name, index) in &self.signatures {
            let graph = def.graphs.get(*index).ok_or_else(|| {
                GraphError::Invalid(format!("the signature {name:?} has no graph {index}"))
            })?;
            def.signatures
                .push(Signature::of_graph(name, *index, graph));
        }
        for (name, bytes) in &self.metadata {
            def.metadata
                .push((name.clone(), SharedBytes::copy_of(bytes)?));
        }
        Ok(def)
    }
}
