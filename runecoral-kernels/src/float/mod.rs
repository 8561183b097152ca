//! Convolutions and matrix products of `f32` tensors.
//!
//! Each kernel is packed once into an immutable value, which then runs any number of times, from
//! any thread, without allocating. Tensors are channels-last. Scratch memory must be aligned to 64
//! bytes and may hold anything. Slices whose lengths contradict the shapes are a bug in the caller,
//! and panic.

mod args;
mod band;
mod conv;
mod dense;
mod depthwise;
mod epilogue;
pub mod functions;
mod gemm;
mod limits;
mod matmul;
mod peak;
mod reference;
#[cfg(test)]
mod tests;
mod winograd;
mod writer;

pub use conv::Conv;
pub use epilogue::{Activation, Epilogue};
pub use matmul::{DynamicMatMul, MatMul};
pub use peak::peak_rate;
