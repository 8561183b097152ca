//! What callers say about a layer.

use crate::simd::int::Clamp;

/// How the bytes of a tensor stand for integers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QuantizedType {
    /// Whether the bytes are `i8` rather than `u8`.
    pub signed: bool,
    /// The value that means zero.
    pub zero_point: i32,
}

impl QuantizedType {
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
    #[inline]
    pub(super) fn flip(self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// A regular zero point, flipped.
    #[inline]
    pub(super) fn unsigned_zero(self) -> u8 {
        self.zero_point as u8 ^ self.flip()
    }
}

/// How results are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Output {
    /// The type and zero point.
    pub ty: QuantizedType,
    /// The lowest value to store, zero point included. The type's own range applies as well.
    pub min: i32,
    /// The highest value to store. It wins over `min`.
    pub max: i32,
}

impl Output {
    /// `min` and `max` within the type's range, and in order.
    #[inline]
    pub(super) fn bounds(self) -> (i32, i32) {
        let lowest = if self.ty.signed { -128 } else { 0 };
        let max = self.max.clamp(lowest, lowest + 255);
        (self.min.clamp(lowest, max), max)
    }

    /// The bounds as the vector kernels apply them. The zero point must be regular.
    pub(super) fn clamp(self) -> Clamp {
        let (min, max) = self.bounds();
        Clamp::new(self.ty.zero_point, min, max)
    }

    /// The byte for a rescaled value.
    #[inline]
    pub(super) fn encode(self, value: i32) -> u8 {
        let (min, max) = self.bounds();
        value.saturating_add(self.ty.zero_point).clamp(min, max) as u8
    }
}

/// What becomes of a sum of products. The factors are one for all output channels, or one for each.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OutputStage<'a> {
    /// It is stored as a native `i32`.
    Accumulators,
    /// It is rescaled by [`Multiplier::apply`](crate::Multiplier::apply).
    DoubleRounding(&'a [f64], Output),
    /// It is multiplied in double precision and rounded, halves away from zero.
    Float(&'a [f64], Output),
}

/// The arithmetic of a layer with weights. Accumulators wrap.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Layer<'a> {
    /// The type of the input.
    pub input: QuantizedType,
    /// The type of the weights.
    pub weights: QuantizedType,
    /// One for each output channel, or none.
    pub bias: &'a [i32],
    /// What becomes of the sums.
    pub output_stage: OutputStage<'a>,
}

impl Layer<'_> {
    /// Whether every zero point is a value of its type.
    pub(super) fn is_regular(&self) -> bool {
        let output = match self.output_stage {
            OutputStage::Accumulators => true,
            OutputStage::DoubleRounding(_, output) | OutputStage::Float(_, output) => {
                output.ty.is_regular()
            }
        };
        self.input.is_regular() && self.weights.is_regular() && output
    }

    /// Bytes of one result.
    pub(super) fn result_size(&self) -> usize {
        if self.output_stage == OutputStage::Accumulators {
            4
        } else {
            1
        }
    }
}
