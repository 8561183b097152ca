//! From a model's outputs to results in the frame's pixels.

pub mod boxes;
pub mod classes;
pub mod decoder;
pub mod masks;
pub mod poses;
mod select;
