//! Works out why a library did not open. The loader's own message is not enough: for a file of
//! another architecture, glibc says that there is no such file.

use std::env;
use std::error::Error as _;
use std::fmt::{self, Display, Formatter};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Library;

/// A library that could not be used.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LibraryError {
    /// What was wanted.
    pub library: Library,
    /// The file that was tried, or the name that was searched for.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// What is wrong with a library.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    /// There is no such file.
    NotFound,
    /// It was built for this other kind of processor.
    WrongArchitecture(&'static str),
    /// It needs this other library, which is not installed.
    MissingDependency(String),
    /// It opens, but lacks this function.
    MissingSymbol(String),
    /// The loader refused it with this message.
    Refused(String),
}

impl LibraryError {
    pub(super) fn diagnose(library: &Library, tried: &Path, error: &libloading::Error) -> Self {
        let message = error
            .source()
            .map_or_else(|| error.to_string(), ToString::to_string);
        let file = locate(tried);
        let foreign = file
            .as_deref()
            .and_then(architecture_of)
            .filter(|&found| found != env::consts::ARCH);
        let dependency = missing_file(&message)
            .filter(|missing| Path::new(missing).file_name() != tried.file_name());
        let cause = if let Some(name) = dependency {
            Cause::MissingDependency(name.to_owned())
        } else if let Some(architecture) = foreign {
            Cause::WrongArchitecture(architecture)
        } else if file.is_none() {
            Cause::NotFound
        } else {
            Cause::Refused(message)
        };
        Self {
            library: library.clone(),
            path: file.unwrap_or_else(|| tried.into()),
            cause,
        }
    }
}

impl Display for LibraryError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let library = &self.library;
        let path = self.path.display();
        match &self.cause {
            Cause::NotFound => match library.chosen_file().and(library.variable()) {
                Some(variable) => write!(f, "{library} is not at {path}, where {variable} puts it"),
                None => write!(f, "{library} is not installed: there is no {path}"),
            },
            Cause::WrongArchitecture(found) => write!(
                f,
                "{library} at {path} is built for {found}, and this program for {}",
                env::consts::ARCH
            ),
            Cause::MissingDependency(name) => write!(
                f,
                "{library} at {path} needs {name}, which is not installed"
            ),
            Cause::MissingSymbol(name) => write!(
                f,
                "{path} is not {library}, or is too old: it has no {name}"
            ),
            Cause::Refused(message) => write!(f, "{library} at {path} does not load: {message}"),
        }
    }
}

impl std::error::Error for LibraryError {}

/// The file that the loader says it could not find, in the words of glibc, musl or macOS. A loader
/// has no status to say it with; a message in other words is reported as it stands.
fn missing_file(message: &str) -> Option<&str> {
    let after = |prefix| message.split_once(prefix)?.1.split([':', '\n']).next();
    let glibc = message
        .split_once(": cannot open shared object file")
        .map(|(name, _)| name);
    let musl = after("Error loading shared library ").filter(|_| message.contains("(needed by "));
    glibc.or(musl).or_else(|| after("Library not loaded: "))
}

/// The file that `tried` stands for. A bare name is looked up where loaders look, other
/// architectures' folders included.
pub(super) fn locate(tried: &Path) -> Option<PathBuf> {
    if tried.components().count() > 1 {
        return tried.exists().then(|| tried.into());
    }
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let multiarch = fs::read_dir("/usr/lib")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut multiarch: Vec<_> = multiarch
        .filter(|folder| folder.to_string_lossy().contains("-linux-"))
        .collect();
    multiarch.sort_by_key(|folder| !folder.to_string_lossy().contains(env::consts::ARCH));
    let folders = env::split_paths(&search_path)
        .chain(multiarch)
        .chain(["/usr/lib64".into(), "/usr/lib".into()]);
    folders
        .map(|folder| folder.join(tried))
        .find(|file| file.is_file())
}

/// The processor that a little-endian ELF file is for, named as in [`env::consts::ARCH`].
fn architecture_of(file: &Path) -> Option<&'static str> {
    let mut header = [0; 20];
    File::open(file).ok()?.read_exact(&mut header).ok()?;
    let [0x7f, b'E', b'L', b'F', _, 1, .., low, high] = header else {
        return None;
    };
    match u16::from_le_bytes([low, high]) {
        3 => Some("x86"),
        40 => Some("arm"),
        62 => Some("x86_64"),
        183 => Some("aarch64"),
        243 => Some("riscv64"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::missing_file;

    #[test]
    fn finds_the_missing_file_in_each_loaders_message() {
        let messages = [
            "libusb-1.0.so.0: cannot open shared object file: No such file or directory",
            "Error loading shared library libusb-1.0.so.0: No such file or directory (needed by \
             /lib/libedgetpu.so.1)",
            "dlopen(libedgetpu.1.dylib, 0x0006): Library not loaded: libusb-1.0.so.0\n  \
             Referenced from: elsewhere",
        ];
        assert_eq!(messages.map(missing_file), [Some("libusb-1.0.so.0"); 3]);
        assert_eq!(
            missing_file("/lib/libedgetpu.so.1: invalid ELF header"),
            None
        );
    }
}
