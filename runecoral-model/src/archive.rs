//! The zip archive that TensorFlow Lite's metadata tools append to a model, for labels and other
//! files.

use std::{
    fmt::Display,
    io::{Cursor, Read, Write},
};

use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipResult, write::SimpleFileOptions};

use crate::{error::GraphError, file::ModelFile, limits};

type Archive<'a> = ZipArchive<Cursor<&'a [u8]>>;

/// The name and the contents of an embedded file.
pub type Member = (String, Vec<u8>);

impl ModelFile {
    fn archive(&self) -> Option<Archive<'_>> {
        ZipArchive::new(Cursor::new(&*self.bytes)).ok()
    }

    /// The names of the embedded files.
    pub fn embedded_names(&self) -> Vec<String> {
        self.archive()
            .map(|archive| archive.file_names().map(str::to_owned).collect())
            .unwrap_or_default()
    }

    /// The contents of the embedded file `name`, if there is one.
    pub fn embedded_file(&self, name: &str) -> Result<Option<Vec<u8>>, GraphError> {
        self.embedded_within(name, "embedded_file_bytes", self.limits.embedded_file_bytes)
    }

    /// Like [`embedded_file`](Self::embedded_file), for a file that is to be parsed for labels.
    pub fn embedded_labels(&self, name: &str) -> Result<Option<Vec<u8>>, GraphError> {
        if self.limits.label_bytes < self.limits.embedded_file_bytes {
            return self.embedded_within(name, "label_bytes", self.limits.label_bytes);
        }
        self.embedded_file(name)
    }

    fn embedded_within(
        &self,
        name: &str,
        field: &str,
        limit: usize,
    ) -> Result<Option<Vec<u8>>, GraphError> {
        self.archive()
            .filter(|archive| archive.index_for_name(name).is_some())
            .map(|mut archive| unpack(&mut archive, name, field, limit))
            .transpose()
    }

    /// Every embedded file but `skipped`. The limit for one bounds them all together.
    pub fn embedded_files_besides(&self, skipped: &str) -> Result<Vec<Member>, GraphError> {
        const FIELD: &str = "embedded_file_bytes";
        let Some(mut archive) = self.archive() else {
            return Ok(Vec::new());
        };
        let limit = self.limits.embedded_file_bytes;
        let mut members = Vec::new();
        let mut total = 0usize;
        for name in self.embedded_names() {
            if name == skipped {
                continue;
            }
            let contents = unpack(&mut archive, &name, FIELD, limit)?;
            total = total.saturating_add(contents.len());
            limits::check("bytes of embedded files", total, FIELD, limit)?;
            members.push((name, contents));
        }
        Ok(members)
    }

    /// The bytes of this file, with `members` in place of its embedded files.
    pub fn with_embedded_files(&self, members: &[Member]) -> Result<Vec<u8>, GraphError> {
        append_archive(self.without_archive(), members)
            .map_err(|error| invalid!("its embedded files cannot be packed: {error}"))
    }

    fn without_archive(&self) -> &[u8] {
        let start = self.archive().and_then(|mut archive| {
            (0..archive.len())
                .filter_map(|index| Some(archive.by_index_raw(index).ok()?.header_start()))
                .min()
        });
        start
            .and_then(|start| self.bytes.get(..start.try_into().ok()?))
            .unwrap_or(&self.bytes)
    }
}

/// The contents of the member `name`, unless they are over `limit`, which is that `field` of
/// [`Limits`](limits::Limits).
fn unpack(
    archive: &mut Archive,
    name: &str,
    field: &str,
    limit: usize,
) -> Result<Vec<u8>, GraphError> {
    let damaged = |error: &dyn Display| invalid!("its embedded file {name:?}: {error}");
    let file = archive.by_name(name).map_err(|error| damaged(&error))?;
    let size = file.size();
    let length = size.try_into().unwrap_or(usize::MAX);
    limits::check(&format!("bytes in {name:?}"), length, field, limit)?;
    let mut contents = Vec::new();
    // One byte more reaches the end of the stream, where the checksum is verified.
    file.take(size.saturating_add(1))
        .read_to_end(&mut contents)
        .map_err(|error| damaged(&error))?;
    if contents.len() != length {
        return Err(damaged(&"it is not as long as the archive says"));
    }
    Ok(contents)
}

fn append_archive(model: &[u8], members: &[Member]) -> ZipResult<Vec<u8>> {
    // TensorFlow Lite's own metadata reader takes only members that are not compressed.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut file = Cursor::new(model.to_vec());
    file.set_position(model.len() as u64);
    let mut archive = ZipWriter::new(file);
    for (name, contents) in members {
        archive.start_file(name, options)?;
        archive.write_all(contents)?;
    }
    Ok(archive.finish()?.into_inner())
}
