//! A layer's constants in the layout of one [`Dot`].

use crate::indirect::weights::Weights;
use crate::memory::Aligned;
use crate::simd::dot::{Dot, Format, Staged, Sums};
use crate::simd::int::{Clamp, IntSimd, NO_FRACTION, SMALL_RESULT, SMALL_SUM, load};
use crate::simd::macros::unroll;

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
    pub blocks: Vec<BlockKind>,
    pub clamp: Clamp,
}

/// The shortcuts that a block of channels allows.
#[derive(Clone, Copy, Default)]
pub struct BlockKind {
    /// Whether any channel has a shift.
    pub is_shifted: bool,
    /// Whether it is for [`IntSimd::narrow_small_to_even`], whose offset its biases then have.
    pub is_small: bool,
}

impl Packed {
    /// None if a channel's weights lie too far apart for the format. `fuses` is the instruction
    /// set's [`IntSimd::FUSES`].
    pub fn new(layer: &Weights, format: Format, fuses: bool, columns: usize) -> Option<Packed> {
        let padded = layer.channels().next_multiple_of(columns);
        let steps = layer.depth.div_ceil(format.depth);
        let step_weights = format.depth * columns;
        let range = layer.range;
        let mut packed = Packed {
            weights: Aligned::try_zeroed(steps * format.step_len(padded))?,
            steps,
            biases: vec![0; padded],
            scales: vec![0.0; padded],
            shifts: vec![0; padded],
            blocks: vec![BlockKind::default(); padded / columns],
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
                1 => shift_into_byte(weights, format.lowest_byte_weight())?,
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
            packed.blocks[channel / columns].is_shifted |= shift != 0;
        }
        if fuses {
            packed.mark_small_blocks(layer, columns);
        }
        if packed.shifts.iter().all(|&shift| shift == 0) {
            packed.shifts = Vec::new();
        }
        Some(packed)
    }

    fn mark_small_blocks(&mut self, layer: &Weights, columns: usize) {
        let is_small = |channel| {
            let (sum, result) = layer.reach(channel);
            sum < SMALL_SUM.into() && result < (SMALL_RESULT - 1) as f32
        };
        for (index, biases) in self.biases.chunks_mut(columns).enumerate() {
            let first = index * columns;
            if (first..layer.channels().min(first + columns)).all(is_small) {
                self.blocks[index].is_small = true;
                for bias in biases {
                    *bias = bias.wrapping_add_unsigned(NO_FRACTION.to_bits());
                }
            }
        }
    }

    pub fn size(&self) -> usize {
        self.weights.len() + 4 * (self.biases.len() + self.scales.len() + self.shifts.len())
    }
}

/// Turns four vectors of `sums` into bytes. The first `VECTORS` have the `scales`, and so have any
/// others in turn.
///
/// # Safety
/// The CPU must have the instruction set, and `scales` be readable for `VECTORS` vectors. `SMALL`
/// must say whether the block [is](BlockKind::is_small).
#[inline(always)]
pub unsafe fn requantize<D: Dot, const VECTORS: usize, const SMALL: bool>(
    mut sums: [Sums<D>; 4],
    scales: *const f32,
    clamp: &Clamp,
) -> Sums<D> {
    // SAFETY: the CPU has the instruction set, and `scales` has its vectors.
    unsafe {
        let mut each = sums;
        unroll!(4, |at| each[at] = load(scales, at % VECTORS));
        if SMALL {
            return D::Simd::narrow_small_to_even(sums, each, clamp);
        }
        unroll!(4, |at| sums[at] =
            D::Simd::rescale_to_even(sums[at], each[at]));
        D::Simd::narrow::<false>(sums, clamp)
    }
}

/// The least that must be taken off `weights` to make them all `i8` from `lowest`.
fn shift_into_byte(weights: &[i16], lowest: i8) -> Option<i32> {
    let least = i32::from(*weights.iter().max()?) - 127;
    let most = i32::from(*weights.iter().min()?) - i32::from(lowest);
    (least <= most).then(|| 0.clamp(least, most))
}
