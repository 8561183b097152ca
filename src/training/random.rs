//! Seeded choices, which are the same on every machine.

use std::collections::BinaryHeap;

/// Random bits for each `value`, and others for each `seed`. Different values give different bits.
pub fn scramble(seed: u64, value: u64) -> u64 {
    // The output function of SplitMix64.
    let mut bits = value.wrapping_add(seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

pub fn digest(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let start = rest
        .iter()
        .fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().fold(start, |digest, &word| {
        scramble(digest, u64::from_le_bytes(word))
    })
}

/// The positions up to `count`, in an order that only `seed` and each one's `key` decide. Those
/// with the same key are neighbours, in their own order.
#[inline(never)]
pub fn shuffled(count: usize, seed: u64, key: &dyn Fn(usize) -> u64) -> Vec<usize> {
    let mut heap = BinaryHeap::with_capacity(count);
    for position in 0..count {
        heap.push((scramble(seed, key(position)), position));
    }
    heap.into_sorted_vec().iter().map(|entry| entry.1).collect()
}
