//! Convolutions and matrix products.

pub(super) mod backward;
mod batch_matmul;
mod blockwise;
mod conv;
mod conv_3d;
mod dynamic_matmul;
mod fully_connected;
mod fused;
mod geometry;
mod layer;
mod params;
mod shuffled;
mod transpose_conv;

pub(super) use self::params::{SYMMETRIC, input_symmetry};
use crate::operator::Row;

/// About the most memory that a matrix of weights takes once it is packed, with elements of `size`
/// bytes.
pub(super) fn packed_matrix_size([columns, depth]: [usize; 2], size: usize) -> usize {
    geometry::Geometry::product(1, depth, columns).packed_size(size)
}

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("BATCH_MATMUL", "f32, i8, i16, hybrid", batch_matmul::prepare),
    ("CONV_2D", "f32, u8, i8, 16x8, hybrid", conv::conv_2d),
    ("CONV_3D", "f32", conv_3d::conv_3d),
    ("CONV_3D_TRANSPOSE", "f32", conv_3d::conv_3d_transpose),
    ("Convolution2DTransposeBias", "f32", transpose_conv::mediapipe),
    ("DEPTHWISE_CONV_2D", "f32, u8, i8, 16x8, hybrid", conv::depthwise_conv_2d),
    ("FULLY_CONNECTED", "f32, u8, i8, 16x8, hybrid, blockwise hybrid", fully_connected::prepare),
    ("TRANSPOSE_CONV", "f32, u8, i8, 16x8, hybrid", transpose_conv::transpose_conv),
];
