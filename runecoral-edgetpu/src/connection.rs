//! Open devices, which contexts share because an open takes two seconds.

use std::{
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use runecoral_sys::edgetpu as sys;

use crate::{
    device::{ClockSpeed, DeviceInfo, STATE_OVER_USB, Selector},
    doctor,
    error::DeviceError,
    libedgetpu,
    program::Program,
    worker::{RemoteProgram, Worker, is_own_worker},
};

/// The time that an isolated device has for one inference, unless the context has a timeout.
const DEFAULT_DEADLINE: Duration = Duration::from_secs(5);

/// A place for each device that was ever opened. Its lock is held during an open, so different
/// devices open at once.
type Slot = Arc<Mutex<Weak<Connection>>>;

static SLOTS: Mutex<Vec<(DeviceInfo, Slot)>> = Mutex::new(Vec::new());

/// Which device to open, and how.
#[derive(Debug, Clone, Default)]
pub struct OpenRequest {
    /// The devices that will do.
    pub selector: Selector,
    /// `None` leaves the speed to libedgetpu.
    pub clock: Option<ClockSpeed>,
    /// Whether libedgetpu is to run in a worker process.
    pub isolate: bool,
    /// Whether the model keeps state, which over USB needs a setting that only a worker process
    /// can be given.
    pub stateful: bool,
}

impl OpenRequest {
    /// The selected devices, listed by a worker process if libedgetpu is to stay out of this one.
    pub fn list(&self) -> Result<Vec<DeviceInfo>, DeviceError> {
        self.list_with(self.spawn_worker()?.as_ref())
    }

    fn list_with(&self, worker: Option<&Worker>) -> Result<Vec<DeviceInfo>, DeviceError> {
        self.selector
            .select(&worker.map_or_else(libedgetpu::list, Worker::list)?)
    }

    fn spawn_worker(&self) -> Result<Option<Worker>, DeviceError> {
        let needs_setting = self.stateful && std::env::var_os(STATE_OVER_USB).is_none();
        match self.isolate {
            true => Worker::spawn(self.stateful).map(Some),
            false => Ok((needs_setting && is_own_worker())
                .then(|| Worker::spawn(true).ok())
                .flatten()),
        }
    }
}

/// An open device, closed when the last context lets go of it.
#[derive(Debug)]
pub struct Connection {
    device: DeviceInfo,
    clock: Option<ClockSpeed>,
    process: Process,
}

/// The process in which libedgetpu runs.
#[derive(Debug)]
enum Process {
    This(Arc<sys::Device>),
    Worker(Arc<Worker>),
}

impl Connection {
    /// Shares a selected device that is open already, or else opens the first one that can be
    /// opened.
    pub fn open(request: &OpenRequest) -> Result<Arc<Self>, DeviceError> {
        if let Some(open) = Self::find_open(request) {
            return open.share(request);
        }
        let mut worker = request.spawn_worker()?;
        let mut failure = None;
        for device in request.list_with(worker.as_ref())? {
            match Self::open_listed(device, request, worker.take()) {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| DeviceError::NoDevice {
            wanted: request.selector.clone(),
            attached: Vec::new(),
        }))
    }

    /// An index means nothing without a fresh list, so such a request finds nothing here.
    fn find_open(request: &OpenRequest) -> Option<Arc<Self>> {
        let slots = SLOTS.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let suitable = slots.iter().filter(|(device, _)| {
            request.selector.index().is_none() && request.selector.suits(device)
        });
        let mut open = suitable.filter_map(|(_, slot)| slot.try_lock().ok()?.upgrade());
        open.find(|connection| {
            connection.is_alive() && (connection.in_process().is_none() || !request.isolate)
        })
    }

    fn open_listed(
        device: DeviceInfo,
        request: &OpenRequest,
        spare: Option<Worker>,
    ) -> Result<Arc<Self>, DeviceError> {
        let slot = slot_of(&device);
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(open) = slot.upgrade().filter(|connection| connection.is_alive()) {
            return open.share(request);
        }
        let _reservation =
            doctor::reserve(&device).map_err(|problem| DeviceError::Unusable(Box::new(problem)))?;
        let process =
            match spare.map_or_else(|| request.spawn_worker(), |worker| Ok(Some(worker)))? {
                Some(worker) => {
                    worker.open(&device.path, request.clock)?;
                    Process::Worker(Arc::new(worker))
                }
                None => Process::This(Arc::new(libedgetpu::open(&device.path, request.clock)?)),
            };
        let connection = Arc::new(Self {
            device,
            clock: request.clock,
            process,
        });
        *slot = Arc::downgrade(&connection);
        Ok(connection)
    }

    /// Only one process can hold a device, so a context that did not ask for isolation joins a
    /// worker that has it.
    fn share(self: Arc<Self>, request: &OpenRequest) -> Result<Arc<Self>, DeviceError> {
        let path = &self.device.path;
        if request.isolate && self.in_process().is_some() {
            return Err(DeviceError::Isolation(format!(
                "a context without isolation already has {path} open"
            )));
        }
        if request.clock.is_some() && request.clock != self.clock {
            log::warn!("{path} is already open, so it keeps the clock speed that it has");
        }
        Ok(self)
    }

    fn is_alive(&self) -> bool {
        match &self.process {
            Process::This(_) => true,
            Process::Worker(worker) => worker.is_alive(),
        }
    }

    /// Which device it is.
    pub fn device(&self) -> &DeviceInfo {
        &self.device
    }

    /// The device's handle, unless a worker process has it.
    pub fn in_process(&self) -> Option<&Arc<sys::Device>> {
        match &self.process {
            Process::This(device) => Some(device),
            Process::Worker(_) => None,
        }
    }

    pub(crate) fn load(&self, program: &Program) -> Result<LoadedProgram, DeviceError> {
        match &self.process {
            Process::This(device) => program.load(device).map(LoadedProgram::Local),
            Process::Worker(worker) => {
                RemoteProgram::load(worker, program).map(LoadedProgram::Remote)
            }
        }
    }
}

fn slot_of(device: &DeviceInfo) -> Slot {
    let mut slots = SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, slot)) = slots.iter().find(|(known, _)| known == device) {
        return Arc::clone(slot);
    }
    let slot = Slot::default();
    slots.push((device.clone(), Arc::clone(&slot)));
    slot
}

/// A [`Program`] that is loaded on a device, with a buffer for each operand.
#[derive(Debug)]
pub(crate) enum LoadedProgram {
    Local(sys::DelegateKernel),
    Remote(RemoteProgram),
}

impl LoadedProgram {
    pub(crate) fn buffer(&mut self, operand: usize) -> &mut [u8] {
        match self {
            Self::Local(kernel) => kernel.buffer(operand),
            Self::Remote(kernel) => kernel.buffer(operand),
        }
    }

    /// Only a worker process can be held to `timeout`.
    pub(crate) fn invoke(&mut self, timeout: Option<Duration>) -> Result<(), DeviceError> {
        match self {
            Self::Local(kernel) => kernel.invoke().map_err(DeviceError::refused),
            Self::Remote(kernel) => kernel.invoke(timeout.unwrap_or(DEFAULT_DEADLINE)),
        }
    }
}
