//! Finding a device for a context: a free one if there is any, and else the one with fewest users.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use runecoral_sys::{
    fork::{self, ProcessLocal},
    library::{Fingerprint, Library},
};

use crate::{
    connection::Connection,
    device::{ClockSpeed, DeviceInfo, Selector, Workload},
    doctor,
    error::DeviceError,
    libedgetpu,
    worker::{self, Worker},
};

/// Where libedgetpu is to run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Isolation {
    /// In a worker process, if this system has them and the device is not open in this one already.
    #[default]
    Preferred,
    /// In a worker process, or not at all.
    Required,
    /// In this process, unless a worker has the device already.
    Off,
}

impl Isolation {
    /// Whether devices are listed and opened by a worker process.
    pub fn uses_worker(self) -> bool {
        match self {
            Self::Preferred => worker::IS_SUPPORTED,
            Self::Required => true,
            Self::Off => false,
        }
    }
}

/// Which device to open, and how.
#[derive(Debug, Clone, Default)]
pub struct OpenRequest {
    /// The devices that will do.
    pub selector: Selector,
    /// `None` leaves the speed to libedgetpu.
    pub clock: Option<ClockSpeed>,
    /// Where libedgetpu is to run.
    pub isolation: Isolation,
    /// The kind of model that it is for.
    pub workload: Workload,
}

/// A worker without a device, which lists them for every search and lasts as long as any does. So
/// looking again and again starts no process.
type Lister = Mutex<Option<Worker>>;

/// What the searches of one process share.
#[derive(Default)]
struct Devices {
    slots: Vec<Arc<Slot>>,
    lister: Weak<Lister>,
}

fn with_devices<R>(work: impl FnOnce(&mut Devices) -> R) -> R {
    static DEVICES: Mutex<Option<ProcessLocal<Devices>>> = Mutex::new(None);

    fork::without_fork(|| {
        let mut devices = lock(&DEVICES);
        if let Some(devices) = devices.as_mut().and_then(ProcessLocal::get_mut) {
            return work(devices);
        }
        let mut new = Devices::default();
        let result = work(&mut new);
        *devices = Some(ProcessLocal::new(new));
        result
    })
}

/// A place for each device that was ever listed. A search that is opening it holds a reference.
struct Slot {
    device: DeviceInfo,
    connection: Mutex<Weak<Connection>>,
    /// Held during an open, so that different devices open at once, and each only once.
    opening: Mutex<()>,
}

impl Slot {
    fn connection(&self) -> Option<Arc<Connection>> {
        let connection = lock(&self.connection).upgrade();
        connection.filter(|connection| connection.is_alive())
    }

    /// The contexts that have the device, or are about to.
    fn users(self: &Arc<Self>) -> usize {
        let others = |connection| Arc::strong_count(&connection) - 1;
        let searches = Arc::strong_count(self) - 1;
        searches + self.connection().map_or(0, others)
    }
}

impl Devices {
    fn slot(&mut self, device: &DeviceInfo) -> &Arc<Slot> {
        let known = self.slots.iter().position(|slot| slot.device == *device);
        let index = known.unwrap_or(self.slots.len());
        if known.is_none() {
            self.slots.push(Arc::new(Slot {
                device: device.clone(),
                connection: Mutex::default(),
                opening: Mutex::default(),
            }));
        }
        &self.slots[index]
    }

    /// Takes the first of the `candidates` that have fewest users out of them.
    fn claim(&mut self, candidates: &mut Vec<DeviceInfo>) -> Option<Arc<Slot>> {
        let best = (0..candidates.len()).min_by_key(|&at| self.slot(&candidates[at]).users())?;
        Some(Arc::clone(self.slot(&candidates.remove(best))))
    }

    fn lister(&mut self) -> Arc<Lister> {
        let lister = self.lister.upgrade().unwrap_or_default();
        self.lister = Arc::downgrade(&lister);
        lister
    }
}

/// Looks for a device, as often as it takes.
#[derive(Debug)]
pub struct Search {
    request: OpenRequest,
    lister: Arc<Lister>,
    /// Why libedgetpu did not load, and how the files were then.
    library_failure: Option<(Fingerprint, DeviceError)>,
}

