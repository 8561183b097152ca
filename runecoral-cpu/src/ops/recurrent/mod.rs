//! Recurrent layers.

mod activate;
mod lstm;
mod lstm_basic;
mod lstm_float;
mod lstm_integer;
mod rnn;
mod sequence;
mod squash;
mod svdf;
mod weights;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", "f32, hybrid", lstm::two_way),
    ("BIDIRECTIONAL_SEQUENCE_RNN", "f32, hybrid", rnn::two_way),
    ("LSTM", "f32, hybrid, i8; basic kernel: f32, u8", lstm::single_step),
    ("RNN", "f32, hybrid", rnn::single_step),
    ("SVDF", "f32, hybrid, i8", svdf::prepare),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "f32, hybrid, i8", lstm::one_way),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", "f32, hybrid", rnn::one_way),
];
