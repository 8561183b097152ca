//! Splits a program into instructions.

use std::{fmt, rc::Rc};

use runecoral_model::error::GraphError;

use super::{
    bits::Bits,
    counter::{Counters, Slots, Watchers},
    scalar::{Bundle, Register},
    tensor::{self, TensorOp},
    transfer::{Consume, Direction, Infeed, Inlet, Mesh, Outfeed, Pop, Produce, ToNarrow, ToWide},
};
use crate::emulator::{
    allowance::Allowance,
    compute::{reduction::Reduction, requantize::Spline},
};

const WORD_BYTES: usize = 16;

/// Where an instruction stands, for errors.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub word: usize,
    opcode: u32,
}

impl Place {
    /// Names the instruction in an error that is its fault.
    pub fn blame(self, error: GraphError) -> GraphError {
        match error {
            GraphError::Invalid(_) | GraphError::Unsupported(_) => invalid!("{self}: {error}"),
            other => other,
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "opcode {:#04x} at word {}", self.opcode, self.word)
    }
}

#[derive(Debug, Clone)]
pub struct Instruction {
    pub place: Place,
    pub condition: Option<Condition>,
    pub action: Action,
}

/// A predicate of the scalar core, and the value that it must have.
#[derive(Debug, Clone, Copy)]
pub struct Condition {
    pub predicate: usize,
    pub value: bool,
}

impl Condition {
    fn read(bits: Bits, at: usize) -> Option<Condition> {
        bits.flag(at).then(|| Condition {
            predicate: bits.index(at + 1, 3),
            value: bits.flag(at + 4),
        })
    }
}

#[derive(Debug, Clone)]
pub enum Action {
    Tiles(Box<TileInstruction>),
    Fence(Fence),
    Scalar(Bundle),
    Branch {
        taken: Option<Condition>,
        words: i32,
    },
    Loop {
        rounds: usize,
        words: usize,
    },
    Pop(Pop),
    Infeed(Infeed),
    Outfeed(Box<Outfeed>),
    /// A bundle that is not understood, which does no harm unless its condition holds. Compilers
    /// emit one for the carry out of an address's lower half.
    Unknown(Box<GraphError>),
    /// It matters only to the chip's timing.
    Nothing,
}

/// Waits for some units of some tiles, and then sets counters.
#[derive(Debug, Clone, Copy)]
pub struct Fence {
    pub tiles: u16,
    /// Whether it waits for every unit of every tile.
    pub is_barrier: bool,
    /// Those that it sets to zero.
    pub resets: Counters,
    /// Those that it sets higher, for a tile that gets nothing from its neighbour.
    pub advances: Counters,
}

impl Fence {
    fn read(bits: Bits) -> Fence {
        let tiles = bits.unsigned(12, 16) as u16;
        let counters = Counters(bits.unsigned(44, 19));
        let advances = match bits.unsigned(63, 16) {
            0 => Counters::NONE,
            _ => counters,
        };
        Fence {
            tiles,
            is_barrier: tiles == u16::MAX && bits.unsigned(79, 10) == 0x3FF,
            resets: counters.without(advances),
            advances,
        }
    }
}

#[derive(Debug, Clone)]
pub struct TileInstruction {
    /// A bit for each tile that runs it.
    pub tiles: u16,
    /// Replaces `tiles`.
    pub tiles_register: Option<Register>,
    /// Replaces the first address that it reads.
    pub address_register: Option<Register>,
    pub watchers: Watchers,
    pub work: Work,
}

#[derive(Debug, Clone)]
pub enum Work {
    Tensor(Rc<TensorOp>),
    LoadSpline(Spline),
    Produce(Produce),
    Consume(Consume),
    ToWide(ToWide),
    ToNarrow(ToNarrow),
    Mesh(Mesh),
}

/// An opcode's length, and its fields that have no known meaning, as first bit and width. Those
/// were zero in every model seen.
struct Format {
    words: usize,
    unknown: &'static [(usize, usize)],
}

impl Format {
    fn of(opcode: u32) -> Option<Format> {
        let (words, unknown): (_, &[_]) = match opcode {
            0x01..=0x03 | 0x05 => (17, &[(1824, 19), (1848, 1), (2097, 79)]),
            0x10 => (4, &[(60, 2), (484, 28)]),
            0x11 | 0x12 => (4, &[(462, 50)]),
            0x13 => (7, &[(60, 2), (335, 2), (804, 92)]),
            0x14 => (7, &[(60, 2), (265, 2), (868, 2), (873, 23)]),
            0x15..=0x18 => (6, &[(60, 2), (265, 2), (760, 8)]),
            0x19 => (13, &[(1568, 96)]),
            0x1A | 0x21 | 0x3E | 0x3F => (1, &[]),
            0x20 => (1, &[(115, 13)]),
            0x22 => (1, &[(34, 94)]),
            0x23 => (1, &[(44, 84)]),
            0x24 | 0x25 => (2, &[]),
            0x26 => (4, &[(440, 72)]),
            0x27 => (2, &[(229, 27)]),
            _ => return None,
        };
        Some(Format { words, unknown })
    }
}

