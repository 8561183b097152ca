//! The memory that a layer reads, around the part that it writes.

use std::ops::Range;

use crate::simd::proof::MAX_LANES;

/// How far past its last channel a tap may be read.
pub const OVERREAD: usize = 4 * MAX_LANES;

/// Bytes by their address in an arena.
#[derive(Debug, Clone, Copy)]
pub struct Sources<'a> {
    before: &'a [u8],
    after: &'a [u8],
    after_start: usize,
}

impl<'a> Sources<'a> {
    /// All of `arena`.
    pub fn new(arena: &'a [u8]) -> Sources<'a> {
        Sources {
            before: arena,
            after: &[],
            after_start: arena.len(),
        }
    }

    /// Splits `arena` into its `output` and the rest.
    pub fn around(arena: &'a mut [u8], output: Range<usize>) -> (Sources<'a>, &'a mut [u8]) {
        let (front, after) = arena.split_at_mut(output.end);
        let (before, middle) = front.split_at_mut(output.start);
        let sources = Sources {
            before,
            after,
            after_start: output.end,
        };
        (sources, middle)
    }

    /// The bytes at `address`. Panics if any is in the output or outside the arena.
    #[inline(always)]
    pub fn get(&self, address: usize, length: usize) -> &'a [u8] {
        match address.checked_sub(self.after_start) {
            Some(offset) => &self.after[offset..][..length],
            None => &self.before[address..][..length],
        }
    }
}
