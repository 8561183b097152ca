//! The matrix product under every dense layer.
//!
//! The weights are packed into panels a few vectors wide, each a row of biases followed by the rows
//! of weights. The other operand is read where it lies: each of its rows is a list of equally long
//! runs, which for a convolution are the parts of the image under the kernel.

use std::ops::Range;

use super::{
    band::LONGEST_PIECE,
    simd::{self, Simd, Task, Vector, unroll},
    sink::{Place, Sink},
};
use crate::{Cpu, interrupt};

/// Rows that meet each panel while they are in the cache. Every tile height divides it.
pub const BLOCK: usize = 48;

/// How a matrix of `depth` rows and `columns` columns is packed.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    cpu: Cpu,
    depth: usize,
    columns: usize,
    vectors: usize,
    panels: usize,
    /// Columns are too few to fill a vector, so each is stored whole and multiplied as a dot
    /// product.
    by_column: bool,
}

impl Layout {
    /// The other operand's rows will consist of `runs` runs of `run_len` floats.
    pub fn new(cpu: Cpu, runs: usize, run_len: usize, columns: usize) -> Layout {
        /// What adding up a vector's lanes and storing one float costs, in multiply-adds.
        const LANE_SUM: usize = 10;
        let (cpu, depth) = (simd::fitted(cpu, columns), runs * run_len);
        let lanes = simd::lanes(cpu);
        let by_column = columns < lanes
            && columns * (runs * run_len.div_ceil(lanes) + LANE_SUM) < depth * 3 / 4;
        let vectors = columns.div_ceil(lanes);
        let widest = match lanes {
            16 => 4,
            4 if cfg!(target_arch = "aarch64") => 3,
            _ => 2,
        };
        let panels = vectors.div_ceil(widest);
        Layout {
            cpu,
            depth,
            columns,
            vectors,
            panels,
            by_column,
        }
    }

    pub fn panels(&self) -> usize {
        self.panels
    }

    /// The number of floats in the packed matrix.
    pub fn len(&self) -> usize {
        let width = if self.by_column {
            self.columns
        } else {
            self.vectors * simd::lanes(self.cpu)
        };
        width.saturating_mul(self.depth.saturating_add(1))
    }

    /// The vectors of a panel. Panels differ by one vector at most.
    #[inline(always)]
    fn panel(&self, index: usize) -> Range<usize> {
        index * self.vectors / self.panels..(index + 1) * self.vectors / self.panels
    }

    /// Packs `weights`, which are `[depth, columns]` if `depth_major` or else `[columns, depth]`.
    /// `bias` may be empty.
    pub fn pack(&self, weights: &[f32], depth_major: bool, bias: &[f32], packed: &mut [f32]) {
        let (depth, lanes) = (self.depth, simd::lanes(self.cpu));
        let mut pack_panel = |first: usize, width: usize| {
            let panel = &mut packed[first * (depth + 1)..][..width * (depth + 1)];
            let used = width.min(self.columns - first);
            if used < width {
                panel.fill(0.0);
            }
            let (biases, rows) = panel.split_at_mut(width);
            match bias {
                [] => biases.fill(0.0),
                _ => biases[..used].copy_from_slice(&bias[first..][..used]),
            }
            for (index, row) in rows.chunks_exact_mut(width).enumerate() {
                if depth_major {
                    row[..used].copy_from_slice(&weights[index * self.columns + first..][..used]);
                } else {
                    let column = weights[first * depth + index..].iter().step_by(depth);
                    row[..used]
                        .iter_mut()
                        .zip(column)
                        .for_each(|(to, from)| *to = *from);
                }
            }
        };
        if self.by_column {
            (0..self.columns).for_each(|column| pack_panel(column, 1));
        } else {
            (0..self.panels)
                .map(|index| self.panel(index))
                .for_each(|panel| pack_panel(panel.start * lanes, panel.len() * lanes));
        }
    }
}

/// The rows of the left operand, which lie in `floats` like pixels in the lines of an image.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub floats: &'a [f32],
    pub count: usize,
    pub per_line: usize,
    /// The distance between rows of one line.
    pub step: usize,
    /// The distance between lines.
    pub line_step: usize,
    /// Where the runs of a row start, in ascending order.
    pub runs: &'a [usize],
    pub run_len: usize,
}

