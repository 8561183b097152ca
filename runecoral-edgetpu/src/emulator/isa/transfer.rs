//! The instructions that move data.

use runecoral_model::error::GraphError;

use super::{
    bits::Bits,
    counter::Counters,
    walk::{Prologue, Walk},
};

/// One of a tile's two inlets from the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inlet {
    A,
    B,
}

impl Inlet {
    fn read(bits: Bits, at: usize) -> Inlet {
        if bits.flag(at) { Inlet::B } else { Inlet::A }
    }

    pub fn counter(self) -> Counters {
        match self {
            Inlet::A => Counters::RING_A,
            Inlet::B => Counters::RING_B,
        }
    }
}

/// Where packets on the ring go.
#[derive(Debug, Clone, Copy)]
pub struct Targets {
    pub tiles: u16,
    pub inlet: Inlet,
    pub includes_core: bool,
}

/// Sends rows of wide memory over the ring.
#[derive(Debug, Clone)]
pub struct Produce {
    pub rows: Walk,
    pub targets: Targets,
}

impl Produce {
    pub(super) fn read(bits: Bits) -> Result<Produce, GraphError> {
        Ok(Produce {
            rows: Walk::dma(bits, 60, 4)?,
            targets: Targets {
                tiles: bits.unsigned(467, 16) as u16,
                inlet: Inlet::read(bits, 466),
                includes_core: bits.flag(483),
            },
        })
    }
}

/// Stores packets from the ring in wide memory.
#[derive(Debug, Clone)]
pub struct Consume {
    pub inlet: Inlet,
    pub rows: Walk,
    pub prologue: Option<Prologue>,
}

impl Consume {
    pub(super) fn read(bits: Bits, inlet: Inlet) -> Result<Consume, GraphError> {
        Ok(Consume {
            inlet,
            rows: Walk::dma(bits, 60, 4)?,
            prologue: Prologue::read(bits, 267, 4),
        })
    }
}

/// Copies words of narrow memory to columns of wide memory.
#[derive(Debug, Clone)]
pub struct ToWide {
    pub words: Walk,
    pub rows: Walk,
    /// The loops of `words` that share a row.
    pub row_level: usize,
    /// If each of a word's channels gets a column of its own, their width in bytes.
    pub spread_width: Option<usize>,
}

impl ToWide {
    pub(super) fn read(bits: Bits) -> Result<ToWide, GraphError> {
        let mut words = Walk::dma(bits, 60, 6)?;
        if bits.flag(799) {
            words.shorten_second_loop()?;
        }
        Ok(ToWide {
            words,
            rows: Walk::dma(bits, 335, 4)?,
            row_level: bits.index(801, 3),
            spread_width: bits.flag(799).then(|| bits.count(800, 1)),
        })
    }
}

/// Copies columns of wide memory to narrow memory or the scaling store.
#[derive(Debug, Clone)]
pub struct ToNarrow {
    pub rows: Walk,
    pub words: Walk,
    pub prologue: Option<Prologue>,
    /// The loops of `words` that share a row.
    pub row_level: usize,
    pub loads_scaling: bool,
}

impl ToNarrow {
    pub(super) fn read(bits: Bits) -> Result<ToNarrow, GraphError> {
        Ok(ToNarrow {
            rows: Walk::dma(bits, 60, 4)?,
            words: Walk::dma(bits, 265, 6)?,
            prologue: Prologue::read(bits, 542, 6),
            row_level: bits.index(870, 3),
            loads_scaling: bits.flag(867),
        })
    }
}

/// The way that words travel over the mesh.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    South,
    West,
    North,
    East,
}

impl Direction {
    pub fn is_vertical(self) -> bool {
        matches!(self, Direction::South | Direction::North)
    }

    /// The counter of the words that arrive when they travel this way.
    pub fn counter(self) -> Counters {
        match self {
            Direction::South => Counters::FROM_NORTH,
            Direction::West => Counters::FROM_EAST,
            Direction::North => Counters::FROM_SOUTH,
            Direction::East => Counters::FROM_WEST,
        }
    }

