//! A Unix stream socket that can carry a descriptor, and never raises `SIGPIPE`.

use std::ffi::{c_int, c_short};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, mem};

use crate::descriptor::above_stdio;

#[cfg(target_os = "linux")]
const RECEIVE_FLAGS: c_int = libc::MSG_CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const RECEIVE_FLAGS: c_int = 0;

/// Aligned room for a control message with one descriptor, on any system.
type ControlBuffer = [u64; 4];

const DESCRIPTOR_SIZE: u32 = size_of::<c_int>() as u32;

/// What to wait for.
#[derive(Debug, Clone, Copy)]
#[repr(i16)]
pub enum Readiness {
    /// Bytes to receive, or the end of them.
    Readable = libc::POLLIN,
    /// Room to send.
    Writable = libc::POLLOUT,
}

/// Two connected sockets.
pub(crate) fn pair() -> io::Result<(UnixStream, UnixStream)> {
    let (first, second) = UnixStream::pair()?;
    Ok((above_stdio(first)?.into(), above_stdio(second)?.into()))
}

fn header_of(bytes: &mut libc::iovec) -> libc::msghdr {
    // SAFETY: the structure has only integers and pointers, for which zeros mean "none".
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_iov = bytes;
    header.msg_iovlen = 1;
    header
}

/// Sends some of `bytes`, with a copy of `descriptor`, and says how many.
pub fn send(
    socket: &UnixStream,
    bytes: &[u8],
    descriptor: Option<BorrowedFd<'_>>,
) -> io::Result<usize> {
    let mut vector = libc::iovec {
        iov_base: bytes.as_ptr().cast_mut().cast(),
        iov_len: bytes.len(),
    };
    let mut header = header_of(&mut vector);
    let mut control = ControlBuffer::default();
    if let Some(descriptor) = descriptor {
        header.msg_control = control.as_mut_ptr().cast();
        // SAFETY: `control` is aligned for a control header, and has room for one and a descriptor.
        unsafe {
            header.msg_controllen = libc::CMSG_SPACE(DESCRIPTOR_SIZE) as _;
            let message = libc::CMSG_FIRSTHDR(&header);
            (*message).cmsg_level = libc::SOL_SOCKET;
            (*message).cmsg_type = libc::SCM_RIGHTS;
            (*message).cmsg_len = libc::CMSG_LEN(DESCRIPTOR_SIZE) as _;
            let data = libc::CMSG_DATA(message).cast::<c_int>();
            data.write_unaligned(descriptor.as_raw_fd());
        }
    }
    // SAFETY: the header points to `bytes` and `control`, with their lengths; both are only read.
    let sent = unsafe { libc::sendmsg(socket.as_raw_fd(), &header, libc::MSG_NOSIGNAL) };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// Receives into `bytes`, and returns their count with any descriptor that came with them.
pub fn receive(socket: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut vector = libc::iovec {
        iov_base: bytes.as_mut_ptr().cast(),
        iov_len: bytes.len(),
    };
    let mut header = header_of(&mut vector);
    let mut control = ControlBuffer::default();
    header.msg_control = control.as_mut_ptr().cast();
    // SAFETY: this only computes a length.
    header.msg_controllen = unsafe { libc::CMSG_LEN(DESCRIPTOR_SIZE) } as _;
    // SAFETY: the header points to `bytes` and `control`, with no more than their lengths.
    let received = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, RECEIVE_FLAGS) };
    let received = usize::try_from(received).map_err(|_| io::Error::last_os_error())?;
    // SAFETY: the first control header is null or lies in `control`. If it is of this type and
    // length, the kernel has put a new descriptor after it, which nothing else owns.
    let descriptor = unsafe {
        let message = libc::CMSG_FIRSTHDR(&header);
        let has_descriptor = !message.is_null()
            && (*message).cmsg_level == libc::SOL_SOCKET
            && (*message).cmsg_type == libc::SCM_RIGHTS
            && (*message).cmsg_len as u64 == u64::from(libc::CMSG_LEN(DESCRIPTOR_SIZE));
        has_descriptor.then(|| {
            let data = libc::CMSG_DATA(message).cast::<c_int>();
            OwnedFd::from_raw_fd(data.read_unaligned())
        })
    };
    Ok((received, descriptor))
}

/// Waits until the socket is ready, a signal comes, or `time`, rounded up to milliseconds, is over.
pub fn wait(socket: &UnixStream, readiness: Readiness, time: Duration) {
    poll(socket, readiness, time);
}

/// Whether the other end has been closed.
pub fn is_hung_up(socket: &UnixStream) -> bool {
    poll(socket, Readiness::Readable, Duration::ZERO) & libc::POLLHUP != 0
}

fn poll(socket: &UnixStream, readiness: Readiness, time: Duration) -> c_short {
    let mut entry = libc::pollfd {
        fd: socket.as_raw_fd(),
        events: readiness as c_short,
        revents: 0,
    };
    let milliseconds = time.as_nanos().div_ceil(1_000_000);
    // SAFETY: there is one entry. After a failure it still reports no event.
    unsafe { libc::poll(&mut entry, 1, milliseconds.try_into().unwrap_or(c_int::MAX)) };
    entry.revents
}
