//! Starting and ending a worker process.

use std::{
    env,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    thread,
    time::Duration,
};

use runecoral_sys::launch::{self, Route};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpgid};

use super::{
    channel::Channel,
    countdown::Countdown,
    message::{Reply, Request},
    server::{CLOSE_DEADLINE, CONSTRUCTOR},
};
use crate::{
    device::{STATE_OVER_USB, Workload},
    error::DeviceError,
};

const GREETING_DEADLINE: Duration = Duration::from_secs(10);
/// For a killed process to go.
const EXIT_DEADLINE: Duration = Duration::from_secs(2);
const EXIT_POLL_INTERVAL: Duration = Duration::from_micros(200);
const REPLY_LIMIT: usize = 1 << 16;
/// What glibc's loader says before it goes on without a library that it was to preload.
const PRELOAD_IGNORED: &str = "cannot be preloaded";

#[derive(Debug)]
pub(super) struct Process {
    pid: Pid,
    pub channel: Channel,
}

impl Process {
    pub fn start(workload: Workload) -> Result<Self, DeviceError> {
        let cannot_start = |reason: String| {
            DeviceError::Isolation(format!(
                "no worker process starts ({reason}); `--no-isolate`, or `.isolate(false)` on the \
                 builder, runs libedgetpu in this process"
            ))
        };
        let routes = launch::routes(&CONSTRUCTOR);
        let mut reason = String::new();
        for mut route in routes.map_err(|error| cannot_start(error.to_string()))? {
            if workload == Workload::Stateful && env::var_os(STATE_OVER_USB).is_none() {
                route.set_variable(STATE_OVER_USB, "1");
            }
            match Self::start_by(route) {
                Ok(process) => return Ok(process),
                Err(error) => reason = error.to_string(),
            }
            // The next route preloads into the application, whose `main` would then run.
            if reason.contains(PRELOAD_IGNORED) {
                break;
            }
        }
        Err(cannot_start(reason))
    }

    fn start_by(route: Route) -> io::Result<Self> {
        let launched = route.launch()?;
        let mut process = Self {
            pid: Pid::from_raw(launched.pid.cast_signed()).ok_or(ErrorKind::InvalidData)?,
            channel: Channel::new(launched.socket),
        };
        let stderr = launch::copy_of_stderr();
        let countdown = &mut Countdown::new(GREETING_DEADLINE);
        let greeting = process
            .send_with(&Request::Hello, stderr.as_ref().map(AsFd::as_fd), countdown)
            .and_then(|()| process.receive(countdown));
        if greeting.is_ok_and(|reply| reply == Reply::Done) {
            return Ok(process);
        }
        let ending = describe_ending(process.kill());
        let output = launched.output.text();
        let separator = if output.is_empty() { "" } else { ": " };
        Err(io::Error::other(format!("it {ending}{separator}{output}")))
    }

    pub fn send(&mut self, request: &Request, countdown: &mut Countdown) -> io::Result<()> {
        self.send_with(request, None, countdown)
    }

    fn send_with(
        &mut self,
        request: &Request,
        descriptor: Option<BorrowedFd<'_>>,
        countdown: &mut Countdown,
    ) -> io::Result<()> {
        let write = |out: &mut Vec<u8>| request.write(out);
        self.channel.send(write, descriptor, countdown)
    }

    pub fn receive(&mut self, countdown: &mut Countdown) -> io::Result<Reply> {
        self.channel.receive(Reply::parse, REPLY_LIMIT, countdown)
    }

    /// Lets the worker close its device, which puts that to sleep, and exit.
    pub fn close(mut self) {
        if self.channel.finish().is_ok() {
            let countdown = &mut Countdown::new(CLOSE_DEADLINE);
            while self.receive(countdown).is_ok() {}
        }
        self.kill();
    }

    /// Ends the process and says how it ended, unless the application has reaped it first.
    pub fn kill(self) -> Option<ExitStatus> {
        // Once a worker has closed its socket, its pid may be another's. For the same reason it is
        // waited for as the leader of a group.
        if !self.channel.is_hung_up() {
            let _ = kill_process(self.pid, Signal::KILL);
        }
        let pid = self.pid;
        let mut countdown = Countdown::new(EXIT_DEADLINE);
        while !countdown.is_over() {
            if let Some((_, status)) = waitpgid(pid, WaitOptions::NOHANG).ok()? {
                return Some(ExitStatus::from_raw(status.as_raw()));
            }
            countdown.step(|_| thread::sleep(EXIT_POLL_INTERVAL));
        }
        // It is stuck in the kernel.
        let _ = thread::Builder::new().spawn(move || waitpgid(pid, WaitOptions::empty()));
        None
    }
}

pub(super) fn describe_ending(status: Option<ExitStatus>) -> String {
    match status {
        Some(status) => format!("ended with {status}"),
        None => "ended".to_owned(),
    }
}
