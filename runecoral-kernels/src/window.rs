//! The geometry of a kernel that slides over an image.

use std::ops::Range;

/// How a kernel slides along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Axis {
    /// Size of the input.
    pub input: usize,
    /// Size of the output. It implies the padding after the input.
    pub output: usize,
    /// Number of taps.
    pub kernel: usize,
    /// Input positions between neighbouring outputs.
    pub stride: usize,
    /// Input positions between neighbouring taps.
    pub dilation: usize,
    /// Padding before the input.
    pub padding: usize,
}

impl Axis {
    /// The input position that `tap` reads for output `position`, or `None` in the padding.
    #[inline]
    pub fn source(&self, position: usize, tap: usize) -> Option<usize> {
        (position * self.stride + tap * self.dilation)
            .checked_sub(self.padding)
            .filter(|&at| at < self.input)
    }

    /// The input positions from the first to the last that some `outputs` read.
    pub fn sources(&self, outputs: Range<usize>) -> Range<usize> {
        let inside = |at: usize| at.saturating_sub(self.padding).min(self.input);
        inside(outputs.start * self.stride)
            ..inside((outputs.end - 1) * self.stride + (self.kernel - 1) * self.dilation + 1)
    }
}

/// How a kernel slides over a channels-last image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    /// The vertical axis.
    pub rows: Axis,
    /// The horizontal axis.
    pub columns: Axis,
}
