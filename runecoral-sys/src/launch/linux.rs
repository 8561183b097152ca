//! Ways to run this very code in a new process on Linux, whatever has become of its file.

use std::ffi::{CStr, OsStr, OsString, c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::{env, fs, io, slice};

use super::image::Image;
use super::route::Route;
use crate::descriptor::above_stdio;

const EXECUTABLE: &str = "/proc/self/exe";
/// A file reaches the worker's loader as its standard output, which is otherwise unused.
const PASSED_FILE: &str = "/proc/self/fd/1";
/// Holds an ELF file's header, its table of segments and its build id.
const HEADER_SIZE: usize = 1024;

/// The shared library that holds this code. It is open from the moment of loading, because a file
/// that was replaced or deleted cannot be opened again.
static LIBRARY_FILE: AtomicI32 = AtomicI32::new(-1);

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = close_library_file;

pub(super) fn remember_own_file() {
    let file = own_library().and_then(|library| File::open(library.path()).ok());
    if let Some(Ok(file)) = file.map(above_stdio) {
        LIBRARY_FILE.store(file.into_raw_fd(), SeqCst);
    }
}

extern "C" fn close_library_file() {
    if own_library().and_then(remembered_file).is_some() {
        // SAFETY: the descriptor was just seen to be the one that `remember_own_file` opened.
        unsafe { libc::close(LIBRARY_FILE.swap(-1, SeqCst)) };
    }
}

/// The image that holds this code, unless that is the executable.
pub(super) fn own_library() -> Option<Image> {
    let executable = Image::containing(auxiliary_value(libc::AT_PHDR))?;
    Image::own().filter(|own| own.base != executable.base)
}

/// Whether this process was started with privileges that its caller lacks.
pub(super) fn is_privileged() -> bool {
    !auxiliary_value(libc::AT_SECURE).is_null()
}

fn auxiliary_value(key: libc::c_ulong) -> *const c_void {
    // SAFETY: any key may be asked for.
    unsafe { libc::getauxval(key) as *const c_void }
}

/// In order of preference.
pub(super) fn routes() -> io::Result<Vec<Route>> {
    let mut routes = Vec::new();
    let Some(library) = own_library() else {
        if !executable_grants_privileges() {
            routes.push(executable_again()?);
        } else if let Some(loader) = loader() {
            // A program that the loader is told to run gets no privileges from its file.
            let mut route = Route::new(Command::new(loader));
            route.command.arg(PASSED_FILE);
            route.stdout = Some(above_stdio(File::open(EXECUTABLE)?)?);
            routes.push(route);
        }
        return Ok(routes);
    };
    if let Some(loader) = loader() {
        // The constructor never returns, so a library will do as the program, and none of the
        // application's code is in the worker. It must have no indirect functions, as libm has.
        let mut route = Route::new(Command::new(loader));
        route.command.arg("libdl.so.2");
        routes.push(preloading(library, route)?);
    }
    // A plug-in, such as a Python module, needs the symbols of its application. The loader ignores
    // a preload in a privileged program, and would go on to its `main`.
    if !executable_grants_privileges() {
        routes.push(preloading(library, executable_again()?)?);
    }
    Ok(routes)
}

fn executable_grants_privileges() -> bool {
    let set_id = libc::S_ISUID | libc::S_ISGID;
    let sets_id = fs::metadata(EXECUTABLE).is_ok_and(|file| file.mode() & set_id != 0);
    let capabilities = rustix::fs::getxattr(EXECUTABLE, "security.capability", &mut [0u8; 64]);
    sets_id || capabilities.is_ok() || is_privileged()
}

/// glibc's, which can be run as a program.
fn loader() -> Option<&'static Path> {
    let loader = Image::containing(auxiliary_value(libc::AT_BASE))?;
    cfg!(target_env = "gnu").then(|| loader.path())
}

/// By way of a descriptor: Valgrind and QEMU make the link mean their guest only when it is opened.
fn executable_again() -> io::Result<Route> {
    let executable = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(EXECUTABLE)
        .map_err(|error| io::Error::other(format!("{EXECUTABLE}: {error}")))?;
    let executable = above_stdio(executable)?;
    let path = format!("/proc/self/fd/{}", executable.as_raw_fd());
    let mut route = Route::new(Command::new(path));
    route.executable = Some(executable);
    Ok(route)
}

fn preloading(library: Image, mut route: Route) -> io::Result<Route> {
    let reopened = || File::open(library.path()).ok();
    let file = remembered_file(library)
        .or_else(|| reopened().filter(|file| is_file_of(library, file)))
        .ok_or_else(|| {
            let path = library.path().display();
            io::Error::other(format!("{path} is no longer the file that was loaded"))
        })?;
    route.stdout = Some(above_stdio(file)?);
    let preloads = appended("LD_PRELOAD", [PASSED_FILE.into()]);
    route.command.env("LD_PRELOAD", preloads);
    // What the library found through its own folder or the application's search path.
    let folders = appended("LD_LIBRARY_PATH", folders_of_loaded_libraries());
    route.command.env("LD_LIBRARY_PATH", folders);
    Ok(route)
}

/// A daemon may have closed all its descriptors, and reused the number.
fn remembered_file(library: Image) -> Option<File> {
    // SAFETY: copying a number that is not open fails, and a copy that is made is ours.
    let copy = unsafe {
        let copy = libc::fcntl(LIBRARY_FILE.load(SeqCst), libc::F_DUPFD_CLOEXEC, 3);
        (copy >= 0).then(|| OwnedFd::from_raw_fd(copy))?
    };
    Some(File::from(copy)).filter(|file| is_file_of(library, file))
}

fn is_file_of(library: Image, file: &File) -> bool {
    // SAFETY: an image starts with a whole readable page, which nothing writes to.
    let loaded = unsafe { slice::from_raw_parts(library.base, HEADER_SIZE) };
    let mut header = [0; HEADER_SIZE];
    file.read_exact_at(&mut header, 0).is_ok() && header == loaded
}

/// The list in `variable`, and then `paths`.
fn appended(variable: &str, paths: impl IntoIterator<Item = PathBuf>) -> OsString {
    let mut list = env::var_os(variable).unwrap_or_default();
    for path in paths {
        if !list.is_empty() {
            list.push(":");
        }
        list.push(path);
    }
    list
}

fn folders_of_loaded_libraries() -> Vec<PathBuf> {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        folders: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a description whose name is null or a C string, and the list
        // that it was given below.
        let (name, folders) = unsafe {
            let name = (*info).dlpi_name;
            if name.is_null() {
                return 0;
            }
            (CStr::from_ptr(name), &mut *folders.cast::<Vec<PathBuf>>())
        };
        let folder = Path::new(OsStr::from_bytes(name.to_bytes())).parent();
        if let Some(folder) = folder.filter(|folder| folder.is_absolute())
            && !folders.iter().any(|known| known == folder)
        {
            folders.push(folder.to_owned());
        }
        0
    }

    let mut folders = Vec::<PathBuf>::new();
    // SAFETY: `visit` takes its last argument for this list, and only during the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut folders).cast()) };
    folders
}

pub(super) fn open_descriptors() -> Vec<c_int> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten();
    entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect()
}

pub(super) fn name_this_process() {
    // SAFETY: the name is a C string, which the kernel copies.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"runecoral-work".as_ptr()) };
}