/// Decodes a whole program, or names the first instruction that is not understood.
pub fn decode(code: &[u8], allowance: &Allowance) -> Result<Vec<Instruction>, GraphError> {
    let mut program = Vec::new();
    let mut word = 0;
    while word * WORD_BYTES < code.len() {
        let rest = &code[word * WORD_BYTES..];
        let opcode = Bits(rest).unsigned(6, 6);
        let place = Place { word, opcode };
        let format = Format::of(opcode).ok_or_else(|| unsupported!("{place}"))?;
        let bytes = rest.get(..format.words * WORD_BYTES);
        let bits = Bits(bytes.ok_or_else(|| invalid!("{place} is cut short"))?);
        for &(at, width) in format.unknown {
            ensure!(
                bits.is_zero(at, width),
                "{place} sets bits {at}:{width}, whose meaning is unknown"
            );
        }
        allowance.spend(size_of::<Instruction>() * format.words)?;
        program.push(Instruction {
            place,
            condition: Condition::read(bits, 0),
            action: read_action(bits, opcode).map_err(|error| place.blame(error))?,
        });
        word += format.words;
    }
    Ok(program)
}

fn read_action(bits: Bits, opcode: u32) -> Result<Action, GraphError> {
    Ok(match opcode {
        ..0x1A => Action::Tiles(Box::new(read_for_tiles(bits, opcode)?)),
        0x1A => Action::Fence(Fence::read(bits)),
        0x20 => match Bundle::read(bits) {
            Ok(bundle) => Action::Scalar(bundle),
            Err(error) => Action::Unknown(Box::new(error)),
        },
        0x22 => Action::Branch {
            taken: Condition::read(bits, 12),
            words: bits.signed(17, 15),
        },
        0x23 => Action::Loop {
            rounds: bits.index(12, 16),
            words: bits.index(28, 16),
        },
        0x25 => Action::Pop(Pop::read(bits)?),
        0x26 => Action::Infeed(Infeed::read(bits)?),
        0x27 => Action::Outfeed(Box::new(Outfeed::read(bits)?)),
        _ => Action::Nothing,
    })
}

fn read_for_tiles(bits: Bits, opcode: u32) -> Result<TileInstruction, GraphError> {
    let tensor = |reduction| TensorOp::read(bits, reduction).map(|op| Work::Tensor(Rc::new(op)));
    let work = match opcode {
        0x01 => tensor(Reduction::Products)?,
        0x02 => tensor(Reduction::Maximum)?,
        0x03 => tensor(Reduction::Sum)?,
        0x05 => Work::Tensor(Rc::new(TensorOp::read_resize(bits)?)),
        0x10 => Work::Produce(Produce::read(bits)?),
        0x11 => Work::Consume(Consume::read(bits, Inlet::A)?),
        0x12 => Work::Consume(Consume::read(bits, Inlet::B)?),
        0x13 => Work::ToWide(ToWide::read(bits)?),
        0x14 => Work::ToNarrow(ToNarrow::read(bits)?),
        0x15 => Work::Mesh(Mesh::read(bits, Direction::South)?),
        0x16 => Work::Mesh(Mesh::read(bits, Direction::West)?),
        0x17 => Work::Mesh(Mesh::read(bits, Direction::North)?),
        0x18 => Work::Mesh(Mesh::read(bits, Direction::East)?),
        _ => Work::LoadSpline(tensor::read_spline(bits)?),
    };
    let watchers =
        |at, level_bits, pitch, count| Watchers::read(bits, at, level_bits, Slots { pitch, count });
    let watchers = match work {
        Work::Tensor(_) => watchers(1578, 3, 41, 6),
        Work::LoadSpline(_) => Watchers::default(),
        Work::Produce(_) => watchers(343, 2, 41, 3),
        Work::Consume(_) => watchers(339, 2, 41, 3),
        Work::ToWide(_) => watchers(547, 3, 42, 6),
        Work::ToNarrow(_) => watchers(615, 3, 42, 6),
        Work::Mesh(_) => watchers(481, 2, 41, 6),
    };
    let takes_registers = matches!(work, Work::Produce(_) | Work::ToWide(_));
    let is_understood = bits.is_zero(28, 18) || takes_registers && bits.unsigned(38, 8) == 1;
    if !is_understood {
        return Err(unsupported!("this use of registers as operands"));
    }
    let register = |at: usize| Some(bits.index(at, 5)).filter(|&register| register != 0);
    Ok(TileInstruction {
        tiles: bits.unsigned(12, 16) as u16,
        tiles_register: register(33),
        address_register: register(28),
        watchers,
        work,
    })
}

/// The tiles in a mask.
pub fn members(tiles: u16) -> impl Iterator<Item = usize> {
    (0..16).filter(move |tile| tiles >> tile & 1 == 1)
}
