//! One product: checking its operands, and walking its rows and panels.

use std::ops::Range;

use crate::float::band::LONGEST_PIECE;
use crate::float::gemm::layout::Layout;
use crate::float::gemm::microkernel::{dot_products, tile};
use crate::float::gemm::rows::{Cursor, Rows};
use crate::float::writer::{OutputWriter, TilePosition};
use crate::interrupt;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::proof::Simd;

/// Rows that meet each panel while they are in the cache. Every tile height divides it.
pub const BLOCK: usize = 48;

/// Rows so short that a block of them takes 24 KB. Narrow vectors take several blocks of shorter
/// ones at a time, since their panels are soon done.
const SHALLOW: usize = 128;

/// Some panels of a packed matrix times some rows, and where the results go.
pub struct Product<'a> {
    pub layout: &'a Layout,
    pub packed: &'a [f32],
    pub panels: Range<usize>,
    pub rows: Rows<'a>,
    pub writer: OutputWriter<'a>,
    /// The pixel of the first row.
    pub pixel: usize,
    pub repeats: Repeats,
}

/// Several products in one, with matrices that follow each other in the packed floats.
#[derive(Clone, Copy)]
pub struct Repeats {
    pub count: usize,
    /// How far the rows move for each.
    pub input_step: usize,
    /// How far the channels move for each.
    pub channel_step: usize,
}

impl Repeats {
    pub const ONCE: Repeats = Repeats {
        count: 1,
        input_step: 0,
        channel_step: 0,
    };
}

impl Product<'_> {
    /// Computes the product. Panics if it would reach beyond the rows, the packed matrices or the
    /// output.
    ///
    /// # Safety
    /// No other thread may use the channels of `panels` in these rows' pixels of the output.
    pub unsafe fn compute(&self) {
        if self.rows.count == 0 || self.panels.is_empty() {
            return;
        }
        self.check_bounds();
        dispatch!(
            self.layout.cpu(),
            |simd| simd.vectorize(
                #[inline(always)]
                move || {
                    // SAFETY: the bounds were just checked, `simd` is that of the layout, and no
                    // other thread uses these results.
                    unsafe { self.compute_with(simd) }
                },
            ),
            |_| unreachable!("the plain kernel packs nothing"),
        );
    }

    #[inline]
    fn check_bounds(&self) {
        let Product {
            layout,
            rows,
            repeats,
            ..
        } = self;
        let more = repeats.count.saturating_sub(1);
        let input_end = more
            .saturating_mul(repeats.input_step)
            .saturating_add(rows.end());
        assert!(input_end <= rows.floats.len(), "the input is too short");
        assert!(rows.runs.len().saturating_mul(rows.run_len) == layout.depth());
        assert!(self.panels.end <= layout.panels());
        assert!(repeats.count.saturating_mul(layout.len()) <= self.packed.len());
        assert!(self.pixel.saturating_add(rows.count) <= self.writer.pixels());
        let last_channel = more.saturating_mul(repeats.channel_step);
        assert!(last_channel.saturating_add(layout.columns()) <= self.writer.channels());
    }

    /// # Safety
    /// `self` must have passed [`check_bounds`](Self::check_bounds), with a layout for `S`, and no
    /// other thread may use its results.
    #[inline(always)]
    unsafe fn compute_with<S: FloatSimd>(&self, simd: S) {
        let Product {
            layout,
            packed,
            rows,
            panels,
            ..
        } = self;
        let is_slow = rows.count.saturating_mul(packed.len()) > 2 * LONGEST_PIECE;
        let is_interrupted = || is_slow && interrupt::is_requested();
        let mut cursor = Cursor::default();
        if layout.is_by_column() {
            // SAFETY: the bounds are checked, and each call has so many rows left.
            unsafe {
                while cursor.row + 8 <= rows.count && !is_interrupted() {
                    self.by_column::<S, 8>(simd, &mut cursor);
                }
                while cursor.row < rows.count && !is_interrupted() {
                    self.by_column::<S, 1>(simd, &mut cursor);
                }
            }
            return;
        }
        // Weights too large for the second-level cache are read half as often.
        let block = if layout.panels() == 1 && !is_slow {
            rows.count
        } else if S::LANES == 4 && layout.depth() <= SHALLOW / 2 && !is_slow {
            BLOCK * (SHALLOW / layout.depth().max(1)).min(4)
        } else {
            BLOCK << usize::from(layout.len() > 1 << 16)
        };
        while cursor.row < rows.count && !is_interrupted() {
            let start = cursor;
            let end = rows.count.min(cursor.row + block);
            for index in panels.clone() {
                let panel = layout.panel(index);
                let first = panel.start;
                // SAFETY: the bounds are checked, `end` is at most the rows' count, and each arm
                // has its panel's width.
                cursor = unsafe {
                    // The tallest tiles that leave registers for the operands.
                    match panel.len() {
                        1 => self.panel::<S, 8, 4, 1>(simd, first, start, end),
                        2 if const { S::REGISTERS == 16 } => {
                            self.panel::<S, 6, 3, 2>(simd, first, start, end)
                        }
                        2 if const { S::REGISTERS == 32 } => {
                            self.panel::<S, 8, 4, 2>(simd, first, start, end)
                        }
                        3 if const { S::REGISTERS == 16 } => {
                            self.panel::<S, 4, 2, 3>(simd, first, start, end)
                        }
                        3 if const { S::REGISTERS == 32 } => {
                            self.panel::<S, 6, 3, 3>(simd, first, start, end)
                        }
                        4 if const { S::LANES == 16 } => {
                            self.panel::<S, 6, 3, 4>(simd, first, start, end)
                        }
                        _ => unreachable!("no panel is this wide"),
                    }
                };
            }
        }
    }

    /// Multiplies the rows from `start` to `end` by the panel that starts at `vector`, and returns
    /// the cursor at `end`.
    ///
    /// # Safety
    /// `self` must have passed [`check_bounds`](Self::check_bounds), with a layout for `S`, and no
    /// other thread may use its results. The panel must be `VECTORS` wide, and `end` from the row
    /// of `start` to the rows' count.
    #[inline(always)]
    unsafe fn panel<S: FloatSimd, const TALL: usize, const SHORT: usize, const VECTORS: usize>(
        &self,
        simd: S,
        vector: usize,
        start: Cursor,
        end: usize,
    ) -> Cursor {
        simd.vectorize(
            #[inline(always)]
            move || {
                // Copies, which the compiler knows that no store changes.
                let Product {
                    layout,
                    packed,
                    rows,
                    writer,
                    pixel,
                    repeats,
                    ..
                } = *self;
                let first = vector * S::LANES;
                let matrix_len = layout.len();
                let last_lanes =
                    (layout.columns() - first - (VECTORS - 1) * S::LANES).min(S::LANES);
                let mut cursor = start;
                for repeat in 0..repeats.count {
                    let weights = repeat * matrix_len + first * (layout.depth() + 1);
                    let panel = Panel {
                        rows,
                        offset: repeat * repeats.input_step,
                        end,
                        weights: packed.as_ptr().wrapping_add(weights),
                        writer,
                        pixel,
                        channel: repeat * repeats.channel_step + first,
                        last_lanes,
                    };
                    cursor = start;
                    // SAFETY: for every repeat, the rows, the panel and their results passed the
                    // check.
                    unsafe {
                        panel.tiles::<S, TALL, VECTORS>(simd, &mut cursor);
                        panel.tiles::<S, SHORT, VECTORS>(simd, &mut cursor);
                        panel.tiles::<S, 1, VECTORS>(simd, &mut cursor);
                    }
                }
                cursor
            },
        )
    }

    /// Multiplies the next `HEIGHT` rows by each column.
    ///
    /// # Safety
    /// `self` must have passed [`check_bounds`](Self::check_bounds), with a layout by column, and
    /// no other thread may use its results. There must be `HEIGHT` rows from `cursor`.
    #[inline(always)]
    unsafe fn by_column<S: FloatSimd, const HEIGHT: usize>(&self, simd: S, cursor: &mut Cursor) {
        let Product {
            layout,
            packed,
            rows,
            writer,
            pixel,
            repeats,
            ..
        } = *self;
        let pixel = pixel + cursor.row;
        let starts = cursor.next::<HEIGHT>(&rows, 0);
        let mut columns = packed.chunks_exact(layout.depth() + 1);
        for repeat in 0..repeats.count {
            let offset = repeat * repeats.input_step;
            let first = repeat * repeats.channel_step;
            for (channel, column) in (first..first + layout.columns()).zip(&mut columns) {
                let bias = column[0];
                // SAFETY: the rows passed the check, and a column has a bias and then as many
                // weights as their runs have floats.
                let sums =
                    unsafe { dot_products(simd, starts, &rows, offset, column.as_ptr().add(1)) };
                for row in 0..HEIGHT {
                    // SAFETY: these pixels and channels passed the check, and are this thread's.
                    unsafe { writer.write_one(sums[row].sum() + bias, pixel + row, channel) }
                }
            }
        }
    }
}

