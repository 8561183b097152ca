//! 8-bit layers that have no shape, and round as the Edge TPU does.
//!
//! A [`Product`] takes each pixel's inputs in a row, and a [`Depthwise`] takes an address for each
//! of its taps. Both scale their sums in float32, and round halves to even.

mod depthwise;
mod packed;
mod product;
mod sources;
#[cfg(test)]
mod tests;
mod weights;

pub use depthwise::Depthwise;
pub use product::Product;
pub use sources::{OVERREAD, Sources};
pub use weights::{OutputRange, Weights};
