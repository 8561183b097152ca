//! The inner loop of every layer with weights: a tile of pixels by channels, summed in registers.
//!
//! A layer is a list of steps. Each step multiplies the staged input at a fixed offset from a pixel
//! by the next packed weights, so the kernel's size, stride, dilation and groups are all in the
//! offsets and none is in this file.

use std::{mem::MaybeUninit, slice};

use bytemuck::NoUninit;

use super::{
    rescale::{Clamp, GENERAL_VECTORS, rescale_any},
    simd::{Dot, Simd, Sums, load, unroll},
};
use crate::scratch::bytes;

/// The most vectors of channels in a tile.
pub const MAX_VECTORS: usize = 4;

/// The most bytes of the next block that are fetched in one go.
const LONGEST_HEAD: usize = 4096;

/// Where one output pixel starts reading and writing, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Pixel {
    pub input: u32,
    pub output: u32,
}

/// What becomes of the sums of a [`Block`], and so what its factors are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum Ending {
    /// [`Simd::rescale`], with no negative results.
    Rectified,
    /// [`Simd::rescale`].
    Signed,
    /// [`rescale_any`] for some vectors and [`Simd::rescale`] for the rest, each with room for
    /// either's factors.
    General,
    /// [`Simd::rescale_real`].
    Real,
    /// They are stored as they are.
    Sums,
}

/// The packed form of up to [`MAX_VECTORS`] vectors of output channels: their bias, then factors,
/// weights and offsets.
#[derive(Debug, Clone, Copy, NoUninit)]
#[repr(C)]
pub struct Block {
    /// Bytes from a pixel's output to this block's.
    pub output: u32,
    pub channels: u32,
    pub vectors: u32,
    pub steps: u32,
    pub ending: Ending,
    /// Under [`Ending::General`], a bit for each vector that needs [`rescale_any`].
    pub general: u32,
    /// Under [`Ending::Real`], factors from one vector's to the next. It is zero if all channels
    /// have the same.
    pub real_step: u32,
    /// Bytes from the start of this header to each part.
    pub factors: u32,
    pub weights: u32,
    pub offsets: u32,
}

impl Block {
    /// Bytes of the header and all parts, a multiple of 64.
    pub fn size(&self) -> usize {
        self.offsets as usize + bytes::<u32>(self.steps as usize)
    }
}

/// Bytes from the start of a [`Block`] to its bias.
pub const HEADER_LEN: usize = 64;

/// One block's work on a band of pixels.
pub struct Sweep<'a> {
    /// A header, followed by the parts that it names.
    pub block: *const Block,
    pub pixels: &'a [Pixel],
    pub input: *const u8,
    pub output: *mut u8,
    pub clamp: &'a Clamp,
    /// Bytes to the block that comes next, to be fetched meanwhile, or zero.
    pub next: usize,
}

/// Computes a block of `VECTORS` vectors for every pixel, `ROWS` at a time.
///
/// # Safety
///
/// The CPU has the instructions of `D` and the block is packed in its format. The input is readable
/// for a step at every sum of a pixel's and a step's offset, and only this thread uses the block's
/// channels of the pixels' outputs.
pub unsafe fn sweep<D: Dot, const ROWS: usize, const VECTORS: usize>(sweep: &Sweep) {
    // SAFETY: the caller's contract.
    unsafe {
        D::enter(
            #[inline(always)]
            || {
                // What comes before a dense block's weights, or all of a depthwise one, is short
                // enough to ask for at once.
                let head = if D::FORMAT.depthwise {
                    sweep.next
                } else {
                    sweep.next.min((*sweep.block).weights as usize)
                };
                for line in 0..head.min(LONGEST_HEAD) / 64 {
                    D::Simd::prefetch(
                        sweep
                            .block
                            .cast::<u8>()
                            .wrapping_add(sweep.next + 64 * line),
                    );
                }
                let (mut rest, mut tiles) = (sweep.pixels, 0);
                while let Some((pixels, after)) = rest.split_first_chunk() {
                    // Weights come from far away. After the first tile, each fetches one vector of
                    // every next step.
                    let is_fetching = (1..=VECTORS).contains(&tiles);
                    let ahead = if is_fetching {
                        sweep.next + (tiles - 1) * size_of::<Sums<D>>()
                    } else {
                        0
                    };
                    tile::<D, ROWS, VECTORS>(sweep, pixels, ahead);
                    (rest, tiles) = (after, tiles + 1);
                    // A nearly full last tile is quickest if it computes some pixels again.
                    if rest.len() < ROWS && 3 * rest.len() > 2 * ROWS {
                        rest = &sweep.pixels[sweep.pixels.len() - ROWS..];
                    }
                }
                for &pixel in rest {
                    tile::<D, 1, VECTORS>(sweep, &[pixel], 0);
                }
            },
        );
    }
}

