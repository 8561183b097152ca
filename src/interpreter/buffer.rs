//! Memory for a tensor that foreign code may point at.

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use runecoral_model::memory::{AlignedBytes, Budget};

use crate::error::InferError;

/// The bytes of a tensor, aligned for any element type. Clones share them, and they neither move
/// nor change length while a clone lives.
///
/// A tensor gets a new buffer only when its length changes: by a resize, with new strings, or as an
/// output whose shape depends on data.
#[derive(Clone)]
pub struct Buffer(Arc<Mutex<AlignedBytes>>);

impl Buffer {
    /// The caller has the same bytes in a context or a file, so they are within the limits.
    pub(super) fn zeroed(length: usize) -> Result<Buffer, InferError> {
        let bytes = AlignedBytes::zeroed(length, &Budget::new(length))?;
        Ok(Buffer(Arc::new(Mutex::new(bytes))))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Result<Buffer, InferError> {
        let buffer = Buffer::zeroed(bytes.len())?;
        buffer.lock().copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Takes `bytes` if they have its length, and says whether it did.
    pub(super) fn overwrite(&self, bytes: &[u8]) -> bool {
        let mut own = self.lock();
        let fits = own.len() == bytes.len();
        if fits {
            own.copy_from_slice(bytes);
        }
        fits
    }

    /// Calls `read` with the bytes. It must not use this buffer or its interpreter.
    pub fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        read(&self.lock())
    }

    /// Calls `write` with the bytes. It must not use this buffer or its interpreter.
    pub fn write<T>(&self, write: impl FnOnce(&mut [u8]) -> T) -> T {
        write(&mut self.lock())
    }

    /// The address and length of the bytes, which foreign code may read and write between calls on
    /// the interpreter, for as long as this buffer lives.
    pub fn as_raw(&self) -> *mut [u8] {
        self.write(|bytes| &raw mut *bytes)
    }

    fn lock(&self) -> MutexGuard<'_, AlignedBytes> {
        // Any bytes are valid, so a panic cannot have left them broken.
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").finish_non_exhaustive()
    }
}
