//! Memory that two processes map. It has no name in any folder.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{ptr, slice};

/// The bytes that are copied at a time.
pub const WORD: usize = size_of::<usize>();

/// A mapping, reached only by atomic copies, since the other process may change it at any time.
#[derive(Debug)]
pub struct SharedMemory {
    start: *mut u8,
    length: usize,
}

// SAFETY: a mapping is tied to no thread.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    /// Maps `length` new bytes, and returns the descriptor with which another process can.
    pub fn create(length: usize) -> io::Result<(Self, OwnedFd)> {
        let file = anonymous_file(length as u64)?;
        Ok((Self::map(file.as_fd(), length)?, file.into()))
    }

    /// Maps the first `length` bytes of what [`create`](Self::create) made in another process.
    pub fn map(descriptor: BorrowedFd<'_>, length: usize) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if !rustix::fs::fcntl_get_seals(descriptor)?.contains(rustix::fs::SealFlags::SHRINK) {
            return Err(ErrorKind::InvalidInput.into());
        }
        let size = rustix::fs::fstat(descriptor)?.st_size;
        if usize::try_from(size).is_ok_and(|size| size < length) {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        // SAFETY: a new mapping, at an address that the kernel chooses, changes no other memory.
        let start = unsafe {
            libc::mmap(
                ptr::null_mut(),
                length,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED,
                descriptor.as_raw_fd(),
                0,
            )
        };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            start: start.cast(),
            length,
        })
    }

    /// Copies `bytes` to `offset`, and zeros the rest of their last word. Panics unless `offset` is
    /// a multiple of [`WORD`] and they fit.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let words = self.words(offset, bytes.len());
        let (whole, rest) = bytes.as_chunks();
        for (word, bytes) in words.iter().zip(whole) {
            word.store(usize::from_ne_bytes(*bytes), Relaxed);
        }
        if let Some(word) = words.get(whole.len()) {
            let mut last = [0; WORD];
            last[..rest.len()].copy_from_slice(rest);
            word.store(usize::from_ne_bytes(last), Relaxed);
        }
    }

    /// Fills `bytes` from `offset`. Panics unless that is a multiple of [`WORD`] and there are
    /// enough.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let words = self.words(offset, bytes.len());
        let (whole, rest) = bytes.as_chunks_mut();
        for (word, bytes) in words.iter().zip(&mut *whole) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        if let Some(word) = words.get(whole.len()) {
            rest.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[..rest.len()]);
        }
    }

    fn words(&self, offset: usize, length: usize) -> &[AtomicUsize] {
        assert!(offset.is_multiple_of(WORD));
        assert!(offset <= self.length && length <= self.length - offset);
        // SAFETY: the mapping is whole pages, so it has the aligned words that hold these bytes,
        // and its file cannot shrink. Every mapping of it is reached by such atomics alone.
        unsafe { slice::from_raw_parts(self.start.add(offset).cast(), length.div_ceil(WORD)) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no reference points into it.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}

/// Sealed, because touching a mapping of a file that has shrunk ends the process.
#[cfg(target_os = "linux")]
fn anonymous_file(length: u64) -> io::Result<File> {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = File::from(memfd_create(c"runecoral-tensors", flags)?);
    file.set_len(length)?;
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

/// Only a worker makes these, one at a time, so its pid is name enough.
#[cfg(not(target_os = "linux"))]
fn anonymous_file(length: u64) -> io::Result<File> {
    use std::{ffi::CString, os::fd::FromRawFd};

    let name = CString::new(format!("/runecoral-{}", std::process::id()))?;
    let flags = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
    // SAFETY: the name is a C string, and a descriptor that the call returns is new.
    let file = unsafe {
        let descriptor = libc::shm_open(name.as_ptr(), flags, 0o600);
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        libc::shm_unlink(name.as_ptr());
        File::from_raw_fd(descriptor)
    };
    file.set_len(length)?;
    Ok(file)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn bytes_of_any_length_cross() {
        let (mut writer, descriptor) = SharedMemory::create(WORD + 21).unwrap();
        let reader = SharedMemory::map(descriptor.as_fd(), WORD + 21).unwrap();
        for length in 0..=21 {
            let sent: Vec<u8> = (length..2 * length).collect();
            let mut received = vec![0xff; sent.len()];
            writer.write(WORD, &sent);
            reader.read(WORD, &mut received);
            assert_eq!(received, sent);
        }
    }

    #[test]
    fn a_file_that_could_shrink_is_refused() {
        let file = rustix::fs::memfd_create(c"test", rustix::fs::MemfdFlags::CLOEXEC).unwrap();
        rustix::fs::ftruncate(&file, 64).unwrap();
        let error = SharedMemory::map(file.as_fd(), 64).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}
