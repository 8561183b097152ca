//! What a task occupies, which decides whether another may overtake it.

use std::rc::Rc;

use crate::emulator::isa::transfer::{Direction, Feed, Inlet, Targets};

/// Words of narrow memory, or rows of wide memory.
pub struct AddressSet {
    /// Narrow words count from 0, and wide rows from [`Self::WIDE`], in blocks of 64.
    first_block: usize,
    blocks: Vec<u64>,
}

impl AddressSet {
    const WIDE: u32 = 1 << 16;

    pub fn words(words: &[u32]) -> Rc<AddressSet> {
        AddressSet::new(words, 0, 0)
    }

    /// The words in which these bytes lie.
    pub fn bytes(bytes: &[u32]) -> Rc<AddressSet> {
        AddressSet::new(bytes, 2, 0)
    }

    pub fn rows(rows: &[u32]) -> Rc<AddressSet> {
        AddressSet::new(rows, 0, Self::WIDE)
    }

    fn new(addresses: &[u32], shift: u32, base: u32) -> Rc<AddressSet> {
        let members = addresses.iter().map(|at| (base + (at >> shift)) as usize);
        let first_block = members.clone().min().unwrap_or(0) / 64;
        let last_block = members.clone().max().unwrap_or(0) / 64;
        let mut blocks = vec![0; last_block + 1 - first_block];
        for member in members {
            blocks[member / 64 - first_block] |= 1 << (member % 64);
        }
        Rc::new(AddressSet {
            first_block,
            blocks,
        })
    }

    fn meets(&self, other: &AddressSet) -> bool {
        let start = self.first_block.max(other.first_block);
        let ours = self.blocks.iter().skip(start - self.first_block);
        let theirs = other.blocks.iter().skip(start - other.first_block);
        ours.zip(theirs).any(|(ours, theirs)| ours & theirs != 0)
    }

    /// A bound on the narrow words in it.
    fn narrow_end(&self) -> usize {
        let end = 64 * (self.first_block + self.blocks.len());
        if end > Self::WIDE as usize { 0 } else { end }
    }
}

/// A part of a tile that runs its instructions in order.
#[derive(Clone, Copy)]
pub enum Unit {
    Tensor,
    Scaling,
    Producer,
    ToWide,
    ToNarrow,
    Consumer(Inlet),
    Sender(Direction),
    Receiver(Direction),
}

/// A part of the chip that all tiles share, and that serves them in order.
#[derive(Clone, Copy)]
pub enum Shared {
    Inlets(Targets),
    Feed(Feed),
    Outfeed,
}

#[derive(Clone, Default)]
pub struct Footprint {
    units: u32,
    shared: u64,
    reads: Vec<Rc<AddressSet>>,
    writes: Vec<Rc<AddressSet>>,
}

impl Footprint {
    pub fn using(mut self, unit: Unit) -> Footprint {
        let bit = match unit {
            Unit::Tensor => 0,
            Unit::Scaling => 1,
            Unit::Producer => 2,
            Unit::ToWide => 3,
            Unit::ToNarrow => 4,
            Unit::Consumer(inlet) => 5 + inlet as u32,
            Unit::Sender(direction) => 7 + direction as u32,
            Unit::Receiver(direction) => 11 + direction as u32,
        };
        self.units |= 1 << bit;
        self
    }

    pub fn sharing(mut self, part: Shared) -> Footprint {
        self.shared |= match part {
            Shared::Inlets(targets) => {
                let tiles = u64::from(targets.tiles) << (16 * targets.inlet as u32);
                tiles | u64::from(targets.includes_core) << 32
            }
            Shared::Outfeed => 1 << 33,
            Shared::Feed(feed) => 1 << (34 + feed as u32),
        };
        self
    }

    pub fn reading(mut self, set: Option<Rc<AddressSet>>) -> Footprint {
        self.reads.extend(set);
        self
    }

    pub fn writing(mut self, set: Option<Rc<AddressSet>>) -> Footprint {
        self.writes.extend(set);
        self
    }

    pub fn shares_with(&self, other: &Footprint) -> bool {
        self.shared & other.shared != 0
    }

    /// For tasks of the same tile.
    pub fn conflicts_with(&self, other: &Footprint) -> bool {
        self.units & other.units != 0
            || any_meet(&self.reads, &other.writes)
            || any_meet(&self.writes, &other.writes)
            || any_meet(&self.writes, &other.reads)
    }

    /// A bound on the narrow words that it touches.
    pub fn narrow_end(&self) -> usize {
        let sets = self.reads.iter().chain(&self.writes);
        sets.map(|set| set.narrow_end()).max().unwrap_or(0)
    }
}

fn any_meet(ours: &[Rc<AddressSet>], theirs: &[Rc<AddressSet>]) -> bool {
    ours.iter()
        .any(|set| theirs.iter().any(|other| set.meets(other)))
}
