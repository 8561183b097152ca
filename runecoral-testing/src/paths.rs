//! Where tests find their files.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

/// A file of the repository.
pub fn repository(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    root.join(path)
}

/// One of the outside models or photos, which are other people's files and lie beside the clone.
pub fn shared(path: &str) -> PathBuf {
    repository("../shared").join(path)
}

/// A folder for what later runs can reuse. It is beside the running program, so that it goes with
/// the build and can be made on a board too.
pub fn cache() -> io::Result<PathBuf> {
    let folder = env::current_exe()?.with_file_name("test-cache");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}
