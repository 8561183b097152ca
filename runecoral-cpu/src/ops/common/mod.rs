//! What several families of operators need.

mod activation;
pub(crate) mod maps;
pub(crate) mod movement;
mod shape;
mod window;

pub(crate) use activation::Activation;
pub(crate) use shape::{around, axis, broadcast_shape, position};
pub(crate) use window::{Padding, sliding_axis, sliding_window};