/// Computes one tile, and fetches what lies `ahead` of each step's weights.
///
/// # Safety
///
/// As for [`sweep`].
#[inline(always)]
pub unsafe fn tile<D: Dot, const ROWS: usize, const VECTORS: usize>(
    sweep: &Sweep,
    pixels: &[Pixel; ROWS],
    ahead: usize,
) {
    // SAFETY: the caller's contract; the header says where the block's parts are.
    unsafe {
        let (block, start) = (&*sweep.block, sweep.block.cast::<u8>());
        let mut sums = [load::<[Sums<D>; VECTORS], _>(start.add(HEADER_LEN), 0); ROWS];
        let mut inputs = [sweep.input; ROWS];
        unroll!(row in ROWS => inputs[row] = sweep.input.add(pixels[row].input as usize));
        let mut weights = start.add(block.weights as usize);
        D::rearrange(&mut sums);
        for &offset in slice::from_raw_parts(
            start.add(block.offsets as usize).cast::<u32>(),
            block.steps as usize,
        ) {
            let mut shifted = inputs;
            unroll!(row in ROWS => shifted[row] = inputs[row].add(offset as usize));
            D::step(&mut sums, shifted, weights);
            if ROWS > 1 && !D::FORMAT.depthwise {
                D::Simd::prefetch(weights.wrapping_add(ahead));
            }
            weights =
                weights.add(VECTORS * D::Simd::LANES * D::FORMAT.depth * D::FORMAT.weight_size);
        }
        D::rearrange(&mut sums);
        conclude::<D::Simd, ROWS, VECTORS>(sweep, pixels, sums);
    }
}

/// Ends a tile's sums as its block says, and stores them.
///
/// # Safety
///
/// As for [`sweep`], though the input is not read.
#[inline(always)]
pub unsafe fn conclude<S: Simd, const ROWS: usize, const VECTORS: usize>(
    sweep: &Sweep,
    pixels: &[Pixel; ROWS],
    mut sums: [[S::Vector; VECTORS]; ROWS],
) {
    // SAFETY: the caller's contract; the block has the factors that its ending names.
    unsafe {
        let (block, start) = (&*sweep.block, sweep.block.cast::<u8>());
        match block.ending {
            Ending::Rectified => finish::<S, true, ROWS, VECTORS>(sweep, pixels, sums),
            Ending::Signed => finish::<S, false, ROWS, VECTORS>(sweep, pixels, sums),
            Ending::Real if ROWS == 1 => {
                let factors = start.add(block.factors as usize).cast::<f64>();
                unroll!(vector in VECTORS => {
                    sums[0][vector] = S::rescale_real(sums[0][vector], factors.add(vector * block.real_step as usize));
                });
                narrow::<S, false, ROWS, VECTORS>(sweep, pixels, sums);
            }
            _ => {
                let mut spilled = MaybeUninit::<[[S::Vector; VECTORS]; ROWS]>::uninit();
                finish_any::<S>(sweep, pixels, spilled.write(sums).as_flattened_mut());
            }
        }
    }
}

/// Rescales, narrows and stores a tile that is in registers.
///
/// # Safety
///
/// As for [`sweep`], and the block has the factors of [`Simd::rescale`].
#[inline(always)]
unsafe fn finish<S: Simd, const RECTIFIED: bool, const ROWS: usize, const VECTORS: usize>(
    sweep: &Sweep,
    pixels: &[Pixel; ROWS],
    mut sums: [[S::Vector; VECTORS]; ROWS],
) {
    // SAFETY: the caller's contract.
    unsafe {
        let factors = sweep
            .block
            .byte_add((*sweep.block).factors as usize)
            .cast::<S::Vector>();
        unroll!(vector in VECTORS => unroll!(row in ROWS => {
            sums[row][vector] = S::rescale::<RECTIFIED>(sums[row][vector], factors.add(vector * S::FACTOR_VECTORS));
        }));
        narrow::<S, RECTIFIED, ROWS, VECTORS>(sweep, pixels, sums);
    }
}

