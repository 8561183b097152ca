//! Convolutions and matrix products of `f32` tensors.
//!
//! Each kernel is packed once into an immutable value, which then runs any number of times, from
//! any thread, without allocating. Tensors are channels-last. Scratch memory must be aligned to 64
//! bytes and may hold anything. Slices whose lengths contradict the shapes are a bug in the caller,
//! and panic.

mod band;
mod dense;
mod depthwise;
pub mod functions;
mod gemm;
mod layers;
mod peak;
mod reference;
pub mod simd;
mod sink;
#[cfg(test)]
mod tests;
mod winograd;

pub use layers::{Conv, DynamicMatMul, MatMul};
pub use peak::peak_rate;
pub use sink::Activation;
