//! The progress counters of a tile, and the watchers that wait on them.

use super::bits::Bits;

/// A set of counters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters(pub u32);

impl Counters {
    pub const NONE: Counters = Counters(0);
    pub const INPUTS_READ: Counters = Counters(1 << 0);
    pub const WEIGHTS_READ: Counters = Counters(1 << 1);
    pub const FROM_NORTH: Counters = Counters(1 << 3);
    pub const FROM_EAST: Counters = Counters(1 << 4);
    pub const FROM_SOUTH: Counters = Counters(1 << 5);
    pub const FROM_WEST: Counters = Counters(1 << 6);
    pub const NARROW_WRITTEN: Counters = Counters(1 << 11);
    pub const SCALING_WRITTEN: Counters = Counters(1 << 12);
    pub const WIDE_WRITTEN: Counters = Counters(1 << 13);
    pub const RING_A: Counters = Counters(1 << 14);
    pub const RING_B: Counters = Counters(1 << 15);
    pub const RING_SENT: Counters = Counters(1 << 16);

    pub const HORIZONTAL: Counters = Self::FROM_EAST.or(Self::FROM_WEST);
    pub const VERTICAL: Counters = Self::FROM_NORTH.or(Self::FROM_SOUTH);
    pub const MESH: Counters = Self::HORIZONTAL.or(Self::VERTICAL);
    pub const WIDE_WRITERS: Counters = Self::WIDE_WRITTEN.or(Self::RING_A).or(Self::RING_B);
    pub const WIDE_READERS: Counters = Self::WEIGHTS_READ
        .or(Self::NARROW_WRITTEN)
        .or(Self::SCALING_WRITTEN)
        .or(Self::RING_SENT);

    pub const fn or(self, other: Counters) -> Counters {
        Counters(self.0 | other.0)
    }

    pub const fn and(self, other: Counters) -> Counters {
        Counters(self.0 & other.0)
    }

    pub const fn without(self, other: Counters) -> Counters {
        Counters(self.0 & !other.0)
    }
}

/// What an instruction waits on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Watchers {
    watched: Counters,
    /// Those that must have advanced before its first step.
    pub awaited: Counters,
    /// For each counter, the loop whose rounds wait.
    levels: [u8; 32],
}

impl Watchers {
    pub(super) fn read(bits: Bits, at: usize, level_bits: usize, slots: Slots) -> Watchers {
        let mut watchers = Watchers::default();
        for start in (at..).step_by(slots.pitch).take(slots.count) {
            if !bits.flag(start + 37 + level_bits) {
                continue;
            }
            let counter = bits.index(start, 5);
            watchers.watched.0 |= 1 << counter;
            watchers.levels[counter] = bits.unsigned(start + 5, level_bits) as u8;
            if bits.signed(start + 5 + level_bits, 16) > 0 {
                watchers.awaited.0 |= 1 << counter;
            }
        }
        watchers
    }

    pub fn watch_any(&self, counters: Counters) -> bool {
        self.watched.and(counters) != Counters::NONE
    }

    /// The innermost loop that waits on any of `counters`.
    pub fn level(&self, counters: Counters) -> Option<usize> {
        let watched = self.watched.and(counters).0;
        let levels = (0..32).filter(|counter| watched >> counter & 1 == 1);
        levels
            .map(|counter| usize::from(self.levels[counter]))
            .min()
    }
}

/// How an instruction's watchers are spaced.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    pub pitch: usize,
    pub count: usize,
}
