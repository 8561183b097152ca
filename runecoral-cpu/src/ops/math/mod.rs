//! Elementwise arithmetic, activations, comparisons, conversions and reductions.

mod activations;
mod arg_min_max;
mod arithmetic;
pub(super) mod backward;
mod byte_arithmetic;
mod cast;
mod comparison;
mod cumsum;
mod division;
mod functions;
mod logistic_tanh;
mod quantize;
mod reduce;
mod verify;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("ABS", "floats, i16, i32, i64, quantized", functions::abs),
    ("ADD", "floats, integers, c64, quantized", arithmetic::add),
    ("ADD_N", "f32, i32", arithmetic::add_n),
    ("ARG_MAX", "f32, f16, integers, bool", arg_min_max::arg_max),
    ("ARG_MIN", "f32, f16, integers, bool", arg_min_max::arg_min),
    ("ATAN2", "floats", functions::atan2),
    ("BITWISE_XOR", "integers", comparison::bitwise_xor),
    ("CAST", "every number type, bool", cast::cast),
    ("CEIL", "floats", functions::ceil),
    ("COMPLEX_ABS", "c64, c128", cast::complex_abs),
    ("COS", "floats", functions::cos),
    ("CUMSUM", "f32, i32, i64", cumsum::prepare),
    ("DEQUANTIZE", "quantized, f16, bf16", quantize::dequantize),
    ("DIV", "floats, i32, i64, quantized", division::div),
    ("ELU", "floats, quantized", activations::elu),
    ("EQUAL", "floats, integers, quantized, bool, string", comparison::equal),
    ("EXP", "floats, quantized", functions::exp),
    ("FAKE_QUANT", "f32", quantize::fake_quant),
    ("FLOOR", "floats", functions::floor),
    ("FLOOR_DIV", "floats, signed integers", division::floor_div),
    ("FLOOR_MOD", "floats, signed integers", division::floor_mod),
    ("GELU", "floats, quantized", activations::gelu),
    ("GREATER", "floats, integers, quantized", comparison::greater),
    ("GREATER_EQUAL", "floats, integers, quantized", comparison::greater_equal),
    ("HARD_SWISH", "floats, u8, i8", activations::hard_swish),
    ("IMAG", "c64, c128", cast::imag),
    ("LEAKY_RELU", "floats, quantized", activations::leaky_relu),
    ("LESS", "floats, integers, quantized", comparison::less),
    ("LESS_EQUAL", "floats, integers, quantized", comparison::less_equal),
    ("LOG", "floats, quantized", functions::log),
    ("LOGICAL_AND", "bool", comparison::logical_and),
    ("LOGICAL_NOT", "bool", comparison::logical_not),
    ("LOGICAL_OR", "bool", comparison::logical_or),
    ("LOGISTIC", "floats, quantized", logistic_tanh::logistic),
    ("MAXIMUM", "floats, integers, quantized", arithmetic::maximum),
    ("MEAN", "f32, i32, i64, quantized", reduce::mean),
    ("MINIMUM", "floats, integers, quantized", arithmetic::minimum),
    ("MUL", "floats, integers, c64, quantized", arithmetic::mul),
    ("NEG", "floats, signed integers", functions::neg),
    ("NOT_EQUAL", "floats, integers, quantized, bool, string", comparison::not_equal),
    ("NumericVerify", "quantized, f16", verify::numeric_verify),
    ("POW", "floats, i32", functions::pow),
    ("PRELU", "floats, quantized", activations::prelu),
    ("QUANTIZE", "f32, quantized, i32", quantize::quantize),
    ("REAL", "c64, c128", cast::real),
    ("REDUCE_ALL", "bool", reduce::all),
    ("REDUCE_ANY", "bool", reduce::any),
    ("REDUCE_MAX", "f32, integers, quantized, bool", reduce::max),
    ("REDUCE_MIN", "f32, integers, quantized, bool", reduce::min),
    ("REDUCE_PROD", "f32, integers, quantized, bool", reduce::product),
    ("RELU", "floats, quantized", activations::relu),
    ("RELU6", "floats, quantized", activations::relu6),
    ("RELU_0_TO_1", "floats, quantized", activations::relu_0_to_1),
    ("RELU_N1_TO_1", "floats, quantized", activations::relu_n1_to_1),
    ("RIGHT_SHIFT", "integers", comparison::right_shift),
    ("ROUND", "floats", functions::round),
    ("RSQRT", "floats, quantized", functions::rsqrt),
    ("SIGN", "floats, i32", functions::sign),
    ("SIN", "floats", functions::sin),
    ("SQRT", "floats, quantized", functions::sqrt),
    ("SQUARE", "floats, i32", functions::square),
    ("SQUARED_DIFFERENCE", "floats, i32, i8", arithmetic::squared_difference),
    ("SUB", "floats, integers, c64, quantized", arithmetic::sub),
    ("SUM", "f32, i32, i64, quantized", reduce::sum),
    ("TANH", "floats, quantized", logistic_tanh::tanh),
];
