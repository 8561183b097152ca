//! The three vector loops of Winograd's method: into points, the products there, and
//! back into pixels.

use std::mem::MaybeUninit;

use crate::quantized::microkernel::block::{Block, HEADER_LEN};
use crate::quantized::microkernel::output_stage::{BlockOutput, Pixel};
use crate::simd::dot::{Dot, Sums};
use crate::simd::int::{Clamp, IntSimd, load};
use crate::simd::macros::unroll;
use crate::simd::proof::Simd;

/// Pixels along a tile of the output.
pub const SIDE: usize = 4;
/// Pixels along a tile of the input.
pub const SPAN: usize = 6;
/// Values in a transformed tile, for each channel.
pub const POINTS: usize = SPAN * SPAN;

/// Times nine, this wraps to one.
const NINTH: i32 = 0x38E3_8E39;

/// One tile of staged input. Lengths are in bytes.
pub struct InputTile {
    pub corner: *const u8,
    pub pitch: usize,
    pub pixel_len: usize,
    /// Where its first point goes.
    pub points: *mut u8,
    pub point_stride: usize,
}

/// Writes the points of a tile, in whole vectors.
///
/// # Safety
/// The CPU has the instructions of `S`. The `SPAN` by `SPAN` pixels from `corner` are readable, and
/// the `POINTS` points writable, for `pixel_len` bytes rounded up to whole vectors.
pub unsafe fn transform_input_tile<S: IntSimd>(tile: &InputTile) {
    let InputTile {
        corner,
        pitch,
        pixel_len,
        points,
        point_stride,
    } = *tile;
    // SAFETY: the CPU has `S`. The loop reads `SPAN` by `SPAN` pixels and writes `POINTS` points,
    // each for `pixel_len` bytes rounded up to whole vectors.
    unsafe {
        S::enter(
            #[inline(always)]
            || {
                for at in (0..pixel_len).step_by(size_of::<S::Vector>()) {
                    let mut rows = [[S::splat(0); SPAN]; SPAN];
                    unroll!(SPAN, |row| {
                        let pixels = corner.add(row * pitch + at);
                        for column in 0..SPAN {
                            rows[row][column] = load(pixels.add(column * pixel_len), 0);
                        }
                        rows[row] = transform_inputs::<S>(rows[row]);
                    });
                    let mut to = points.add(at);
                    unroll!(SPAN, |column| {
                        let mut values = rows[0];
                        for row in 0..SPAN {
                            values[row] = rows[row][column];
                        }
                        for point in transform_inputs::<S>(values) {
                            to.cast::<S::Vector>().write_unaligned(point);
                            to = to.wrapping_add(point_stride);
                        }
                    });
                }
            },
        );
    }
}

/// The input transform along one axis. It grows a value at most tenfold.
///
/// # Safety
/// The CPU must have `S`.
#[inline(always)]
unsafe fn transform_inputs<S: IntSimd>([a, b, c, d, e, f]: [S::Vector; SPAN]) -> [S::Vector; SPAN] {
    // SAFETY: the CPU has `S`.
    unsafe {
        let even = S::sub_halves(e, c);
        let odd = S::sub_halves(d, b);
        let twice_odd = S::add_halves(odd, odd);
        let steep_even = S::sub_halves(e, quadruple::<S>(c));
        let steep_odd = S::sub_halves(d, quadruple::<S>(b));
        [
            S::add_halves(quadruple::<S>(S::sub_halves(a, c)), even),
            S::add_halves(steep_even, steep_odd),
            S::sub_halves(steep_even, steep_odd),
            S::add_halves(even, twice_odd),
            S::sub_halves(even, twice_odd),
            S::sub_halves(S::sub_halves(f, d), quadruple::<S>(odd)),
        ]
    }
}

/// # Safety
/// The CPU must have `S`.
#[inline(always)]
unsafe fn quadruple<S: IntSimd>(halves: S::Vector) -> S::Vector {
    // SAFETY: the CPU has `S`.
    unsafe {
        let twice = S::add_halves(halves, halves);
        S::add_halves(twice, twice)
    }
}

/// One block's products for some tiles. Lengths are in bytes.
pub struct Products {
    /// `[point][tile][channel]`
    pub points: *const u8,
    pub point_stride: usize,
    pub tile_stride: usize,
    pub tiles: usize,
    /// `[point][step]`
    pub weights: *const u8,
    pub steps: usize,
    /// `[tile][point][vector]`
    pub sums: *mut u8,
}

/// Multiplies each point of every tile by that point's weights, `ROWS` tiles at a time.
///
/// # Safety
/// The CPU has the instructions of `D`, the weights are `VECTORS` wide in its format. For each of
/// the `POINTS` points, `weights` has `steps` steps and 64 bytes follow the last, `points` has
/// `steps` steps of each of the `tiles`, and `sums` has room for `VECTORS` vectors of each.
pub unsafe fn multiply<D: Dot, const ROWS: usize, const VECTORS: usize>(products: &Products) {
    // SAFETY: the CPU has `D`, and each call takes a point below `POINTS` and tiles below `tiles`.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                for point in 0..POINTS {
                    let mut tile = 0;
                    while tile + ROWS <= products.tiles {
                        multiply_tiles::<D, ROWS, VECTORS>(products, point, tile);
                        tile += ROWS;
                    }
                    while tile + 2 <= products.tiles {
                        multiply_tiles::<D, 2, VECTORS>(products, point, tile);
                        tile += 2;
                    }
                    if tile < products.tiles {
                        multiply_tiles::<D, 1, VECTORS>(products, point, tile);
                    }
                }
            },
        );
    }
}

