//! Memory that two processes map. It has no name in any folder.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;

/// A mapping, reached only by copying, since the other process may change it at any time.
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

    /// Copies `bytes` to `offset`. Panics if they do not fit.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let target = self.address(offset, bytes.len());
        // SAFETY: the mapping has that many bytes at `target`, and no reference points into it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
    }

    /// Fills `bytes` from `offset`. Panics if there are too few.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) {
        let source = self.address(offset, bytes.len());
        // SAFETY: the mapping has that many bytes at `source`, and no reference points into it.
        unsafe { ptr::copy_nonoverlapping(source, bytes.as_mut_ptr(), bytes.len()) };
    }

    fn address(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset <= self.length && length <= self.length - offset);
        self.start.wrapping_add(offset)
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
