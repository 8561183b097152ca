//! An open device, in this process or in a worker, and the programs that are loaded on it.

use std::{sync::Arc, time::Duration};

use runecoral_sys::edgetpu as sys;

use crate::{
    device::{ClockSpeed, DeviceInfo},
    error::DeviceError,
    libedgetpu,
    program::Program,
    usual_time::UsualTime,
    worker::{RemoteInference, RemoteProgram, Worker},
};

/// An open device. Contexts share it, because an open takes two seconds, and it closes when the
/// last lets go.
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
    /// Opens `device` in `worker`, or with none in this process.
    pub(crate) fn open(
        device: DeviceInfo,
        clock: Option<ClockSpeed>,
        worker: Option<Worker>,
    ) -> Result<Self, DeviceError> {
        let process = match worker {
            Some(worker) => {
                worker.open(&device.path, clock)?;
                Process::Worker(Arc::new(worker))
            }
            None => Process::This(Arc::new(libedgetpu::open(&device.path, clock)?)),
        };
        Ok(Self {
            device,
            clock,
            process,
        })
    }

    pub(crate) fn is_alive(&self) -> bool {
        match &self.process {
            Process::This(_) => true,
            Process::Worker(worker) => worker.is_alive(),
        }
    }

    pub(crate) fn clock(&self) -> Option<ClockSpeed> {
        self.clock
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

/// A [`Program`] that is loaded on a device, with a buffer for each operand.
#[derive(Debug)]
pub(crate) enum LoadedProgram {
    Local(sys::DelegateKernel),
    Remote(RemoteProgram),
}

impl LoadedProgram {
    /// Only a worker process can be held to `timeout`.
    pub(crate) fn begin(
        &mut self,
        timeout: Option<Duration>,
        usual_time: &UsualTime,
    ) -> Result<Inference<'_>, DeviceError> {
        match self {
            Self::Local(kernel) => Ok(Inference::Local(kernel)),
            Self::Remote(program) => program.begin(timeout, usual_time).map(Inference::Remote),
        }
    }
}

/// One run of a loaded program: write its inputs, run it, and read its outputs.
pub(crate) enum Inference<'a> {
    Local(&'a mut sys::DelegateKernel),
    Remote(RemoteInference<'a>),
}

impl Inference<'_> {
    pub(crate) fn write(&mut self, operand: usize, bytes: &[u8]) -> Result<(), DeviceError> {
        self.check_size(operand, bytes.len())?;
        match self {
            Self::Local(kernel) => kernel.buffer(operand).copy_from_slice(bytes),
            Self::Remote(inference) => inference.write(operand, bytes),
        }
        Ok(())
    }

    pub(crate) fn run(&mut self) -> Result<(), DeviceError> {
        match self {
            Self::Local(kernel) => kernel.invoke().map_err(DeviceError::refused),
            Self::Remote(inference) => inference.run(),
        }
    }

    pub(crate) fn read(&mut self, operand: usize, bytes: &mut [u8]) -> Result<(), DeviceError> {
        self.check_size(operand, bytes.len())?;
        match self {
            Self::Local(kernel) => bytes.copy_from_slice(kernel.buffer(operand)),
            Self::Remote(inference) => inference.read(operand, bytes),
        }
        Ok(())
    }

    fn check_size(&mut self, operand: usize, given: usize) -> Result<(), DeviceError> {
        let size = match self {
            Self::Local(kernel) => kernel.buffer(operand).len(),
            Self::Remote(inference) => inference.size_of(operand),
        };
        if size == given {
            return Ok(());
        }
        Err(DeviceError::Refused(format!(
            "the device has {size} bytes for operand {operand}, and the model {given}"
        )))
    }
}
