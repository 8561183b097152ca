//! Reshaping, slicing, joining, padding, gathering and sorting.

pub(super) mod backward;
mod blocks;
mod bucketize;
mod embedding;
mod gather;
mod generate;
mod join;
mod operands;
mod order;
mod pad;
mod rearrange;
mod reshape;
mod scatter;
mod segment;
mod select;
mod slice;
mod split;

use crate::operator::Row;

const ANY: &str = "any";
const SIZED: &str = "any but string";
const REAL: &str = "integers, floats";

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("BATCH_TO_SPACE_ND", ANY, blocks::batch_to_space),
    ("BITCAST", SIZED, reshape::bitcast),
    ("BROADCAST_ARGS", "i32, i64", generate::broadcast_args),
    ("BROADCAST_TO", ANY, rearrange::broadcast_to),
    ("BUCKETIZE", "f32, f64, i32, i64", bucketize::prepare),
    ("CONCATENATION", SIZED, join::concatenation),
    ("DENSIFY", SIZED, reshape::densify),
    ("DEPTH_TO_SPACE", ANY, blocks::depth_to_space),
    ("DILATE", SIZED, pad::dilate),
    ("DYNAMIC_UPDATE_SLICE", SIZED, slice::dynamic_update_slice),
    ("EMBEDDING_LOOKUP", "any; f32 and f16 from quantized tables", embedding::lookup),
    ("EMBEDDING_LOOKUP_SPARSE", "f32", embedding::lookup_sparse),
    ("EXPAND_DIMS", ANY, reshape::expand_dims),
    ("FILL", ANY, rearrange::fill),
    ("GATHER", ANY, gather::gather),
    ("GATHER_ND", ANY, gather::gather_nd),
    ("MATRIX_DIAG", SIZED, scatter::matrix_diag),
    ("MATRIX_SET_DIAG", SIZED, scatter::matrix_set_diag),
    ("MIRROR_PAD", ANY, pad::mirror_pad),
    ("ONE_HOT", SIZED, scatter::one_hot),
    ("PACK", SIZED, join::pack),
    ("PAD", SIZED, pad::pad),
    ("PADV2", SIZED, pad::pad),
    ("RANGE", "f32, i32, i64", generate::range),
    ("RANK", ANY, generate::rank),
    ("RESHAPE", ANY, reshape::reshape),
    ("REVERSE_SEQUENCE", ANY, rearrange::reverse_sequence),
    ("REVERSE_V2", ANY, rearrange::reverse),
    ("SCATTER_ND", "integers, floats, bool", scatter::scatter_nd),
    ("SEGMENT_SUM", REAL, segment::sorted_sum),
    ("SELECT", SIZED, select::select),
    ("SELECT_V2", SIZED, select::select_v2),
    ("SHAPE", ANY, generate::shape),
    ("SLICE", ANY, slice::slice),
    ("SPACE_TO_BATCH_ND", SIZED, blocks::space_to_batch),
    ("SPACE_TO_DEPTH", ANY, blocks::space_to_depth),
    ("SPARSE_TO_DENSE", SIZED, scatter::sparse_to_dense),
    ("SPLIT", SIZED, split::split),
    ("SPLIT_V", SIZED, split::split_v),
    ("SQUEEZE", ANY, reshape::squeeze),
    ("STRIDED_SLICE", ANY, slice::strided_slice),
    ("TILE", ANY, rearrange::tile),
    ("TOPK_V2", "integers, floats, bool", order::top_k),
    ("TRANSPOSE", ANY, rearrange::transpose),
    ("UNIQUE", "integers, floats, bool", order::unique),
    ("UNPACK", SIZED, split::unpack),
    ("UNSORTED_SEGMENT_MAX", REAL, segment::unsorted_max),
    ("UNSORTED_SEGMENT_MIN", REAL, segment::unsorted_min),
    ("UNSORTED_SEGMENT_PROD", REAL, segment::unsorted_product),
    ("UNSORTED_SEGMENT_SUM", REAL, segment::unsorted_sum),
    ("WHERE", "integers, floats, bool", order::nonzero),
    ("ZEROS_LIKE", SIZED, generate::zeros_like),
];
