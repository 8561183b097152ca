//! The image tasks, on small models whose outputs are chosen constants.

mod applications;
mod classifiers;
mod decoders;
mod families;
mod frames;
mod metadata;
mod photos;
mod preprocessing;
mod support;

use runecoral_testing::heap;

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;
