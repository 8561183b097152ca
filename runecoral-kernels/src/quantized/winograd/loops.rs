//! The three vector loops of [`Winograd`](super::Winograd): into points, the products there, and
//! back into pixels.

use std::mem::MaybeUninit;

use super::{POINTS, SIDE, SPAN};
use crate::quantized::{
    rescale::Clamp,
    simd::{Dot, Simd, Sums, load, unroll},
    tile::{Block, HEADER_LEN, Pixel, Sweep, conclude},
};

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
///
/// The CPU has the instructions of `S`. Each of the tile's pixels and points is valid up to a whole
/// number of vectors.
pub unsafe fn spread<S: Simd>(tile: &InputTile) {
    let InputTile {
        corner,
        pitch,
        pixel_len,
        points,
        point_stride,
    } = *tile;
    // SAFETY: the caller's contract.
    unsafe {
        S::enter(
            #[inline(always)]
            || {
                for at in (0..pixel_len).step_by(size_of::<S::Vector>()) {
                    let mut rows = [[S::splat(0); SPAN]; SPAN];
                    unroll!(row in SPAN => {
                        let pixels = corner.add(row * pitch + at);
                        unroll!(column in SPAN => rows[row][column] = load(pixels.add(column * pixel_len), 0));
                        rows[row] = mix_inputs::<S>(rows[row]);
                    });
                    let mut to = points.add(at);
                    unroll!(column in SPAN => {
                        let mut values = rows[0];
                        unroll!(row in SPAN => values[row] = rows[row][column]);
                        for point in mix_inputs::<S>(values) {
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
#[inline(always)]
unsafe fn mix_inputs<S: Simd>([a, b, c, d, e, f]: [S::Vector; SPAN]) -> [S::Vector; SPAN] {
    // SAFETY: the caller has the instructions.
    unsafe {
        let (even, odd) = (S::sub_halves(e, c), S::sub_halves(d, b));
        let twice_odd = S::add_halves(odd, odd);
        let (steep_even, steep_odd) = (
            S::sub_halves(e, quadruple::<S>(c)),
            S::sub_halves(d, quadruple::<S>(b)),
        );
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

#[inline(always)]
unsafe fn quadruple<S: Simd>(halves: S::Vector) -> S::Vector {
    // SAFETY: the caller has the instructions.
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
///
/// The CPU has the instructions of `D`, the weights are `VECTORS` wide in its format, and all three
/// parts are valid.
pub unsafe fn multiply<D: Dot, const ROWS: usize, const VECTORS: usize>(products: &Products) {
    // SAFETY: the caller's contract.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                for point in 0..POINTS {
                    let mut tile = 0;
                    while tile + ROWS <= products.tiles {
                        multiply_some::<D, ROWS, VECTORS>(products, point, tile);
                        tile += ROWS;
                    }
                    while tile + 2 <= products.tiles {
                        multiply_some::<D, 2, VECTORS>(products, point, tile);
                        tile += 2;
                    }
                    if tile < products.tiles {
                        multiply_some::<D, 1, VECTORS>(products, point, tile);
                    }
                }
            },
        );
    }
}

/// # Safety
///
/// As for [`multiply`], and there are `ROWS` tiles from `first`.
#[inline(always)]
unsafe fn multiply_some<D: Dot, const ROWS: usize, const VECTORS: usize>(
    products: &Products,
    point: usize,
    first: usize,
) {
    let (vector, depth) = (size_of::<Sums<D>>(), D::FORMAT.depth);
    let step_len = VECTORS * D::Simd::LANES * depth * size_of::<i16>();
    // The first two rounds of tiles each fetch half of the next point's weights.
    let ahead = products.steps * step_len + if first == 0 { 0 } else { 2 * vector };
    // SAFETY: the caller's contract.
    unsafe {
        let mut inputs = [products.points.add(point * products.point_stride); ROWS];
        unroll!(row in ROWS => inputs[row] = inputs[row].add((first + row) * products.tile_stride));
        let mut weights = products.weights.add(point * products.steps * step_len);
        let mut sums = [[D::Simd::splat(0); VECTORS]; ROWS];
        for step in 0..products.steps {
            let mut shifted = inputs;
            unroll!(row in ROWS => shifted[row] = inputs[row].add(step * depth * size_of::<i16>()));
            D::step(&mut sums, shifted, weights);
            if ROWS > 2 {
                unroll!(line in VECTORS.div_ceil(2) => D::Simd::prefetch(weights.wrapping_add(ahead + line * vector)));
            }
            weights = weights.add(step_len);
        }
        let to = products
            .sums
            .cast::<[Sums<D>; VECTORS]>()
            .add(first * POINTS + point);
        unroll!(row in ROWS => to.add(row * POINTS).write_unaligned(sums[row]));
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
///
/// The CPU has the instructions of `S`, for which the block was packed with `VECTORS`. The sums and
/// the wanted rows of the output are valid.
pub unsafe fn gather<S: Simd, const VECTORS: usize>(tile: &OutputTile) {
    // SAFETY: the caller's contract. The first loop writes all of `results`.
    unsafe {
        S::enter(
            #[inline(always)]
            || {
                let mut results = MaybeUninit::<[[[S::Vector; VECTORS]; SIDE]; SIDE]>::uninit();
                for vector in 0..VECTORS {
                    let sums = tile.sums.cast::<S::Vector>().add(vector);
                    let bias = load(tile.block.byte_add(HEADER_LEN), vector);
                    let mut columns = [[S::splat(0); SIDE]; SPAN];
                    unroll!(column in SPAN => {
                        let mut values = [S::splat(0); SPAN];
                        unroll!(row in SPAN => values[row] = load(sums, (column * SPAN + row) * VECTORS));
                        columns[column] = mix_sums::<S>(values);
                    });
                    unroll!(row in SIDE => {
                        let mut values = [S::splat(0); SPAN];
                        unroll!(column in SPAN => values[column] = columns[column][row]);
                        let scaled = mix_sums::<S>(values);
                        unroll!(column in SIDE => {
                            let sum = S::shift_right(S::mul(scaled[column], S::splat(NINTH)), S::splat(6));
                            let to = results.as_mut_ptr().cast::<S::Vector>().add((row * SIDE + column) * VECTORS);
                            to.add(vector).write(S::add(sum, bias));
                        });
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
                    let sweep = Sweep {
                        block,
                        pixels,
                        input: tile.sums,
                        output,
                        clamp,
                        next: 0,
                    };
                    conclude::<S, SIDE, VECTORS>(&sweep, pixels, sums);
                }
            },
        );
    }
}

/// The output transform along one axis, which gives 24 times the sums. The last point's weights
/// lack a factor of four.
#[inline(always)]
unsafe fn mix_sums<S: Simd>([a, b, c, d, e, f]: [S::Vector; SPAN]) -> [S::Vector; SIDE] {
    // SAFETY: the caller has the instructions.
    unsafe {
        let (near_even, near_odd, far_even, far_odd) =
            (S::add(b, c), S::sub(b, c), S::add(d, e), S::sub(d, e));
        let (twice_far_odd, two) = (S::add(far_odd, far_odd), S::splat(2));
        [
            S::add(S::add(a, near_even), far_even),
            S::add(near_odd, twice_far_odd),
            S::add(near_even, S::shift_left(far_even, two)),
            S::add(near_odd, S::shift_left(S::add(twice_far_odd, f), two)),
        ]
    }
}
