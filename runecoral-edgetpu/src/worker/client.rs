//! The application's side of a worker process. No call here waits without a deadline.

use std::{
    io::{self, ErrorKind},
    mem,
    os::fd::OwnedFd,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use runecoral_sys::fork::ProcessLocal;

use super::{
    countdown::Countdown,
    message::{Reply, Request},
    process::{Process, describe_ending},
    turns::{Limit, Ticket, Turns},
};
use crate::{
    device::{ClockSpeed, DeviceInfo, Workload},
    error::DeviceError,
};

/// For one inference, and for one turn of another context, unless the context has a timeout.
pub(super) const DEFAULT_DEADLINE: Duration = Duration::from_secs(5);
/// For listing devices and loading a program.
pub(super) const SETUP_DEADLINE: Duration = Duration::from_secs(10);
/// After sending a stick its firmware, libedgetpu looks for it for up to 30 s before it gives up.
const OPEN_DEADLINE: Duration = Duration::from_secs(40);

/// A worker process. Threads take turns with it, as they would with its device, and a forked child
/// cannot reach it.
#[derive(Debug)]
pub(crate) struct Worker(ProcessLocal<Shared>);

#[derive(Debug)]
struct Shared {
    turns: Turns,
    /// Locked only by the thread whose turn it is.
    session: Mutex<Session>,
    /// Programs to unload at the next chance.
    retired: Mutex<Vec<u32>>,
}

#[derive(Debug)]
struct Session {
    /// Or why it was ended.
    process: Result<Process, DeviceError>,
    owed: Option<OwedReply>,
}

/// The reply to an inference whose caller spent part of its timeout in the queue, and gave up
/// before the device had had its whole time.
#[derive(Debug, Clone, Copy)]
struct OwedReply {
    time_left: Duration,
    deadline: Duration,
}

impl Worker {
    pub fn spawn(workload: Workload) -> Result<Self, DeviceError> {
        let session = Session {
            process: Ok(Process::start(workload)?),
            owed: None,
        };
        Ok(Self(ProcessLocal::new(Shared {
            turns: Turns::default(),
            session: Mutex::new(session),
            retired: Mutex::default(),
        })))
    }

    pub fn list(&self) -> Result<Vec<DeviceInfo>, DeviceError> {
        let mut turn = self.take_turn(None)?;
        match turn.call(&Request::List, SETUP_DEADLINE) {
            Ok(Reply::Devices(devices)) => Ok(devices),
            Ok(_) => Err(turn.end_as_garbled()),
            // Listing is refused only when the library does not load.
            Err(DeviceError::Refused(reason)) => Err(DeviceError::Library(reason)),
            Err(error) => Err(error),
        }
    }

    pub fn open(&self, path: &str, clock: Option<ClockSpeed>) -> Result<(), DeviceError> {
        let request = Request::Open {
            path: path.to_owned(),
            clock,
        };
        match self.take_turn(None)?.command(&request, OPEN_DEADLINE) {
            Err(DeviceError::TimedOut(time)) => Err(DeviceError::Refused(format!(
                "libedgetpu lists {path} but had not opened it after {time:?}"
            ))),
            outcome => outcome,
        }
    }

    /// False once the process has ended, even if that happened between calls.
    pub fn is_alive(&self) -> bool {
        let Some(shared) = self.0.get() else {
            return false;
        };
        let Ok(session) = shared.session.try_lock() else {
            return true;
        };
        let process = session.process.as_ref();
        process.is_ok_and(|process| !process.channel.is_hung_up())
    }

    /// Waits until the worker is idle and this thread's alone. The wait counts against `timeout`.
    pub(super) fn take_turn(&self, timeout: Option<Duration>) -> Result<Turn<'_>, DeviceError> {
        match timeout {
            Some(timeout) => self.wait_for_turn(timeout, Limit::WholeWait),
            None => self.wait_for_turn(DEFAULT_DEADLINE, Limit::EachTurn),
        }
    }

    pub(super) fn wait_for_turn(
        &self,
        patience: Duration,
        limit: Limit,
    ) -> Result<Turn<'_>, DeviceError> {
        let shared = self.0.get().ok_or(DeviceError::Forked)?;
        let mut countdown = Countdown::new(patience);
        let busy = DeviceError::Busy(patience);
        let ticket = shared.turns.take(&mut countdown, limit);
        let ticket = ticket.ok_or(busy.clone())?;
        let mut session = lock(&shared.session);
        let time_left = session.discard_owed_reply(countdown.left())?.ok_or(busy)?;
        session.unload(&mut lock(&shared.retired));
        Ok(Turn {
            session,
            waited: match limit {
                Limit::WholeWait => patience - time_left,
                Limit::EachTurn => Duration::ZERO,
            },
            _ticket: ticket,
        })
    }

    /// Frees a program now if the worker is idle, and else at the next turn.
    pub(super) fn unload(&self, program: u32) {
        if let Some(shared) = self.0.get() {
            lock(&shared.retired).push(program);
            let _ = self.take_turn(Some(Duration::ZERO));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Ok(process) = mem::replace(&mut self.process, Err(DeviceError::NotWanted)) {
            process.close();
        }
    }
}

