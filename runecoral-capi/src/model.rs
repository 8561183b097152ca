//! `TfLiteModel`

use std::{
    ffi::{CStr, c_char, c_void},
    path::Path,
    ptr,
};

use runecoral::Model;

use crate::boundary::{ReportFunction, Reporter, Result, array, delete, string};

#[cfg(unix)]
fn path_of(name: &CStr) -> Result<&Path> {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    Ok(OsStr::from_bytes(name.to_bytes()).as_ref())
}

#[cfg(not(unix))]
fn path_of(name: &CStr) -> Result<&Path> {
    Ok(name.to_str()?.as_ref())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreate(data: *const u8, size: usize) -> *mut Model {
    // SAFETY: `data` is null or has `size` bytes.
    unsafe { TfLiteModelCreateWithErrorReporter(data, size, None, ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreateWithErrorReporter(
    data: *const u8,
    size: usize,
    reporter: Option<ReportFunction>,
    user_data: *mut c_void,
) -> *mut Model {
    // SAFETY: the reporter takes `user_data`, and `data` is null or has `size` bytes.
    unsafe {
        Reporter::new(reporter, user_data)
            .create(|| Ok(Model::from_bytes(array(data, size, "the model's data")?)?))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreateFromFile(path: *const c_char) -> *mut Model {
    // SAFETY: `path` is null or a C string.
    unsafe { TfLiteModelCreateFromFileWithErrorReporter(path, None, ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelCreateFromFileWithErrorReporter(
    path: *const c_char,
    reporter: Option<ReportFunction>,
    user_data: *mut c_void,
) -> *mut Model {
    // SAFETY: the reporter takes `user_data`, and `path` is null or a C string.
    unsafe {
        Reporter::new(reporter, user_data).create(|| {
            let path = path_of(string(path, "the model's path")?)?;
            Ok(Model::from_file(path)?)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteModelDelete(model: *mut Model) {
    // SAFETY: it is null, or a model that the caller gives up.
    unsafe { delete(model) }
}
