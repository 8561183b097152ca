//! What several families of operators need.

mod activation;
pub(crate) mod backward;
mod bytes;
mod combine;
mod maps;
mod movement;
mod quantized;
mod shape;
mod sorted_map;
mod strided_copy;
mod taps;
mod window;

pub(crate) use activation::Activation;
pub(crate) use bytes::{copy_bytes, copy_rows, fill, typed, typed_mut};
pub(crate) use combine::{BinaryOp, Combine, add_products};
pub(crate) use maps::{
    Storage, binary, binary_on_bytes, broadcast, float_binary, float_binary_with, float_unary,
    float_unary_kernel, float_unary_with, one_to_one, unary, unary_on_bytes,
};
pub(crate) use movement::{copy_kernel, element_size, layout_kernel, zero_of};
pub(crate) use quantized::{
    OutputRange, byte_table, quantized_binary, quantized_table, quantized_unary, scales,
    wide_scales,
};
pub(crate) use shape::{around, axis, axis_in, broadcast_shape, has_duplicates, position};
pub(crate) use sorted_map::SortedMap;
pub(crate) use strided_copy::StridedCopy;
pub(crate) use taps::Taps;
pub(crate) use window::{Padding, sliding_axis, sliding_window};
