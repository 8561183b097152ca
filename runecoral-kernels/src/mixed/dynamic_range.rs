//! Quantizing floats over their own range.

use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::proof::Simd;

/// The range that floats are quantized over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Symmetry {
    /// As far below zero as above it, so that the zero point is 0.
    Symmetric,
    /// From the lowest value to the highest, and always including zero.
    Asymmetric,
}

/// Quantizes `values` over their own range, and returns the scale and the zero point.
pub fn quantize_dynamically(
    cpu: Cpu,
    values: &[f32],
    symmetry: Symmetry,
    quantized: &mut [i8],
) -> (f32, i32) {
    dispatch!(cpu, |simd| simd.vectorize(
        #[inline(always)]
        move || quantize(simd, values, symmetry, quantized)
    ))
}

#[inline(always)]
fn quantize<S: FloatSimd>(
    simd: S,
    values: &[f32],
    symmetry: Symmetry,
    quantized: &mut [i8],
) -> (f32, i32) {
    /// Adding this leaves a small whole number in the low bits, which vectorises better than `as`.
    const SHIFTER: f32 = (3 << 22) as f32;
    let zero = simd.splat(0.0);
    let chunks = values.chunks_exact(S::LANES);
    let rest = simd.load_first(chunks.remainder());
    let mut low = zero.min(rest);
    let mut high = zero.max(rest);
    for chunk in chunks {
        low = low.min(simd.load(chunk));
        high = high.max(simd.load(chunk));
    }
    let params = QuantizationParams::new((zero - low).largest(), high.largest(), symmetry);
    for (byte, value) in quantized.iter_mut().zip(values) {
        let rounded = (params.zero_point + value * params.inverse).round();
        *byte = (rounded.clamp(params.lowest, 127.0) + SHIFTER).to_bits() as i8;
    }
    (params.scale, params.zero_point as i32)
}

struct QuantizationParams {
    scale: f32,
    /// What values are multiplied by.
    inverse: f32,
    zero_point: f32,
    /// The lowest quantized value.
    lowest: f32,
}

impl QuantizationParams {
    /// For values that reach so far `below` and `above` zero.
    #[inline(always)]
    fn new(below: f32, above: f32, symmetry: Symmetry) -> QuantizationParams {
        if below == 0.0 && above == 0.0 {
            return QuantizationParams {
                scale: 1.0,
                inverse: 1.0,
                zero_point: 0.0,
                lowest: 0.0,
            };
        }
        if symmetry == Symmetry::Symmetric {
            let reach = below.max(above);
            return QuantizationParams {
                scale: reach / 127.0,
                inverse: 127.0 / reach,
                zero_point: 0.0,
                lowest: -127.0,
            };
        }
        let scale = (f64::from(below) + f64::from(above)) / 255.0;
        let below = f64::from(below) / scale;
        let above = f64::from(above) / scale;
        // The end of the range that is nearer to zero gives the more precise answer.
        let zero_point = if 128.0 + below < 127.0 + above {
            below - 128.0
        } else {
            127.0 - above
        };
        QuantizationParams {
            scale: scale as f32,
            inverse: 1.0 / scale as f32,
            zero_point: zero_point.round().clamp(-128.0, 127.0) as f32,
            lowest: -128.0,
        }
    }
}