/// # Safety
/// `products` must have the bounds that [`multiply`] states, on a CPU that has `D`. `point` must be
/// below `POINTS`, and `first + ROWS` at most `tiles`.
#[inline(always)]
unsafe fn multiply_tiles<D: Dot, const ROWS: usize, const VECTORS: usize>(
    products: &Products,
    point: usize,
    first: usize,
) {
    let vector = size_of::<Sums<D>>();
    let depth = D::FORMAT.depth;
    let step_len = VECTORS * D::Simd::LANES * depth * size_of::<i16>();
    // The first two rounds of tiles each fetch half of the next point's weights.
    let ahead = products.steps * step_len + if first == 0 { 0 } else { 2 * vector };
    // SAFETY: the CPU has `D`. This reads `steps` steps of one point's weights and of `ROWS` of its
    // tiles, and writes those tiles' sums.
    unsafe {
        let mut inputs = [products.points.add(point * products.point_stride); ROWS];
        for row in 0..ROWS {
            inputs[row] = inputs[row].add((first + row) * products.tile_stride);
        }
        let mut weights = products.weights.add(point * products.steps * step_len);
        let mut sums = [[D::Simd::splat(0); VECTORS]; ROWS];
        for step in 0..products.steps {
            let mut shifted = inputs;
            for row in 0..ROWS {
                shifted[row] = inputs[row].add(step * depth * size_of::<i16>());
            }
            D::step(&mut sums, shifted, weights);
            if ROWS > 2 {
                for line in 0..VECTORS.div_ceil(2) {
                    D::Simd::prefetch(weights.wrapping_add(ahead + line * vector));
                }
            }
            weights = weights.add(step_len);
        }
        let to = products
            .sums
            .cast::<[Sums<D>; VECTORS]>()
            .add(first * POINTS + point);
        for row in 0..ROWS {
            to.add(row * POINTS).write_unaligned(sums[row]);
        }
    }
}

/// One block's results in one tile.
pub struct OutputTile<'a> {
    pub block: *const Block,
    pub clamp: &'a Clamp,
    /// `[point][vector]`
    pub sums: *const u8,
    pub corner: *mut u8,
    pub row_len: usize,
    /// How many of its rows are wanted.
    pub rows: usize,
    pub pixels: &'a [Pixel; SIDE],
}

/// Turns a tile's sums into pixels, and rescales and stores those.
///
/// # Safety
/// The CPU has the instructions of `S`, for which the block was packed with `VECTORS` vectors.
/// `sums` is readable for `POINTS` times as many. In each of the first `rows` rows from `corner`,
/// at most `SIDE`, the block's channels of the `pixels` are writable and used by no other thread.
pub unsafe fn transform_output_tile<S: IntSimd, const VECTORS: usize>(tile: &OutputTile) {
    // SAFETY: the CPU has `S`, the block has a bias and `sums` has `POINTS` for each vector, and
    // only the wanted rows are stored. The first loop writes all of `results`.
    unsafe {
        S::enter(
            #[inline(always)]
            || {
                let mut results = MaybeUninit::<[[[S::Vector; VECTORS]; SIDE]; SIDE]>::uninit();
                for vector in 0..VECTORS {
                    let sums = tile.sums.cast::<S::Vector>().add(vector);
                    let bias = load(tile.block.byte_add(HEADER_LEN), vector);
                    let mut columns = [[S::splat(0); SIDE]; SPAN];
                    unroll!(SPAN, |column| {
                        let mut values = [S::splat(0); SPAN];
                        for row in 0..SPAN {
                            values[row] = load(sums, (column * SPAN + row) * VECTORS);
                        }
                        columns[column] = transform_sums::<S>(values);
                    });
                    unroll!(SIDE, |row| {
                        let mut values = [S::splat(0); SPAN];
                        for column in 0..SPAN {
                            values[column] = columns[column][row];
                        }
                        let scaled = transform_sums::<S>(values);
                        for column in 0..SIDE {
                            let sum = S::shift_right(
                                S::mul(scaled[column], S::splat(NINTH)),
                                S::splat(6),
                            );
                            let to = results
                                .as_mut_ptr()
                                .cast::<S::Vector>()
                                .add((row * SIDE + column) * VECTORS);
                            to.add(vector).write(S::add(sum, bias));
                        }
                    });
                }
                for (row, &sums) in results.assume_init_ref().iter().enumerate().take(tile.rows) {
                    let OutputTile {
                        block,
                        clamp,
                        pixels,
                        ..
                    } = *tile;
                    let output = tile.corner.add(row * tile.row_len);
                    let target = BlockOutput {
                        block,
                        output,
                        clamp,
                    };
                    target.write::<S, SIDE, VECTORS>(pixels, sums);
                }
            },
        );
    }
}

/// The output transform along one axis, which gives 24 times the sums. The last point's weights
/// lack a factor of four.
///
/// # Safety
/// The CPU must have `S`.
#[inline(always)]
unsafe fn transform_sums<S: IntSimd>([a, b, c, d, e, f]: [S::Vector; SPAN]) -> [S::Vector; SIDE] {
    // SAFETY: the CPU has `S`.
    unsafe {
        let near_even = S::add(b, c);
        let near_odd = S::sub(b, c);
        let far_even = S::add(d, e);
        let far_odd = S::sub(d, e);
        let twice_far_odd = S::add(far_odd, far_odd);
        let two = S::splat(2);
        [
            S::add(S::add(a, near_even), far_even),
            S::add(near_odd, twice_far_odd),
            S::add(near_even, S::shift_left(far_even, two)),
            S::add(near_odd, S::shift_left(S::add(twice_far_odd, f), two)),
        ]
    }
}
