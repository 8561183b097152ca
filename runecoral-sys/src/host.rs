//! The functions of `runecoral_host.h` that the C runtime expects from us.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic::{UnwindSafe, catch_unwind};
use std::path::Path;
use std::ptr;

use crate::library::Library;
use crate::raw::{self, RuneCoralError};
use crate::{Error, device_node};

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

/// # Safety
///
/// `symbol` must be a C string, and `path` one or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn runecoral_host_symbol(
    library: raw::RuneCoralLibrary,
    path: *const c_char,
    symbol: *const c_char,
    error: &mut ErrorSlot,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    let (symbol, path) = unsafe {
        (
            CStr::from_ptr(symbol),
            (!path.is_null()).then(|| CStr::from_ptr(path)),
        )
    };
    let address = answer_c(error, || {
        let library = match library {
            raw::RuneCoralLibrary__EdgeTpu => Library::EdgeTpu,
            raw::RuneCoralLibrary__TfLite => Library::TfLite,
            raw::RuneCoralLibrary__GpuDelegate => Library::GpuDelegate,
            _ => Library::Plugin(
                path.unwrap_or_default()
                    .to_string_lossy()
                    .into_owned()
                    .into(),
            ),
        };
        library.symbol(symbol).map_err(|error| error.to_string())
    });
    address.unwrap_or(ptr::null_mut())
}

/// # Safety
///
/// `path` must be a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn runecoral_host_may_open(path: *const c_char, error: &mut ErrorSlot) -> bool {
    // SAFETY: the caller's promise.
    let path = unsafe { CStr::from_ptr(path) }.to_string_lossy();
    let allowed = answer_c(error, || {
        let Some(node) = device_node::find(&device_node::system_root(), Path::new(&*path)) else {
            return Ok(());
        };
        device_node::check_access(&node)
            .map_err(|error| format!("cannot open {}: {error}", node.display()))
    });
    allowed.is_some()
}

/// # Safety
///
/// `warning` must have been set, which makes its message a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn runecoral_host_warn(warning: *const RuneCoralError) {
    // SAFETY: the caller's promise.
    let message = unsafe { CStr::from_ptr(warning.cast()) }.to_string_lossy();
    // A logger that panics has already said so.
    let _ = catch_unwind(|| log::warn!("{}", Error::new(&message)));
}