/// One panel of one matrix, with the rows that it multiplies and the place of the results.
struct Panel<'a> {
    rows: Rows<'a>,
    /// Floats that every row is moved by.
    offset: usize,
    /// The row to stop at.
    end: usize,
    weights: *const f32,
    writer: OutputWriter<'a>,
    /// The pixel of row 0.
    pixel: usize,
    channel: usize,
    last_lanes: usize,
}

impl Panel<'_> {
    /// Computes tiles of `HEIGHT` rows from `cursor`, for as long as so many are left.
    ///
    /// # Safety
    /// The rows from `cursor` to `end`, moved by `offset`, must be readable, and so must a panel of
    /// `VECTORS` at `weights`. Their results must lie in the output, and no other thread may use
    /// them.
    #[inline(always)]
    unsafe fn tiles<S: FloatSimd, const HEIGHT: usize, const VECTORS: usize>(
        &self,
        simd: S,
        cursor: &mut Cursor,
    ) {
        while self.end - cursor.row >= HEIGHT {
            let at = TilePosition {
                pixel: self.pixel + cursor.row,
                pixel_step: 1,
                pixels: HEIGHT,
                channel: self.channel,
                last_lanes: self.last_lanes,
            };
            let starts = cursor.next::<HEIGHT>(&self.rows, self.offset);
            // SAFETY: these `HEIGHT` rows come before `end`, so they are readable and their results
            // lie in the output.
            unsafe {
                let sums = tile::<S, HEIGHT, VECTORS>(simd, starts, &self.rows, self.weights);
                self.writer.write_tile(simd, sums, at);
            }
        }
    }
}