impl<'a> Rows<'a> {
    /// The rows of an ordinary matrix.
    pub fn strided(floats: &'a [f32], count: usize, step: usize, run_len: usize) -> Rows<'a> {
        Rows {
            floats,
            count,
            per_line: count,
            step,
            line_step: 0,
            runs: &[0],
            run_len,
        }
    }

    /// One past the last float that is read.
    fn end(&self) -> usize {
        let lines = ((self.count - 1) / self.per_line).saturating_mul(self.line_step);
        let last =
            lines.saturating_add((self.count.min(self.per_line) - 1).saturating_mul(self.step));
        let reach = self
            .runs
            .last()
            .map_or(0, |run| run.saturating_add(self.run_len));
        last.saturating_add(reach)
    }
}

/// A place in [`Rows`].
#[derive(Clone, Copy)]
struct Cursor {
    row: usize,
    line_start: usize,
    in_line: usize,
}

impl Cursor {
    /// The starts of the next `N` rows.
    #[inline(always)]
    fn next<const N: usize>(&mut self, rows: &Rows, offset: usize) -> [*const f32; N] {
        let mut starts = [rows.floats.as_ptr().wrapping_add(offset); N];
        if self.in_line + N <= rows.per_line {
            let first = starts[0].wrapping_add(self.line_start + self.in_line * rows.step);
            unroll!(index in N => starts[index] = first.wrapping_add(index * rows.step));
            self.in_line += N;
        } else {
            for start in &mut starts {
                if self.in_line == rows.per_line {
                    (self.line_start, self.in_line) = (self.line_start + rows.line_step, 0);
                }
                *start = start.wrapping_add(self.line_start + self.in_line * rows.step);
                self.in_line += 1;
            }
        }
        self.row += N;
        starts
    }
}

/// Some panels of a packed matrix times some rows, and where the results go.
pub struct Product<'a> {
    pub layout: &'a Layout,
    pub packed: &'a [f32],
    pub panels: Range<usize>,
    pub rows: Rows<'a>,
    pub sink: Sink<'a>,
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
    /// Computes the product.
    ///
    /// # Safety
    /// No other thread may use its places in the sink.
    pub unsafe fn compute(&self) {
        if self.rows.count == 0 {
            return;
        }
        let (layout, rows, more) = (self.layout, &self.rows, self.repeats.count - 1);
        assert!(rows.end().saturating_add(more * self.repeats.input_step) <= rows.floats.len());
        assert!(rows.runs.len() * rows.run_len == layout.depth && self.panels.end <= layout.panels);
        assert!(
            self.repeats.count * layout.len() <= self.packed.len()
                && self.pixel + rows.count <= self.sink.pixels()
        );
        assert!(more * self.repeats.channel_step + layout.columns <= self.sink.channels());
        simd::dispatch_fast(layout.cpu, Checked(self));
    }
}

/// A product that stays within its operands, and whose results no other thread uses.
#[derive(Clone, Copy)]
struct Checked<'a>(&'a Product<'a>);

impl Task for Checked<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Product {
            layout,
            packed,
            rows,
            panels,
            ..
        } = self.0;
        let is_slow = rows.count.saturating_mul(packed.len()) > 2 * LONGEST_PIECE;
        let is_interrupted = || is_slow && interrupt::is_requested();
        let mut cursor = Cursor {
            row: 0,
            line_start: 0,
            in_line: 0,
        };
        if layout.by_column {
            while cursor.row + 8 <= rows.count && !is_interrupted() {
                self.dot_products::<S, 8>(simd, &mut cursor);
            }
            while cursor.row < rows.count && !is_interrupted() {
                self.dot_products::<S, 1>(simd, &mut cursor);
            }
            return;
        }
        // Weights too large for the second-level cache are read half as often.
        let block = if layout.panels == 1 && !is_slow {
            rows.count
        } else {
            BLOCK << usize::from(layout.len() > 1 << 16)
        };
        while cursor.row < rows.count && !panels.is_empty() && !is_interrupted() {
            let (start, end) = (cursor, rows.count.min(cursor.row + block));
            for panel in panels.clone().map(|index| layout.panel(index)) {
                // The tallest tiles that leave registers for the operands.
                cursor = match panel.len() {
                    1 => self.panel::<S, 8, 4, 1>(simd, panel.start, start, end),
                    2 if const { S::REGISTERS == 16 } => {
                        self.panel::<S, 6, 3, 2>(simd, panel.start, start, end)
                    }
                    2 => self.panel::<S, 8, 4, 2>(simd, panel.start, start, end),

                    4 if const { S::LANES == 16 } => {
                        self.panel::<S, 6, 3, 4>(simd, panel.start, start, end)
                    }
                    _ if const { S::REGISTERS == 32 } => {
                        self.panel::<S, 6, 3, 3>(simd, panel.start, start, end)
                    }
                    _ => unreachable!("no panel is this wide"),
                };
            }
        }
    }
}

