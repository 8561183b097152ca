//! Finding and packing a compiled model's twin.

use std::path::PathBuf;

use runecoral_edgetpu::twin;
use runecoral_model::text::Printable;

use super::Model;
use crate::error::Error;

impl Model {
    /// Whether the Edge TPU compiler made it.
    pub fn is_compiled(&self) -> bool {
        self.file.is_compiled()
    }

    /// A compiled model's twin: the one packed into it, or else `NAME.tflite` beside
    /// `NAME_edgetpu.tflite`.
    ///
    /// One that is damaged, or whose inputs or outputs disagree with this model's, is an error.
    pub fn twin(&self) -> Result<Option<Model>, Error> {
        let limits = self.file.limits;
        let (twin, place) = match (self.embedded_file(twin::PACKED_NAME)?, self.twin_path()) {
            (Some(bytes), _) => (
                Model::from_bytes_within(&bytes, limits),
                "the one packed into it".to_owned(),
            ),
            (None, Some(path)) if path.exists() => (
                Model::from_file_within(&path, limits),
                Printable(&path.to_string_lossy()).to_string(),
            ),
            _ => return Ok(None),
        };
        twin.and_then(|twin| self.adopt_twin(&twin))
            .map(Some)
            .map_err(|error| match error {
                Error::WrongTwin(reason) => Error::WrongTwin(format!("{place}: {reason}")),
                other => Error::WrongTwin(format!("{place}: {other}")),
            })
    }

    pub(crate) fn twin_path(&self) -> Option<PathBuf> {
        twin::path_beside(self.path()?)
    }

    /// Checks that `twin` can stand in for this model, and gives it this model's order of inputs
    /// and outputs.
    pub(crate) fn adopt_twin(&self, twin: &Model) -> Result<Model, Error> {
        Ok(
            match twin::adopt(&self.file, &twin.file).map_err(Error::WrongTwin)? {
                Some(reordered) => Model {
                    path: twin.path.clone(),
                    ..Model::new(reordered)
                },
                None => twin.clone(),
            },
        )
    }

    /// The bytes of one file that holds this compiled model and its twin, and so runs with or
    /// without a Coral.
    ///
    /// The twin goes into the zip archive at the model's end, which other runtimes ignore, and
    /// replaces any that is there. This model's embedded files, such as labels, are kept; if it
    /// has none, it gets the twin's.
    ///
    /// ```no_run
    /// use runecoral::Model;
    ///
    /// let (compiled, twin) = (Model::from_file("model_edgetpu.tflite")?, Model::from_file("model.tflite")?);
    /// std::fs::write("packed.tflite", compiled.pack(&twin)?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn pack(&self, twin: &Model) -> Result<Vec<u8>, Error> {
        if !self.is_compiled() {
            return Err(Error::NotCompiled);
        }
        self.adopt_twin(twin)?;
        let packed = twin::pack(&self.file, &twin.file)?;
        Model::from_bytes_within(&packed, self.file.limits)?.twin()?;
        Ok(packed)
    }
}
