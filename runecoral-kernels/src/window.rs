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

    /// Whether each output reads only the input at its own position.
    #[inline]
    pub(crate) fn is_pointwise(&self) -> bool {
        let keeps_positions = self.stride == 1 || self.input == 1;
        self.kernel == 1 && self.padding == 0 && self.input == self.output && keeps_positions
    }

    /// Whether it has three adjacent taps that move one position at a time, as Winograd's method
    /// needs.
    pub(crate) fn is_dense_three(&self) -> bool {
        self.kernel == 3 && self.stride == 1 && self.dilation == 1
    }

    /// Whether any size or step is zero.
    pub(crate) fn is_degenerate(&self) -> bool {
        [
            self.input,
            self.output,
            self.kernel,
            self.stride,
            self.dilation,
        ]
        .contains(&0)
    }

    /// The input positions from the first to the last that some `outputs` read.
    #[inline]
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

/// The sizes of a convolution, whose batch follows from the length of the output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConvShape {
    /// How the kernel slides.
    pub window: Window,
    /// Channels of the input.
    pub input_channels: usize,
    /// Channels of the output.
    pub output_channels: usize,
}

impl ConvShape {
    /// One row of a matrix product, as the convolution of a single pixel.
    pub fn of_row(depth: usize, columns: usize) -> ConvShape {
        let axis = Axis {
            input: 1,
            output: 1,
            kernel: 1,
            stride: 1,
            dilation: 1,
            padding: 0,
        };
        ConvShape {
            window: Window {
                rows: axis,
                columns: axis,
            },
            input_channels: depth,
            output_channels: columns,
        }
    }

    #[inline]
    pub(crate) fn taps(&self) -> usize {
        saturating_product(&[self.window.rows.kernel, self.window.columns.kernel])
    }

    /// Elements of one input image. It saturates, so that no slice passes for an image that is too
    /// large to exist.
    #[inline]
    pub fn input_len(&self) -> usize {
        let Window { rows, columns } = self.window;
        saturating_product(&[rows.input, columns.input, self.input_channels])
    }

    /// Elements of one output image. It saturates too.
    #[inline]
    pub fn output_len(&self) -> usize {
        let Window { rows, columns } = self.window;
        saturating_product(&[rows.output, columns.output, self.output_channels])
    }
}

#[inline]
pub(crate) fn saturating_product(factors: &[usize]) -> usize {
    factors
        .iter()
        .fold(1, |product, &factor| product.saturating_mul(factor))
}
