//! `.tflite` files, read into checked graphs.

mod builder;
mod twin;

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use builder::ModelBuilder;
use itertools::Itertools;
use runecoral_cpu::operator::{Cache, Registry};
use runecoral_model::{
    file::ModelFile, limits::Limits, read, signature::Signature, tensor::TensorInfo,
};
#[cfg(feature = "tasks")]
pub(crate) use twin::Description;
pub(crate) use twin::TwinSettings;
pub use twin::{TwinCheck, TwinSource};

use crate::error::Error;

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
    pub(crate) file: Arc<ModelFile>,
    /// The packed weights that its contexts share.
    pub(crate) cache: Arc<Cache>,
    path: Option<PathBuf>,
    twins: Arc<twin::Twins>,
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
            let length = metadata.len().try_into().unwrap_or(usize::MAX);
            let mut bytes = read::file_buffer(length, &limits)?;
            file.read_exact(&mut bytes).map_err(failed)?;
            Model::new(read::read(bytes.into(), limits)?)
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
        Ok(Model::new(read::read_copy(bytes, limits)?))
    }

    pub(crate) fn new(file: ModelFile) -> Model {
        Model {
            file: Arc::new(file),
            cache: Arc::default(),
            path: None,
            twins: Arc::default(),
        }
    }

    /// The file that it was read from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.file.bytes
    }

    /// The description that the converter left.
    pub fn description(&self) -> &str {
        &self.file.def.description
    }

    /// The inputs of the main graph, as declared.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.file.main().input_infos()
    }

    /// The outputs of the main graph, as declared.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &TensorInfo> {
        self.file.main().output_infos()
    }

    /// The name of every operator in order: the main graph's, then those of the graphs that it
    /// calls.
    pub fn operators(&self) -> impl Iterator<Item = &str> {
        self.file.operators()
    }

    /// Fails with the names of the operators that `registry` lacks.
    pub(crate) fn check_operators(&self, registry: &Registry) -> Result<(), Error> {
        let missing = self
            .operators()
            .unique()
            .filter(|name| registry.get(name).is_none())
            .sorted()
            .map(str::to_owned)
            .collect_vec();
        if !missing.is_empty() {
            return Err(Error::UnsupportedOperators(missing));
        }
        Ok(())
    }

    /// The model's named entry points.
    pub fn signatures(&self) -> &[Signature] {
        &self.file.def.signatures
    }

    /// The named metadata buffers, such as `TFLITE_METADATA`.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.file
            .def
            .metadata
            .iter()
            .map(|(name, bytes)| (name.as_str(), &**bytes))
    }

    /// The metadata buffer `name`.
    #[cfg(feature = "tasks")]
    pub(crate) fn buffer(&self, name: &str) -> Option<&[u8]> {
        let found = self.metadata().find(|&(known, _)| known == name);
        found.map(|(_, bytes)| bytes)
    }

    /// The names of the files embedded in the model.
    pub fn embedded_files(&self) -> Vec<String> {
        self.file.embedded_names()
    }

    /// The contents of the embedded file `name`, if there is one.
    pub fn embedded_file(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.file.embedded_file(name)?)
    }

    /// Like [`embedded_file`](Self::embedded_file), for a file that is to be parsed for labels.
    #[cfg(feature = "tasks")]
    pub(crate) fn embedded_labels(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.file.embedded_labels(name)?)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.path)
            .field("file", &self.file.bytes)
            .finish_non_exhaustive()
    }
}
