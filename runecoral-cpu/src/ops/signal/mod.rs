//! Spectra, the Hadamard transform, random numbers and text features.

mod features;
mod fft;
mod hadamard;
mod mfcc;
mod random;
mod spectrum;

use crate::operator::Row;

#[rustfmt::skip]
pub(super) const OPERATORS: &[Row] = &[
    ("AudioSpectrogram", "f32", spectrum::spectrogram),
    ("LSH_PROJECTION", "any number", features::hash_projection),
    ("MULTINOMIAL", "f32 to i32, i64", random::multinomial),
    ("Mfcc", "f32", mfcc::prepare),
    ("RANDOM_STANDARD_NORMAL", "f32", random::normal),
    ("RANDOM_UNIFORM", "f32", random::uniform),
    ("RFFT2D", "f32 to c64", spectrum::rfft2d),
    ("SKIP_GRAM", "string", features::skip_gram),
    ("aeq.hadamard_rotation", "f32", hadamard::rotate),
];
