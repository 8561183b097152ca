//! The output stage: requantizing a tile of sums, narrowing it to bytes and storing those.

use std::{marker::PhantomData, mem::MaybeUninit};

use crate::quantized::microkernel::block::{Block, MAX_VECTORS, Requantization};
use crate::quantized::microkernel::rescale::{
    Fused, GENERAL_VECTORS, Quick, Shifted, rescale_general,
};
use crate::simd::int::{Clamp, IntSimd, load};
use crate::simd::macros::unroll;

/// Where one output pixel starts reading and writing, in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Pixel {
    pub input: u32,
    pub output: u32,
}

/// A block, and where its results go.
///
/// It is valid for some pixels and an instruction set if `block` points to a whole block that a
/// packer wrote for that set, on a cache line, and if the block's channels are writable from
/// `output` plus each pixel's offset, and used by no other thread.
#[derive(Clone, Copy)]
pub struct BlockOutput<'a> {
    /// A header, followed by the parts that it names.
    pub block: *const Block,
    pub output: *mut u8,
    pub clamp: &'a Clamp,
}

impl BlockOutput<'_> {
    /// Requantizes a tile's sums as the block says, and stores them.
    ///
    /// # Safety
    /// The CPU must have `S`. `self` must be valid for `pixels` and `S`, with a block of `VECTORS`
    /// vectors.
    #[inline(always)]
    pub unsafe fn write<S: IntSimd, const ROWS: usize, const VECTORS: usize>(
        &self,
        pixels: &[Pixel; ROWS],
        mut sums: [[S::Vector; VECTORS]; ROWS],
    ) {
        // SAFETY: `self` is valid for these pixels, and the block has the factors that its
        // requantization names, on a cache line.
        unsafe {
            let block = &*self.block;
            match block.requantization {
                Requantization::Rectified => {
                    self.requantize::<S, Shifted<true>, ROWS, VECTORS>(pixels, sums);
                }
                Requantization::Signed => {
                    self.requantize::<S, Shifted<false>, ROWS, VECTORS>(pixels, sums);
                }
                Requantization::FusedOnce if const { S::FUSES } => {
                    self.requantize::<S, Fused<1, true>, ROWS, VECTORS>(pixels, sums);
                }
                Requantization::FusedOnceUnsigned if const { S::FUSES } => {
                    self.requantize::<S, Fused<1, false>, ROWS, VECTORS>(pixels, sums);
                }
                Requantization::FusedTwice if const { S::FUSES } => {
                    self.requantize::<S, Fused<2, true>, ROWS, VECTORS>(pixels, sums);
                }
                Requantization::Float if const { ROWS == 1 } => {
                    let factors = self.block.byte_add(block.factors as usize).cast::<f64>();
                    for vector in 0..VECTORS {
                        let factors = factors.add(vector * block.real_step as usize);
                        sums[0][vector] = S::rescale_real(sums[0][vector], factors);
                    }
                    let bytes = narrow_tile::<S, ROWS, VECTORS>(
                        sums,
                        #[inline(always)]
                        |four| S::narrow::<false>(four, self.clamp),
                    );
                    self.store::<S, ROWS, VECTORS>(pixels, bytes);
                }
                Requantization::None if block.channels as usize == VECTORS * S::LANES => {
                    let output = self.output.add(block.output as usize);
                    for row in 0..ROWS {
                        let to = output.add(pixels[row].output as usize);
                        to.cast::<[S::Vector; VECTORS]>().write_unaligned(sums[row]);
                    }
                }
                _ => {
                    let mut spilled = MaybeUninit::<[[S::Vector; VECTORS]; ROWS]>::uninit();
                    self.write_spilled::<S>(pixels, spilled.write(sums).as_flattened_mut());
                }
            }
        }
    }

    /// Rescales, narrows and stores a tile that is in registers.
    ///
    /// # Safety
    /// The CPU must have `S`. `self` must be valid for `pixels` and `S`, with a block of `VECTORS`
    /// vectors whose requantization is `Q`.
    #[inline(always)]
    unsafe fn requantize<S: IntSimd, Q: Quick, const ROWS: usize, const VECTORS: usize>(
        &self,
        pixels: &[Pixel; ROWS],
        sums: [[S::Vector; VECTORS]; ROWS],
    ) {
        // SAFETY: the block has the factors of `Q`, and `self` is valid for these pixels.
        unsafe {
            let bytes = QuickStage::<S, Q, VECTORS>::new(self).bytes(sums);
            self.store::<S, ROWS, VECTORS>(pixels, bytes);
        }
    }

    /// Stores the `bytes` that [`narrow_tile`] gave.
    ///
    /// # Safety
    /// The CPU must have `S`. `self` must be valid for `pixels` and `S`, with a block of `VECTORS`
    /// vectors whose results are bytes.
    #[inline(always)]
    unsafe fn store<S: IntSimd, const ROWS: usize, const VECTORS: usize>(
        &self,
        pixels: &[Pixel; ROWS],
        bytes: [S::Vector; ROWS],
    ) {
        // SAFETY: each pixel is writable for the block's `channels` bytes. Where a store could
        // write more, they go through `spare`.
        unsafe {
            let block = &*self.block;
            let output = self.output.add(block.output as usize);
            let len = block.channels as usize;
            if S::MASKED_STORES || len == VECTORS * S::LANES {
                store_rows::<S, ROWS, VECTORS>(bytes, len, output, pixels);
            } else {
                let mut spare = MaybeUninit::<[S::Vector; ROWS]>::uninit();
                let from = spare.write(bytes).as_ptr().cast();
                copy_rows(from, 4 / (4 / VECTORS) * S::LANES, len, output, pixels);
            }
        }
    }

    /// Like [`write`](Self::write) for a tile that is in memory, and for the requantizations that
    /// are too rare or too long to inline into every tile.
    ///
    /// # Safety
    /// The CPU must have `S`. `self` must be valid for `pixels` and `S`, with a block whose
    /// requantization is `General`, `Float` or `None`. `sums` must have the block's vectors for
    /// each pixel.
    #[inline(never)]
    unsafe fn write_spilled<S: IntSimd>(&self, pixels: &[Pixel], sums: &mut [S::Vector]) {
        // SAFETY: the CPU has `S`, and `self` is valid for these pixels. The tile has `vectors` for
        // each, and the block has the factors that its requantization names.
        unsafe {
            S::enter(
                #[inline(always)]
                || {
                    let block = *self.block;
                    let output = self.output.add(block.output as usize);
                    let tile = Spilled::<S> {
                        sums: sums.as_mut_ptr(),
                        vectors: block.vectors as usize,
                        pixels,
                    };
                    if block.requantization == Requantization::None {
                        return tile.store_sums(block.channels as usize, output);
                    }
                    let clamp = *self.clamp;
                    tile.rescale(
                        &block,
                        self.block.byte_add(block.factors as usize).cast(),
                        &clamp,
                    );
                    tile.store_bytes(block.channels as usize, &clamp, output);
                },
            );
        }
    }
}

