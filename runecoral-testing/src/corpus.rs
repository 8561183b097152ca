//! Finds the case folders.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use flate2::read::GzDecoder;

use crate::paths;

/// The operator cases: the folder that `RUNECORAL_CORPUS` names, or else the committed archive,
/// unpacked once.
pub fn operator_cases() -> io::Result<PathBuf> {
    if let Some(folder) = env::var_os("RUNECORAL_CORPUS") {
        return Ok(folder.into());
    }
    let archive = fs::read(paths::repository("tests/conformance/ops.tar.gz"))?;
    // A gzip file ends with the checksum and length of its contents.
    let trailer = u64::from_le_bytes(*archive.last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?);
    let cache = paths::cache()?;
    let unpacked = cache.join(format!("ops-{trailer:016x}"));
    if !unpacked.exists() {
        let staging = tempfile::tempdir_in(cache)?;
        tar::Archive::new(GzDecoder::new(&*archive)).unpack(&staging)?;
        // Another process may have been quicker.
        fs::rename(staging.path().join("ops"), &unpacked)
            .or_else(|error| unpacked.exists().then_some(()).ok_or(error))?;
    }
    Ok(unpacked)
}

/// The whole networks, which are other people's files and stay outside the repository.
pub fn model_cases() -> PathBuf {
    paths::shared("conformance/models")
}

/// Every case at or below `folder`, with its path from there appended to `name`.
pub fn find(name: &str, folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    if folder.join("case.json").exists() {
        return Ok(vec![(name.to_owned(), folder.to_owned())]);
    }
    let mut cases = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.path().is_dir() {
            cases.extend(find(
                &format!("{name}/{}", entry.file_name().display()),
                &entry.path(),
            )?);
        }
    }
    cases.sort();
    Ok(cases)
}
