//! Convolutions, matrix products, sums and products of 8-bit tensors.
//!
//! Each kernel is packed once into an immutable value, which then runs any number of times, from
//! any thread, without allocating. Tensors are channels-last bytes, read as `u8` or `i8` according
//! to their [`Code`]. Scratch memory may hold anything. Slices whose lengths contradict the shapes
//! are a bug in the caller, and panic.

mod arithmetic;
mod chain;
mod dynamic;
mod geometry;
mod kernels;
mod layers;
mod pack;
mod pairwise;
mod peak;
mod reference;
mod rescale;
mod row;
mod simd;
mod spec;
mod stage;
#[cfg(test)]
mod tests;
mod tile;
mod tiled;
mod winograd;

pub use arithmetic::{Arithmetic, Operation};
pub use chain::Chain;
pub use dynamic::DynamicMatMul;
pub use layers::Conv;
pub use peak::peak_rate;
pub use spec::{Code, ConvShape, Finish, Layer, Output};
