//! A layer's constants in the layout of one [`Dot`].

use crate::indirect::weights::Weights;
use crate::memory::Aligned;
use crate::simd::dot::{Dot, Format, Staged, Sums};
use crate::simd::int::{Clamp, IntSimd, load};
use crate::simd::proof::Simd;

/// The channels come in blocks of `columns`, of which the last is padded.
pub struct Packed {
    /// `[block][step]`, and then as the format says.
    pub weights: Aligned<u8>,
    pub steps: usize,
    pub biases: Vec<i32>,
    pub scales: Vec<f32>,
    /// What was taken off each channel's weights to fit them in a byte. It is multiplied by the
    /// sum of the inputs instead. Empty if all are zero.
    pub shifts: Vec<i32>,
    pub clamp: Clamp,
}

impl Packed {
    /// None if a channel's weights lie too far apart for the format.
    pub fn new(layer: &Weights, format: Format, columns: usize) -> Option<Packed> {
        let padded = layer.channels().next_multiple_of(columns);
        let steps = layer.depth.div_ceil(format.depth);
        let step_weights = format.depth * columns;
        let range = layer.range;
        let mut packed = Packed {
            weights: Aligned::try_zeroed(padded * steps * format.depth * format.weight_size)?,
            steps,
            biases: vec![0; padded],
            scales: vec![0.0; padded],
            shifts: vec![0; padded],
            clamp: Clamp::new(range.zero_point.into(), range.min.into(), range.max.into()),
        };
        // Where each of a channel's weights lies, from its first.
        let offsets: Vec<usize> = (0..layer.depth)
            .map(|at| {
                let within = at % format.depth;
                let part = within / format.adjacent * columns * format.adjacent;
                at / format.depth * step_weights + part + within % format.adjacent
            })
            .collect();
        let bytes = &mut packed.weights[..];
        for channel in 0..layer.channels() {
            let weights = layer.of(channel);
            let shift = match format.weight_size {
                1 => shift_into_byte(weights)?,
                _ => 0,
            };
            let block = channel / columns * steps * step_weights;
            let first = block + channel % columns * format.adjacent;
            let mut bias = layer.biases[channel];
            for (&weight, offset) in weights.iter().zip(&offsets) {
                let weight = i32::from(weight) - shift;
                match format.weight_size {
                    1 => bytes[first + offset] = weight as u8,
                    _ => bytes.as_chunks_mut().0[first + offset] = (weight as i16).to_ne_bytes(),
                }
                if format.input == Staged::I8 {
                    bias = bias.wrapping_add(128 * weight);
                }
            }
            packed.biases[channel] = bias;
            packed.scales[channel] = layer.scales[channel];
            packed.shifts[channel] = shift;
        }
        if packed.shifts.iter().all(|&shift| shift == 0) {
            packed.shifts = Vec::new();
        }
        Some(packed)
    }

    pub fn size(&self) -> usize {
        self.weights.len() + 4 * (self.biases.len() + self.scales.len() + self.shifts.len())
    }

    /// Scales and rounds the sums of the vector of channels that starts at `first`.
    ///
    /// # Safety
    /// The CPU must have the instruction set, and the padded channels must include the vector.
    #[inline(always)]
    pub unsafe fn rescale<D: Dot>(&self, sums: Sums<D>, first: usize) -> Sums<D> {
        debug_assert!(first + D::Simd::LANES <= self.scales.len());
        // SAFETY: the CPU has the instruction set, and `scales` has a vector at `first`.
        unsafe { D::Simd::rescale_to_even(sums, load(self.scales.as_ptr().add(first), 0)) }
    }
}

/// The least that must be taken off `weights` to make them all `i8`.
fn shift_into_byte(weights: &[i16]) -> Option<i32> {
    let least = i32::from(*weights.iter().max()?) - 127;
    let most = i32::from(*weights.iter().min()?) + 128;
    (least <= most).then(|| 0.clamp(least, most))
}
