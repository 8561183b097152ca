//! Finds and opens the libraries that the C runtime calls.
//!
//! If a library's environment variable is set, only the file that it names is tried. Otherwise the
//! system's loader looks first, and then we look beside the executable and in the folders of
//! hand-installed libraries. An open library stays open, since libedgetpu cannot be unloaded; a
//! failure is not remembered.

mod diagnosis;

use std::ffi::{CStr, c_void};
use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;
use std::{env, fs};

pub use diagnosis::{Cause, LibraryError};

use crate::{fork, raw};

/// Where `make install` and Homebrew put libraries. Not every loader looks there.
const LOCAL_FOLDERS: [&str; 2] = ["/usr/local/lib", "/opt/homebrew/lib"];

/// Tells a worker process the executable of its application, which need not be its own.
pub(crate) const APPLICATION_VARIABLE: &str = "RUNECORAL_WORKER_APPLICATION";

/// Marks runecoral's C library, which stands in for these. Calling it from here would never end.
const OWN_SYMBOL: &CStr = c"runecoral_version";

static OPEN: Mutex<Vec<(Library, Opened)>> = Mutex::new(Vec::new());

#[derive(Clone)]
struct Opened {
    handle: &'static libloading::Library,
    path: PathBuf,
}

/// The state of the files that decide whether a library loads.
#[derive(Debug, PartialEq, Eq)]
pub struct Fingerprint(Vec<Option<(SystemTime, u64)>>);

/// A library that is opened at run time. Opening one runs its code, so it must be what it claims to
/// be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Library {
    /// Google's Edge TPU runtime.
    EdgeTpu,
    /// The TensorFlow Lite C library.
    TfLite,
    /// TensorFlow Lite's GPU delegate.
    GpuDelegate,
    /// An external delegate.
    Plugin(PathBuf),
}

