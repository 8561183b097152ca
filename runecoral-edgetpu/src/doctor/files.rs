//! Reading sysfs and `/proc`, where anything may be absent or unreadable.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// The entries of a folder, in order. One that cannot be read has none.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let listing = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(super) fn attribute(folder: &Path, name: &str) -> Option<String> {
    let text = fs::read_to_string(folder.join(name)).ok()?;
    Some(text.trim().to_owned())
}

/// The name of the driver that has the device or interface in `folder`.
pub(super) fn driver_of(folder: &Path) -> Option<String> {
    let driver = folder.join("driver").read_link().ok()?;
    Some(name_of(&driver))
}

pub(super) fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
