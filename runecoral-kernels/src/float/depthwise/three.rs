//! Kernels of three by three on narrow vectors, whose tiles are too short to afford any branch.
//!
//! A tile has a pointer for each pixel that it reads, and those in the padding point to zeros.

use crate::float::depthwise::microkernel::Lines;
use crate::float::writer::TilePosition;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::macros::{opaque, unroll};
use crate::window::Window;

/// Pixels in a tile. With more, their pointers would not fit the registers.
const TILE: usize = 4;

/// The sums of a tile in one vector of channels.
type Sums<S> = [[<S as FloatSimd>::Vector; 1]; TILE];

impl Lines<'_> {
    /// Computes the lines and returns true, if their shape suits.
    ///
    /// # Safety
    /// The lines must be [valid](Lines) for `S`.
    #[inline(always)]
    pub(super) unsafe fn try_three_by_three<S: FloatSimd>(&self, simd: S) -> bool {
        let Window { rows, columns } = self.filter.shape.window;
        let suits = rows.kernel == 3
            && columns.kernel == 3
            && columns.dilation == 1
            && columns.output >= TILE
            && self.writer.channels().is_multiple_of(S::LANES);
        // SAFETY: the lines are valid, and each arm has the shape's stride.
        unsafe {
            match columns.stride {
                1 if suits => self.three_by_three::<S, 1, { TILE + 2 }>(simd),
                2 if suits => self.three_by_three::<S, 2, { 2 * TILE + 1 }>(simd),
                _ => return false,
            }
        }
        true
    }

    /// # Safety
    /// As for [`walk`](Self::walk).
    #[inline(always)]
    unsafe fn three_by_three<S: FloatSimd, const STRIDE: usize, const WIDTH: usize>(
        &self,
        simd: S,
    ) {
        let writer = self.writer;
        // SAFETY: the shape suits, and `walk` gives whole tiles that lie in these lines.
        unsafe {
            if let Some(bounds) = writer.only_clamp() {
                self.walk::<S, STRIDE, WIDTH>(
                    simd,
                    #[inline(always)]
                    move |sums, at| writer.write_clamped(simd, sums, at, bounds),
                );
            } else {
                self.walk::<S, STRIDE, WIDTH>(
                    simd,
                    #[inline(always)]
                    move |sums, at| writer.write_tile(simd, sums, at),
                );
            }
        }
    }

    /// Gives `write` the sums of every tile. The last of a line overlaps the one before.
    ///
    /// # Safety
    /// The lines must be [valid](Lines) for `S`, with a tile's pixels, whole vectors and a
    /// kernel of three by three. Their columns must have this `STRIDE` and no dilation. `WIDTH`
    /// must be `(TILE - 1) * STRIDE + 3`.
    #[inline(always)]
    unsafe fn walk<S: FloatSimd, const STRIDE: usize, const WIDTH: usize>(
        &self,
        simd: S,
        write: impl Fn(Sums<S>, TilePosition),
    ) {
        simd.vectorize(
            #[inline(always)]
            move || {
                let Window { rows, columns } = self.filter.shape.window;
                let channels = self.writer.channels();
                let row_len = self.filter.row_len;
                let packed = self.filter.packed.as_ptr();
                let zeros = self.filter.zeros.as_ptr();
                for y in self.lines.clone() {
                    // Each row's first pixel, and the distance to the next.
                    let mut lines = [(zeros, 0); 3];
                    for tap in 0..3 {
                        let row = y * rows.stride + tap * rows.dilation;
                        let row = row.wrapping_sub(rows.padding);
                        if row < rows.input {
                            let start = row * columns.input * channels;
                            lines[tap] = (self.image.as_ptr().wrapping_add(start), channels);
                        }
                    }
                    let first_pixel = self.pixel + y * columns.output;
                    for tile in 0..columns.output.div_ceil(TILE) {
                        let x = (tile * TILE).min(columns.output - TILE);
                        let left = (x * STRIDE).wrapping_sub(columns.padding);
                        let inputs = if left < columns.input.saturating_sub(WIDTH - 1) {
                            pointers::<WIDTH, false>(lines, left, columns.input, zeros)
                        } else {
                            pointers::<WIDTH, true>(lines, left, columns.input, zeros)
                        };
                        let mut at = TilePosition {
                            pixel: first_pixel + x,
                            pixel_step: 1,
                            pixels: TILE,
                            channel: 0,
                            last_lanes: S::LANES,
                        };
                        while at.channel < channels {
                            // SAFETY: each input is a pixel of the image or a row of zeros, the
                            // filter has ten rows, and the vector lies within the channels.
                            let sums = unsafe {
                                sums::<S, STRIDE, WIDTH>(simd, &inputs, packed, row_len, at.channel)
                            };
                            write(sums, at);
                            at.channel += S::LANES;
                        }
                    }
                }
            },
        );
    }
}

/// The pixels of `lines` from column `left`, which wraps in the padding, or `zeros` for those that
/// are not among the `len` of a line. Only a tile at an `EDGE` has any.
#[inline(always)]
fn pointers<const WIDTH: usize, const EDGE: bool>(
    lines: [(*const f32, usize); 3],
    left: usize,
    len: usize,
    zeros: *const f32,
) -> [[*const f32; WIDTH]; 3] {
    let mut pointers = [[zeros; WIDTH]; 3];
    unroll!(3, |row| {
        let (start, step) = lines[row];
        let mut pointer = start.wrapping_add(left.wrapping_mul(step));
        unroll!(WIDTH, |column| {
            if !EDGE || left.wrapping_add(column) < len {
                pointers[row][column] = pointer;
            }
            pointer = pointer.wrapping_add(step);
        });
    });
    pointers
}

/// # Safety
/// A vector must be readable at `channel` of each input, and of each of ten rows of `packed`.
#[inline(always)]
unsafe fn sums<S: FloatSimd, const STRIDE: usize, const WIDTH: usize>(
    simd: S,
    inputs: &[[*const f32; WIDTH]; 3],
    packed: *const f32,
    row_len: usize,
    channel: usize,
) -> Sums<S> {
    // SAFETY: these are the vectors at `channel` of the inputs, the bias and nine taps.
    unsafe {
        let mut weights = packed.add(channel);
        let mut sums = [[simd.read(weights)]; TILE];
        unroll!(3, |row| {
            let mut values = [simd.splat(0.0); WIDTH];
            unroll!(WIDTH, |column| values[column] =
                simd.read(inputs[row][column].add(channel)));
            unroll!(3, |tap| {
                weights = opaque(weights.add(row_len));
                let weight = simd.read(weights);
                unroll!(TILE, |pixel| sums[pixel][0] =
                    values[pixel * STRIDE + tap].mul_add(weight, sums[pixel][0]));
            });
        });
        sums
    }
}
