//! Matrices that lie within larger tensors.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::transpose::transpose;

/// Floats that start with a matrix, and the distances between its rows and between its columns.
pub type Strided<'a> = (&'a [f32], [usize; 2]);
/// A [`Strided`] matrix to write.
pub type StridedMut<'a> = (&'a mut [f32], [usize; 2]);

/// Floats that are copied at once. A call for each short row would take longer than its copy.
const GROUP: usize = 8;

/// Copies a matrix of so many rows and columns. Panics if either side is too short.
pub fn copy_matrix([rows, columns]: [usize; 2], from: Strided, to: StridedMut) {
    let (from, [from_row, from_column]) = from;
    let (to, [to_row, to_column]) = to;
    let mut transposed = |shape, from_pitch, to_pitch| {
        transpose::<4>(
            shape,
            (cast_slice(from), from_pitch),
            (cast_slice_mut(to), to_pitch),
        )
    };
    if from_row == 1 && to_column == 1 && transposed([columns, rows], from_column, to_row) {
        return;
    }
    if from_column == 1 && to_row == 1 && transposed([rows, columns], from_row, to_column) {
        return;
    }
    let has_runs = from_column == 1 && to_column == 1;
    let grouped = if has_runs { columns / GROUP * GROUP } else { 0 };
    if rows > 0 && grouped > 0 {
        let end = |pitch: usize| (rows - 1).saturating_mul(pitch).saturating_add(grouped);
        assert!(end(from_row) <= from.len() && end(to_row) <= to.len());
        for first in (0..grouped).step_by(GROUP) {
            for row in 0..rows {
                // SAFETY: the last group of the last row was just checked to lie in both slices.
                unsafe {
                    let group = from.as_ptr().add(row * from_row + first);
                    group.copy_to_nonoverlapping(to.as_mut_ptr().add(row * to_row + first), GROUP);
                }
            }
        }
    }
    for column in grouped..columns {
        for row in 0..rows {
            to[row * to_row + column * to_column] = from[row * from_row + column * from_column];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pair_of_orders_matches_a_plain_loop() {
        let from: Vec<f32> = (0..2000).map(|at| at as f32).collect();
        let orders = [[21, 1], [1, 22], [50, 2]];
        for shape @ [rows, columns] in (0..400).map(|at| [at / 20, at % 20]) {
            for (source, place) in (0..9).map(|at| (orders[at / 3], orders[at % 3])) {
                let mut expected = vec![-1.0; 1000];
                for (row, column) in (0..rows * columns).map(|at| (at / columns, at % columns)) {
                    expected[row * place[0] + column * place[1]] =
                        from[row * source[0] + column * source[1]];
                }
                let mut to = vec![-1.0; 1000];
                copy_matrix(shape, (&from, source), (&mut to, place));
                assert_eq!(to, expected, "{shape:?} from {source:?} to {place:?}");
            }
        }
    }
}
