//! What a device needs to know about one compiled node.

use std::sync::Arc;

use runecoral_sys::edgetpu::{DelegateKernel, Device, Operand};

use crate::error::DeviceError;

/// Which way an operand's bytes travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Input,
    /// An input that each inference overwrites with the next state.
    State,
    Output,
}

impl Role {
    pub(crate) fn is_sent(self) -> bool {
        self != Self::Output
    }

    pub(crate) fn is_received(self) -> bool {
        self != Self::Input
    }
}

/// One `edgetpu-custom-op` node.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Program {
    /// The node's custom options.
    pub code: Arc<[u8]>,
    /// In the node's order, with the outputs last.
    pub operands: Vec<(Role, Operand)>,
}

impl Program {
    pub(crate) fn roles(&self) -> impl Iterator<Item = Role> {
        self.operands.iter().map(|(role, _)| *role)
    }

    /// Loads this on a device that is open in this process.
    pub(crate) fn load(&self, device: &Arc<Device>) -> Result<DelegateKernel, DeviceError> {
        let operands: Vec<_> = self
            .operands
            .iter()
            .map(|(_, operand)| operand.clone())
            .collect();
        let input_count = self.roles().filter(|role| role.is_sent()).count();
        DelegateKernel::new(Arc::clone(device), &self.code, &operands, input_count)
            .map_err(DeviceError::refused)
    }
}
