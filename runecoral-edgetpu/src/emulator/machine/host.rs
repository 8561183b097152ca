//! The host's buffers, and the transfers between them and the scalar core.

use std::{collections::VecDeque, ops::Range};

use runecoral_model::error::GraphError;

use super::tile::Queue;
use crate::emulator::{allowance::Allowance, value::Byte};

/// The buffers as programs number them here: a relocation's upper half is one of these.
pub const PARAMETERS: usize = 0;
pub const SCRATCH: usize = 1;
/// The outputs follow the inputs.
pub const FIRST_INPUT: usize = 2;
/// A transfer may pass a buffer's end by so much.
pub const ROUNDING: usize = 8;

#[derive(Default)]
pub struct Host<'a> {
    pub parameters: &'a [u8],
    /// That of the parameters is empty.
    pub buffers: Vec<Vec<Byte>>,
    pub first_output: usize,
    /// All the parameters that the program has asked for, in order.
    pub sent_parameters: Vec<u8>,
    pub sent_inputs: Queue<Byte>,
    received: Queue<Byte>,
    /// The parts of buffers that wait for what the chip sends.
    targets: VecDeque<(usize, Range<usize>)>,
}

impl Host<'_> {
    /// Starts the transfer that a descriptor asks for.
    pub fn transfer(
        &mut self,
        descriptor: [u32; 4],
        allowance: &Allowance,
    ) -> Result<(), GraphError> {
        const INTERRUPTS: Range<usize> = 4..8;
        let [offset, buffer, length, tag] = descriptor.map(|word| word as usize);
        let range = offset..offset.saturating_add(length);
        let outside = || invalid!("it transfers bytes {range:?}, outside host buffer {buffer}");
        match tag {
            1 => {
                let _copy = allowance.reserve(length.saturating_mul(size_of::<Byte>()))?;
                let mut bytes = self.read(buffer, range.clone()).ok_or_else(outside)?;
                // Transfers are rounded up, and a product of two tensors counts on zeros there.
                bytes.resize(bytes.len().next_multiple_of(ROUNDING), Byte::ZERO);
                bytes.resize(length, Byte::UNWRITTEN);
                self.sent_inputs.put(&bytes, allowance)
            }
            2 => {
                if buffer != PARAMETERS {
                    return Err(unsupported!("reading parameters from another buffer"));
                }
                let bytes = self.parameters.get(range.clone()).ok_or_else(outside)?;
                allowance.spend(bytes.len())?;
                self.sent_parameters.extend_from_slice(bytes);
                Ok(())
            }
            3 => {
                let is_writable = buffer == SCRATCH || buffer >= self.first_output;
                let whole = self.buffers.get(buffer).filter(|_| is_writable);
                let part = whole.and_then(|whole| whole.get(range.clone()));
                part.ok_or_else(outside)?;
                allowance.spend(size_of::<[usize; 3]>())?;
                self.targets.push_back((buffer, range));
                self.receive(&[], allowance)
            }
            _ if INTERRUPTS.contains(&tag) => Ok(()),
            _ => Err(unsupported!("a host transfer with the tag {tag}")),
        }
    }

    /// As much of `range` as the buffer has.
    fn read(&self, buffer: usize, range: Range<usize>) -> Option<Vec<Byte>> {
        if buffer == PARAMETERS {
            let bytes = self.parameters.get(range.start..)?.iter().take(range.len());
            return Some(bytes.copied().map(Byte::constant).collect());
        }
        let bytes = self.buffers.get(buffer)?.get(range.start..)?;
        Some(bytes[..range.len().min(bytes.len())].to_vec())
    }

    /// Takes bytes from the chip.
    pub fn receive(&mut self, bytes: &[Byte], allowance: &Allowance) -> Result<(), GraphError> {
        self.received.put(bytes, allowance)?;
        while let Some((buffer, range)) = self.targets.front().cloned()
            && let Some(bytes) = self.received.take(range.len(), allowance)
        {
            self.buffers[buffer][range].copy_from_slice(&bytes);
            self.targets.pop_front();
        }
        Ok(())
    }

    pub fn is_drained(&self) -> bool {
        self.sent_inputs.is_empty() && self.received.is_empty() && self.targets.is_empty()
    }
}
