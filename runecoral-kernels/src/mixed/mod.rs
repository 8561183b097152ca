//! Layers whose activations are wider than their 8-bit weights: `f32` ("hybrid") or `i16` ("16x8").
//!
//! Both turn their input into bytes, take the sums from a
//! [`quantized::Conv`](crate::quantized::Conv) and scale those, so they are as fast as the CPU's
//! integer dot products allow. The conventions are those of [`crate::float`].

mod dynamic_range;
mod hybrid;
mod int16;
#[cfg(test)]
mod tests;

pub use dynamic_range::{Symmetry, quantize_dynamically};
pub use hybrid::{Hybrid, HybridLayer};
pub use int16::{Conv16x8, Requantizer, Rounding, matmul_i16};

use crate::quantized::spec::{Layer, OutputStage, QuantizedType};

/// The layer to pack the weights of a [`Hybrid`] or a [`Conv16x8`] with.
pub fn sums_layer(input: QuantizedType, weights: QuantizedType) -> Layer<'static> {
    Layer {
        input,
        weights,
        bias: &[],
        output_stage: OutputStage::Accumulators,
    }
}
