//! Pictures: photos from files, frames from cameras, and resizing them.

pub mod files;
pub mod format;
pub mod frame;
pub mod geometry;
mod jpeg;
pub mod photo;
pub mod scaler;
