//! Stands for the worker process on systems that lack Unix sockets.

use std::{sync::Arc, time::Duration};

use crate::{
    device::{ClockSpeed, DeviceInfo},
    error::DeviceError,
    program::Program,
};

/// Does nothing: isolation needs a Unix system.
pub fn run_worker_if_requested() {}

pub(crate) fn is_own_worker() -> bool {
    false
}

#[derive(Debug)]
pub(crate) enum Worker {}

impl Worker {
    pub fn spawn(_stateful: bool) -> Result<Self, DeviceError> {
        Err(DeviceError::Isolation("it needs a Unix system".to_owned()))
    }

    pub fn list(&self) -> Result<Vec<DeviceInfo>, DeviceError> {
        match *self {}
    }

    pub fn open(&self, _path: &str, _clock: Option<ClockSpeed>) -> Result<(), DeviceError> {
        match *self {}
    }

    pub fn is_alive(&self) -> bool {
        match *self {}
    }
}

#[derive(Debug)]
pub(crate) enum RemoteProgram {}

impl RemoteProgram {
    pub fn load(worker: &Arc<Worker>, _program: &Program) -> Result<Self, DeviceError> {
        match **worker {}
    }

    pub fn buffer(&mut self, _operand: usize) -> &mut [u8] {
        match *self {}
    }

    pub fn invoke(&mut self, _deadline: Duration) -> Result<(), DeviceError> {
        match *self {}
    }
}
