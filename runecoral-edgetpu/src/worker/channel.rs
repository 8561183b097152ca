//! Whole messages over a socket, each with its length in front and perhaps a descriptor beside it.

use std::{
    io::{self, ErrorKind},
    net::Shutdown,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use runecoral_sys::socket::{self, Readiness};

use super::countdown::Countdown;

const LENGTH_SIZE: usize = size_of::<u32>();
/// Enough for any message but a program, so that an inference allocates nothing.
const BUFFER_SIZE: usize = 4096;

/// A countdown limits the waits of a socket that does not block. One that blocks has no limit.
#[derive(Debug)]
pub(super) struct Channel {
    socket: UnixStream,
    outgoing: Vec<u8>,
    /// Starts with the `received` bytes that have not been taken yet.
    incoming: Vec<u8>,
    received: usize,
    descriptor: Option<OwnedFd>,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self {
            socket,
            outgoing: Vec::new(),
            incoming: vec![0; BUFFER_SIZE],
            received: 0,
            descriptor: None,
        }
    }

    /// Sends the message that `write` appends.
    pub fn send(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>),
        mut descriptor: Option<BorrowedFd<'_>>,
        countdown: &mut Countdown,
    ) -> io::Result<()> {
        self.outgoing.extend([0; LENGTH_SIZE]);
        write(&mut self.outgoing);
        let length = u32::try_from(self.outgoing.len() - LENGTH_SIZE)
            .map_err(|_| ErrorKind::InvalidInput)?;
        self.outgoing[..LENGTH_SIZE].copy_from_slice(&length.to_le_bytes());
        let mut rest = &self.outgoing[..];
        while !rest.is_empty() {
            match socket::send(&self.socket, rest, descriptor) {
                Ok(sent) => {
                    rest = &rest[sent..];
                    descriptor = None;
                }
                Err(error) => self.wait_after(error, Readiness::Writable, countdown)?,
            }
        }
        self.outgoing.clear();
        self.outgoing.shrink_to(BUFFER_SIZE);
        Ok(())
    }

    /// Waits for a message of at most `limit` bytes, and parses it. After `TimedOut`, another call
    /// goes on where this one stopped.
    pub fn receive<T>(
        &mut self,
        parse: impl FnOnce(&[u8]) -> Option<T>,
        limit: usize,
        countdown: &mut Countdown,
    ) -> io::Result<T> {
        self.fill(LENGTH_SIZE, countdown)?;
        let length = self.incoming.first_chunk().copied().unwrap_or_default();
        let length = u32::from_le_bytes(length) as usize;
        if length > limit {
            return Err(ErrorKind::InvalidData.into());
        }
        let end = LENGTH_SIZE + length;
        self.fill(end, countdown)?;
        let message = parse(&self.incoming[LENGTH_SIZE..end]);
        self.incoming.copy_within(end..self.received, 0);
        self.received -= end;
        self.incoming.truncate(self.received.max(BUFFER_SIZE));
        self.incoming.shrink_to_fit();
        message.ok_or(ErrorKind::InvalidData.into())
    }

    /// The descriptor that came with the last message.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptor.take()
    }

    /// Tells the other end that nothing more will be sent.
    pub fn finish(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }

    /// Whether the other end has been closed.
    pub fn is_hung_up(&self) -> bool {
        socket::is_hung_up(&self.socket)
    }

    fn fill(&mut self, wanted: usize, countdown: &mut Countdown) -> io::Result<()> {
        if wanted > self.incoming.len() {
            self.incoming.resize(wanted, 0);
        }
        while self.received < wanted {
            match socket::receive(&self.socket, &mut self.incoming[self.received..]) {
                Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok((count, descriptor)) => {
                    self.received += count;
                    self.descriptor = descriptor.or(self.descriptor.take());
                }
                Err(error) => self.wait_after(error, Readiness::Readable, countdown)?,
            }
        }
        Ok(())
    }

    /// Succeeds if the call that gave `error` should be made again. One is always made after the
    /// last wait, so an answer that came while this process was stopped is not missed.
    fn wait_after(
        &self,
        error: io::Error,
        readiness: Readiness,
        countdown: &mut Countdown,
    ) -> io::Result<()> {
        match error.kind() {
            ErrorKind::Interrupted => Ok(()),
            ErrorKind::WouldBlock if countdown.is_over() => Err(ErrorKind::TimedOut.into()),
            ErrorKind::WouldBlock => {
                countdown.step(|time| socket::wait(&self.socket, readiness, time));
                Ok(())
            }
            _ => Err(error),
        }
    }
}
