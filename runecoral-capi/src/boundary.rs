//! What every exported function does with its arguments, its errors and a panic.

use std::{
    error::Error,
    ffi::{CStr, CString, c_char, c_int, c_void},
    io::Write,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, slice,
    sync::Once,
};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// `TfLiteStatus`.
pub type Status = c_int;

/// Its last argument is a `va_list`, so only C calls it.
pub type ReportFunction = unsafe extern "C" fn();

unsafe extern "C" {
    fn runecoral_call_reporter(
        reporter: ReportFunction,
        user_data: *mut c_void,
        format: *const c_char,
        ...
    );
}

/// Where errors go. By default that is standard error.
#[derive(Debug, Clone, Copy, Default)]
pub struct Reporter(Option<(ReportFunction, *mut c_void)>);

impl Reporter {
    /// # Safety
    /// `function` must accept `user_data`, a format and a `va_list`, while this or a copy is used.
    pub unsafe fn new(function: Option<ReportFunction>, user_data: *mut c_void) -> Reporter {
        Reporter(function.map(|function| (function, user_data)))
    }

    fn report(self, message: &str) {
        let Some((function, user_data)) = self.0 else {
            return log::error!("{message}");
        };
        // The message is the format itself, since Go's binding cannot read the arguments.
        let format = c_string(&message.replace('%', "%%"));
        // SAFETY: `new` has the caller's word for the function, and the format needs no arguments.
        unsafe { runecoral_call_reporter(function, user_data, format.as_ptr()) };
    }

    /// Runs `work`, and reports its error or its panic.
    pub fn attempt<T>(self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        start_logging();
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let outcome = outcome.unwrap_or_else(|_| Err("runecoral failed from a bug".into()));
        outcome
            .inspect_err(|error| self.report(&error.to_string()))
            .ok()
    }

    pub fn status(self, work: impl FnOnce() -> Result<()>) -> Status {
        self.attempt(work).is_none().into()
    }

    /// A new handle, or null.
    pub fn create<T>(self, work: impl FnOnce() -> Result<T>) -> *mut T {
        let created = self.attempt(work).map(Box::new);
        created.map_or(ptr::null_mut(), Box::into_raw)
    }
}

fn start_logging() {
    static START: Once = Once::new();
    START.call_once(|| {
        let settings = env_logger::Env::default().default_filter_or("warn");
        let _ = env_logger::Builder::from_env(settings)
            .format(|out, record| writeln!(out, "runecoral: {}", record.args()))
            .try_init();
    });
}

/// # Safety
/// `handle` must be null, or from [`Reporter::create`] and not used again.
pub unsafe fn delete<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: it is a box that the caller gives up.
        let owned = unsafe { Box::from_raw(handle) };
        Reporter::default().attempt(|| {
            drop(owned);
            Ok(())
        });
    }
}

pub fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| format!("{name} is null").into())
}

/// # Safety
/// `text` must be null, or end in a zero byte and last for `'a`.
pub unsafe fn string<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: it is not null, so it is such a string.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    required(text, name)
}

/// An empty array may be null.
///
/// # Safety
/// `start` must be null, or be readable for `length` elements that do not change during `'a`.
pub unsafe fn array<'a, T>(start: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length == 0 {
        return Ok(&[]);
    }
    // SAFETY: it is not null, so it has `length` elements.
    let elements = (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, length) });
    required(elements, name)
}

/// C would not see past a zero byte.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}
