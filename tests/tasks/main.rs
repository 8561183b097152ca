//! The image tasks, on small models whose outputs are chosen constants.

mod decoders;
mod preprocessing;
mod support;

use runecoral_testing::heap;

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;
