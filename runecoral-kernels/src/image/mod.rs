//! Kernels over channels-last images that have no weights.
//!
//! Slices whose lengths contradict the shapes are a bug in the caller, and panic.

mod bilinear;
mod extremum;
mod pooling;
mod resample;

pub use bilinear::{Bilinear, Interpolation, Sampling};
pub use extremum::positions_of_largest;
pub use pooling::{Pooled, Pooling, Statistic};
pub use resample::Resampler;
