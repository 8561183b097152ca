//! The scalar core's bundles.

use runecoral_model::error::GraphError;

use super::bits::Bits;
use crate::emulator::compute::scalar::Function;

/// One of the 32 registers.
pub type Register = usize;

/// Up to four things that happen at once. Each reads the registers as they were before.
#[derive(Debug, Clone, Copy)]
pub struct Bundle {
    pub load: Option<(Register, Address)>,
    pub store: Option<(Register, Destination)>,
    pub special: Option<Operation>,
    pub operation: Option<Operation>,
}

/// A word of scalar memory.
#[derive(Debug, Clone, Copy)]
pub enum Address {
    Direct(u32),
    Through(Register),
    /// The register then counts up.
    Advancing(Register),
}

#[derive(Debug, Clone, Copy)]
pub enum Destination {
    Memory(Address),
    Host,
    /// One of the four words that describe a transfer.
    Descriptor(usize),
    StartTransfer,
}

#[derive(Debug, Clone, Copy)]
pub struct Operation {
    pub function: Function,
    /// A register, or for a comparison a predicate.
    pub target: usize,
    pub left: Register,
    pub right: Operand,
}

#[derive(Debug, Clone, Copy)]
pub enum Operand {
    Register(Register),
    Constant(u32),
}

impl Bundle {
    pub(super) fn read(bits: Bits) -> Result<Bundle, GraphError> {
        let source = match bits.unsigned(12, 2) {
            0 => None,
            1 => Some(Address::Direct(bits.unsigned(19, 12))),
            2 => Some(Address::Through(bits.index(19, 5))),
            _ => Some(Address::Advancing(bits.index(19, 5))),
        };
        let destination = match bits.unsigned(31, 5) {
            0 => None,
            2 => Some(Destination::Memory(Address::Direct(bits.unsigned(36, 12)))),
            4 => Some(Destination::Memory(Address::Through(bits.index(36, 5)))),
            6 => Some(Destination::Memory(Address::Advancing(bits.index(36, 5)))),
            8 => Some(Destination::Host),
            10 => Some(Destination::Descriptor(bits.index(36, 2))),
            12 => Some(Destination::StartTransfer),
            other => return Err(unsupported!("the scalar store {other}")),
        };
        let special = match bits.unsigned(102, 3) {
            0 => None,
            2 => Some(Function::Reciprocal),
            3 => Some(Function::Exp2),
            other => return Err(unsupported!("the scalar function {other}")),
        };
        let right = if bits.flag(59) {
            Operand::Constant(bits.unsigned(70, 32))
        } else {
            Operand::Register(bits.index(70, 5))
        };
        Ok(Bundle {
            load: source.map(|address| (bits.index(14, 5), address)),
            store: destination.map(|destination| (bits.index(49, 5), destination)),
            special: special.map(|function| Operation {
                function,
                target: bits.index(110, 5),
                left: 0,
                right: Operand::Register(bits.index(105, 5)),
            }),
            operation: function(bits.unsigned(54, 5))?.map(|function| Operation {
                function,
                target: bits.index(60, 5),
                left: bits.index(65, 5),
                right,
            }),
        })
    }
}

fn function(code: u32) -> Result<Option<Function>, GraphError> {
    Ok(Some(match code {
        0x00 => return Ok(None),
        0x01 => Function::Add,
        0x02 => Function::Subtract,
        0x03 => Function::And,
        0x04 => Function::Or,
        0x05 => Function::Xor,
        0x06 => Function::ShiftLeft,
        0x07 => Function::ShiftRight,
        0x08 => Function::ShiftRightSigned,
        0x09 => Function::Equal,
        0x0A => Function::NotEqual,
        0x0B => Function::Greater,
        0x0C => Function::Less,
        0x0E => Function::GreaterOrEqual,
        0x0F => Function::Move,
        0x10 => Function::ToReal,
        0x11 => Function::ToInteger,
        0x12 => Function::AddReal,
        0x13 => Function::SubtractReal,
        0x14 => Function::MultiplyReal,
        0x15 => Function::MaximumReal,
        0x16 => Function::MinimumReal,
        other => return Err(unsupported!("the scalar operation {other:#x}")),
    }))
}
