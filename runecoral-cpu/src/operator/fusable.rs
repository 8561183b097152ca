//! What operators say of their work, for the rewrite passes to match.

use std::sync::Arc;

use runecoral_kernels::{float::Activation, quantized::Arithmetic};
use runecoral_model::graph::LookupTable;

/// What a node computes, where that is a part of a pattern that can be fused.
///
/// Passes match these and not operators' names, so they leave alone an operator that a user has
/// replaced. A node that states one has one output, and no state.
pub(crate) enum Fusable {
    /// A convolution or a matrix product with constant weights.
    Layer(Epilogues),
    /// A function of each byte of the first input.
    Lookup(Box<LookupTable>),
    /// The `f32` for each byte of the first input.
    ByteToFloat(fn(u8) -> f32),
    /// The byte for each `f32` of the first input.
    FloatToByte(Box<dyn Fn(f32) -> u8 + Send>),
    /// A function of two 8-bit inputs of one shape.
    BinaryOnBytes(Arc<Arithmetic>),
    /// A function of each `f32` of the first input.
    Activation(Activation),
    /// The sum of two `f32` inputs of one shape, and then an activation.
    Add(Activation),
    /// The first input, with so many zeros before and after it along each axis.
    ZeroPad(Vec<[usize; 2]>),
}

/// The work that a layer can do on its results, while they are in registers or in the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Epilogues {
    None,
    /// A sum, an activation, or both in that order.
    Float,
    /// Tables.
    Lookup,
}
