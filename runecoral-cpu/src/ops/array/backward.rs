//! Backward rules. Most of these operators only copy elements, and share one.

use crate::{
    error::OpResult,
    operator::{Backward, Rule},
    ops::common::backward::{flat, moved, unchanged},
};

#[rustfmt::skip]
pub(in crate::ops) const RULES: &[Rule] = &[
    ("BATCH_TO_SPACE_ND", moved),
    ("BROADCAST_TO", broadcast_to),
    ("CONCATENATION", moved),
    ("DENSIFY", unchanged),
    ("DEPTH_TO_SPACE", moved),
    ("DILATE", moved),
    ("DYNAMIC_UPDATE_SLICE", moved),
    ("EMBEDDING_LOOKUP", moved),
    ("EXPAND_DIMS", unchanged),
    ("FILL", moved),
    ("GATHER", moved),
    ("GATHER_ND", moved),
    ("MATRIX_DIAG", moved),
    ("MATRIX_SET_DIAG", moved),
    ("MIRROR_PAD", moved),
    ("PACK", moved),
    ("PAD", moved),
    ("PADV2", moved),
    ("RESHAPE", unchanged),
    ("REVERSE_SEQUENCE", moved),
    ("REVERSE_V2", moved),
    ("SCATTER_ND", scatter_nd),
    ("SEGMENT_SUM", segment_sum),
    ("SELECT", moved),
    ("SELECT_V2", moved),
    ("SLICE", moved),
    ("SPACE_TO_BATCH_ND", moved),
    ("SPACE_TO_DEPTH", moved),
    ("SPLIT", moved),
    ("SPLIT_V", moved),
    ("SQUEEZE", unchanged),
    ("STRIDED_SLICE", moved),
    ("TILE", moved),
    ("TRANSPOSE", moved),
    ("UNPACK", moved),
    ("ZEROS_LIKE", flat),
];

fn broadcast_to(call: &Backward) -> OpResult {
    call.give(0, || call.gradient(0).sum_to(call.input_shape(0)));
    Ok(())
}

fn scatter_nd(call: &Backward) -> OpResult {
    call.give(1, || {
        call.gradient(0).with("GATHER_ND", &[call.stored_input(0)])
    });
    Ok(())
}

fn segment_sum(call: &Backward) -> OpResult {
    call.give(0, || {
        call.gradient(0).with("GATHER", &[call.stored_input(1)])
    });
    Ok(())
}
