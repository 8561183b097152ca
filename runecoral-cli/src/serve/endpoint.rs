//! Listening on a ZeroMQ address.

use std::{
    fmt,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    str::FromStr,
    sync::Arc,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Endpoint {
    Tcp(String),
    Ipc(PathBuf),
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Endpoint, &'static str> {
        let expected = "expected ipc://PATH or tcp://HOST:PORT";
        match text.split_once("://").ok_or(expected)? {
            ("ipc", path) if !path.is_empty() => Ok(Endpoint::Ipc(path.into())),
            ("tcp", address) => {
                let (host, port) = address.rsplit_once(':').ok_or(expected)?;
                let host = if host == "*" { "0.0.0.0" } else { host };
                let port = if port == "*" { "0" } else { port };
                Ok(Endpoint::Tcp(format!("{host}:{port}")))
            }
            _ => Err(expected),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Endpoint::Tcp(address) => write!(f, "tcp://{address}"),
            Endpoint::Ipc(path) => write!(f, "ipc://{}", path.display()),
        }
    }
}

/// A connection of either kind, which several threads can hold.
pub trait Stream: Send + Sync {
    fn reader(&self) -> Box<dyn Read + Send + '_>;
    fn writer(&self) -> Box<dyn Write + Send + '_>;
    /// Ends every read and write.
    fn close(&self);
}

macro_rules! impl_stream {
    ($stream:ty) => {
        impl Stream for $stream {
            fn reader(&self) -> Box<dyn Read + Send + '_> {
                Box::new(self)
            }

            fn writer(&self) -> Box<dyn Write + Send + '_> {
                Box::new(self)
            }

            fn close(&self) {
                let _ = self.shutdown(Shutdown::Both);
            }
        }
    };
}

impl_stream!(TcpStream);
#[cfg(unix)]
impl_stream!(std::os::unix::net::UnixStream);

pub struct Listener {
    /// With the port that the system chose, if it was left to.
    pub endpoint: Endpoint,
    pub accept: Box<dyn Fn() -> io::Result<Arc<dyn Stream>> + Send + Sync>,
}

impl Endpoint {
    pub fn listen(&self) -> io::Result<Listener> {
        match self {
            Endpoint::Tcp(address) => listen_on_tcp(address),
            #[cfg(unix)]
            Endpoint::Ipc(path) => listen_on_path(path),
            #[cfg(not(unix))]
            Endpoint::Ipc(_) => Err(io::Error::other("this system has only tcp://")),
        }
    }
}

fn listen_on_tcp(address: &str) -> io::Result<Listener> {
    let listener = TcpListener::bind(address)?;
    Ok(Listener {
        endpoint: Endpoint::Tcp(listener.local_addr()?.to_string()),
        accept: Box::new(move || {
            let (stream, _) = listener.accept()?;
            stream.set_nodelay(true)?;
            Ok(Arc::new(stream))
        }),
    })
}

/// Replaces the socket that an earlier server left, but no other file and none that is in use.
#[cfg(unix)]
fn listen_on_path(path: &std::path::Path) -> io::Result<Listener> {
    use std::{
        fs,
        os::unix::{
            fs::FileTypeExt,
            net::{UnixListener, UnixStream},
        },
    };

    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refusal = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && UnixStream::connect(path).is_err_and(is_refusal) {
        fs::remove_file(path)?;
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let listener = UnixListener::bind(path)?;
    Ok(Listener {
        endpoint: Endpoint::Ipc(path.to_owned()),
        accept: Box::new(move || Ok(Arc::new(listener.accept()?.0))),
    })
}