impl Library {
    /// The environment variable that names this library's file.
    pub fn variable(&self) -> Option<&'static str> {
        match self {
            Self::EdgeTpu => Some("RUNECORAL_LIBEDGETPU"),
            Self::TfLite => Some("RUNECORAL_LIBTFLITE"),
            Self::GpuDelegate => Some("RUNECORAL_LIBTFLITE_GPU"),
            Self::Plugin(_) => None,
        }
    }

    /// Opens the library if it is not open yet, and returns the path of its file.
    pub fn load(&self) -> Result<PathBuf, LibraryError> {
        Ok(self.open()?.path)
    }

    /// Changes when the library or one that it needs is installed. It loads nothing.
    pub fn fingerprint(&self) -> Fingerprint {
        let candidates = self.candidates();
        let found = candidates.iter().filter_map(|file| diagnosis::locate(file));
        let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let paths = found
            .chain(env::split_paths(&search_path))
            .chain(["/etc/ld.so.cache".into(), "/usr/lib".into()])
            .chain(LOCAL_FOLDERS.map(PathBuf::from));
        let state = |path| {
            let file = fs::metadata(path).ok()?;
            Some((file.modified().ok()?, file.len()))
        };
        Fingerprint(paths.map(state).collect())
    }

    pub(crate) fn symbol(&self, name: &CStr) -> Result<*mut c_void, LibraryError> {
        let Opened { handle, path } = self.open()?;
        address_of(handle, name).map_err(|cause| LibraryError {
            library: self.clone(),
            path,
            cause,
        })
    }

    fn open(&self) -> Result<Opened, LibraryError> {
        fork::without_fork(|| {
            let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some((_, opened)) = open.iter().find(|(library, _)| library == self) {
                return Ok(opened.clone());
            }
            let opened = self.search()?;
            open.push((self.clone(), opened.clone()));
            Ok(opened)
        })
    }

    /// Opens the first candidate that works. Failing that, a file that is there but broken is the
    /// one to report.
    fn search(&self) -> Result<Opened, LibraryError> {
        let mut failures = Vec::new();
        for candidate in self.candidates() {
            match self.open_file(&candidate) {
                Ok(opened) => return Ok(opened),
                Err(failure) => failures.push(failure),
            }
        }
        let most_telling = failures
            .iter()
            .position(|failure| failure.cause != Cause::NotFound)
            .unwrap_or(0);
        Err(failures.swap_remove(most_telling))
    }

    /// Never empty.
    fn candidates(&self) -> Vec<PathBuf> {
        if let Some(file) = self.chosen_file() {
            // The loader would search for a bare name instead of taking the file of that name.
            return vec![if file.is_file() {
                std::path::absolute(&file).unwrap_or(file)
            } else {
                file
            }];
        }
        let name = self.file_name();
        let application = env::var_os(APPLICATION_VARIABLE).map(PathBuf::from);
        let executable = application.unwrap_or_else(|| env::current_exe().unwrap_or_default());
        let folders = executable
            .parent()
            .into_iter()
            .chain(LOCAL_FOLDERS.map(Path::new));
        std::iter::once(name.clone())
            .chain(folders.map(|folder| folder.join(&name)))
            .collect()
    }

    /// The file that this library's environment variable names.
    fn chosen_file(&self) -> Option<PathBuf> {
        match self {
            Self::Plugin(path) => Some(path.clone()),
            _ => env::var_os(self.variable()?)
                .filter(|file| !file.is_empty())
                .map(PathBuf::from),
        }
    }

    fn file_name(&self) -> PathBuf {
        match self {
            Self::EdgeTpu if cfg!(target_vendor = "apple") => "libedgetpu.1.dylib".into(),
            Self::EdgeTpu if cfg!(windows) => "edgetpu.dll".into(),
            Self::EdgeTpu => "libedgetpu.so.1".into(),
            Self::TfLite => libloading::library_filename("tensorflowlite_c").into(),
            Self::GpuDelegate => libloading::library_filename("tensorflowlite_gpu_delegate").into(),
            Self::Plugin(path) => path.clone(),
        }
    }

    /// A symbol that tells this library from any other file.
    fn required_symbol(&self) -> &'static CStr {
        match self {
            Self::EdgeTpu => c"edgetpu_create_delegate",
            Self::TfLite => c"TfLiteInterpreterCreate",
            Self::GpuDelegate => c"TfLiteGpuDelegateV2Create",
            Self::Plugin(_) => c"tflite_plugin_create_delegate",
        }
    }

    fn open_file(&self, file: &Path) -> Result<Opened, LibraryError> {
        let handle =
            open_eagerly(file).map_err(|error| LibraryError::diagnose(self, file, &error))?;
        let address = match address_of(&handle, OWN_SYMBOL) {
            Ok(_) => Err(Cause::Refused(
                "it is runecoral's own library under that name".into(),
            )),
            Err(_) => address_of(&handle, self.required_symbol()),
        };
        let address = address.map_err(|cause| LibraryError {
            library: self.clone(),
            path: file.into(),
            cause,
        })?;
        Ok(Opened {
            handle: Box::leak(Box::new(handle)),
            path: image_path(address).unwrap_or_else(|| file.into()),
        })
    }
}

impl Display for Library {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EdgeTpu => "libedgetpu",
            Self::TfLite => "the TensorFlow Lite C library",
            Self::GpuDelegate => "the GPU delegate",
            Self::Plugin(_) => "the delegate plug-in",
        })
    }
}

/// Binds every symbol now: one that turned out to be missing later would end the process.
#[cfg(unix)]
fn open_eagerly(file: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

    // SAFETY: opening runs the file's initialisers, and closing its finalisers. The system or the
    // user offers it as this library, so they are trusted; see the crate's documentation.
    unsafe { Library::open(Some(file), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

#[cfg(not(unix))]
fn open_eagerly(file: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: opening runs the file's initialisers, and closing its finalisers. The system or the
    // user offers it as this library, so they are trusted; see the crate's documentation.
    unsafe { libloading::Library::new(file) }
}

fn address_of(handle: &libloading::Library, name: &CStr) -> Result<*mut c_void, Cause> {
    // SAFETY: the symbol is taken only as an address, which any symbol has, and not followed.
    let address = unsafe { handle.get::<*mut c_void>(name) }.map(|symbol| *symbol);
    address
        .ok()
        .filter(|address| !address.is_null())
        .ok_or_else(|| Cause::MissingSymbol(name.to_string_lossy().into()))
}

fn image_path(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: the address is only compared. The answer is null or a C string that lives as long as
    // its open library.
    unsafe {
        let path = raw::runecoral_image_path(address);
        (!path.is_null()).then(|| CStr::from_ptr(path).to_string_lossy().into_owned().into())
    }
}
