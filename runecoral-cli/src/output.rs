//! Every file that the command writes, whole or not at all.
//!
//! The bytes go to a temporary file in the same folder, which takes the name once all of them are
//! on the disk. A name that the user gave is [claimed](Outputs::claim), and replaces what is there.
//! A name that the command made up is for [`create_new`], which replaces nothing.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use tempfile::TempPath;

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

/// Keeps the files that one command writes apart from those that it reads, and from each other.
#[derive(Default)]
pub struct Outputs {
    inputs: HashMap<system::FileId, String>,
    /// The name under which each resolved path was claimed.
    claimed: HashMap<PathBuf, PathBuf>,
}

/// Where one output goes.
pub struct Destination {
    name: PathBuf,
    target: Target,
}

enum Target {
    Stdout,
    /// A pipe, a device or an inherited descriptor, which cannot be replaced.
    Stream,
    /// A regular file, present or not, with every symbolic link resolved.
    File(PathBuf),
}

/// An output that is ready to be put in its place.
enum Staged<'a> {
    Stdout(Vec<u8>),
    Stream(Vec<u8>),
    File(TempPath, &'a Path),
}

impl Outputs {
    /// No output may be one of `inputs`, under any name. Errors call each by its `role`.
    pub fn sparing(
        mut self,
        role: &str,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Outputs {
        for input in inputs {
            let path = input.as_ref();
            if let Some(id) = system::file_id(path) {
                self.inputs.insert(id, format!("{role} {}", path.display()));
            }
        }
        self
    }

    /// Checks that `name` may be written, and changes nothing.
    pub fn claim(&mut self, name: &Path) -> Result<Destination> {
        let shown = name.display();
        let input = system::file_id(name).and_then(|id| self.inputs.get(&id));
        if let Some(input) = input.filter(|_| name.is_file()) {
            bail!("{shown} would overwrite the {input}");
        }
        let target = Target::of(name).map_err(|error| cannot_write(name, error))?;
        if let Target::File(path) = &target
            && let Some(earlier) = self.claimed.insert(path.clone(), name.to_owned())
        {
            bail!("{shown} and {} are one file", earlier.display());
        }
        Ok(Destination {
            name: name.to_owned(),
            target,
        })
    }
}

impl Target {
    fn of(name: &Path) -> io::Result<Target> {
        if system::is_stdout(name) {
            return Ok(Target::Stdout);
        }
        if is_stream(name) {
            return Ok(Target::Stream);
        }
        // A rename asks only the folder, so ask the file too whether it may be written.
        match File::options().write(true).open(name) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        // `canonicalize` cannot follow a link to a file that is yet to be made.
        let mut path = name.to_owned();
        for _ in 0..MAX_SYMLINKS {
            let folder = folder_of(&path).canonicalize()?;
            if folder.starts_with("/proc") || folder.starts_with("/dev/fd") {
                return Ok(Target::Stream);
            }
            match path.read_link() {
                Ok(link) => path = folder.join(link),
                Err(_) => return Ok(Target::File(folder.join(file_name(&path)?))),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

impl Destination {
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Tries the folder too, for a command that works long before it writes.
    pub fn probe(&self) -> Result<()> {
        let tried = match self.target {
            // Opening a pipe would wait for its reader, and closing it would end its input.
            Target::Stream => fs::metadata(&self.name).map(drop),
            _ => self.stage(Vec::new()).map(drop),
        };
        tried.map_err(|error| cannot_write(&self.name, error))
    }

    pub fn write(&self, bytes: Vec<u8>) -> Result<()> {
        write_together([Ok((self, bytes))])
    }

    fn stage(&self, bytes: Vec<u8>) -> io::Result<Staged<'_>> {
        Ok(match &self.target {
            Target::Stdout => Staged::Stdout(bytes),
            Target::Stream => Staged::Stream(bytes),
            Target::File(path) => {
                let replaced = fs::metadata(path).ok();
                Staged::File(write_beside(path, &bytes, replaced.as_ref())?, path)
            }
        })
    }

    fn commit(&self, staged: Staged) -> io::Result<()> {
        match staged {
            Staged::Stdout(bytes) => {
                io::stdout().write_all(&bytes)?;
                io::stdout().flush()
            }
            Staged::Stream(bytes) => {
                let mut stream = File::options().append(true).open(&self.name)?;
                stream.write_all(&bytes)
            }
            Staged::File(temporary, path) => Ok(temporary.persist(path)?),
        }
    }
}

/// Replaces no file until all are on the disk, so that a failure leaves no mix of old and new.
pub fn write_together<'a>(
    outputs: impl IntoIterator<Item = Result<(&'a Destination, Vec<u8>)>>,
) -> Result<()> {
    let mut ready = Vec::new();
    for output in outputs {
        let (destination, bytes) = output?;
        match destination.stage(bytes) {
            Ok(staged) => ready.push((destination, staged)),
            Err(error) => return Err(cannot_write(&destination.name, error)),
        }
    }
    // Streams go first, as they can still fail.
    ready.sort_by_key(|(_, staged)| matches!(staged, Staged::File(..)));
    for (destination, staged) in ready {
        let committed = destination.commit(staged);
        committed.map_err(|error| cannot_write(&destination.name, error))?;
    }
    Ok(())
}

/// Writes `NAME.EXT`, or if that exists the first of `NAME-2.EXT`, `NAME-3.EXT`… that does not.
pub fn create_new(wanted: &Path, bytes: &[u8]) -> Result<PathBuf> {
    let staged = write_beside(wanted, bytes, None);
    let mut temporary = staged.map_err(|error| cannot_write(wanted, error))?;
    let mut name = wanted.to_owned();
    let mut number = 1u64;
    while let Err(failure) = temporary.persist_noclobber(&name) {
        if failure.error.kind() != ErrorKind::AlreadyExists {
            return Err(cannot_write(&name, failure.error));
        }
        temporary = failure.path;
        number += 1;
        let mut stem = wanted.file_stem().unwrap_or_default().to_owned();
        stem.push(format!("-{number}"));
        name.set_file_name(stem);
        name.add_extension(wanted.extension().unwrap_or_default());
    }
    Ok(name)
}

/// Where the command prints its results: `stdout`, unless one of `files` goes there.
pub fn results_beside<'a, 'b>(
    files: impl IntoIterator<Item = &'b Destination>,
    stdout: &'a mut dyn Write,
) -> Box<dyn Write + 'a> {
    let takes_stdout = |file: &Destination| matches!(file.target, Target::Stdout);
    if files.into_iter().any(takes_stdout) {
        Box::new(io::stderr())
    } else {
        Box::new(stdout)
    }
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .map_err(|error| anyhow!("cannot create the folder {}: {error}", folder.display()))
}

/// Whether `name` is a pipe, a device or stdout, and so not a file to be replaced.
pub fn is_stream(name: &Path) -> bool {
    let is_special = |metadata: Metadata| !metadata.is_file() && !metadata.is_dir();
    system::is_stdout(name) || fs::metadata(name).is_ok_and(is_special)
}

/// Drops the error's type: a closed pipe is harmless for printed results, but not for a file.
fn cannot_write(name: &Path, error: io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {error}", name.display())
}

fn folder_of(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}

/// Unlike `Path::file_name`, this does not take `folder/` for the file `folder`.
fn file_name(path: &Path) -> io::Result<&std::ffi::OsStr> {
    let written = path.as_os_str().as_encoded_bytes();
    path.file_name()
        .filter(|name| written.ends_with(name.as_encoded_bytes()))
        .ok_or_else(|| ErrorKind::IsADirectory.into())
}

fn write_beside(path: &Path, bytes: &[u8], replaced: Option<&Metadata>) -> io::Result<TempPath> {
    let temporary = tempfile::Builder::new()
        .prefix(".runecoral-")
        .make_in(folder_of(path), |path| system::create(path, replaced))?;
    let (mut file, temporary) = temporary.into_parts();
    file.write_all(bytes)?;
    // Some file systems tell of a full disk only now.
    file.sync_all()?;
    Ok(temporary)
}

#[cfg(unix)]
mod system {
    use std::{
        fs::{self, File, Metadata},
        io,
        os::{
            fd::AsFd,
            unix::fs::{MetadataExt, OpenOptionsExt, fchown},
        },
        path::Path,
    };

    /// The device and the inode, which hard links share.
    pub type FileId = (u64, u64);

    fn id_of(metadata: Metadata) -> FileId {
        (metadata.dev(), metadata.ino())
    }

    pub fn file_id(path: &Path) -> Option<FileId> {
        fs::metadata(path).ok().map(id_of)
    }

    pub fn is_stdout(path: &Path) -> bool {
        let stdout = io::stdout().as_fd().try_clone_to_owned();
        let metadata = stdout.and_then(|descriptor| File::from(descriptor).metadata());
        metadata.is_ok_and(|metadata| file_id(path) == Some(id_of(metadata)))
    }

    /// A new file with the owner and mode of the one that it will replace.
    pub fn create(path: &Path, replaced: Option<&Metadata>) -> io::Result<File> {
        let Some(replaced) = replaced else {
            return File::create_new(path);
        };
        let mut options = File::options();
        let file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        // Only root may give a file away, and FAT has no modes. The file then stays private.
        let _ = fchown(&file, Some(replaced.uid()), None);
        let _ = fchown(&file, None, Some(replaced.gid()));
        let _ = file.set_permissions(replaced.permissions());
        Ok(file)
    }
}

#[cfg(not(unix))]
mod system {
    use std::{
        fs::{File, Metadata},
        io,
        path::{Path, PathBuf},
    };

    /// Hard links differ in this. That loses nothing, as a rename leaves a file's other names.
    pub type FileId = PathBuf;

    pub fn file_id(path: &Path) -> Option<FileId> {
        path.canonicalize().ok()
    }

    pub fn is_stdout(_: &Path) -> bool {
        false
    }

    pub fn create(path: &Path, _: Option<&Metadata>) -> io::Result<File> {
        File::create_new(path)
    }
}
