//! Running this code in a new process on a system without Linux's `/proc`: only from an executable,
//! and only while its file is the one that was started.

use std::ffi::c_int;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs, io};

use super::image::Image;
use super::route::{Route, has_borrowed_ids};

/// The highest descriptor that a worker closes, where the limit is higher or unknown.
const DESCRIPTOR_LIMIT: c_int = 1 << 16;

/// The executable and the identity of its file, if it holds this code.
static EXECUTABLE: OnceLock<(PathBuf, FileId)> = OnceLock::new();

#[derive(PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

fn file_id(path: &Path) -> Option<FileId> {
    let file = fs::metadata(path).ok()?;
    Some(FileId {
        device: file.dev(),
        inode: file.ino(),
    })
}

pub(super) fn remember_own_file() {
    if let Ok(path) = env::current_exe()
        && let Some(id) = file_id(&path)
        && Image::own().is_none_or(|own| file_id(own.path()).as_ref() == Some(&id))
    {
        let _ = EXECUTABLE.set((path, id));
    }
}

/// The image that holds this code, unless that is the executable.
pub(super) fn own_library() -> Option<Image> {
    Image::own().filter(|_| EXECUTABLE.get().is_none())
}

/// Whether this process was started with privileges that its caller lacks.
pub(super) fn is_privileged() -> bool {
    has_borrowed_ids()
}

pub(super) fn routes() -> io::Result<Vec<Route>> {
    let (path, id) = EXECUTABLE
        .get()
        .ok_or_else(|| io::Error::other("only on Linux can a shared library start one"))?;
    if file_id(path).as_ref() != Some(id) {
        let reason = format!("{} was replaced or deleted", path.display());
        return Err(io::Error::other(reason));
    }
    Ok(vec![Route::new(Command::new(path))])
}

pub(super) fn open_descriptors() -> Vec<c_int> {
    (0..DESCRIPTOR_LIMIT).collect()
}

pub(super) fn name_this_process() {}