/// The output stage of a block of `VECTORS` vectors whose requantization is `Q`. It holds copies,
/// which the compiler knows that no store changes.
pub struct QuickStage<S: IntSimd, Q, const VECTORS: usize> {
    factors: *const S::Vector,
    /// The first of each vector's factors.
    firsts: [S::Vector; VECTORS],
    clamp: Clamp,
    /// The block's first channel.
    #[allow(dead_code, reason = "only some architectures store through it")]
    output: *mut u8,
    requantization: PhantomData<Q>,
}

impl<S: IntSimd, Q: Quick, const VECTORS: usize> QuickStage<S, Q, VECTORS> {
    /// # Safety
    /// The CPU must have `S`, and `target` be valid for it and some pixel, with such a block.
    #[inline(always)]
    pub unsafe fn new(target: &BlockOutput) -> Self {
        // SAFETY: the block has the factors of `Q` for each vector, and the pixel its channels.
        unsafe {
            let block = &*target.block;
            let factors = target.block.byte_add(block.factors as usize).cast();
            let mut firsts = [S::splat(0); VECTORS];
            for vector in 0..VECTORS {
                firsts[vector] = load(factors, vector * Q::factor_vectors::<S>());
            }
            QuickStage {
                factors,
                firsts,
                clamp: *target.clamp,
                output: target.output.add(block.output as usize),
                requantization: PhantomData,
            }
        }
    }

