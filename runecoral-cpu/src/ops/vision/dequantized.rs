//! Reading a float or 8-bit quantized tensor as real numbers.

use runecoral_model::tensor::{
    ElementType::{Float32, Int8, UInt8},
    Quantization,
};

use super::rows::fold;
use crate::{error::OpResult, operator::Operand};

#[derive(Clone, Copy)]
pub(super) enum Dequantized<'a> {
    Floats(&'a [f32]),
    Quantized {
        bytes: &'a [u8],
        /// Makes signed bytes unsigned, by exclusive or.
        sign_flip: u8,
        /// Of the unsigned bytes.
        quantization: Quantization,
    },
}

impl<'a> Dequantized<'a> {
    /// Checks the type, and gives the quantization unless it is a float.
    pub fn check(operand: Operand) -> OpResult<Option<Quantization>> {
        operand.of_types(&[Float32, UInt8, Int8])?;
        if operand.element_type() == Float32 {
            return Ok(None);
        }
        operand.quantized().map(Some)
    }

    #[inline(never)]
    pub fn new(operand: Operand<'a>) -> OpResult<Dequantized<'a>> {
        let Some(mut quantization) = Dequantized::check(operand)? else {
            return operand.values().map(Dequantized::Floats);
        };
        let is_signed = operand.element_type() == Int8;
        let sign_flip = if is_signed { 0x80 } else { 0 };
        quantization.zero_point += i32::from(sign_flip);
        Ok(Dequantized::Quantized {
            bytes: operand.bytes()?,
            sign_flip,
            quantization,
        })
    }

    #[inline(never)]
    pub fn at(self, index: usize) -> f32 {
        self.max(index, 1)
    }

    /// The largest of `len` elements from `start`.
    #[inline(always)]
    pub fn max(self, start: usize, len: usize) -> f32 {
        match self {
            Dequantized::Floats(values) => fold(
                &values[start..][..len],
                f32::NEG_INFINITY,
                |value| value,
                |a, b| if b > a { b } else { a },
            ),
            Dequantized::Quantized {
                bytes,
                sign_flip,
                quantization,
            } => {
                let max = max_byte(&bytes[start..][..len], sign_flip);
                quantization.scale * (i32::from(max) - quantization.zero_point) as f32
            }
        }
    }
}

#[inline(always)]
fn max_byte(row: &[u8], sign_flip: u8) -> u8 {
    let Some(last) = row.last_chunk::<32>() else {
        return row.iter().fold(0, |max, byte| max.max(byte ^ sign_flip));
    };
    // Whole groups vectorise, so the last overlaps the one before.
    let mut lanes = *last;
    for lane in &mut lanes {
        *lane ^= sign_flip;
    }
    for group in row.as_chunks::<32>().0 {
        // Keeps the compiler from vectorising across groups too, which makes long, slow code.
        std::hint::black_box(());

        for (lane, byte) in lanes.iter_mut().zip(group) {
            *lane = (*lane).max(byte ^ sign_flip);
        }
    }
    lanes.iter().fold(0, |max, &lane| max.max(lane))
}
