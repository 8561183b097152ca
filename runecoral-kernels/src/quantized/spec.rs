//! What callers say about a layer.

use crate::{Axis, Window};

/// How the bytes of a tensor stand for integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code {
    /// Whether the bytes are `i8` rather than `u8`.
    pub signed: bool,
    /// The value that means zero.
    pub zero_point: i32,
}

impl Code {
    /// The value of `byte`, less the zero point.
    #[inline]
    pub(super) fn centred(self, byte: u8) -> i32 {
        let value = if self.signed {
            i32::from(byte as i8)
        } else {
            i32::from(byte)
        };
        value.wrapping_sub(self.zero_point)
    }

    /// Whether the zero point is a value of the type, as the fast kernels need.
    pub(super) fn is_regular(self) -> bool {
        self.centred(self.zero_point as u8) == 0
    }

    /// What a byte is exclusive-ored with to give a `u8` in the same order.
    pub(super) fn flip(self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// A regular zero point, flipped.
    pub(super) fn unsigned_zero(self) -> u8 {
        self.zero_point as u8 ^ self.flip()
    }
}

/// How results are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Output {
    /// The type and zero point.
    pub code: Code,
    /// The lowest value to store, zero point included. The type's own range applies as well.
    pub min: i32,
    /// The highest value to store. It wins over `min`.
    pub max: i32,
}

impl Output {
    /// `min` and `max` within the type's range, and in order.
    pub(super) fn bounds(self) -> (i32, i32) {
        let lowest = if self.code.signed { -128 } else { 0 };
        let max = self.max.clamp(lowest, lowest + 255);
        (self.min.clamp(lowest, max), max)
    }

    /// The byte for a rescaled value.
    pub(super) fn encode(self, value: i32) -> u8 {
        let (min, max) = self.bounds();
        value.saturating_add(self.code.zero_point).clamp(min, max) as u8
    }
}

/// What becomes of a sum of products. The factors are one for all output channels, or one for each.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Finish<'a> {
    /// It is stored as a native `i32`.
    Sums,
    /// It is rescaled by [`Multiplier::apply`](crate::Multiplier::apply).
    Twice(&'a [f64], Output),
    /// It is multiplied in double precision and rounded, halves away from zero.
    Real(&'a [f64], Output),
}

/// The arithmetic of a layer with weights. Sums wrap.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Layer<'a> {
    /// The code of the input.
    pub input: Code,
    /// The code of the weights.
    pub weights: Code,
    /// One for each output channel, or none.
    pub bias: &'a [i32],
    /// What becomes of the sums.
    pub finish: Finish<'a>,
}

impl Layer<'_> {
    /// Whether every zero point is a value of its type.
    pub(super) fn is_regular(&self) -> bool {
        let output = match self.finish {
            Finish::Sums => true,
            Finish::Twice(_, output) | Finish::Real(_, output) => output.code.is_regular(),
        };
        self.input.is_regular() && self.weights.is_regular() && output
    }

    /// Bytes of one result.
    pub(super) fn element(&self) -> usize {
        if self.finish == Finish::Sums { 4 } else { 1 }
    }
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

    pub(super) fn taps(&self) -> usize {
        self.window.rows.kernel * self.window.columns.kernel
    }

    /// Elements of one input image.
    pub fn input_len(&self) -> usize {
        self.window.rows.input * self.window.columns.input * self.input_channels
    }

    /// Elements of one output image.
    pub fn output_len(&self) -> usize {
        self.window.rows.output * self.window.columns.output * self.output_channels
    }
}
