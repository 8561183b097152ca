//! Creating, running and dropping contexts leaves nothing behind. Valgrind checks the C side's
//! memory to the byte.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use runecoral::{Backend, ContextBuilder, Tensor};
use runecoral_testing::fixtures::*;

use crate::{harness::Test, support::*, tflite::unpadded};

const CYCLES: usize = 1000;

pub fn tests() -> Vec<Test> {
    let cycles = |name, builder: fn() -> ContextBuilder, expected| {
        Test::new(module_path!(), name, move || {
            nothing_leaks(&builder(), expected)
        })
        .env("VIRTUAL_CORAL_LOG", "")
    };
    vec![
        cycles("in_process", in_process, Backend::EdgeTpu),
        cycles("isolated", builder, Backend::EdgeTpu),
        cycles("isolated_while_retrying", builder, Backend::Cpu).env("VIRTUAL_CORAL_DEVICES", "0"),
        cycles(
            "on_cpu_threads",
            || builder().backend(Backend::Cpu).threads(2),
            Backend::Cpu,
        ),
        cycles(
            "on_tflite",
            || builder().backend(Backend::TfLite),
            Backend::TfLite,
        )
        .with_tflite(),
    ]
}

/// Counts the bytes of all threads together, since one may free what another allocated.
struct Counting;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        ALLOCATED.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn count(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn children() -> String {
    fs::read_to_string("/proc/thread-self/children").unwrap_or_default()
}

fn nothing_leaks(builder: &ContextBuilder, expected: Backend) {
    log::set_max_level(log::LevelFilter::Off);
    let (shape, input) = ([1, 16], Vec::from_iter(0..16u8));
    let file = unpadded("")
        .pack(&reverser(bytes("x", &shape), bytes("y", &shape)))
        .unwrap();
    let answer = if expected == Backend::Cpu {
        twin_answer(&input)
    } else {
        device_answer(&input)
    };
    let cycle = || {
        let mut context = builder.load_bytes(&file).unwrap();
        context.run(&[Tensor::from_slice(&input, &shape)]).unwrap();
        assert_eq!(
            (context.backend(), context.output(0).unwrap().buffer),
            (expected, &*answer)
        );
    };
    let threads = count("/proc/self/task");
    let descriptors = count("/proc/self/fd");
    // A thread allocates once when it first waits on a channel, which the first cycle need not do.
    let (_sender, silent) = mpsc::channel::<()>();
    let _ = silent.recv_timeout(Duration::from_millis(100));
    // The first cycle loads the libraries and fills the lasting tables.
    cycle();
    eventually(|| count("/proc/self/task") == threads);
    let allocated = ALLOCATED.load(Relaxed);

    (0..CYCLES).for_each(|_| cycle());
    eventually(|| count("/proc/self/task") == threads);
    assert_eq!(ALLOCATED.load(Relaxed), allocated);
    assert_eq!(
        (count("/proc/self/fd"), children()),
        (descriptors, String::new())
    );
}
