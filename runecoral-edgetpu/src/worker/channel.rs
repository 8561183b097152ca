//! Whole messages over a socket, each with its length in front.

use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    time::{Duration, Instant},
};

const LENGTH_SIZE: usize = size_of::<u32>();

/// Its buffers are reused, so that a call allocates nothing.
#[derive(Debug)]
pub(super) struct Channel {
    socket: TimedSocket,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket: TimedSocket {
                socket,
                deadline: None,
            },
            outgoing: Vec::new(),
            incoming: Vec::new(),
        }
    }

    /// Makes sending and receiving fail with `TimedOut` or `WouldBlock` once `time` has passed.
    pub fn allow(&mut self, time: Duration) {
        self.socket.deadline = Instant::now().checked_add(time);
    }

    /// Sends the message that `write` appends.
    pub fn send(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.outgoing.clear();
        self.outgoing.extend([0; LENGTH_SIZE]);
        write(&mut self.outgoing);
        let length = u32::try_from(self.outgoing.len() - LENGTH_SIZE)
            .map_err(|_| ErrorKind::InvalidInput)?;
        self.outgoing[..LENGTH_SIZE].copy_from_slice(&length.to_le_bytes());
        self.socket.write_all(&self.outgoing)
    }

    /// Waits for a message of at most `limit` bytes.
    pub fn receive(&mut self, limit: usize) -> io::Result<&[u8]> {
        let mut length = [0; LENGTH_SIZE];
        self.socket.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > limit {
            return Err(ErrorKind::InvalidData.into());
        }
        if length > self.incoming.len() {
            self.incoming.resize(length, 0);
        }
        self.socket.read_exact(&mut self.incoming[..length])?;
        Ok(&self.incoming[..length])
    }

    /// Tells the other end that nothing more will be sent.
    pub fn finish(&self) -> io::Result<()> {
        self.socket.socket.shutdown(std::net::Shutdown::Write)
    }
}

/// A socket's own timeouts start anew with each read, which a trickle of bytes could stretch for
/// ever.
#[derive(Debug)]
struct TimedSocket {
    socket: UnixStream,
    deadline: Option<Instant>,
}

impl TimedSocket {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        match self
            .deadline
            .map(|deadline| deadline.saturating_duration_since(Instant::now()))
        {
            Some(Duration::ZERO) => Err(ErrorKind::TimedOut.into()),
            left => Ok(left),
        }
    }
}

impl Read for TimedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.time_left()?)?;
        self.socket.read(buffer)
    }
}

impl Write for TimedSocket {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.time_left()?)?;
        self.socket.write(buffer)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