    /// The next tile in the grid of 4 by 4.
    pub fn neighbour(self, tile: usize) -> Option<usize> {
        match self {
            Direction::South => (tile < 12).then(|| tile + 4),
            Direction::West => (!tile.is_multiple_of(4)).then(|| tile - 1),
            Direction::North => tile.checked_sub(4),
            Direction::East => (tile % 4 < 3).then(|| tile + 1),
        }
    }
}

/// Sends words to a neighbour, and receives words from the opposite one. A walk with a second
/// buffer relays them.
#[derive(Debug, Clone)]
pub struct Mesh {
    pub direction: Direction,
    pub sent: Option<Walk>,
    pub received: Option<Walk>,
    /// Received in place of a neighbour's words.
    pub constant: Option<u32>,
}

impl Mesh {
    pub(super) fn read(bits: Bits, direction: Direction) -> Result<Mesh, GraphError> {
        let walk = |at: usize| (!bits.is_zero(at, 205)).then(|| Walk::dma(bits, at, 4));
        Ok(Mesh {
            direction,
            sent: walk(60).transpose()?,
            received: walk(265).transpose()?,
            constant: bits.flag(727).then(|| bits.unsigned(728, 32)),
        })
    }
}

/// What the scalar core feeds to the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feed {
    /// In units of 64 bytes.
    Parameters,
    /// In units of 8 bytes.
    Inputs,
    /// What an outfeed took from the ring, in units of 4 bytes.
    Loopback,
}

/// Takes what the host sent into the scalar core's circular buffer.
#[derive(Debug, Clone, Copy)]
pub struct Pop {
    pub feed: Feed,
    pub units: usize,
}

impl Pop {
    pub(super) fn read(bits: Bits) -> Result<Pop, GraphError> {
        let feed = if bits.flag(12) {
            Feed::Inputs
        } else {
            Feed::Parameters
        };
        let units = Walk::with_base(bits, 13, 15, 3)?.steps();
        Ok(Pop { feed, units })
    }
}

/// Sends packets from the scalar core over the ring.
#[derive(Debug, Clone, Copy)]
pub struct Infeed {
    pub feed: Feed,
    /// In the circular buffer.
    pub address: usize,
    pub units: usize,
    pub packet_bytes: usize,
    pub targets: Targets,
}

impl Infeed {
    pub(super) fn read(bits: Bits) -> Result<Infeed, GraphError> {
        let feed = match bits.unsigned(12, 2) {
            0 => Feed::Parameters,
            1 => Feed::Inputs,
            2 if bits.flag(352) => Feed::Loopback,
            _ => return Err(unsupported!("an infeed that no outfeed supplies")),
        };
        let walk = Walk::with_base(bits, 14, 20, 3)?;
        Ok(Infeed {
            feed,
            address: walk.base as usize,
            units: walk.steps(),
            packet_bytes: 4 * bits.count(434, 6),
            targets: Targets {
                tiles: bits.unsigned(409, 16) as u16,
                inlet: Inlet::read(bits, 408),
                includes_core: false,
            },
        })
    }
}

/// Takes packets from the ring at the scalar core.
#[derive(Debug, Clone)]
pub struct Outfeed {
    pub walk: Walk,
    pub sink: Sink,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sink {
    /// In units of 8 bytes.
    Host,
    /// In units of 4 bytes, like `ScalarMemory`.
    Loopback,
    ScalarMemory,
}

impl Outfeed {
    pub(super) fn read(bits: Bits) -> Result<Outfeed, GraphError> {
        let sink = if bits.flag(228) {
            Sink::Host
        } else if bits.flag(214) {
            Sink::Loopback
        } else {
            Sink::ScalarMemory
        };
        let walk = Walk::with_base(bits, 12, 15, 3)?;
        Ok(Outfeed { walk, sink })
    }
}
