//! Quantizing floats over their own range.

use crate::float::functions::small_integer;
use crate::isa::Cpu;
use crate::simd::dispatch::dispatch;
use crate::simd::float::{FloatSimd, FloatVector};
use crate::simd::proof::Simd;

/// Rows that go through each pass together, so that one's divisions do not hold up the next.
const BLOCK_ROWS: usize = 16;
/// Floats in a block at most, unless one row has more. They stay in the nearest cache.
const BLOCK_LEN: usize = 4096;
/// Floats that narrow to one vector of bytes.
const GROUP: usize = 32;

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
    let (mut scale, mut zero_point) = ([1.0], [0]);
    quantize_rows(
        cpu,
        values,
        symmetry,
        quantized,
        &mut scale,
        &mut zero_point,
    );
    (scale[0], zero_point[0])
}

/// [`quantize_dynamically`] for each of as many equal rows as there are `scales`.
pub fn quantize_rows(
    cpu: Cpu,
    values: &[f32],
    symmetry: Symmetry,
    quantized: &mut [i8],
    scales: &mut [f32],
    zero_points: &mut [i32],
) {
    let len = values.len() / scales.len().max(1);
    let block_rows = (BLOCK_LEN / len.max(1)).clamp(1, BLOCK_ROWS);
    for first in (0..scales.len()).step_by(block_rows) {
        let rows = first..scales.len().min(first + block_rows);
        let values = &values[first * len..rows.end * len];
        let quantized = &mut quantized[first * len..rows.end * len];
        let mut params = [QuantizationParams::OF_ZEROS; BLOCK_ROWS];
        let own = &mut params[..rows.len()];
        dispatch!(cpu, |simd| simd.vectorize(
            #[inline(always)]
            move || quantize_block(simd, len, values, symmetry, quantized, own)
        ));
        for (row, params) in rows.zip(&params) {
            (scales[row], zero_points[row]) = (params.scale, params.zero_point as i32);
        }
    }
}

#[inline(always)]
fn quantize_block<S: FloatSimd>(
    simd: S,
    len: usize,
    values: &[f32],
    symmetry: Symmetry,
    quantized: &mut [i8],
    params: &mut [QuantizationParams],
) {
    let mut reaches = [[0.0; 2]; BLOCK_ROWS];
    for (row, own) in reaches[..params.len()].iter_mut().enumerate() {
        *own = reach(simd, &values[row * len..][..len]);
    }
    for (params, &[below, above]) in params.iter_mut().zip(&reaches) {
        *params = QuantizationParams::new(below, above, symmetry);
    }
    for (row, &params) in params.iter().enumerate() {
        let (groups, rest) = values[row * len..][..len].as_chunks::<GROUP>();
        let (places, last) = quantized[row * len..][..len].as_chunks_mut::<GROUP>();
        for (place, &group) in places.iter_mut().zip(groups) {
            for at in 0..GROUP {
                place[at] = params.quantize(group[at]);
            }
        }
        for (byte, &value) in last.iter_mut().zip(rest) {
            *byte = params.quantize(value);
        }
    }
}

/// How far `values` go below and above zero.
#[inline(always)]
fn reach<S: FloatSimd>(simd: S, values: &[f32]) -> [f32; 2] {
    let zero = simd.splat(0.0);
    let pairs = values.chunks_exact(2 * S::LANES);
    let (mut low, mut high) = (zero, zero);
    for part in pairs.remainder().chunks(S::LANES) {
        low = low.min(simd.load_first(part));
        high = high.max(simd.load_first(part));
    }
    let (mut other_low, mut other_high) = (zero, zero);
    for pair in pairs {
        let (first, second) = (simd.load(pair), simd.load(&pair[S::LANES..]));
        (low, high) = (low.min(first), high.max(first));
        (other_low, other_high) = (other_low.min(second), other_high.max(second));
    }
    [
        (zero - low.min(other_low)).largest(),
        high.max(other_high).largest(),
    ]
}

#[derive(Clone, Copy)]
struct QuantizationParams {
    scale: f32,
    /// What values are multiplied by.
    inverse: f32,
    zero_point: f32,
}

impl QuantizationParams {
    const OF_ZEROS: QuantizationParams = QuantizationParams {
        scale: 1.0,
        inverse: 1.0,
        zero_point: 0.0,
    };

    #[inline(always)]
    fn quantize(self, value: f32) -> i8 {
        let rounded = (self.zero_point + value * self.inverse).round();
        // The sign of a NaN depends on the CPU.
        let number = if rounded.is_nan() { 0.0 } else { rounded };
        small_integer(number).clamp(-128, 127) as i8
    }

    /// For values that reach so far `below` and `above` zero.
    #[inline(always)]
    fn new(below: f32, above: f32, symmetry: Symmetry) -> QuantizationParams {
        if below == 0.0 && above == 0.0 {
            return QuantizationParams::OF_ZEROS;
        }
        if symmetry == Symmetry::Symmetric {
            let reach = below.max(above);
            return QuantizationParams {
                scale: reach / 127.0,
                inverse: 127.0 / reach,
                zero_point: 0.0,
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
        }
    }
}
