//! The answering side of ZeroMQ's wire protocol: ZMTP 3.0 (rfc.zeromq.org/spec/23), with no
//! security mechanism.
//!
//! libzmq would need a C++ compiler and cannot bound a message of many frames. The crate zeromq
//! reserves whatever length a peer names.

use std::io::{self, BufRead, ErrorKind, Read, Write};

/// The most bytes in one message, and so in a model.
pub const MAX_MESSAGE_BYTES: u64 = 128 << 20;
const MAX_FRAMES: usize = 16;
const MAX_COMMAND_BYTES: u64 = 4096;

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

/// The type of the other side's socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    /// One client, which waits for each reply.
    Req,
    /// A proxy, or a client that does not wait.
    Dealer,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Incoming {
    Message(Message),
    /// A heartbeat, with what its answer must repeat.
    Ping(Vec<u8>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    /// The frames that route the reply, up to and with the empty one.
    pub envelope: Vec<Vec<u8>>,
    pub body: Vec<Vec<u8>>,
    /// The body then has only the frames before the limit.
    pub is_past_limit: bool,
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

fn read_array<const N: usize>(stream: &mut dyn BufRead) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// A frame's flags and length.
fn read_head(stream: &mut dyn BufRead) -> io::Result<(u8, u64)> {
    let [flags] = read_array(stream)?;
    let length = if flags & LONG == 0 {
        u8::from_be_bytes(read_array(stream)?).into()
    } else {
        u64::from_be_bytes(read_array(stream)?)
    };
    Ok((flags, length))
}

/// Past the size of a camera's frame, memory follows the bytes that come and not the length named.
fn read_bytes(stream: &mut dyn BufRead, length: u64) -> io::Result<Vec<u8>> {
    let at_once = length.min(2 << 20);
    let mut bytes = vec![0; at_once as usize];
    stream.read_exact(&mut bytes)?;
    stream.take(length - at_once).read_to_end(&mut bytes)?;
    if bytes.len() as u64 != length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}

fn read_command(stream: &mut dyn BufRead, length: u64) -> io::Result<Vec<u8>> {
    if length > MAX_COMMAND_BYTES {
        return Err(invalid("its command is too long"));
    }
    read_bytes(stream, length)
}

fn push_frame(bytes: &mut Vec<u8>, flags: u8, frame: &[u8]) {
    match u8::try_from(frame.len()) {
        Ok(length) => bytes.extend([flags, length]),
        Err(_) => {
            bytes.push(flags | LONG);
            bytes.extend((frame.len() as u64).to_be_bytes());
        }
    }
    bytes.extend(frame);
}

fn send_command(stream: &mut dyn Write, command: &[u8]) -> io::Result<()> {
    let mut bytes = Vec::new();
    push_frame(&mut bytes, COMMAND, command);
    stream.write_all(&bytes)
}

/// Opens a connection as a REP socket.
pub fn greet(input: &mut dyn BufRead, output: &mut dyn Write) -> io::Result<Peer> {
    let mut greeting = [0; 64];
    greeting[..16].copy_from_slice(b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL");
    output.write_all(&greeting)?;

    if read_array(input)? != [0xff] {
        return Err(invalid("it does not speak ZeroMQ"));
    }
    let [.., version] = read_array::<10>(input)?;
    if version < 3 {
        return Err(invalid("its ZeroMQ is older than version 4"));
    }
    if read_array::<53>(input)?[1..21] != greeting[12..32] {
        return Err(invalid("it wants a security mechanism"));
    }
    send_command(output, b"\x05READY\x0bSocket-Type\0\0\0\x03REP")?;
    let (_, length) = read_head(input)?;
    match socket_type(&read_command(input, length)?) {
        Some(b"REQ") => Ok(Peer::Req),
        Some(b"DEALER") => Ok(Peer::Dealer),
        _ => Err(invalid("its socket is neither REQ nor DEALER")),
    }
}

fn socket_type(ready: &[u8]) -> Option<&[u8]> {
    let mut properties = ready.strip_prefix(b"\x05READY")?;
    loop {
        let (&length, rest) = properties.split_first()?;
        let (name, rest) = rest.split_at_checked(length.into())?;
        let (length, rest) = rest.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if name.eq_ignore_ascii_case(b"Socket-Type") {
            return Some(value);
        }
        properties = rest;
    }
}

/// A message that is past a limit is passed over, so that a proxy's other clients go on.
pub fn receive(stream: &mut dyn BufRead) -> io::Result<Incoming> {
    let mut frames = Vec::new();
    let mut total = 0u64;
    let mut fits = true;
    loop {
        let (flags, length) = read_head(stream)?;
        if flags & COMMAND != 0 {
            let command = read_command(stream, length)?;
            match command.strip_prefix(b"\x04PING") {
                Some([_, _, context @ ..]) if frames.is_empty() && fits => {
                    return Ok(Incoming::Ping(context.to_vec()));
                }
                _ => continue,
            }
        }
        total = total.saturating_add(length);
        fits &= total <= MAX_MESSAGE_BYTES && frames.len() < MAX_FRAMES;
        if fits {
            frames.push(read_bytes(stream, length)?);
        } else {
            io::copy(&mut stream.take(length), &mut io::sink())?;
        }
        if flags & MORE == 0 {
            break;
        }
    }
    let delimiter = frames.iter().position(Vec::is_empty);
    let body = frames.split_off(delimiter.map_or(0, |at| at + 1));
    Ok(Incoming::Message(Message {
        envelope: frames,
        body,
        is_past_limit: !fits,
    }))
}

pub fn send(stream: &mut dyn Write, envelope: &[Vec<u8>], body: &[Vec<u8>]) -> io::Result<()> {
    let mut bytes = Vec::new();
    let mut frames = envelope.iter().chain(body).peekable();
    while let Some(frame) = frames.next() {
        push_frame(&mut bytes, frames.peek().map_or(0, |_| MORE), frame);
    }
    stream.write_all(&bytes)
}

pub fn send_pong(stream: &mut dyn Write, context: &[u8]) -> io::Result<()> {
    send_command(stream, &[b"\x04PONG", context].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip(envelope: &[Vec<u8>], body: &[Vec<u8>]) -> Message {
        let mut bytes = Vec::new();
        send(&mut bytes, envelope, body).unwrap();
        let mut rest = &bytes[..];
        let Incoming::Message(message) = receive(&mut rest).unwrap() else {
            panic!("it is no heartbeat");
        };
        assert!(rest.is_empty());
        message
    }

    #[test]
    fn the_envelope_ends_at_the_first_empty_frame() {
        let envelope = [b"client".to_vec(), Vec::new()];
        let body = [vec![1; 300], Vec::new()];
        let message = round_trip(&envelope, &body);
        assert_eq!(message.envelope, envelope);
        assert_eq!(message.body, body);
    }

    #[test]
    fn a_message_of_too_many_frames_keeps_its_envelope() {
        let message = round_trip(&[Vec::new()], &vec![vec![1]; MAX_FRAMES]);
        assert_eq!(message.envelope, [b""]);
        assert!(message.is_past_limit);
    }

    #[test]
    fn a_length_that_no_bytes_follow_is_an_error() {
        for length in [1000, MAX_MESSAGE_BYTES, u64::MAX] {
            let bytes = [&[LONG | MORE][..], &length.to_be_bytes()].concat();
            let error = receive(&mut &bytes[..]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
        }
    }
}
