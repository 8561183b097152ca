//! Making descriptors that the application cannot trip over.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// Moves `descriptor` off 0, 1 and 2, which are free in a process that closed its standard streams,
/// and which the application would still read and print to.
pub(crate) fn above_stdio(descriptor: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let descriptor = descriptor.into();
    if descriptor.as_raw_fd() > libc::STDERR_FILENO {
        return Ok(descriptor);
    }
    Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, 3)?)
}
