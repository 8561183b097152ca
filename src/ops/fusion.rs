//! What kernels tell the planner about themselves, so that it can merge neighbours.

use std::{any::Any, sync::Arc};

use runecoral_kernels::{float::Activation, quantized::Arithmetic};

use super::{OpResult, Run};
use crate::tensor::Lease;

/// The input of a [`Host`] that it adds to its result, once it has absorbed a [`Guest::Sum`].
pub(crate) const ADDEND: usize = 3;

/// What a kernel computes, where that is simple enough for another to do in passing.
pub(crate) enum Form {
    /// A function of each `f32` of the first input.
    Activation(Activation),
    /// Likewise, with a copy of its slopes.
    Slopes {
        activation: Activation,
        _memory: Lease,
    },
    /// The sum of two `f32` inputs of one shape, and then an activation.
    Sum(Activation),
    /// A function of two 8-bit inputs of one shape.
    Pair(Arc<Arithmetic>),
    /// The first input, with so many zeros before and after it along each axis.
    Padded(Vec<[usize; 2]>),
}

/// Work on a [`Host`]'s only output.
pub(crate) enum Guest<'a> {
    Table(&'a [u8; 256]),
    Activation(&'a Activation),
    /// The addend may lack channels at the end of each pixel.
    Sum(&'a Activation),
    Host(&'a dyn Host),
}

/// A kernel that can take over the work of the one after it, while its results are in registers or
/// in the cache.
pub(crate) trait Host: Any + Send {
    fn run(&self, run: &mut Run) -> OpResult;

    fn scratch_len(&self) -> usize;

    /// Returns whether it now does the guest's work too, with the same integer results.
    fn absorb(&mut self, guest: Guest) -> bool;
}
