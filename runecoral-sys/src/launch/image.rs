//! The executable or shared library that this code was loaded from.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicU8;

/// Writable, so that no linker merges it with anything.
static MARKER: AtomicU8 = AtomicU8::new(0);

/// A file that the loader has mapped.
#[derive(Clone, Copy)]
pub(super) struct Image {
    /// Where its first bytes are.
    pub base: *const u8,
    /// The name that it was loaded by.
    pub name: &'static CStr,
}

impl Image {
    /// `None` in an executable that is linked statically.
    pub fn own() -> Option<Image> {
        Image::containing(MARKER.as_ptr().cast())
    }

    /// `address` must be in this image, the executable or the C library, which outlast this code.
    pub fn containing(address: *const c_void) -> Option<Image> {
        let mut info = MaybeUninit::uninit();
        // SAFETY: the address is only compared. Success fills `info`, whose name is null or a C
        // string that lasts as long as its image.
        unsafe {
            if libc::dladdr(address, info.as_mut_ptr()) == 0 {
                return None;
            }
            let info = info.assume_init();
            (!info.dli_fname.is_null()).then(|| Image {
                base: info.dli_fbase.cast_const().cast(),
                name: CStr::from_ptr(info.dli_fname),
            })
        }
    }

    pub fn path(self) -> &'static Path {
        Path::new(OsStr::from_bytes(self.name.to_bytes()))
    }
}

/// Tells this copy of the crate from others in the same process, and is the same in each process
/// that loads the same file.
pub(super) fn copy_id() -> usize {
    Image::own().map_or(0, |image| MARKER.as_ptr().addr() - image.base.addr())
}
