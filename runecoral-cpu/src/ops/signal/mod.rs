//! Spectra, the Hadamard transform, random numbers and text features.

mod fft;
mod hadamard;
mod lsh_projection;
mod mfcc;
mod random;
mod skip_gram;
mod spectrum;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("AudioSpectrogram", "f32", spectrum::spectrogram),
    ("LSH_PROJECTION", "any number", lsh_projection::prepare),
    ("MULTINOMIAL", "f32 to i32, i64", random::multinomial),
    ("Mfcc", "f32", mfcc::prepare),
    ("RANDOM_STANDARD_NORMAL", "f32", random::normal),
    ("RANDOM_UNIFORM", "f32", random::uniform),
    ("RFFT2D", "f32 to c64", spectrum::rfft2d),
    ("SKIP_GRAM", "string", skip_gram::prepare),
    ("aeq.hadamard_rotation", "f32", hadamard::rotate),
];
