//! The application's side of a worker process. No call here waits without a deadline.

use std::{
    env,
    io::{self, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, PoisonError, TryLockError},
    thread,
    time::{Duration, Instant},
};

use super::{
    RELEASE, WORKER_ARGUMENT,
    channel::Channel,
    message::{Reply, Request},
    server::is_own_worker,
};
use crate::{
    device::{ClockSpeed, DeviceInfo, STATE_OVER_USB},
    error::DeviceError,
    program::{Program, Role},
};

/// For all but inference. An open takes two seconds, and a few more when the firmware has to be
/// sent first.
const SETUP_DEADLINE: Duration = Duration::from_secs(10);
/// For closing the device in order, and again for a killed process to go.
const EXIT_DEADLINE: Duration = Duration::from_secs(2);
/// The most that a reply holds besides tensors.
const REPLY_LIMIT: usize = 1 << 16;

/// A worker process. Threads take turns with it, as they would with its device.
#[derive(Debug)]
pub(crate) struct Worker(Mutex<Result<Process, DeviceError>>);

#[derive(Debug)]
struct Process {
    child: Child,
    channel: Channel,
}

impl Worker {
    pub fn spawn(stateful: bool) -> Result<Self, DeviceError> {
        let executable = worker_executable();
        let cannot_start = |reason: &dyn std::fmt::Display| {
            DeviceError::Isolation(format!(
                "{} does not start as a worker process ({reason}); call \
                 runecoral::device::run_worker_if_requested() at the top of main, or install the \
                 runecoral command of {RELEASE}",
                executable.display()
            ))
        };
        let process = Process::start(Command::new(&executable), stateful)
            .map_err(|error| cannot_start(&error))?;
        let worker = Self(Mutex::new(Ok(process)));
        let other_build = worker.set_up(&Request::Hello, |reply| match reply {
            Reply::Hello { release, target } => {
                Some((release != RELEASE).then(|| format!("it is {release} for {target}")))
            }
            _ => None,
        });
        match other_build {
            Ok(None) => Ok(worker),
            Ok(Some(description)) => Err(cannot_start(&description)),
            Err(_) => Err(cannot_start(&"it gave no greeting")),
        }
    }

    pub fn list(&self) -> Result<Vec<DeviceInfo>, DeviceError> {
        let listed = self.set_up(&Request::List, |reply| match reply {
            Reply::Devices(devices) => Some(devices),
            _ => None,
        });
        // Listing is refused only when the library does not load.
        listed.map_err(|error| {
            if let DeviceError::Refused(reason) = error {
                DeviceError::Library(reason)
            } else {
                error
            }
        })
    }

    pub fn open(&self, path: &str, clock: Option<ClockSpeed>) -> Result<(), DeviceError> {
        let opened = self.set_up(&Request::Open { path, clock }, |reply| {
            (reply == Reply::Done).then_some(())
        });
        opened.map_err(|error| match error {
            DeviceError::TimedOut(time) => DeviceError::Refused(format!(
                "libedgetpu lists {path} but had not opened it after {time:?}"
            )),
            other => other,
        })
    }

    /// False once the process has ended, even if that happened between calls.
    pub fn is_alive(&self) -> bool {
        match self.0.try_lock() {
            Ok(mut process) => process
                .as_mut()
                .is_ok_and(|process| matches!(process.child.try_wait(), Ok(None))),
            Err(error) => matches!(error, TryLockError::WouldBlock),
        }
    }

