//! Stands for the worker process on systems that are not Unix.

use std::{sync::Arc, time::Duration};

use crate::{
    device::{ClockSpeed, DeviceInfo, Workload},
    error::DeviceError,
    program::Program,
    usual_time::UsualTime,
};

/// Whether this system has worker processes.
pub const IS_SUPPORTED: bool = false;

/// Does nothing: without a worker, no device is tried in the background.
pub fn keep_loaded() {}

#[derive(Debug)]
pub(crate) enum Worker {}

impl Worker {
    pub fn spawn(_workload: Workload) -> Result<Self, DeviceError> {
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

    pub fn begin(
        &mut self,
        _timeout: Option<Duration>,
        _usual_time: &UsualTime,
    ) -> Result<RemoteInference<'_>, DeviceError> {
        match *self {}
    }
}

pub(crate) struct RemoteInference<'a>(&'a RemoteProgram);

impl RemoteInference<'_> {
    pub fn size_of(&self, _operand: usize) -> usize {
        match *self.0 {}
    }

    pub fn write(&mut self, _operand: usize, _bytes: &[u8]) {
        match *self.0 {}
    }

    pub fn run(&mut self) -> Result<(), DeviceError> {
        match *self.0 {}
    }

    pub fn read(&self, _operand: usize, _bytes: &mut [u8]) {
        match *self.0 {}
    }
}
