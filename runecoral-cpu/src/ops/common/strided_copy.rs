//! Copying between two layouts.

use runecoral_kernels::transpose;

use super::bytes::{copy_bytes, copy_rows};
use crate::{
    elementwise::{Block, Layout, Walk},
    error::OpResult,
};

/// Rows of a transposed block that are filled together, so that each line of the source is read
/// once.
const TILE: usize = 16;

/// A copy between two layouts of one shape.
#[derive(Debug, Clone)]
pub(crate) struct StridedCopy(Walk<2>);

impl StridedCopy {
    pub fn new(from: Layout, to: Layout) -> OpResult<StridedCopy> {
        from.check_shape(&to)?;
        if from.shape().contains(&0) {
            return Ok(StridedCopy(Walk::new([from, to])));
        }
        let axes = quickest_order(merged_axes(&from, &to));
        let mut shape = Vec::new();
        let mut from_strides = Vec::new();
        let mut to_strides = Vec::new();
        for axis in axes {
            shape.push(axis.size);
            from_strides.push(axis.strides[0]);
            to_strides.push(axis.strides[1]);
        }
        Ok(StridedCopy(Walk::new([
            Layout::new(&shape, &from_strides, from.part(0, 0))?,
            Layout::new(&shape, &to_strides, to.part(0, 0))?,
        ])))
    }

    /// Collects the elements of `from` side by side.
    pub fn gather(from: Layout) -> OpResult<StridedCopy> {
        StridedCopy::new(from.clone(), Layout::contiguous(from.shape())?)
    }

    /// Spreads elements that lie side by side over `to`.
    pub fn scatter(to: Layout) -> OpResult<StridedCopy> {
        StridedCopy::new(Layout::contiguous(to.shape())?, to)
    }

    /// Copies elements of `size` bytes.
    pub fn run(&self, size: usize, from: &[u8], to: &mut [u8]) -> OpResult {
        // Sizes are powers of two, and a division would show in small copies.
        for (layout, len) in self.0.layouts().iter().zip([from.len(), to.len()]) {
            layout.check_extent(len >> size.trailing_zeros())?;
        }
        let copy_strided = match size {
            1 => copy_strided::<1>,
            2 => copy_strided::<2>,
            4 => copy_strided::<4>,
            8 => copy_elements::<8>,
            _ => copy_elements::<16>,
        };
        self.0.run(&mut |block| {
            if block.steps == [1, 1] {
                copy_runs(block, size, from, to);
            } else {
                copy_strided(block, from, to);
            }
        });
        Ok(())
    }
}

/// An axis of a copy, with its strides in the source and in the destination.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    strides: [isize; 2],
}

/// Leaves out axes of size 1, and joins those that continue each other in both layouts.
fn merged_axes(from: &Layout, to: &Layout) -> Vec<Axis> {
    let mut axes: Vec<Axis> = Vec::new();
    for (index, &size) in from.shape().iter().enumerate() {
        if size == 1 {
            continue;
        }
        let strides = [from.strides()[index], to.strides()[index]];
        let spans = strides.map(|stride| stride.wrapping_mul(size as isize));
        match axes.last_mut() {
            Some(outer) if outer.strides == spans => {
                outer.size *= size;
                outer.strides = strides;
            }
            _ => axes.push(Axis { size, strides }),
        }
    }
    axes
}

/// Chooses the two innermost axes so that both sides use whole cache lines and the loops are long.
fn quickest_order(mut axes: Vec<Axis>) -> Vec<Axis> {
    let Some(mut inner) = axes.pop() else {
        return axes;
    };
    let is_run = inner.strides == [1, 1];
    let along_source = axes
        .iter()
        .rposition(|axis| axis.strides[0] == 1)
        .filter(|_| !is_run);
    let is_small = |rows: &Axis| rows.size < 8 && rows.size * inner.size < 256;
    let long = || axes.iter().rposition(|axis| !is_small(axis));
    let chosen = along_source
        .filter(|&at| !is_small(&axes[at]))
        .or_else(long)
        .or(axes.len().checked_sub(1));
    if let Some(mut rows) = chosen.map(|at| axes.remove(at)) {
        if !is_run && inner.size < 8 && rows.size > inner.size {
            std::mem::swap(&mut rows, &mut inner);
        }
        axes.push(rows);
    }
    axes.push(inner);
    axes
}

/// For a block whose rows are contiguous in both layouts.
fn copy_runs(block: &Block<2>, size: usize, from: &[u8], to: &mut [u8]) {
    let width = block.len * size;
    let [from_step, to_step] = block.row_steps;
    if from_step.min(to_step) >= block.len as isize {
        let from = (&from[block.starts[0] * size..], from_step as usize * size);
        let to = (&mut to[block.starts[1] * size..], to_step as usize * size);
        return copy_rows(block.rows, width, from, to);
    }
    for row in 0..block.rows {
        let from = &from[block.at(0, row, 0) * size..][..width];
        copy_bytes(from, &mut to[block.at(1, row, 0) * size..][..width]);
    }
}

/// For elements of `N` bytes, with a loop for each common pair of steps.
fn copy_strided<const N: usize>(block: &Block<2>, from_bytes: &[u8], to_bytes: &mut [u8]) {
    let from = from_bytes.as_chunks::<N>().0;
    let to = to_bytes.as_chunks_mut::<N>().0;
    let len = block.len;
    if let [from_pitch @ (2..), 1] = block.steps
        && let [1, to_pitch @ (2..)] = block.row_steps
    {
        let from = (&from[block.starts[0]..], from_pitch as usize);
        let to = (&mut to[block.starts[1]..], to_pitch as usize);
        if transpose([len, block.rows], from, to) {
            return;
        }
    }
    match block.steps {
        [0, 1] => {
            for row in 0..block.rows {
                to[block.at(1, row, 0)..][..len].fill(from[block.at(0, row, 0)]);
            }
        }
        [step @ (2..), 1] => {
            let tile = TILE * TILE / N;
            for first in (0..len).step_by(tile) {
                let count = (len - first).min(tile);
                for row in 0..block.rows {
                    let sources = from[block.at(0, row, first)..].chunks(step as usize);
                    let places = &mut to[block.at(1, row, first)..][..count];
                    for (place, source) in places.iter_mut().zip(sources) {
                        *place = source[0];
                    }
                }
            }
        }
        [1, step @ (2..)] => {
            for first in (0..len).step_by(TILE * TILE) {
                let count = (len - first).min(TILE * TILE);
                for row in 0..block.rows {
                    let sources = &from[block.at(0, row, first)..][..count];
                    let places = to[block.at(1, row, first)..].chunks_mut(step as usize);
                    for (source, place) in sources.iter().zip(places) {
                        place[0] = *source;
                    }
                }
            }
        }
        [-1, 1] => {
            for row in 0..block.rows {
                let sources = from[block.at(0, row, len - 1)..][..len].iter().rev();
                let places = &mut to[block.at(1, row, 0)..][..len];
                for (place, source) in places.iter_mut().zip(sources) {
                    *place = *source;
                }
            }
        }
        _ => copy_elements::<N>(block, from_bytes, to_bytes),
    }
}

/// For elements of `N` bytes and any steps.
fn copy_elements<const N: usize>(block: &Block<2>, from: &[u8], to: &mut [u8]) {
    let from = from.as_chunks::<N>().0;
    let to = to.as_chunks_mut::<N>().0;
    for row in 0..block.rows {
        for column in 0..block.len {
            to[block.at(1, row, column)] = from[block.at(0, row, column)];
        }
    }
}
