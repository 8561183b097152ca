//! Measures what each thread allocates.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    hint::black_box,
};

/// What some work did to the heap.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub allocations: usize,
    /// Bytes that are still held, and the most that were.
    pub held: isize,
    pub peak: isize,
}

const NOTHING: Usage = Usage {
    allocations: 0,
    held: 0,
    peak: 0,
};

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(NOTHING) };
}

pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    drop(black_box(Box::new(0u8)));
    let is_counting = USAGE.replace(NOTHING).allocations > 0;
    assert!(is_counting, "CountingAllocator is not the global allocator");
    (work(), USAGE.get())
}

/// Runs `work` twice, and checks that the second time allocates nothing.
#[track_caller]
pub fn assert_reuses_buffers(mut work: impl FnMut()) {
    work();
    assert_eq!(measure(work).1.allocations, 0, "allocations");
}

fn count(change: isize) {
    let Usage {
        allocations,
        held,
        peak,
    } = USAGE.get();
    let held = held.saturating_add(change);
    USAGE.set(Usage {
        allocations: allocations + usize::from(change > 0),
        held,
        peak: peak.max(held),
    });
}

/// The `#[global_allocator]` that [`measure`] needs.
pub struct CountingAllocator;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: `alloc` is never asked for a layout of size zero.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: `pointer` came from `alloc` above, and so from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
