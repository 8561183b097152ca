//! What a model's file says about how it is to be read.

pub mod calibration;
pub mod decision;
mod embedded_labels;
pub mod layout;
pub mod metadata;
pub mod outline;
pub mod stem;
pub mod trace;
pub mod ultralytics;
