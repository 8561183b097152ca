//! Cutting a layer into bands of output rows, for the cache and for threads.

use std::ops::Range;

use crate::interrupt;
use crate::pool::ThreadPool;
use crate::window::{Axis, ConvShape};

/// Multiply-adds below which handing work to another thread costs more than it saves.
const WORK_PER_PIECE: usize = 100_000;

/// Multiply-adds between two chances to give up.
pub const LONGEST_PIECE: usize = 1 << 29;

/// Into how many pieces to cut `work` multiply-adds.
#[inline]
pub fn pieces(work: usize, pool: &ThreadPool) -> usize {
    let for_threads = match pool.threads() {
        1 => 1,
        // More pieces than threads even out the load when one thread starts late.
        threads if work / WORK_PER_PIECE >= 8 * threads => 4 * threads,
        threads => (work / WORK_PER_PIECE).clamp(1, threads),
    };
    for_threads.max(work / LONGEST_PIECE)
}

/// Calls `work` with each index below `count` and a thread's scratch memory, on the caller alone if
/// `pieces` is 1.
pub fn parallelize(
    pool: &ThreadPool,
    pieces: usize,
    count: usize,
    scratch: &mut [u8],
    work: &(dyn Fn(usize, &mut [u8]) + Sync),
) {
    if pieces > 1 {
        pool.for_each(0..count, scratch, work);
    } else {
        for index in (0..count).take_while(|_| !interrupt::is_requested()) {
            work(index, scratch);
        }
    }
}

/// The `index`th of `parts` nearly equal parts of `0..len`.
#[inline]
pub fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    let size = len / parts;
    let larger = len % parts;
    index * size + index.min(larger)..(index + 1) * size + (index + 1).min(larger)
}

/// The length of padded input that `outputs` neighbouring outputs read.
#[inline]
pub fn span(axis: &Axis, outputs: usize) -> usize {
    (outputs - 1)
        .saturating_mul(axis.stride)
        .saturating_add((axis.kernel - 1).saturating_mul(axis.dilation))
        .saturating_add(1)
}

/// Whether some tap reads the padding.
pub fn is_padded(axis: &Axis) -> bool {
    axis.padding > 0 || span(axis, axis.output) > axis.input
}

/// Fills `padded` with lines of `width` pixels of the zero-padded `image`, from padded row `first`.
pub fn pad(shape: &ConvShape, image: &[f32], first: usize, width: usize, padded: &mut [f32]) {
    let rows = shape.window.rows;
    let columns = shape.window.columns;
    let channels = shape.input_channels;
    let left = columns.padding.min(width) * channels;
    let len = (columns.input * channels).min(width * channels - left);
    for (row, line) in (first..).zip(padded.chunks_exact_mut(width * channels)) {
        match row
            .checked_sub(rows.padding)
            .filter(|&row| row < rows.input)
        {
            Some(row) => {
                line[..left].fill(0.0);
                line[left..][..len]
                    .copy_from_slice(&image[row * columns.input * channels..][..len]);
                line[left + len..].fill(0.0);
            }
            None => line.fill(0.0),
        }
    }
}
