//! What happens to each sum before it is stored.

use crate::simd::proof::MAX_LANES;

/// Pixels that a depthwise kernel treats as one when their channels cannot fill a vector.
pub const MERGED_PIXELS: usize = 32;

/// A function of each result.
#[derive(Debug, Clone, PartialEq, Default)]
// A plain tag is quicker to test, once for each tile, than one hidden in the vector.
#[repr(u8)]
pub enum Activation {
    /// None.
    #[default]
    Identity,
    /// Limits results to a range. NaN stays.
    Clamp {
        /// The lowest result.
        min: f32,
        /// The highest result. It wins over `min`.
        max: f32,
    },
    /// Multiplies negative results by a slope, of which each output channel has one.
    Leaky(Vec<f32>),
    /// `x * relu6(x + 3) / 6`.
    HardSwish,
}

impl Activation {
    /// Repeats the slopes, of which there may be just one, as far as the kernels of a layer of
    /// `channels` read.
    pub fn for_channels(&self, channels: usize) -> Activation {
        let Activation::Leaky(slopes) = self else {
            return self.clone();
        };
        let len = if channels < MAX_LANES {
            channels * MERGED_PIXELS
        } else {
            channels
        };
        Activation::Leaky(
            slopes
                .iter()
                .take(channels)
                .copied()
                .cycle()
                .take(len)
                .collect(),
        )
    }

    /// Whether it has what so many `channels` need.
    #[inline]
    pub(super) fn covers(&self, channels: usize) -> bool {
        match self {
            Activation::Leaky(slopes) => slopes.len() >= channels,
            _ => true,
        }
    }

    /// The function of `value`, which belongs to `channel`.
    #[inline]
    pub fn apply(&self, value: f32, channel: usize) -> f32 {
        match *self {
            Activation::Clamp { min, max } if value > max || (value < min && min > max) => max,
            Activation::Clamp { min, .. } if value < min => min,
            Activation::Leaky(ref slopes) if value < 0.0 => value * slopes[channel],
            Activation::HardSwish => value * (value + 3.0).clamp(0.0, 6.0) / 6.0,
            _ => value,
        }
    }
}

/// What each sum goes through before it is stored.
#[derive(Debug, Clone, Copy)]
pub struct Epilogue<'a> {
    /// Added first, unless it is empty. It has as many pixels as the output, and may have fewer
    /// channels: the rest count as zero.
    pub addend: &'a [f32],
    /// Applied next, and made by [`Activation::for_channels`].
    pub activation: &'a Activation,
}

impl<'a> Epilogue<'a> {
    /// Only an activation.
    pub fn of(activation: &'a Activation) -> Epilogue<'a> {
        Epilogue {
            addend: &[],
            activation,
        }
    }
}
