//! The weights of a depthwise layer, in rows of whole vectors.

use crate::float::epilogue::MERGED_PIXELS;
use crate::isa::Cpu;
use crate::memory::Aligned;
use crate::simd::dispatch::lanes;
use crate::window::ConvShape;

#[derive(Debug)]
pub struct PackedFilter {
    pub shape: ConvShape,
    /// A row of biases, then one of weights for each tap.
    pub packed: Aligned,
    pub row_len: usize,
    /// A pixel of the padding.
    #[cfg(target_arch = "aarch64")]
    pub zeros: Vec<f32>,
    /// Whether each row repeats its channels for [`MERGED_PIXELS`].
    pub merges: bool,
}

impl PackedFilter {
    /// Panics unless there is a weight for each tap and channel.
    pub fn new(cpu: Cpu, shape: ConvShape, weights: &[f32], bias: &[f32]) -> PackedFilter {
        let channels = shape.output_channels;
        assert_eq!(weights.len(), shape.taps() * channels);
        let merges = channels < lanes(cpu) && shape.window.columns.stride == 1;
        let pixels = if merges { MERGED_PIXELS } else { 1 };
        let row_len = (pixels * channels).next_multiple_of(lanes(cpu));
        let mut packed = Aligned::zeroed((shape.taps() + 1) * row_len);
        let sources = [bias].into_iter().chain(weights.chunks_exact(channels));
        for (row, values) in packed.chunks_exact_mut(row_len).zip(sources) {
            for (to, from) in row.iter_mut().zip(values.iter().cycle()) {
                *to = *from;
            }
        }
        PackedFilter {
            shape,
            packed,
            row_len,
            #[cfg(target_arch = "aarch64")]
            zeros: vec![0.0; channels],
            merges,
        }
    }
}