/// Narrows and stores a tile that has been rescaled.
///
/// # Safety
///
/// As for [`sweep`].
#[inline(always)]
unsafe fn narrow<S: Simd, const RECTIFIED: bool, const ROWS: usize, const VECTORS: usize>(
    sweep: &Sweep,
    pixels: &[Pixel; ROWS],
    sums: [[S::Vector; VECTORS]; ROWS],
) {
    // SAFETY: the caller's contract. Where a store could write more than the block's channels, they
    // go through `spare`.
    unsafe {
        let (block, clamp) = (&*sweep.block, *sweep.clamp);
        // Four vectors narrow into one, so narrow tiles take several rows at a time.
        let rows_each = 4 / VECTORS;
        let mut bytes = [sums[0][0]; ROWS];
        unroll!(group in ROWS.div_ceil(4 / VECTORS) => {
            let mut values = [sums[0][0]; 4];
            unroll!(index in 4 => {
                let row = group * rows_each + (index / VECTORS).min(rows_each - 1);
                values[index] = sums[row.min(ROWS - 1)][index % VECTORS];
            });
            bytes[group] = S::narrow::<RECTIFIED>(values, &clamp);
        });
        let (output, len) = (
            sweep.output.add(block.output as usize),
            block.channels as usize,
        );
        if S::MASKED_STORES || len == VECTORS * S::LANES {
            unroll!(row in ROWS => {
                let to = output.add(pixels[row].output as usize);
                S::store(bytes[row / rows_each], row % rows_each * VECTORS, VECTORS, len, to);
            });
        } else {
            let mut spare = MaybeUninit::<[S::Vector; ROWS]>::uninit();
            let from = spare.write(bytes).as_ptr().cast();
            copy_rows(from, 4 / rows_each * S::LANES, len, output, pixels);
        }
    }
}

/// Copies `len` bytes to each pixel from rows that are `pitch` apart.
///
/// # Safety
///
/// All of those bytes are valid, and distinct.
#[inline(never)]
unsafe fn copy_rows(from: *const u8, pitch: usize, len: usize, output: *mut u8, pixels: &[Pixel]) {
    for (row, pixel) in pixels.iter().enumerate() {
        // SAFETY: the caller's contract.
        unsafe {
            output
                .add(pixel.output as usize)
                .copy_from_nonoverlapping(from.add(row * pitch), len)
        };
    }
}

/// Finishes a tile that is in memory, for the endings that are too rare or too long to inline into
/// every tile.
///
/// # Safety
///
/// As for [`sweep`], and `sums` has the block's vectors for each pixel.
#[inline(never)]
unsafe fn finish_any<S: Simd>(sweep: &Sweep, pixels: &[Pixel], sums: &mut [S::Vector]) {
    // SAFETY: the caller's contract; the block has the factors that its ending names.
    unsafe {
        S::enter(
            #[inline(always)]
            || {
                let (block, clamp) = (*sweep.block, *sweep.clamp);
                let factors = sweep
                    .block
                    .byte_add(block.factors as usize)
                    .cast::<S::Vector>();
                let (vectors, channels, sums) = (
                    block.vectors as usize,
                    block.channels as usize,
                    sums.as_mut_ptr(),
                );
                let output = sweep.output.add(block.output as usize);
                for vector in 0..vectors {
                    let reals = factors
                        .cast::<f64>()
                        .wrapping_add(vector * block.real_step as usize);
                    let (first, factors) = (
                        vector * S::LANES,
                        factors.wrapping_add(vector * GENERAL_VECTORS),
                    );
                    macro_rules! each {
                        (|$sum:ident, $pixel:pat_param| $body:expr) => {
                            for (row, $pixel) in pixels.iter().enumerate() {
                                let $sum = &mut *sums.add(row * vectors + vector);
                                $body;
                            }
                        };
                    }
                    match block.ending {
                        Ending::Sums => each!(|sum, pixel| {
                            let to = output.add(pixel.output as usize + 4 * first);
                            store::<S>(*sum, 4 * (channels - first).min(S::LANES), to)
                        }),
                        Ending::Real => each!(|sum, _| *sum = S::rescale_real(*sum, reals)),
                        _ if block.general >> vector & 1 != 0 => {
                            each!(|sum, _| *sum = rescale_any::<S>(*sum, factors))
                        }
                        _ if clamp.rectifies() => {
                            each!(|sum, _| *sum = S::rescale::<true>(*sum, factors))
                        }
                        _ => each!(|sum, _| *sum = S::rescale::<false>(*sum, factors)),
                    }
                }
                for (row, pixel) in pixels
                    .iter()
                    .enumerate()
                    .filter(|_| block.ending != Ending::Sums)
                {
                    let mut values = [S::splat(0); MAX_VECTORS];
                    unroll!(vector in MAX_VECTORS => values[vector] = *sums.add(row * vectors + vector.min(vectors - 1)));
                    store::<S>(
                        S::narrow::<false>(values, &clamp),
                        channels,
                        output.add(pixel.output as usize),
                    );
                }
            },
        );
    }
}

/// Stores the first `len` bytes of a vector, at least one.
///
/// # Safety
///
/// The CPU has the instructions of `S`, and `to` is valid for `len` bytes.
#[inline(always)]
pub unsafe fn store<S: Simd>(bytes: S::Vector, len: usize, to: *mut u8) {
    // SAFETY: the caller's contract.
    unsafe {
        if S::MASKED_STORES || len == 4 * S::LANES {
            S::store(bytes, 0, 4, len, to);
        } else if len == 2 * S::LANES {
            S::store(bytes, 0, 2, len, to);
        } else {
            let copy = [bytes];
            to.copy_from_nonoverlapping(copy.as_ptr().cast(), len);
        }
    }
}
