//! Integer multiply-adds, and the layouts of their operands.

use crate::simd::int::IntSimd;
use crate::simd::proof::Simd;

/// The form in which a [`Dot`] reads activations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each architecture uses some")]
pub enum Staged {
    U8,
    I8,
    /// A `u8` extended to 16 bits. Products take these as signed.
    U16,
}

/// How the operands of a [`Dot`] lie in memory.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    pub input: Staged,
    /// 1 for `i8` weights, 2 for `i16`.
    pub weight_size: usize,
    /// Products that one step adds to each lane.
    pub depth: usize,
    /// How many of a lane's weights are adjacent. A step's weights are `[depth /
    /// adjacent][columns][adjacent]`.
    pub adjacent: usize,
    /// Whether each lane has its own inputs, one from each of `depth` image rows. Otherwise all
    /// lanes share `depth` consecutive inputs.
    pub depthwise: bool,
}

impl Format {
    #[inline]
    pub const fn input_size(self) -> usize {
        if matches!(self.input, Staged::U16) {
            2
        } else {
            1
        }
    }

    /// The lowest weight that an `i8` may hold. Formats with under four `adjacent` signed bytes add
    /// two products in 16 bits, which only -128 × -128 twice would overflow.
    #[inline]
    pub const fn lowest_byte_weight(self) -> i8 {
        if matches!(self.input, Staged::I8) && self.adjacent < 4 {
            -127
        } else {
            -128
        }
    }

    /// Bytes of one step's weights for so many `columns`.
    #[inline(always)]
    pub const fn step_len(self, columns: usize) -> usize {
        columns * self.depth * self.weight_size
    }

    /// Image rows that are interleaved into one staged row.
    #[inline]
    pub const fn interleaved(self) -> usize {
        if self.depthwise { self.depth } else { 1 }
    }

    /// Bytes that one element of an image row takes up in a staged row.
    #[inline]
    pub const fn staged_size(self) -> usize {
        self.input_size() * self.interleaved()
    }
}

/// The vector that a [`Dot`] sums in.
pub type Sums<D> = <<D as Dot>::Simd as IntSimd>::Vector;

/// One way to multiply activations by weights and add the products to vectors of sums.
///
/// Every method needs a CPU that has the instruction set and the product's extension of it. Those
/// that need more say so. No pointer has to be aligned.
pub trait Dot {
    type Simd: IntSimd;
    const FORMAT: Format;

    /// Like [`Simd::enter`], with any further instructions that the product needs.
    #[inline(always)]
    unsafe fn enter<R>(work: impl FnOnce() -> R) -> R {
        // SAFETY: the CPU has the instruction set.
        unsafe { Self::Simd::enter(work) }
    }

    /// Adds one step's products to a tile of `ROWS` pixels by `VECTORS` vectors of channels.
    ///
    /// # Safety
    /// `weights` must be readable for `depth` weights of each lane. Each input must be readable for
    /// `depth` staged elements, or if depthwise for that many in each lane. Where a format has
    /// fewer than four `adjacent` weights, both may be read as if `VECTORS` were rounded up to be
    /// even.
    unsafe fn step<const ROWS: usize, const VECTORS: usize>(
        sums: &mut [[Sums<Self>; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        weights: *const u8,
    );

    /// Takes a [`step`](Self::step) at each of `offsets` from `inputs`, with weights that follow
    /// each other.
    ///
    /// # Safety
    /// As for each step.
    #[cfg(any(target_arch = "aarch64", test))]
    #[inline(always)]
    unsafe fn steps<const ROWS: usize, const VECTORS: usize, const STEPS: usize>(
        sums: &mut [[Sums<Self>; VECTORS]; ROWS],
        inputs: [*const u8; ROWS],
        offsets: [u32; STEPS],
        weights: *const u8,
    ) {
        let step_len = Self::FORMAT.step_len(VECTORS * Self::Simd::LANES);
        // SAFETY: each step has its inputs and its weights.
        unsafe {
            crate::simd::macros::unroll!(STEPS, |step| {
                let mut shifted = inputs;
                for row in 0..ROWS {
                    shifted[row] = inputs[row].add(offsets[step] as usize);
                }
                Self::step(sums, shifted, weights.add(step * step_len));
            });
        }
    }

    /// Converts a tile to the order that [`step`](Self::step) keeps it in, or back.
    #[inline(always)]
    unsafe fn rearrange<const ROWS: usize, const VECTORS: usize>(
        _sums: &mut [[Sums<Self>; VECTORS]; ROWS],
    ) {
    }

    /// Interleaves `4 * LANES` bytes from each of the format's rows, exclusive-ored with `flip`.
    ///
    /// # Safety
    /// The first [`interleaved`](Format::interleaved) `rows` must be readable for `4 * LANES`
    /// bytes, and `to` writable for [`staged_size`](Format::staged_size) times as many.
    unsafe fn stage(rows: [*const u8; 4], flip: u8, to: *mut u8);
}
