//! What runecoral's tests, benchmarks and fuzz targets share.
#![allow(missing_docs, reason = "only this workspace's tests use it")]

pub mod chip;
pub mod compare;
pub mod corpus;
pub mod exercise;
pub mod fixtures;
pub mod heap;
pub mod layers;
pub mod learning;
pub mod pairs;
pub mod paths;
pub mod sums;
