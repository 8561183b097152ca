//! Pooling, resizing, softmax, normalization, and the decoders of boxes and poses.

mod argmax_pool;
pub(super) mod backward;
mod dequantized;
mod detection;
mod normalize;
mod pool;
mod posenet;
mod ranked;
mod resize;
mod rows;
mod softmax;
mod suppression;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("AVERAGE_POOL_2D", "f32, quantized", pool::average),
    ("L2_NORMALIZATION", "f32, u8, i8", normalize::l2),
    ("L2_POOL_2D", "f32", pool::l2),
    ("LOCAL_RESPONSE_NORMALIZATION", "f32", normalize::local_response),
    ("LOG_SOFTMAX", "f32, u8, i8", softmax::log_softmax),
    ("MAX_POOL_2D", "f32, quantized", pool::max),
    ("MaxPoolingWithArgmax2D", "f32", argmax_pool::pool),
    ("MaxUnpooling2D", "f32", argmax_pool::unpool),
    ("NON_MAX_SUPPRESSION_V4", "f32", suppression::prepare),
    ("NON_MAX_SUPPRESSION_V5", "f32", suppression::prepare),
    ("PosenetDecoderOp", "f32, quantized u8 and i8", posenet::prepare),
    ("RESIZE_BILINEAR", "f32, quantized", resize::bilinear),
    ("RESIZE_NEAREST_NEIGHBOR", "every number type", resize::nearest),
    ("SOFTMAX", "f32, f16, quantized", softmax::softmax),
    ("TFLite_Detection_PostProcess", "f32, u8, i8", detection::post_process),
];
