//! `.tflite` files, read into checked graphs.

mod archive;
mod build;
mod builtins;
mod cache;
pub(crate) mod flatbuffer;
mod flexbuffer;
mod graph;
mod options;
mod read;
mod read_tensor;
mod schema;
mod signature;
mod sparse;
mod twin;

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use build::{GraphBuilder, ModelBuilder, TensorId, TensorSpec};
pub(crate) use cache::{Cache, CacheKey};
pub(crate) use graph::{Graph, NodeDef, TensorDef};
pub use options::{FromOption, OptionValue, Options};
pub use signature::Signature;

use crate::{
    Error, Limits, TensorInfo, limits,
    tensor::{AlignedBytes, Budget, SharedBytes},
};

/// A TensorFlow Lite model, read and checked. Clones are cheap, and contexts made from them share
/// their weights.
///
/// Reading one fails with [`Error::Io`], [`Error::InvalidModel`] or [`Error::TooLarge`]. Its
/// operators are looked up and checked only when it is loaded into a context.
///
/// ```no_run
/// use runecoral::{InferenceContext, Model};
///
/// let model = Model::from_file("model.tflite")?;
/// for input in model.inputs() {
///     println!("{input} {:?}", input.quantization());
/// }
/// let builder = InferenceContext::builder();
/// let contexts = [builder.load(&model)?, builder.load(&model)?];
/// # Ok::<(), runecoral::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    pub(crate) contents: Arc<Contents>,
    path: Option<PathBuf>,
}

pub(crate) struct Contents {
    /// The main graph is the first.
    pub graphs: Vec<Graph>,
    pub cache: Arc<Cache>,
    pub limits: Limits,
    file: SharedBytes,
    description: String,
    metadata: Vec<(String, SharedBytes)>,
    signatures: Vec<Signature>,
}

impl Model {
    /// Reads the model at `path`, within the default [`Limits`].
    pub fn from_file(path: impl AsRef<Path>) -> Result<Model, Error> {
        Model::from_file_within(path, Limits::default())
    }

    /// Reads a copy of `bytes`, within the default [`Limits`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Model, Error> {
        Model::from_bytes_within(bytes, Limits::default())
    }

    /// Reads the model at `path`, within `limits`. They also bound its embedded files and its twin.
    pub fn from_file_within(path: impl AsRef<Path>, limits: Limits) -> Result<Model, Error> {
        let path = path.as_ref();
        let failed = |error| Error::io(path, &error);
        let mut file = File::open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let model = if metadata.is_file() {
            let mut bytes = file_buffer(metadata.len().try_into().unwrap_or(usize::MAX), &limits)?;
            file.read_exact(&mut bytes).map_err(failed)?;
            Model::new(bytes, limits)?
        } else {
            // A pipe does not tell its length.
            let mut bytes = Vec::new();
            file.take((limits.file_bytes as u64).saturating_add(1))
                .read_to_end(&mut bytes)
                .map_err(failed)?;
            Model::from_bytes_within(&bytes, limits)?
        };
        Ok(Model {
            path: Some(path.to_owned()),
            ..model
        })
    }

    /// Reads a copy of `bytes`, within `limits`. They also bound its embedded files and its twin.
    pub fn from_bytes_within(bytes: &[u8], limits: Limits) -> Result<Model, Error> {
        let mut copy = file_buffer(bytes.len(), &limits)?;
        copy.copy_from_slice(bytes);
        Model::new(copy, limits)
    }

    fn new(bytes: AlignedBytes, limits: Limits) -> Result<Model, Error> {
        Ok(Model {
            contents: Arc::new(read::read(bytes.into(), limits)?),
            path: None,
        })
    }

    /// The file that it was read from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.contents.file
    }

    /// The description that the converter left.
    pub fn description(&self) -> &str {
        &self.contents.description
    }

    /// The inputs of the main graph, as declared.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.main()
            .inputs
            .iter()
            .map(|&index| &self.main().tensors[index].info)
    }

    /// The outputs of the main graph, as declared.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.main()
            .outputs
            .iter()
            .map(|&index| &self.main().tensors[index].info)
    }

    /// The name of every operator in order: the main graph's, then those of the graphs that it
    /// calls.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.contents
            .graphs
            .iter()
            .flat_map(|graph| &graph.nodes)
            .map(|node| &*node.operator)
    }

    /// The model's named entry points.
    pub fn signatures(&self) -> &[Signature] {
        &self.contents.signatures
    }

    /// The named metadata buffers, such as `TFLITE_METADATA`.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.contents
            .metadata
            .iter()
            .map(|(name, bytes)| (name.as_str(), &**bytes))
    }

    /// Whether an inference can change what later ones give.
    pub(crate) fn has_state(&self) -> bool {
        self.main().tensors.iter().any(|tensor| tensor.is_variable)
            || self.operators().any(|name| name == "VAR_HANDLE")
    }

    pub(crate) fn main(&self) -> &Graph {
        &self.contents.graphs[0]
    }
}

fn file_buffer(length: usize, limits: &Limits) -> Result<AlignedBytes, Error> {
    limits::check("bytes in the file", length, "file_bytes", limits.file_bytes)
        .and_then(|()| AlignedBytes::zeroed(length, &Budget::new(length)))
        .map_err(Error::TooLarge)
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.path)
            .field("file", &self.contents.file)
            .finish_non_exhaustive()
    }
}