    /// Like [`BlockOutput::write`].
    ///
    /// # Safety
    /// The target must be valid for `pixels`, and the block's channels must fill its vectors.
    #[cfg(any(target_arch = "aarch64", test))]
    #[inline(always)]
    pub unsafe fn write<const ROWS: usize>(
        &self,
        pixels: &[Pixel; ROWS],
        sums: [[S::Vector; VECTORS]; ROWS],
    ) {
        // SAFETY: the target is still valid, and each pixel is writable for the whole vectors.
        unsafe {
            let bytes = self.bytes(sums);
            store_rows::<S, ROWS, VECTORS>(bytes, VECTORS * S::LANES, self.output, pixels);
        }
    }

    /// # Safety
    /// The block must still be there.
    #[inline(always)]
    unsafe fn bytes<const ROWS: usize>(
        &self,
        mut sums: [[S::Vector; VECTORS]; ROWS],
    ) -> [S::Vector; ROWS] {
        // SAFETY: the CPU has `S`, and the block has the factors of `Q` for each vector.
        unsafe {
            unroll!(VECTORS, |vector| {
                let first = self.firsts[vector];
                let factors = self.factors.add(vector * Q::factor_vectors::<S>());
                for row in 0..ROWS {
                    sums[row][vector] = Q::rescale::<S>(sums[row][vector], first, factors);
                }
            });
            narrow_tile::<S, ROWS, VECTORS>(
                sums,
                #[inline(always)]
                |four| Q::narrow::<S>(four, &self.clamp),
            )
        }
    }
}

/// Four vectors narrow into one, so narrow tiles take several rows at a time and leave the last
/// results unused.
#[inline(always)]
fn narrow_tile<S: IntSimd, const ROWS: usize, const VECTORS: usize>(
    tile: [[S::Vector; VECTORS]; ROWS],
    narrow: impl Fn([S::Vector; 4]) -> S::Vector,
) -> [S::Vector; ROWS] {
    let rows_each = 4 / VECTORS;
    let mut bytes = [tile[0][0]; ROWS];
    for group in 0..ROWS.div_ceil(rows_each) {
        let mut four = [tile[0][0]; 4];
        for index in 0..4 {
            let row = group * rows_each + (index / VECTORS).min(rows_each - 1);
            four[index] = tile[row.min(ROWS - 1)][index % VECTORS];
        }
        bytes[group] = narrow(four);
    }
    bytes
}

/// Stores `len` bytes of each row of what [`narrow_tile`] gave.
///
/// # Safety
/// The CPU must have `S`, which must be able to [store](IntSimd::store) `len` bytes of `VECTORS`
/// quarters. Each pixel of `output` must be writable for so many.
#[inline(always)]
unsafe fn store_rows<S: IntSimd, const ROWS: usize, const VECTORS: usize>(
    bytes: [S::Vector; ROWS],
    len: usize,
    output: *mut u8,
    pixels: &[Pixel; ROWS],
) {
    let rows_each = 4 / VECTORS;
    for row in 0..ROWS {
        // SAFETY: the row's quarters lie in its vector, and its pixel is writable for `len` bytes.
        unsafe {
            let to = output.add(pixels[row].output as usize);
            let first = row % rows_each * VECTORS;
            S::store(bytes[row / rows_each], first, VECTORS, len, to);
        }
    }
}

/// A tile in memory. Its methods need a CPU that has `S`, and `sums` valid for `vectors` vectors of
/// each pixel.
struct Spilled<'a, S: IntSimd> {
    sums: *mut S::Vector,
    vectors: usize,
    pixels: &'a [Pixel],
}