impl Search {
    /// A search that has not looked yet.
    pub fn new(request: OpenRequest) -> Self {
        Self {
            request,
            lister: with_devices(Devices::lister),
            library_failure: None,
        }
    }

    /// The selected devices. There is at least one.
    pub fn list(&mut self) -> Result<Vec<DeviceInfo>, DeviceError> {
        let listed = if self.request.isolation.uses_worker() {
            self.list_if_library_changed()
        } else {
            libedgetpu::list()
        };
        self.request.selector.select(&listed?)
    }

    fn list_if_library_changed(&mut self) -> Result<Vec<DeviceInfo>, DeviceError> {
        let files = Library::EdgeTpu.fingerprint();
        if let Some((known, error)) = &self.library_failure
            && *known == files
        {
            return Err(error.clone());
        }
        let listed = self.list_in_worker();
        if let Err(error @ DeviceError::Library(_)) = &listed {
            self.library_failure = Some((files, error.clone()));
        }
        listed
    }

    fn list_in_worker(&self) -> Result<Vec<DeviceInfo>, DeviceError> {
        let mut lister = lock(&self.lister);
        let worker = match lister.take().filter(Worker::is_alive) {
            Some(worker) => worker,
            None => Worker::spawn(Workload::Stateless)?,
        };
        let listed = worker.list()?;
        *lister = Some(worker);
        Ok(listed)
    }

    /// Opens a selected device, or shares one that is open.
    pub fn open(&mut self) -> Result<Arc<Connection>, DeviceError> {
        let mut candidates = match self.open_at_path() {
            Some(device) => vec![device],
            None => self.list()?,
        };
        let mut first_failure = None;
        while let Some(slot) = with_devices(|devices| devices.claim(&mut candidates)) {
            match self.open_slot(&slot) {
                Ok(connection) => return Ok(connection),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| DeviceError::NoDevice {
            wanted: self.request.selector.clone(),
            attached: Vec::new(),
        }))
    }

    /// The device that the request names by its path, if that is open and so needs no list.
    fn open_at_path(&self) -> Option<DeviceInfo> {
        let Selector::Path(path) = &self.request.selector else {
            return None;
        };
        with_devices(|devices| {
            let slot = devices
                .slots
                .iter()
                .find(|slot| slot.device.path == *path)?;
            slot.connection().map(|_| slot.device.clone())
        })
    }

    fn open_slot(&self, slot: &Slot) -> Result<Arc<Connection>, DeviceError> {
        let _opening = lock(&slot.opening);
        if let Some(connection) = slot.connection() {
            return self.share(connection);
        }
        let _reservation = doctor::reserve(&slot.device)
            .map_err(|problem| DeviceError::Unusable(Box::new(problem)))?;
        let uses_worker = self.request.isolation.uses_worker();
        let worker = uses_worker.then(|| self.take_worker()).transpose()?;
        let connection = Connection::open(slot.device.clone(), self.request.clock, worker)?;
        let connection = Arc::new(connection);
        *lock(&slot.connection) = Arc::downgrade(&connection);
        Ok(connection)
    }

    fn take_worker(&self) -> Result<Worker, DeviceError> {
        let spare = match self.request.workload {
            Workload::Stateless => lock(&self.lister).take(),
            Workload::Stateful => None,
        };
        spare.map_or_else(|| Worker::spawn(self.request.workload), Ok)
    }

    /// Only one process can hold a device, so a context joins whichever has it.
    fn share(&self, connection: Arc<Connection>) -> Result<Arc<Connection>, DeviceError> {
        let path = &connection.device().path;
        if connection.in_process().is_some() && self.request.isolation.uses_worker() {
            let error = DeviceError::Isolation(format!(
                "a context without isolation already has {path} open"
            ));
            if self.request.isolation == Isolation::Required {
                return Err(error);
            }
            fork::without_fork(|| log::warn!("{error}"));
        }
        if self.request.clock.is_some() && self.request.clock != connection.clock() {
            fork::without_fork(|| {
                log::warn!("{path} is already open, so it keeps the clock speed that it has");
            });
        }
        Ok(connection)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
