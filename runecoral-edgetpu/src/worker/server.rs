//! The worker process's side.

use std::{
    collections::HashMap,
    env, io,
    os::{fd::AsFd, unix::process::parent_id},
    process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use runecoral_sys::edgetpu::{DelegateKernel, Device};
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};

use super::{
    RELEASE, WORKER_ARGUMENT,
    channel::Channel,
    message::{Reply, Request},
};
use crate::{
    error::DeviceError,
    libedgetpu,
    program::{Program, Role},
};

const PARENT_CHECK_INTERVAL: Duration = Duration::from_millis(100);

static IS_ABLE: AtomicBool = AtomicBool::new(false);

/// Whether this executable has shown that it can be its own worker.
pub(crate) fn is_own_worker() -> bool {
    IS_ABLE.load(Ordering::Relaxed)
}

/// Lets this executable be its own worker process for isolation.
///
/// Call it first thing in `main`. In a process that was started as a worker it serves its parent
/// and then exits; in any other it returns at once. Without this call, isolation needs the
/// `runecoral` command on the `PATH`.
pub fn run_worker_if_requested() {
    if env::args_os()
        .nth(1)
        .is_none_or(|argument| argument != WORKER_ARGUMENT)
    {
        IS_ABLE.store(true, Ordering::Relaxed);
        return;
    }
    // An unplugged device aborts the worker by design, which is no reason to fill the disk with
    // core dumps.
    let _ = setrlimit(
        Resource::Core,
        Rlimit {
            current: Some(0),
            maximum: Some(0),
        },
    );
    let parent = parent_id();
    thread::spawn(move || die_with(parent));

    let closed_in_order = serve().is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
    process::exit(if closed_in_order { 0 } else { 1 })
}

/// A worker that is stuck in libedgetpu never sees its socket close. Exit handlers could block too,
/// hence the signal.
///
/// Linux's own parent-death signal would fire when the thread that started the worker ends.
fn die_with(parent: u32) {
    while parent_id() == parent {
        thread::sleep(PARENT_CHECK_INTERVAL);
    }
    let _ = kill_process(getpid(), Signal::KILL);
}

/// Answers requests until the socket closes, and then closes the device.
fn serve() -> io::Result<()> {
    let mut channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    let mut server = Server::default();
    let mut reply = Vec::new();
    loop {
        let request =
            Request::parse(channel.receive(usize::MAX)?).ok_or(io::ErrorKind::InvalidData)?;
        reply.clear();
        if let Err(error) = server.answer(request, &mut reply) {
            reply.clear();
            Reply::Failed(&error.to_string()).write(&mut reply);
        }
        channel.send(|out| out.extend_from_slice(&reply))?;
    }
}

#[derive(Default)]
struct Server {
    device: Option<Arc<Device>>,
    kernels: HashMap<u32, (DelegateKernel, Vec<Role>)>,
    next_kernel: u32,
}

impl Server {
    fn answer(&mut self, request: Request<'_>, out: &mut Vec<u8>) -> Result<(), DeviceError> {
        let reply = match request {
            Request::Hello => Reply::Hello {
                release: RELEASE,
                target: std::env::consts::ARCH,
            },
            Request::List => Reply::Devices(libedgetpu::list()?),
            Request::Open { path, clock } => {
                self.device = Some(Arc::new(libedgetpu::open(path, clock)?));
                Reply::Done
            }
            Request::Load(program) => self.load(&program)?,
            Request::Invoke { kernel, tensors } => return self.invoke(kernel, tensors, out),
            Request::Unload { kernel } => {
                self.kernels.remove(&kernel);
                Reply::Done
            }
        };
        reply.write(out);
        Ok(())
    }

    fn load(&mut self, program: &Program) -> Result<Reply<'static>, DeviceError> {
        let mut loaded = program.load(
            self.device
                .as_ref()
                .ok_or_else(|| misuse("no device is open"))?,
        )?;
        // The C runtime allows no operand of more than 2 GiB.
        let sizes = (0..program.operands.len())
            .map(|operand| loaded.buffer(operand).len() as u32)
            .collect();
        let kernel = self.next_kernel;
        self.next_kernel = kernel.wrapping_add(1);
        self.kernels
            .insert(kernel, (loaded, program.roles().collect()));
        Ok(Reply::Loaded { kernel, sizes })
    }

    fn invoke(
        &mut self,
        kernel: u32,
        mut tensors: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), DeviceError> {
        let (kernel, roles) = self
            .kernels
            .get_mut(&kernel)
            .ok_or_else(|| misuse("no such kernel is loaded"))?;
        for operand in (0..roles.len()).filter(|&operand| roles[operand].is_sent()) {
            let buffer = kernel.buffer(operand);
            buffer.copy_from_slice(
                tensors
                    .split_off(..buffer.len())
                    .ok_or_else(|| misuse("an input is cut short"))?,
            );
        }
        kernel.invoke().map_err(DeviceError::refused)?;
        Reply::Tensors(&[]).write(out);
        for operand in (0..roles.len()).filter(|&operand| roles[operand].is_received()) {
            out.extend_from_slice(kernel.buffer(operand));
        }
        Ok(())
    }
}

fn misuse(what: &str) -> DeviceError {
    DeviceError::Refused(format!(
        "the worker process cannot do as it was asked: {what}"
    ))
}
