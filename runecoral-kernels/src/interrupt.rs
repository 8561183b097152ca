//! Lets a long kernel give up early.
//!
//! One that does leaves arbitrary values in its output. A request never lapses, so the caller asks
//! again afterwards.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use crate::guard::OnDrop;

thread_local! {
    static CURRENT: RefCell<Interrupt> = const { RefCell::new(Interrupt::NEVER) };
}

/// When to give up.
#[derive(Debug, Clone, Default)]
pub struct Interrupt {
    /// Once this is raised.
    pub cancelled: Option<Arc<AtomicBool>>,
    /// Or once it is this late.
    pub deadline: Option<Instant>,
}

/// Why to give up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The flag is raised.
    Cancelled,
    /// The deadline has passed.
    TimedOut,
}

impl Interrupt {
    const NEVER: Interrupt = Interrupt {
        cancelled: None,
        deadline: None,
    };

    #[inline]
    fn is_cancelled(&self) -> bool {
        self.cancelled
            .as_ref()
            .is_some_and(|flag| flag.load(Relaxed))
    }

    #[inline]
    fn is_past_deadline(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// The one that applies to this thread.
    pub fn current() -> Interrupt {
        CURRENT.with_borrow(Interrupt::clone)
    }

    /// Applies to `work`, and to what it hands to a [`ThreadPool`](crate::ThreadPool), in place of
    /// the current one.
    pub fn watch<R>(self, work: impl FnOnce() -> R) -> R {
        let mut outer = CURRENT.replace(self);
        let _restore = OnDrop(|| CURRENT.set(std::mem::take(&mut outer)));
        work()
    }
}

/// Why the work on this thread should stop, if it should. With a deadline this reads the clock.
#[inline]
pub fn cause() -> Option<Cause> {
    CURRENT.with_borrow(|interrupt| {
        if interrupt.is_cancelled() {
            Some(Cause::Cancelled)
        } else if interrupt.is_past_deadline() {
            Some(Cause::TimedOut)
        } else {
            None
        }
    })
}

/// Whether the work on this thread should stop.
#[inline]
pub fn is_requested() -> bool {
    cause().is_some()
}

/// Gives the work on this thread `time` more, which it spent under a deadline of another kind.
pub fn postpone_deadline(time: Duration) {
    CURRENT.with_borrow_mut(|interrupt| {
        interrupt.deadline = interrupt.deadline.and_then(|at| at.checked_add(time));
    });
}
