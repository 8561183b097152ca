//! Living through `fork`, after which a child has all of its parent's memory and descriptors, and
//! none of its other threads.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, process, thread};

const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// The forks between the first process that used this module and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);
/// The threads that are in [`without_fork`].
static DELAYING_THREADS: AtomicUsize = AtomicUsize::new(0);
static PENDING_FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_DELAYING: Cell<bool> = const { Cell::new(false) };
}

/// Tells a process from its ancestors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProcessId {
    /// Differs even after a bare `clone`, which runs no handlers.
    pid: u32,
    /// Differs even if the pid was reused, or is in another namespace.
    generation: usize,
}

impl ProcessId {
    /// This process.
    pub fn current() -> Self {
        handlers::install();
        Self {
            pid: process::id(),
            generation: GENERATION.load(SeqCst),
        }
    }

    /// Whether it is this process.
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// A value that only the process that made it may use or drop, such as a channel or a thread's
/// handle. A forked child leaks its copy.
#[derive(Debug)]
pub struct ProcessLocal<T> {
    owner: ProcessId,
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    /// Ties `value` to this process.
    pub fn new(value: T) -> Self {
        Self {
            owner: ProcessId::current(),
            value: Some(value),
        }
    }

    /// The value, unless this is a forked child.
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref().filter(|_| self.owner.is_current())
    }

    /// The value, unless this is a forked child.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.as_mut().filter(|_| self.owner.is_current())
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if !self.owner.is_current() {
            mem::forget(self.value.take());
        }
    }
}

/// Makes a `fork` on another thread wait for `work`, so that the child inherits none of the locks
/// that it takes. A fork waits for two seconds at most, since `work` may be waiting for it in turn.
pub fn without_fork<R>(work: impl FnOnce() -> R) -> R {
    if IS_DELAYING.get() {
        return work();
    }
    let _delay = ForkDelay::new();
    work()
}

struct ForkDelay;

impl ForkDelay {
    fn new() -> Self {
        handlers::install();
        loop {
            DELAYING_THREADS.fetch_add(1, SeqCst);
            if PENDING_FORKS.load(SeqCst) == 0 {
                IS_DELAYING.set(true);
                return Self;
            }
            DELAYING_THREADS.fetch_sub(1, SeqCst);
            while PENDING_FORKS.load(SeqCst) > 0 {
                thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

impl Drop for ForkDelay {
    fn drop(&mut self) {
        IS_DELAYING.set(false);
        DELAYING_THREADS.fetch_sub(1, SeqCst);
    }
}

#[cfg(unix)]
mod handlers {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::thread;
    use std::time::{Duration, Instant};

    use super::{DELAYING_THREADS, GENERATION, IS_DELAYING, PENDING_FORKS, POLL_INTERVAL};

    const LONGEST_DELAY: Duration = Duration::from_secs(2);

    /// Not a `Once`, which a fork could leave running for ever.
    static ARE_INSTALLED: AtomicBool = AtomicBool::new(false);

    pub fn install() {
        if ARE_INSTALLED.load(SeqCst) || ARE_INSTALLED.swap(true, SeqCst) {
            return;
        }
        // SAFETY: the handlers touch only atomics, a constant thread-local and the clock, and do
        // not unwind. The C library forgets them if it unloads their code.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    }

    extern "C" fn before_fork() {
        PENDING_FORKS.fetch_add(1, SeqCst);
        let own_delays = usize::from(IS_DELAYING.get());
        let started = Instant::now();
        while DELAYING_THREADS.load(SeqCst) > own_delays && started.elapsed() < LONGEST_DELAY {
            thread::sleep(POLL_INTERVAL);
        }
    }

    extern "C" fn in_parent() {
        PENDING_FORKS.fetch_sub(1, SeqCst);
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        DELAYING_THREADS.store(usize::from(IS_DELAYING.get()), SeqCst);
        PENDING_FORKS.store(0, SeqCst);
    }
}

#[cfg(not(unix))]
mod handlers {
    pub fn install() {}
}
