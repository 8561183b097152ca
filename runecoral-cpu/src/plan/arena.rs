//! Places blocks of memory in one arena, so that those alive at the same time never overlap.

use std::collections::{BTreeMap, BTreeSet};

/// Memory that is in use from step `first` to step `last`, both included.
#[derive(Debug, Clone, Copy)]
pub(super) struct Block {
    pub size: usize,
    pub first: usize,
    pub last: usize,
}

/// The offset of each block, and the size of the arena. Blocks come in the order of their first
/// steps.
///
/// Taking the best fit in order of time keeps planning near linear, where sorting by size would
/// make it quadratic.
pub(super) fn place(blocks: &[Block]) -> (Vec<usize>, usize) {
    let mut free = FreeSpace::default();
    let mut alive = BTreeSet::<(usize, usize)>::new();
    let mut offsets: Vec<usize> = Vec::with_capacity(blocks.len());
    for (index, block) in blocks.iter().enumerate() {
        while let Some(&(_, ended)) = alive.first().filter(|(last, _)| *last < block.first) {
            alive.pop_first();
            free.give(offsets[ended], blocks[ended].size);
        }
        offsets.push(free.take(block.size));
        alive.insert((block.last, index));
    }
    (offsets, free.end)
}

#[derive(Default)]
struct FreeSpace {
    size_at: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl FreeSpace {
    fn take(&mut self, size: usize) -> usize {
        if size == 0 {
            return 0;
        }
        if let Some(&(room, start)) = self.by_size.range((size, 0)..).next() {
            self.remove(start);
            self.give(start + size, room - size);
            return start;
        }
        let start = self.gap_ending_at(self.end).unwrap_or(self.end);
        self.remove(start);
        self.end = start.saturating_add(size);
        start
    }

    fn give(&mut self, start: usize, size: usize) {
        if size == 0 {
            return;
        }
        let end = start.saturating_add(size);
        let end = end.saturating_add(self.remove(end));
        let start = self.gap_ending_at(start).unwrap_or(start);
        self.remove(start);
        self.size_at.insert(start, end - start);
        self.by_size.insert((end - start, start));
    }

    fn gap_ending_at(&self, end: usize) -> Option<usize> {
        self.size_at
            .range(..end)
            .next_back()
            .filter(|&(start, size)| start + size == end)
            .map(|(&start, _)| start)
    }

    /// Removes the gap at `start`, if there is one, and returns its size.
    fn remove(&mut self, start: usize) -> usize {
        self.size_at
            .remove(&start)
            .inspect(|&size| _ = self.by_size.remove(&(size, start)))
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn living_blocks_never_overlap(
            draws in prop::collection::vec((0..50usize, 0..6usize), 0..40),
        ) {
            let block = |(first, (size, life))| Block { size, first, last: first + life };
            let blocks = (0usize..).zip(draws).map(block).collect_vec();
            let (offsets, total) = place(&blocks);
            let placed = blocks.iter().zip(offsets).filter(|(block, _)| block.size > 0);
            for ((a, at_a), (b, at_b)) in placed.tuple_combinations() {
                prop_assert!(at_a + a.size <= total && at_b + b.size <= total);
                prop_assert!(a.last < b.first || at_a + a.size <= at_b || at_b + b.size <= at_a);
            }
        }
    }

    #[test]
    fn a_chain_needs_room_for_two() {
        let blocks = (0..100)
            .map(|first| Block {
                size: 64,
                first,
                last: first + 1,
            })
            .collect_vec();
        assert_eq!(place(&blocks).1, 128);
    }
}
