//! One way to start a worker.

use std::env;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::image;
use crate::library::APPLICATION_VARIABLE;
use crate::{fork, socket};

/// Holds the [`token`] of a process that is to be a worker.
pub(super) const TOKEN_VARIABLE: &str = "RUNECORAL_WORKER";

/// Names one copy of this crate and one socket. No process has that socket as its standard input
/// but the worker, so the variable means nothing anywhere else.
pub(super) fn token(socket: BorrowedFd<'_>) -> Option<String> {
    let status = rustix::fs::fstat(socket).ok()?;
    let is_socket = status.st_mode & libc::S_IFMT == libc::S_IFSOCK;
    is_socket.then(|| format!("{:x}:{}", image::copy_id(), status.st_ino))
}

/// Whether this process acts as another user or group than its caller, as any new one would too.
pub(super) fn has_borrowed_ids() -> bool {
    // SAFETY: these take nothing and cannot fail.
    unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() }
}

/// A command that loads this code, whose constructor then takes the process over.
#[derive(Debug)]
pub struct Route {
    pub(super) command: Command,
    /// A file that the command names as its standard output.
    pub(super) stdout: Option<OwnedFd>,
    /// Keeps open the descriptor by which the command names its program.
    pub(super) executable: Option<OwnedFd>,
}

/// A process that was started as a worker, and has yet to show that it is one.
#[derive(Debug)]
pub struct Launched {
    /// Also the id of its process group.
    pub pid: u32,
    /// Leads to its standard input, and does not block.
    pub socket: UnixStream,
    /// What it prints until it is given another place to.
    pub output: StartupOutput,
}

impl Route {
    pub(super) fn new(command: Command) -> Self {
        Self {
            command,
            stdout: None,
            executable: None,
        }
    }

    /// Gives the worker a variable that this process lacks.
    pub fn set_variable(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.command.env(name, value);
    }

    /// Starts the process.
    pub fn launch(self) -> io::Result<Launched> {
        // A forked child that held the worker's end of the socket would hide the worker's death.
        fork::without_fork(move || self.spawn())
    }

    fn spawn(self) -> io::Result<Launched> {
        let Self {
            mut command,
            stdout,
            executable: _executable,
        } = self;
        let (socket, stdin) = socket::pair()?;
        let (output, stderr) = socket::pair()?;
        socket.set_nonblocking(true)?;
        output.set_nonblocking(true)?;
        let stderr = OwnedFd::from(stderr);
        let token = token(stdin.as_fd()).ok_or_else(io::Error::last_os_error)?;
        if let Ok(application) = env::current_exe() {
            command.env(APPLICATION_VARIABLE, application);
        }
        let child = command
            .arg0("runecoral-worker")
            .arg("--runecoral-worker")
            .env(TOKEN_VARIABLE, token)
            .stdin(OwnedFd::from(stdin))
            .stdout(stdout.map_or_else(|| stderr.try_clone(), Ok)?)
            .stderr(stderr)
            // In a group of its own, it gets neither Ctrl-C nor Ctrl-Z.
            .process_group(0)
            .spawn()?;
        Ok(Launched {
            pid: child.id(),
            socket,
            output: StartupOutput(output),
        })
    }
}

/// The loader's complaints.
#[derive(Debug)]
pub struct StartupOutput(UnixStream);

impl StartupOutput {
    /// What has been printed so far, on one line.
    pub fn text(self) -> String {
        let mut bytes = Vec::new();
        let _ = self.0.take(1024).read_to_end(&mut bytes);
        let text = String::from_utf8_lossy(&bytes);
        text.trim().replace(char::is_control, " ")
    }
}
