//! Convolutions, matrix products, sums and products of 8-bit tensors.
//!
//! Each kernel is packed once into an immutable value, which then runs any number of times, from
//! any thread, without allocating. Tensors are channels-last bytes, read as `u8` or `i8` according
//! to their [`QuantizedType`]. Scratch memory may hold anything. Slices whose lengths contradict
//! the shapes are a bug in the caller, and panic.
//!
//! A [`Conv`] chooses among three algorithms: `tiled`, `winograd` and the plain `reference`. The
//! first two lay out their weights with `pack`, and call the loops of `microkernel`.

mod args;
mod arithmetic;
mod chain;
pub(crate) mod conv;
mod dynamic;
mod microkernel;
mod pack;
mod peak;
mod reference;
pub(crate) mod spec;
#[cfg(test)]
mod tests;
mod tiled;
mod winograd;

pub use arithmetic::{Arithmetic, Operation};
pub use chain::Chain;
pub use conv::Conv;
pub use dynamic::DynamicMatMul;
pub use peak::peak_rate;
pub use spec::{Layer, Output, OutputStage, QuantizedType};