impl Session {
    fn process(&mut self) -> Result<&mut Process, DeviceError> {
        self.process.as_mut().map_err(|error| error.clone())
    }

    /// Returns what is left of `time`, or `None` if the reply is still owed after it.
    fn discard_owed_reply(&mut self, time: Duration) -> Result<Option<Duration>, DeviceError> {
        let Some(owed) = self.owed.take() else {
            return Ok(Some(time));
        };
        let allowed = time.min(owed.time_left);
        let mut countdown = Countdown::new(allowed);
        match self.process()?.receive(&mut countdown) {
            Ok(_) => Ok(Some(time - allowed + countdown.left())),
            Err(error) => self.after_failure(&error, allowed, owed).map(|()| None),
        }
    }

    /// Ends the process, unless only the caller's patience has run out, after `waited`.
    fn after_failure(
        &mut self,
        error: &io::Error,
        waited: Duration,
        owed: OwedReply,
    ) -> Result<(), DeviceError> {
        if error.kind() != ErrorKind::TimedOut || waited >= owed.time_left {
            return Err(self.end(error.kind(), owed.deadline));
        }
        self.owed = Some(OwedReply {
            time_left: owed.time_left - waited,
            ..owed
        });
        Ok(())
    }

    fn unload(&mut self, programs: &mut Vec<u32>) {
        for program in programs.drain(..) {
            let request = Request::Unload { program };
            if let Ok(process) = &mut self.process
                && let Err(error) = process.send(&request, &mut Countdown::new(SETUP_DEADLINE))
            {
                self.end(error.kind(), SETUP_DEADLINE);
            }
        }
    }

    /// Kills the process, and returns the error that all calls give from now on.
    fn end(&mut self, failure: ErrorKind, deadline: Duration) -> DeviceError {
        let process = mem::replace(&mut self.process, Err(DeviceError::NotWanted));
        let ending = describe_ending(process.ok().and_then(Process::kill));
        let error = match failure {
            ErrorKind::TimedOut => DeviceError::TimedOut(deadline),
            ErrorKind::InvalidData => {
                DeviceError::Lost("its worker process gave a garbled answer".to_owned())
            }
            _ => DeviceError::Lost(format!("its worker process {ending}")),
        };
        self.process = Err(error.clone());
        error
    }
}

/// The sole use of an idle worker.
#[derive(Debug)]
pub(super) struct Turn<'a> {
    session: MutexGuard<'a, Session>,
    /// The part of the caller's timeout that went on waiting for this.
    waited: Duration,
    _ticket: Ticket<'a>,
}

impl Turn<'_> {
    /// Sends a request and reads its reply. A worker that gives none within `deadline` is ended.
    pub fn call(&mut self, request: &Request, deadline: Duration) -> Result<Reply, DeviceError> {
        let allowed = deadline.saturating_sub(self.waited);
        let mut countdown = Countdown::new(allowed);
        if let Err(error) = self.session.process()?.send(request, &mut countdown) {
            return Err(self.session.end(error.kind(), deadline));
        }
        match self.session.process()?.receive(&mut countdown) {
            Ok(Reply::Failed(reason)) => Err(DeviceError::Refused(reason)),
            Ok(reply) => Ok(reply),
            Err(error) => {
                let owed = OwedReply {
                    time_left: deadline,
                    deadline,
                };
                self.session.after_failure(&error, allowed, owed)?;
                Err(DeviceError::Busy(deadline))
            }
        }
    }

    /// Makes a call whose only answer is that it is done.
    pub fn command(&mut self, request: &Request, deadline: Duration) -> Result<(), DeviceError> {
        match self.call(request, deadline)? {
            Reply::Done => Ok(()),
            _ => Err(self.end_as_garbled()),
        }
    }

    /// The descriptor that came with the last reply.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.session.process().ok()?.channel.take_descriptor()
    }

    pub fn end_as_garbled(&mut self) -> DeviceError {
        self.session.end(ErrorKind::InvalidData, Duration::ZERO)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
