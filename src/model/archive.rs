//! The zip archive that TensorFlow Lite's metadata tools append to a model, for labels and other
//! files.

use std::io::{Cursor, Read};

use zip::ZipArchive;

use super::Model;
use crate::{Error, limits};

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

impl Model {
    pub(super) fn archive(&self) -> Option<Archive<'_>> {
        ZipArchive::new(Cursor::new(self.bytes())).ok()
    }

    /// The names of the files embedded in the model.
    pub fn embedded_files(&self) -> Vec<String> {
        self.archive()
            .map(|archive| archive.file_names().map(str::to_owned).collect())
            .unwrap_or_default()
    }

    /// The contents of the embedded file `name`, if there is one.
    pub fn embedded_file(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.embedded_within(
            name,
            "embedded_file_bytes",
            self.contents.limits.embedded_file_bytes,
        )
    }

    /// Like [`embedded_file`](Self::embedded_file), for a file that is to be parsed for labels.
    #[cfg(feature = "tasks")]
    pub(crate) fn embedded_labels(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let limits = self.contents.limits;
        match limits.label_bytes < limits.embedded_file_bytes {
            true => self.embedded_within(name, "label_bytes", limits.label_bytes),
            false => self.embedded_file(name),
        }
    }

    fn embedded_within(
        &self,
        name: &str,
        field: &str,
        limit: usize,
    ) -> Result<Option<Vec<u8>>, Error> {
        let Some(mut archive) = self
            .archive()
            .filter(|archive| archive.index_for_name(name).is_some())
        else {
            return Ok(None);
        };
        unpack(&mut archive, name, field, limit).map(Some)
    }
}

/// The contents of the member `name`, unless they are over `limit`, which is that `field` of
/// [`Limits`](crate::Limits).
pub(super) fn unpack(
    archive: &mut Archive,
    name: &str,
    field: &str,
    limit: usize,
) -> Result<Vec<u8>, Error> {
    let damaged = |error: &dyn std::fmt::Display| {
        Error::InvalidModel(format!("its embedded file {name:?}: {error}"))
    };
    let file = archive.by_name(name).map_err(|error| damaged(&error))?;
    let size = file.size();
    limits::check(
        &format!("bytes in {name:?}"),
        size.try_into().unwrap_or(usize::MAX),
        field,
        limit,
    )
    .map_err(Error::TooLarge)?;
    let mut contents = Vec::new();
    // One byte more reaches the end of the stream, where the checksum is verified.
    file.take(size.saturating_add(1))
        .read_to_end(&mut contents)
        .map_err(|error| damaged(&error))?;
    if contents.len() as u64 != size {
        return Err(damaged(&"it is not as long as the archive says"));
    }
    Ok(contents)
}