impl Checked<'_> {
    /// Multiplies the rows from `cursor` to `end` by the panel that starts at `vector`.
    #[inline(always)]
    fn panel<S: Simd, const TALL: usize, const SHORT: usize, const VECTORS: usize>(
        self,
        simd: S,
        vector: usize,
        start: Cursor,
        end: usize,
    ) -> Cursor {
        simd.vectorize(
            #[inline(always)]
            move || {
                // Copies, which the compiler knows that no store changes.
                let Product { layout, packed, rows, sink, pixel, repeats, .. } = *self.0;
                let (first, matrix_len, mut cursor) = (vector * S::LANES, layout.len(), start);
                let last_lanes = (layout.columns - first - (VECTORS - 1) * S::LANES).min(S::LANES);
                for repeat in 0..repeats.count {
                    let weights = packed.as_ptr().wrapping_add(repeat * matrix_len + first * (layout.depth + 1));
                    let (offset, channel) = (repeat * repeats.input_step, repeat * repeats.channel_step + first);
                    macro_rules! tiles {
                        ($($height:tt)*) => {$(
                            while end - cursor.row >= $height {
                                let pixel = pixel + cursor.row;
                                let at = Place { pixel, pixel_step: 1, pixels: $height, channel, last_lanes };
                                let starts = cursor.next::<$height>(&rows, offset);
                                // SAFETY: `compute` checked the rows, the panel and their places in the sink.
                                unsafe { sink.put(simd, tile::<S, $height, VECTORS>(simd, starts, &rows, weights), at) }
                            }
                        )*};
                    }
                    cursor = start;
                    tiles!(TALL SHORT 1);
                }
                cursor
            },
        )
    }

    /// Multiplies the next `HEIGHT` rows by each column.
    #[inline(always)]
    fn dot_products<S: Simd, const HEIGHT: usize>(self, simd: S, cursor: &mut Cursor) {
        let Product {
            layout,
            packed,
            rows,
            sink,
            pixel,
            repeats,
            ..
        } = *self.0;
        let (pixel, starts) = (pixel + cursor.row, cursor.next::<HEIGHT>(&rows, 0));
        let (whole, rest) = (rows.run_len / S::LANES, rows.run_len % S::LANES);
        let columns = (0..repeats.count)
            .flat_map(|repeat| (0..layout.columns).map(move |column| (repeat, column)));
        for ((repeat, column), packed) in columns.zip(packed.chunks_exact(layout.depth + 1)) {
            let (bias, mut sums) = (packed[0], [simd.splat(0.0); HEIGHT]);
            // SAFETY: `compute` checked the rows, the columns and their places in the sink.
            unsafe {
                let mut weights = packed.as_ptr().add(1);
                for &run in rows.runs {
                    let mut at = run + repeat * repeats.input_step;
                    for _ in 0..whole {
                        let weight = simd.read(weights);
                        unroll!(row in HEIGHT => sums[row] = simd.read(starts[row].add(at)).mul_add(weight, sums[row]));
                        (at, weights) = (at + S::LANES, weights.add(S::LANES));
                    }
                    if rest > 0 {
                        let weight = simd.read_first(weights, rest);
                        unroll!(row in HEIGHT => sums[row] = simd.read_first(starts[row].add(at), rest).mul_add(weight, sums[row]));
                        weights = weights.add(rest);
                    }
                }
                unroll!(row in HEIGHT => sink.put_one(sums[row].sum() + bias, pixel + row, repeat * repeats.channel_step + column));
            }
        }
    }
}

/// The sums of `HEIGHT` rows with one panel.
///
/// # Safety
/// The runs of each row, and the panel at `weights`, must be readable.
#[inline(always)]
unsafe fn tile<S: Simd, const HEIGHT: usize, const VECTORS: usize>(
    simd: S,
    starts: [*const f32; HEIGHT],
    rows: &Rows,
    mut weights: *const f32,
) -> [[S::Vector; VECTORS]; HEIGHT] {
    // SAFETY: this reads one row of the panel for the bias and one for each float of the runs.
    unsafe {
        let mut line = [simd.splat(0.0); VECTORS];
        macro_rules! next_line {
            () => {
                unroll!(v in VECTORS => line[v] = simd.read(weights.add(v * S::LANES)));
                weights = weights.add(VECTORS * S::LANES);
            };
        }
        next_line!();
        let mut sums = [line; HEIGHT];
        for &run in rows.runs {
            let (mut at, end) = (run, run + rows.run_len);
            if const { S::LANE_FACTORS } {
                while at + 4 <= end {
                    let mut values = [simd.splat(0.0); HEIGHT];
                    unroll!(row in HEIGHT => values[row] = simd.read(starts[row].add(at)));
                    unroll!(lane in 4 => {
                        next_line!();
                        unroll!(v in VECTORS => unroll!(row in HEIGHT => {
                            sums[row][v] = line[v].mul_add(simd.splat_lane(values[row], lane), sums[row][v]);
                        }));
                    });
                    at += 4;
                }
            }
            for at in at..end {
                next_line!();
                unroll!(row in HEIGHT => {
                    let value = simd.splat(*starts[row].add(at));
                    unroll!(v in VECTORS => sums[row][v] = line[v].mul_add(value, sums[row][v]));
                });
            }
        }
        sums
    }
}
