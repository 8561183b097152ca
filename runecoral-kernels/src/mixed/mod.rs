//! Layers whose activations are wider than their 8-bit weights: `f32` ("hybrid") or `i16` ("16x8").
//!
//! Both turn their input into bytes, take the sums from a
//! [`quantized::Conv`](crate::quantized::Conv) and finish those, so they are as fast as the CPU's
//! integer dot products allow. The conventions are those of [`crate::float`].

mod hybrid;
#[cfg(test)]
mod tests;
mod wide;

pub use hybrid::{Hybrid, HybridLayer, quantize_dynamically};
pub use wide::{Rescale, Rounding, Wide, wide_product};

use crate::quantized::{Code, Finish, Layer};

/// The layer to pack the weights of a [`Hybrid`] or a [`Wide`] with.
pub fn sums_layer(input: Code, weights: Code) -> Layer<'static> {
    Layer {
        input,
        weights,
        bias: &[],
        finish: Finish::Sums,
    }
}
