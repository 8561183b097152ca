//! The position of the largest byte in each short row, as segmentation models end with.

use crate::isa::Cpu;
use crate::simd::dispatch::vectorize;

const GROUP: usize = 32;

/// For each row of `len` bytes, at most 256, finds the first that is largest once exclusive-ored
/// with `flip`.
pub fn positions_of_largest<P: From<u8>>(
    cpu: Cpu,
    rows: &[u8],
    len: usize,
    flip: u8,
    positions: &mut [P],
) {
    assert!((1..=256).contains(&len));
    // A key is an inverted value above its position, so the least key wins. Past the row's end all
    // its bits are set.
    let ends: [u16; 256] = std::array::from_fn(|at| if at < len { at as u16 } else { u16::MAX });
    let ends = &ends.as_chunks::<GROUP>().0[..len.div_ceil(GROUP)];
    let padded = len.next_multiple_of(GROUP);
    vectorize(
        cpu,
        #[inline(always)]
        || {
            let mut last = [0; 256];
            for (index, position) in positions.iter_mut().enumerate() {
                let row = rows[index * len..].get(..padded).unwrap_or_else(|| {
                    last[..len].copy_from_slice(&rows[index * len..][..len]);
                    &last[..padded]
                });
                let mut least = u16::MAX;
                for (bytes, ends) in row.as_chunks::<GROUP>().0.iter().zip(ends) {
                    let mut keys = [0; GROUP];
                    for lane in 0..GROUP {
                        keys[lane] = u16::from(!(bytes[lane] ^ flip)) << 8 | ends[lane];
                    }
                    least = keys.into_iter().fold(least, u16::min);
                }
                *position = (least as u8).into();
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_equals_wins_at_every_length() {
        for (cpu, len) in Cpu::available().flat_map(|cpu| (1..=256).map(move |len| (cpu, len))) {
            let rows: Vec<u8> = (0..5 * len)
                .map(|at| {
                    if at < len {
                        0x80
                    } else {
                        (at * at / 7 % 23 * 11) as u8
                    }
                })
                .collect();
            let mut positions = [0usize; 5];
            positions_of_largest(cpu, &rows, len, 0x80, &mut positions);
            for (row, position) in rows.chunks(len).zip(positions) {
                assert_eq!(
                    Some(position),
                    (0..len).rev().max_by_key(|&at| row[at] as i8)
                );
            }
        }
    }
}
