//! A program that is loaded in a worker process.

use std::{
    io::{self, ErrorKind},
    ops::Range,
    os::fd::AsFd,
    sync::Arc,
    time::Duration,
};

use runecoral_sys::shared_memory::SharedMemory;

use super::{
    client::{DEFAULT_DEADLINE, SETUP_DEADLINE, Turn, Worker},
    message::{Reply, Request, end_to_end},
    turns::Limit,
};
use crate::{error::DeviceError, program::Program, usual_time::UsualTime};

/// How long a context that has learned its deadline waits for the turn of another, whose model may
/// be slower.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct RemoteProgram {
    worker: Arc<Worker>,
    number: u32,
    memory: SharedMemory,
    /// Where each operand is in `memory`.
    operands: Vec<Range<usize>>,
}

impl RemoteProgram {
    pub fn load(worker: &Arc<Worker>, program: &Program) -> Result<Self, DeviceError> {
        let mut turn = worker.take_turn(None)?;
        let reply = turn.call(&Request::Load(program.clone()), SETUP_DEADLINE)?;
        let Reply::Loaded {
            program: number,
            sizes,
        } = reply
        else {
            return Err(turn.end_as_garbled());
        };
        if sizes.len() != program.operands.len() {
            return Err(turn.end_as_garbled());
        }
        let descriptor = turn.take_descriptor();
        drop(turn);

        let (operands, length) = end_to_end(&sizes);
        let memory = descriptor
            .ok_or_else(|| io::Error::new(ErrorKind::NotFound, "too many open files"))
            .and_then(|descriptor| SharedMemory::map(descriptor.as_fd(), length))
            .inspect_err(|_| worker.unload(number))
            .map_err(DeviceError::no_shared_memory)?;
        Ok(Self {
            worker: Arc::clone(worker),
            number,
            memory,
            operands,
        })
    }

    /// Waits for the worker. Until then it may still be using this program's memory for a call that
    /// was given up.
    pub fn begin(
        &mut self,
        timeout: Option<Duration>,
        usual_time: &UsualTime,
    ) -> Result<RemoteInference<'_>, DeviceError> {
        let longest = timeout.unwrap_or(DEFAULT_DEADLINE);
        let learned = usual_time.deadline();
        let turn = match learned {
            Some(own) => {
                let patience = own.max(LEAST_PATIENCE).min(longest);
                self.worker.wait_for_turn(patience, Limit::EachTurn)
            }
            None => self.worker.take_turn(timeout),
        };
        Ok(RemoteInference {
            turn: turn?,
            deadline: learned.map_or(longest, |own| own.min(longest)),
            number: self.number,
            memory: &mut self.memory,
            operands: &self.operands,
        })
    }
}

impl Drop for RemoteProgram {
    fn drop(&mut self) {
        self.worker.unload(self.number);
    }
}

/// One inference, with the worker to itself.
pub(crate) struct RemoteInference<'a> {
    turn: Turn<'a>,
    deadline: Duration,
    number: u32,
    memory: &'a mut SharedMemory,
    operands: &'a [Range<usize>],
}

impl RemoteInference<'_> {
    pub fn size_of(&self, operand: usize) -> usize {
        self.operands[operand].len()
    }

    pub fn write(&mut self, operand: usize, bytes: &[u8]) {
        self.memory.write(self.operands[operand].start, bytes);
    }

    pub fn run(&mut self) -> Result<(), DeviceError> {
        let request = Request::Invoke {
            program: self.number,
        };
        self.turn.command(&request, self.deadline)
    }

    pub fn read(&self, operand: usize, bytes: &mut [u8]) {
        self.memory.read(self.operands[operand].start, bytes);
    }
}
