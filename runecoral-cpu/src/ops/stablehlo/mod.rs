//! The StableHLO operators that LiteRT runs.

mod bits;
mod combine;
mod indexing;
mod windows;

use self::combine::binary;
use super::{common::BinaryOp, control::flow};
use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("REDUCE_WINDOW", "floats, integers, bool", windows::reduce_by_inputs),
    ("STABLEHLO_ADD", "floats, integers, bool", |node| binary(node, BinaryOp::Add)),
    ("STABLEHLO_AND", "integers, bool", |node| binary(node, BinaryOp::And)),
    ("STABLEHLO_CASE", "any", flow::case),
    ("STABLEHLO_COMPOSITE", "any", flow::composite),
    ("STABLEHLO_GATHER", "any", indexing::gather),
    ("STABLEHLO_MAXIMUM", "floats, integers, bool", |node| binary(node, BinaryOp::Maximum)),
    ("STABLEHLO_MINIMUM", "floats, integers, bool", |node| binary(node, BinaryOp::Minimum)),
    ("STABLEHLO_MULTIPLY", "floats, integers, bool", |node| binary(node, BinaryOp::Multiply)),
    ("STABLEHLO_PAD", "any but string", windows::pad),
    ("STABLEHLO_REDUCE_WINDOW", "floats, integers, bool", windows::reduce),
    ("STABLEHLO_RNG_BIT_GENERATOR", "i32, u32, i64, u64", bits::generate),
    ("STABLEHLO_SCATTER", "floats, integers, bool", indexing::scatter),
    ("STABLEHLO_SHIFT_LEFT", "integers", |node| binary(node, BinaryOp::ShiftLeft)),
];
