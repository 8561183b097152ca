//! Convolutions and matrix products of `f32` tensors.
//!
//! Each kernel is packed once into an immutable value, which then runs any number of times, from
//! any thread, without allocating. Tensors are channels-last. Scratch memory must be aligned to 64
//! bytes and may hold anything. Slices whose lengths contradict the shapes are a bug in the caller,
//! and panic.

mod args;
mod attention;
mod band;
mod conv;
mod dense;
mod depthwise;
mod epilogue;
pub mod functions;
mod gemm;
mod layer_norm;
mod limits;
mod matmul;
mod peak;
mod reference;
mod softmax;
mod strided;
#[cfg(test)]
mod tests;
mod unpacked;
mod winograd;
mod writer;

pub use attention::{Attention, AttentionSpec, Mask};
pub use conv::Conv;
pub use epilogue::{Activation, Epilogue};
pub use layer_norm::LayerNorm;
pub use matmul::{DynamicMatMul, MatMul};
pub use peak::peak_rate;
pub use softmax::softmax;