    fn set_up<T>(
        &self,
        request: &Request<'_>,
        read: impl FnOnce(Reply<'_>) -> Option<T>,
    ) -> Result<T, DeviceError> {
        self.call(|out| request.write(out), SETUP_DEADLINE, 0, read)
    }

    /// Sends a request and reads its reply. Anything but a timely reply that `read` accepts ends
    /// the process.
    fn call<T>(
        &self,
        write: impl FnOnce(&mut Vec<u8>),
        deadline: Duration,
        tensor_bytes: usize,
        read: impl FnOnce(Reply<'_>) -> Option<T>,
    ) -> Result<T, DeviceError> {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let channel = &mut state.as_mut().map_err(|error| error.clone())?.channel;
        channel.allow(deadline);
        let reply = channel
            .send(write)
            .and_then(|()| channel.receive(tensor_bytes.saturating_add(REPLY_LIMIT)));
        let failure = match reply.map(Reply::parse) {
            Ok(Some(Reply::Failed(reason))) => return Err(DeviceError::Refused(reason.to_owned())),
            Ok(reply) => match reply.and_then(read) {
                Some(answer) => return Ok(answer),
                None => ErrorKind::InvalidData,
            },
            Err(error) => error.kind(),
        };

        let ending = std::mem::replace(&mut *state, Err(DeviceError::TimedOut(deadline)))
            .ok()
            .and_then(Process::kill);
        let error = match (failure, ending) {
            (ErrorKind::TimedOut | ErrorKind::WouldBlock, _) => DeviceError::TimedOut(deadline),
            (ErrorKind::InvalidData, _) => {
                DeviceError::Lost("its worker process gave a garbled answer".to_owned())
            }
            (_, Some(status)) => {
                DeviceError::Lost(format!("its worker process ended with {status}"))
            }
            (_, None) => DeviceError::Lost("its worker process ended".to_owned()),
        };
        *state = Err(error.clone());
        Err(error)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let state = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let Ok(mut process) = std::mem::replace(state, Err(DeviceError::TimedOut(EXIT_DEADLINE)))
        {
            // The worker closes its device, which puts it to sleep, and exits, which closes the
            // socket.
            process.channel.allow(EXIT_DEADLINE);
            let _ = process
                .channel
                .finish()
                .and_then(|()| process.channel.receive(0));
            process.kill();
        }
    }
}

impl Process {
    fn start(mut command: Command, stateful: bool) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // In a group of its own, the worker outlives a Ctrl-C that the application handles.
        command
            .arg(WORKER_ARGUMENT)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .process_group(0);
        if stateful && env::var_os(STATE_OVER_USB).is_none() {
            command.env(STATE_OVER_USB, "1");
        }
        Ok(Self {
            child: command.spawn()?,
            channel: Channel::new(ours),
        })
    }

    /// Ends the process and says how it ended. One that is stuck in the kernel is left for a thread
    /// to collect.
    fn kill(mut self) -> Option<ExitStatus> {
        let _ = self.child.kill();
        let started = Instant::now();
        while started.elapsed() < EXIT_DEADLINE {
            match self.child.try_wait() {
                Ok(None) => thread::sleep(Duration::from_micros(200)),
                ended => return ended.ok().flatten(),
            }
        }
        let _ = thread::Builder::new().spawn(move || self.child.wait());
        None
    }
}

fn worker_executable() -> PathBuf {
    if !is_own_worker() {
        return "runecoral".into();
    }
    // After an upgrade has replaced the file, Linux still has the one that is running.
    env::current_exe()
        .ok()
        .filter(|path| path.exists())
        .unwrap_or_else(|| "/proc/self/exe".into())
}

/// A program that is loaded in a worker process, with this process's copy of each operand.
#[derive(Debug)]
pub(crate) struct RemoteProgram {
    worker: Arc<Worker>,
    number: u32,
    operands: Vec<(Role, Vec<u8>)>,
}

impl RemoteProgram {
    pub fn load(worker: &Arc<Worker>, program: &Program) -> Result<Self, DeviceError> {
        let (number, sizes) =
            worker.set_up(&Request::Load(program.clone()), |reply| match reply {
                Reply::Loaded { kernel, sizes } if sizes.len() == program.operands.len() => {
                    Some((kernel, sizes))
                }
                _ => None,
            })?;
        let operands = program
            .roles()
            .zip(sizes)
            .map(|(role, size)| (role, vec![0; size as usize]))
            .collect();
        Ok(Self {
            worker: Arc::clone(worker),
            number,
            operands,
        })
    }

    pub fn buffer(&mut self, operand: usize) -> &mut [u8] {
        self.operands
            .get_mut(operand)
            .map_or(&mut [], |(_, buffer)| buffer)
    }

    pub fn invoke(&mut self, deadline: Duration) -> Result<(), DeviceError> {
        // The request is written before the reply is read, but both closures have to exist at once.
        let operands = std::cell::RefCell::new(&mut self.operands);
        let expected = operands
            .borrow()
            .iter()
            .filter(|(role, _)| role.is_received())
            .map(|(_, bytes)| bytes.len())
            .sum();
        let write = |out: &mut Vec<u8>| {
            Request::Invoke {
                kernel: self.number,
                tensors: &[],
            }
            .write(out);
            for (_, bytes) in operands.borrow().iter().filter(|(role, _)| role.is_sent()) {
                out.extend_from_slice(bytes);
            }
        };
        self.worker.call(write, deadline, expected, |reply| {
            let Reply::Tensors(mut tensors) = reply else {
                return None;
            };
            for (_, bytes) in operands
                .borrow_mut()
                .iter_mut()
                .filter(|(role, _)| role.is_received())
            {
                let received = tensors.split_off(..bytes.len())?;
                bytes.copy_from_slice(received);
            }
            tensors.is_empty().then_some(())
        })
    }
}

impl Drop for RemoteProgram {
    fn drop(&mut self) {
        // A worker that fails at this has ended, and the kernel with it.
        let _ = self.worker.set_up(
            &Request::Unload {
                kernel: self.number,
            },
            |_| Some(()),
        );
    }
}