impl<S: IntSimd> Spilled<'_, S> {
    /// # Safety
    /// `factors` must be those of `block`, whose requantization is `General` or `Float`.
    #[inline(always)]
    unsafe fn rescale(&self, block: &Block, factors: *const S::Vector, clamp: &Clamp) {
        for vector in 0..self.vectors {
            let reals = factors
                .cast::<f64>()
                .wrapping_add(vector * block.real_step as usize);
            let factors = factors.wrapping_add(vector * GENERAL_VECTORS);
            let column = (0..self.pixels.len())
                .map(|row| self.sums.wrapping_add(row * self.vectors + vector));
            // SAFETY: the column lies in the tile. Under `Float` each vector has `LANES` reals, and
            // under `General` it has `GENERAL_VECTORS` of factors, which is enough for either
            // rescaling.
            unsafe {
                if block.requantization == Requantization::Float {
                    for sum in column {
                        *sum = S::rescale_real(*sum, reals);
                    }
                } else if block.general >> vector & 1 != 0 {
                    for sum in column {
                        *sum = rescale_general::<S>(*sum, factors);
                    }
                } else if clamp.rectifies() {
                    for sum in column {
                        *sum = S::rescale::<true>(*sum, factors);
                    }
                } else {
                    for sum in column {
                        *sum = S::rescale::<false>(*sum, factors);
                    }
                }
            }
        }
    }

    /// # Safety
    /// There must be at most `MAX_VECTORS` vectors. `channels` must end in the last, and each pixel
    /// of `output` be writable for so many bytes.
    #[inline(always)]
    unsafe fn store_bytes(&self, channels: usize, clamp: &Clamp, output: *mut u8) {
        for (row, pixel) in self.pixels.iter().enumerate() {
            // SAFETY: only this row's vectors are read, and `channels` bytes of its pixel written.
            unsafe {
                let sums = self.sums.add(row * self.vectors);
                let mut values = [S::splat(0); MAX_VECTORS];
                for vector in 0..MAX_VECTORS {
                    values[vector] = *sums.add(vector.min(self.vectors - 1));
                }
                let bytes = S::narrow::<false>(values, clamp);
                store_first::<S>(bytes, channels, output.add(pixel.output as usize));
            }
        }
    }

    /// # Safety
    /// `channels` must end in the last vector, and each pixel of `output` be writable for so many
    /// `i32`.
    #[inline(always)]
    unsafe fn store_sums(&self, channels: usize, output: *mut u8) {
        for vector in 0..self.vectors {
            let first = vector * S::LANES;
            let len = 4 * (channels - first).min(S::LANES);
            for (row, pixel) in self.pixels.iter().enumerate() {
                // SAFETY: the vector lies in the tile, and `len` stops at the pixel's last channel.
                unsafe {
                    let to = output.add(pixel.output as usize + 4 * first);
                    store_first::<S>(*self.sums.add(row * self.vectors + vector), len, to);
                }
            }
        }
    }
}

/// Copies `len` bytes to each pixel from rows that are `pitch` apart.
///
/// # Safety
/// `from` must have a row of `len` bytes for each pixel, and each pixel of `output` must be
/// writable for as many. The two must not overlap.
#[inline(never)]
unsafe fn copy_rows(from: *const u8, pitch: usize, len: usize, output: *mut u8, pixels: &[Pixel]) {
    for (row, pixel) in pixels.iter().enumerate() {
        // SAFETY: this row and this pixel both have `len` bytes, and are distinct.
        unsafe {
            let to = output.add(pixel.output as usize);
            to.copy_from_nonoverlapping(from.add(row * pitch), len);
        }
    }
}

/// Stores the first `len` bytes of a vector.
///
/// # Safety
/// The CPU must have `S`. `len` must be from 1 to `4 * LANES`, and `to` writable for so many bytes.
#[inline(always)]
unsafe fn store_first<S: IntSimd>(bytes: S::Vector, len: usize, to: *mut u8) {
    // SAFETY: each arm writes exactly `len` bytes, which the vector has.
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
