//! How load time and memory grow with the number of operators, and that memory does not grow with
//! use.

use std::{fs, time::Instant};

use itertools::iproduct;
use runecoral::InferenceContext;
use runecoral_testing::{
    heap,
    sums::{Outputs, sums},
};

#[global_allocator]
static ALLOCATOR: heap::CountingAllocator = heap::CountingAllocator;

fn load(bytes: &[u8]) -> InferenceContext {
    InferenceContext::builder().load_bytes(bytes).unwrap()
}

/// What Linux counts, which includes memory that does not come from the allocator.
fn resident() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap_or("unknown")
        .trim()
        .to_owned()
}

fn main() {
    for (outputs, count) in iproduct!([Outputs::Last, Outputs::All], [1000, 10_000]) {
        let bytes = sums(count, outputs);
        let time = |_| {
            let start = Instant::now();
            let _context = load(&bytes);
            start.elapsed()
        };
        let best = (0..100).map(time).min().unwrap();
        let usage = heap::measure(|| load(&bytes)).1;
        let outputs = if outputs == Outputs::All { count } else { 1 };
        println!(
            "{count} operators, {outputs} output(s): loaded in {best:.2?}, with a peak of {} bytes",
            usage.peak
        );
    }

    let mut context = load(&sums(10, Outputs::Last));
    context.invoke().unwrap();
    let before = resident();
    let ((), usage) = heap::measure(|| {
        for _ in 0..1_000_000 {
            context.invoke().unwrap();
        }
    });
    let heap::Usage {
        allocations, held, ..
    } = usage;
    println!(
        "a million inferences: {allocations} allocations, {held} bytes kept; resident {before}, \
         then {}",
        resident()
    );
}
