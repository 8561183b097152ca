//! Transposing matrices in squares of 16 bytes a side, with the vectors that every 64-bit CPU has.

use crate::simd::baseline::{VECTOR_BYTES, interleave};

const SIDE: usize = VECTOR_BYTES;

/// Sets `to[column * to_pitch + row]` to `from[row * from_pitch + column]`, for elements of 1, 2 or
/// 4 bytes. Does nothing and returns false for other sizes, and for a matrix that is smaller than a
/// square.
pub fn transpose<const N: usize>(
    [rows, columns]: [usize; 2],
    (from, from_pitch): (&[[u8; N]], usize),
    (to, to_pitch): (&mut [[u8; N]], usize),
) -> bool {
    let lanes = SIDE / N;
    if !matches!(N, 1 | 2 | 4) || rows.min(columns) < lanes {
        return false;
    }
    // The last square along each side overlaps the one before.
    let starts = |len: usize| {
        (0..len)
            .step_by(lanes)
            .map(move |start| start.min(len - lanes))
    };
    for row in starts(rows) {
        for column in starts(columns) {
            let mut square = [[0; SIDE]; SIDE];
            for (line, bytes) in square[..lanes].iter_mut().enumerate() {
                bytes.copy_from_slice(
                    from[(row + line) * from_pitch + column..][..lanes].as_flattened(),
                );
            }
            for _ in 0..lanes.ilog2() {
                let before = square;
                for line in 0..lanes / 2 {
                    [square[2 * line], square[2 * line + 1]] =
                        interleave::<N>(before[line], before[line + lanes / 2]);
                }
            }
            for (line, bytes) in square[..lanes].iter().enumerate() {
                to[(column + line) * to_pitch + row..][..lanes]
                    .as_flattened_mut()
                    .copy_from_slice(bytes);
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<const N: usize>() {
        for (rows, columns) in (1..36).flat_map(|rows| (1..36).map(move |columns| (rows, columns)))
        {
            let from: Vec<[u8; N]> = (0..rows * 40)
                .map(|at| std::array::from_fn(|byte| (at * 7 + at / 256 + byte) as u8))
                .collect();
            let mut to = vec![[0; N]; columns * 37];
            let mut expected = vec![[0; N]; columns * 37];
            let is_done = transpose([rows, columns], (&from, 40), (&mut to, 37));
            assert_eq!(is_done, rows.min(columns) >= SIDE / N);
            for at in (0..rows * columns).filter(|_| is_done) {
                expected[at % columns * 37 + at / columns] = from[at / columns * 40 + at % columns];
            }
            assert_eq!(to, expected, "{rows} by {columns}");
        }
    }

    #[test]
    fn it_matches_a_plain_loop_on_either_side_of_each_edge() {
        check::<1>();
        check::<2>();
        check::<4>();
    }

    #[test]
    fn it_declines_other_sizes() {
        let from = [[1; 3]; 64];
        assert!(!transpose([8, 8], (&from, 8), (&mut [[0; 3]; 64], 8)));
    }
}
