//! The packed form of a few vectors of output channels, as the micro-kernels read it.

use bytemuck::NoUninit;

use crate::scratch::bytes;

/// The most vectors of channels in a block, and so in a tile.
pub const MAX_VECTORS: usize = 4;

/// What becomes of the sums of a [`Block`], and so what its factors are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum Requantization {
    /// `IntSimd::rescale`, with no negative results.
    Rectified,
    /// `IntSimd::rescale`.
    Signed,
    /// `IntSimd::mul_add_floats` to an `i8`, with an offset in the bias and no negative results.
    FusedOnce,
    /// The same to a `u8`.
    FusedOnceUnsigned,
    /// Two of those to an `i8`, for results of either sign.
    FusedTwice,
    /// `rescale_general` for some vectors and `IntSimd::rescale` for the rest, each with room for
    /// either's factors.
    General,
    /// `IntSimd::rescale_real`.
    Float,
    /// They are stored as they are.
    None,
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
    pub requantization: Requantization,
    /// Under [`Requantization::General`], a bit for each vector that needs `rescale_general`.
    pub general: u32,
    /// Under [`Requantization::Float`], factors from one vector's to the next. It is zero if all
    /// channels have the same.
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
