//! Measures what each thread allocates.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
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
    USAGE.set(NOTHING);
    (work(), USAGE.get())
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

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}
