//! Collects scattered bytes into a stream, while a prepared program runs.

use std::ops::Range;

use runecoral_kernels::indirect::Sources;

/// Bytes are copied so many at a time, so each buffer is followed by as many that can be read.
pub const CHUNK: usize = 32;

#[derive(Debug, Clone, Copy)]
struct Run {
    address: u32,
    /// Where it ends in the stream.
    end: u32,
}

#[derive(Debug, Default)]
pub struct Gather {
    runs: Vec<Run>,
}

impl Gather {
    /// Adds the bytes at `address`, unless the stream would reach 4 GiB.
    pub fn push(&mut self, address: u32, length: usize) -> Option<()> {
        let end = u32::try_from(self.bytes().checked_add(length)?).ok()?;
        self.runs.push(Run { address, end });
        Some(())
    }

    pub fn bytes(&self) -> usize {
        self.runs.last().map_or(0, |run| run.end as usize)
    }

    /// The memory that it holds.
    pub fn size(&self) -> usize {
        size_of::<Run>() * self.runs.capacity()
    }

    /// The runs from the one that holds `position`, and that byte's address.
    fn from(&self, position: usize) -> Option<(&[Run], usize)> {
        let first = self
            .runs
            .partition_point(|run| run.end as usize <= position);
        let start = self.runs[..first].last().map_or(0, |run| run.end as usize);
        let address = self.runs.get(first)?.address as usize + (position - start);
        Some((&self.runs[first..], address))
    }

    /// A part of the stream: where it lies if it is all in one place, and otherwise in `room`.
    pub fn read<'a>(
        &self,
        part: Range<usize>,
        sources: Sources<'a>,
        room: &'a mut [u8],
    ) -> &'a [u8] {
        match self.from(part.start) {
            Some(([run, ..], address)) if part.end <= run.end as usize => {
                sources.get(address, part.len())
            }
            _ => {
                self.copy(part.clone(), sources, room);
                &room[..part.len()]
            }
        }
    }

    /// Copies a part of the stream to the start of `to`. It may overwrite the rest.
    pub fn copy(&self, part: Range<usize>, sources: Sources, to: &mut [u8]) {
        let Some((runs, mut address)) = self.from(part.start) else {
            return;
        };
        let mut filled = 0;
        for (index, run) in runs.iter().enumerate() {
            if index > 0 {
                address = run.address as usize;
            }
            let end = part.end.min(run.end as usize) - part.start;
            let length = end - filled;
            match to.get_mut(filled..filled + length.next_multiple_of(CHUNK)) {
                Some(to) if length <= CHUNK => copy_chunks::<1>(sources, address, to),
                Some(to) if length <= 2 * CHUNK => copy_chunks::<2>(sources, address, to),
                Some(to) if length <= 3 * CHUNK => copy_chunks::<3>(sources, address, to),
                _ => to[filled..end].copy_from_slice(sources.get(address, length)),
            }
            filled = end;
            if filled == part.len() {
                return;
            }
        }
    }
}

/// A length that is known here saves a call.
#[inline(always)]
fn copy_chunks<const COUNT: usize>(sources: Sources, address: usize, to: &mut [u8]) {
    to[..COUNT * CHUNK].copy_from_slice(sources.get(address, COUNT * CHUNK));
}
