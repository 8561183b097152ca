//! `TfLiteDelegate`: the Edge TPU's and XNNPACK's, which here are only settings.

use std::{
    ffi::{c_char, c_int, c_void},
    iter, ptr,
    sync::{Mutex, MutexGuard, PoisonError},
};

use runecoral::{
    device::{Bus, Selector},
    interpreter::EdgeTpuOptions,
};

use crate::boundary::{Reporter, Result, Status, array, required, string};

#[derive(Debug, Clone)]
pub enum Delegate {
    EdgeTpu(EdgeTpuOptions),
    Xnnpack { threads: usize },
}

/// The addresses of these are the handles, so that one from another library is never followed.
#[allow(clippy::vec_box)]
static DELEGATES: Mutex<Vec<Box<Delegate>>> = Mutex::new(Vec::new());

#[allow(clippy::vec_box)]
fn delegates() -> MutexGuard<'static, Vec<Box<Delegate>>> {
    DELEGATES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn create(make: impl FnOnce() -> Result<Delegate>) -> *const c_void {
    let handle = Reporter::default().attempt(|| {
        let delegate = Box::new(make()?);
        let handle = ptr::from_ref(&*delegate).cast();
        delegates().push(delegate);
        Ok(handle)
    });
    handle.unwrap_or(ptr::null())
}

fn delete(handle: *const c_void) {
    let mut delegates = delegates();
    delegates.retain(|own| !ptr::addr_eq(&**own, handle));
    delegates.shrink_to_fit();
}

pub fn find(handle: *const c_void) -> Result<Delegate> {
    required((!handle.is_null()).then_some(()), "the delegate")?;
    let delegates = delegates();
    let found = delegates.iter().find(|own| ptr::addr_eq(&***own, handle));
    let foreign = "the delegate is deleted, or from another library, whose delegates runecoral \
                   cannot run. If it is the Edge TPU's, load runecoral first, as with LD_PRELOAD";
    Ok(Delegate::clone(found.ok_or(foreign)?))
}

/// # Safety
/// Each name and value must be null or a C string.
unsafe fn edge_tpu(
    device: Selector,
    given: impl Iterator<Item = (*const c_char, *const c_char)>,
) -> Result<Delegate> {
    let mut options = EdgeTpuOptions::default();
    options.device = device;
    for (name, value) in given {
        // SAFETY: both are null or C strings.
        let (name, value) = unsafe { (string(name, "a name")?, string(value, "a value")?) };
        options.set(name.to_str()?, value.to_str()?)?;
    }
    Ok(Delegate::EdgeTpu(options))
}

#[repr(C)]
struct EdgeTpuOption {
    name: *const c_char,
    value: *const c_char,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn edgetpu_create_delegate(
    bus: c_int,
    path: *const c_char,
    options: *const EdgeTpuOption,
    count: usize,
) -> *const c_void {
    create(|| {
        let bus = match bus {
            0 => Bus::Pci,
            1 => Bus::Usb,
            _ => return Err(format!("{bus} is no type of Edge TPU").into()),
        };
        // SAFETY: `path` is null or a C string, and there are `count` options of such strings.
        unsafe {
            let device = match string(path, "the path") {
                Ok(path) if !path.is_empty() => path.to_str()?.parse()?,
                _ => Selector::AnyOn(bus),
            };
            let options = array(options, count, "the array of options")?.iter();
            edge_tpu(device, options.map(|option| (option.name, option.value)))
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn edgetpu_free_delegate(delegate: *const c_void) {
    delete(delegate);
}

/// Later releases have more fields. These come back in registers, so none of the caller's memory is
/// written, whichever size it expects.
#[repr(C)]
#[derive(Default)]
struct XnnpackOptions {
    threads: i32,
    flags: u32,
    weights_cache: usize,
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateOptionsDefault() -> XnnpackOptions {
    XnnpackOptions::default()
}

/// The number of threads is the first field in every release.
#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateCreate(threads: Option<&i32>) -> *const c_void {
    let threads = threads.and_then(|&count| count.try_into().ok());
    let threads = threads.unwrap_or(1);
    create(|| Ok(Delegate::Xnnpack { threads }))
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateDelete(delegate: *const c_void) {
    delete(delegate);
}

const MAX_EXTERNAL_OPTIONS: usize = 256;

#[repr(C)]
struct ExternalOptions {
    library: *const c_char,
    count: c_int,
    names: [*const c_char; MAX_EXTERNAL_OPTIONS],
    values: [*const c_char; MAX_EXTERNAL_OPTIONS],
    insert: Option<extern "C" fn(Option<&mut Self>, *const c_char, *const c_char) -> Status>,
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteExternalDelegateOptionsDefault(library: *const c_char) -> ExternalOptions {
    ExternalOptions {
        library,
        count: 0,
        names: [ptr::null(); MAX_EXTERNAL_OPTIONS],
        values: [ptr::null(); MAX_EXTERNAL_OPTIONS],
        insert: Some(TfLiteExternalDelegateOptionsInsert),
    }
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteExternalDelegateOptionsInsert(
    options: Option<&mut ExternalOptions>,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    Reporter::default().status(|| {
        let options = required(options, "the delegate's options")?;
        let next = usize::try_from(options.count)?;
        *options.names.get_mut(next).ok_or("too many options")? = name;
        options.values[next] = value;
        options.count += 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn TfLiteExternalDelegateCreate(
    options: Option<&ExternalOptions>,
) -> *const c_void {
    create(|| {
        let options = required(options, "the delegate's options")?;
        let given = iter::zip(options.names, options.values).take(options.count.try_into()?);
        // SAFETY: the library and the first `count` names and values are null or C strings.
        unsafe {
            let library = string(options.library, "the delegate's library")?;
            let path = library.to_string_lossy();
            let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
            if !name.contains("edgetpu") {
                return Err(format!("runecoral cannot run the delegate {library:?}").into());
            }
            edge_tpu(Selector::Any, given)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteExternalDelegateDelete(delegate: *const c_void) {
    delete(delegate);
}
