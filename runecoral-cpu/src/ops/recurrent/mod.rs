//! Recurrent layers.

mod activate;
pub(super) mod backward;
mod fixed_point;
mod input_projection;
mod lstm;
mod lstm_basic;
mod lstm_float;
mod lstm_integer;
mod lstm_integer_gate;
mod rnn;
mod sequence;
mod svdf;
mod weights;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", "f32, hybrid", lstm::bidirectional),
    ("BIDIRECTIONAL_SEQUENCE_RNN", "f32, hybrid", rnn::bidirectional),
    ("LSTM", "f32, hybrid, i8; basic kernel: f32, u8", lstm::single_step),
    ("RNN", "f32, hybrid", rnn::single_step),
    ("SVDF", "f32, hybrid, i8", svdf::prepare),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "f32, hybrid, i8", lstm::unidirectional),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", "f32, hybrid", rnn::unidirectional),
];
