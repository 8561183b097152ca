//! The functions of `runecoral_host.h` that the C runtime expects from us.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic::{UnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::ptr;

use crate::device_node;
use crate::error::Error;
use crate::library::Library;
use crate::raw::{self, RuneCoralError};

/// C's place for an error, which it need not have initialised.
type ErrorSlot = MaybeUninit<RuneCoralError>;

/// Runs `answer` without letting a panic reach C, and turns its failure into `error`.
fn answer_c<T>(
    error: &mut ErrorSlot,
    answer: impl FnOnce() -> Result<T, String> + UnwindSafe,
) -> Option<T> {
    let answer = catch_unwind(answer).unwrap_or_else(|_| Err("runecoral-sys panicked".to_owned()));
    answer
        .map_err(|message| error.write(message.as_str().into()))
        .ok()
}

/// Keeps a name that is not UTF-8, where replacing bytes would name another file.
#[cfg(unix)]
fn to_path(path: &CStr) -> PathBuf {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    OsStr::from_bytes(path.to_bytes()).into()
}

#[cfg(not(unix))]
fn to_path(path: &CStr) -> PathBuf {
    path.to_string_lossy().into_owned().into()
}

/// # Safety
///
/// `symbol` must be a C string, and `path` one or null, both unchanged until the call returns.
#[unsafe(no_mangle)]
unsafe extern "C" fn runecoral_host_symbol(
    library: raw::RuneCoralLibrary,
    path: *const c_char,
    symbol: *const c_char,
    error: &mut ErrorSlot,
) -> *mut c_void {
    // SAFETY: `symbol` is a C string, and is borrowed only for this call.
    let symbol = unsafe { CStr::from_ptr(symbol) };
    // SAFETY: a `path` that is not null is a C string, and is borrowed only for this call.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) });
    let address = answer_c(error, || {
        let library = match library {
            raw::RuneCoralLibrary__EdgeTpu => Library::EdgeTpu,
            raw::RuneCoralLibrary__TfLite => Library::TfLite,
            raw::RuneCoralLibrary__GpuDelegate => Library::GpuDelegate,
            _ => Library::Plugin(to_path(path.unwrap_or_default())),
        };
        library.symbol(symbol).map_err(|error| error.to_string())
    });
    address.unwrap_or(ptr::null_mut())
}

/// # Safety
///
/// `path` must be a C string, unchanged until the call returns.
#[unsafe(no_mangle)]
unsafe extern "C" fn runecoral_host_may_open(path: *const c_char, error: &mut ErrorSlot) -> bool {
    // SAFETY: `path` is a C string, and is copied at once.
    let path = to_path(unsafe { CStr::from_ptr(path) });
    let allowed = answer_c(error, || {
        let Some(node) = device_node::find(&device_node::system_root(), &path) else {
            return Ok(());
        };
        device_node::check_access(&node)
            .map_err(|error| format!("cannot open {}: {error}", node.display()))
    });
    allowed.is_some()
}

/// # Safety
///
/// `warning` must point to an error whose message is initialised up to a zero byte. The bytes after
/// that need not be, which is why this is no reference.
#[unsafe(no_mangle)]
unsafe extern "C" fn runecoral_host_warn(warning: *const RuneCoralError) {
    // SAFETY: the message is the error's first field, and a C string.
    let message = unsafe { CStr::from_ptr(warning.cast()) }.to_string_lossy();
    // A logger that panics has already said so.
    let _ = catch_unwind(|| log::warn!("{}", Error::new(&message)));
}
