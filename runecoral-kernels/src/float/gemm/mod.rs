//! The matrix product under every dense layer.
//!
//! The weights are packed into panels a few vectors wide, each a row of biases followed by the rows
//! of weights. The other operand is read where it lies: each of its rows is a list of equally long
//! runs, which for a convolution are the parts of the image under the kernel.

pub mod layout;
mod microkernel;
pub mod product;
pub mod rows;
