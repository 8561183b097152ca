//! The worker process's side.

use std::{
    collections::HashMap,
    io,
    ops::Range,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::parent_id},
    },
    sync::Arc,
    thread,
    time::Duration,
};

use runecoral_sys::{
    edgetpu::{DelegateKernel, Device},
    launch,
    shared_memory::SharedMemory,
    socket,
};
use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};

use super::{
    channel::Channel,
    countdown::Countdown,
    message::{Reply, Request, end_to_end},
};
use crate::{
    error::DeviceError,
    libedgetpu,
    program::{Program, Role},
};

/// For closing the device in order.
pub(super) const CLOSE_DEADLINE: Duration = Duration::from_secs(2);
const PARENT_CHECK_INTERVAL: Duration = Duration::from_millis(100);

runecoral_sys::worker_constructor!(CONSTRUCTOR, run);

fn run(socket: UnixStream) {
    adjust_limits();
    let parent = parent_id();
    let watchdog = socket
        .try_clone()
        .and_then(|socket| thread::Builder::new().spawn(move || die_with(parent, &socket)));
    match watchdog {
        Ok(_) => _ = serve(&mut Channel::new(socket)),
        Err(error) => eprintln!("it cannot start a thread: {error}"),
    }
}

fn adjust_limits() {
    // An unplugged device aborts the worker by design, which is no reason to fill the disk.
    let no_core_dumps = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = setrlimit(Resource::Core, no_core_dumps);
    // Shared memory counts as a file.
    let mut file_size = getrlimit(Resource::Fsize);
    file_size.current = file_size.maximum;
    let _ = setrlimit(Resource::Fsize, file_size);
}

/// Ends a worker that is stuck in libedgetpu when its parent has ended, or become another program.
///
/// Linux's own parent-death signal would fire when the thread that started the worker ends.
fn die_with(parent: u32, socket: &UnixStream) {
    let mut time_left = CLOSE_DEADLINE;
    while parent_id() == parent && !time_left.is_zero() {
        thread::sleep(PARENT_CHECK_INTERVAL);
        if socket::is_hung_up(socket) {
            time_left = time_left.saturating_sub(PARENT_CHECK_INTERVAL);
        }
    }
    let _ = kill_process(getpid(), Signal::KILL);
}

/// Answers requests until the socket closes, and then closes the device.
fn serve(channel: &mut Channel) -> io::Result<()> {
    let mut server = Server::default();
    let for_ever = &mut Countdown::new(Duration::MAX);
    loop {
        let outcome = match channel.receive(Request::parse, i32::MAX as usize, for_ever)? {
            Request::Hello => {
                if let Some(stderr) = channel.take_descriptor() {
                    launch::redirect_stderr(stderr.as_fd());
                }
                Ok(Reply::Done)
            }
            Request::List => libedgetpu::list().map(Reply::Devices),
            Request::Open { path, clock } => libedgetpu::open(&path, clock).map(|device| {
                server.device = Some(Arc::new(device));
                Reply::Done
            }),
            Request::Load(program) => server.load(&program),
            Request::Invoke { program } => server.invoke(program),
            Request::Unload { program } => {
                server.programs.remove(&program);
                continue;
            }
        };
        let reply = outcome.unwrap_or_else(|error| Reply::Failed(error.to_string()));
        let descriptor = server.new_memory.take();
        let descriptor = descriptor.as_ref().map(AsFd::as_fd);
        channel.send(|out| reply.write(out), descriptor, for_ever)?;
    }
}

#[derive(Default)]
struct Server {
    device: Option<Arc<Device>>,
    programs: HashMap<u32, ServedProgram>,
    next_program: u32,
    /// Goes with the next reply.
    new_memory: Option<OwnedFd>,
}

struct ServedProgram {
    kernel: DelegateKernel,
    memory: SharedMemory,
    /// Where each operand is in `memory`.
    operands: Vec<(Role, Range<usize>)>,
}

impl Server {
    fn load(&mut self, program: &Program) -> Result<Reply, DeviceError> {
        let device = self.device.as_ref();
        let mut kernel = program.load(device.ok_or_else(|| misuse("no device is open"))?)?;
        // The C runtime allows no operand of more than 2 GiB.
        let sizes: Vec<_> = (0..program.operands.len())
            .map(|operand| kernel.buffer(operand).len() as u32)
            .collect();
        let (places, length) = end_to_end(&sizes);
        let (memory, descriptor) =
            SharedMemory::create(length).map_err(DeviceError::no_shared_memory)?;
        let served = ServedProgram {
            kernel,
            memory,
            operands: program.roles().zip(places).collect(),
        };
        let number = self.next_program;
        self.next_program = number.wrapping_add(1);
        self.programs.insert(number, served);
        self.new_memory = Some(descriptor);
        Ok(Reply::Loaded {
            program: number,
            sizes,
        })
    }

    fn invoke(&mut self, number: u32) -> Result<Reply, DeviceError> {
        let program = self.programs.get_mut(&number);
        let ServedProgram {
            kernel,
            memory,
            operands,
        } = program.ok_or_else(|| misuse("no such program is loaded"))?;
        for (operand, (role, place)) in operands.iter().enumerate() {
            if role.is_sent() {
                memory.read(place.start, kernel.buffer(operand));
            }
        }
        kernel.invoke().map_err(DeviceError::refused)?;
        for (operand, (role, place)) in operands.iter().enumerate() {
            if role.is_received() {
                memory.write(place.start, kernel.buffer(operand));
            }
        }
        Ok(Reply::Done)
    }
}

fn misuse(what: &str) -> DeviceError {
    DeviceError::Refused(format!(
        "the worker process cannot do as it was asked: {what}"
    ))
}
