//! A thread pool for work that lasts microseconds and may not allocate.

use std::{
    fmt, io, mem,
    ops::ControlFlow,
    panic::{AssertUnwindSafe, catch_unwind},
    process, ptr,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::guard::OnDrop;
use crate::interrupt;
use crate::interrupt::Interrupt;

/// How long a worker looks for the next operator of a running inference before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);

/// How often the caller looks whether the workers are done before it offers them its core.
const SPINS: usize = 1000;

/// Which thread runs a [`Broadcast`].
#[derive(Clone, Copy)]
enum Role {
    Caller,
    Worker,
}

/// What every thread of the pool runs at once.
type Broadcast<'a> = &'a (dyn Fn(Role) + Sync);

/// Takes the next item and works on it with the thread's scratch memory. It breaks if none is left.
type NextItem<'a> = &'a (dyn Fn(Role, &mut [u8]) -> ControlFlow<()> + Sync);

/// Threads that run the large operators of an inference. Clones share the threads.
///
/// The calling thread always takes part, and works alone while another caller has the pool. Workers
/// sleep between inferences. After a `fork`, the child starts workers of its own.
#[derive(Clone, Default)]
pub struct ThreadPool(Option<Arc<Workers>>);

struct Workers {
    shared: Arc<Shared>,
    handles: Vec<JoinHandle<()>>,
    taken: AtomicBool,
    /// The process that has the threads.
    process: u32,
    /// Null, or a box with the workers of a process that was forked from that one.
    successor: AtomicPtr<Workers>,
}

#[derive(Default)]
struct Shared {
    job: Mutex<Option<Broadcast<'static>>>,
    jobs_posted: AtomicUsize,
    workers_in_job: AtomicUsize,
    inferences: AtomicUsize,
    panicked: AtomicBool,
    closing: AtomicBool,
}

impl ThreadPool {
    /// A pool of `threads`, counting the caller's: 0 and 1 start none.
    pub fn new(threads: usize) -> io::Result<ThreadPool> {
        if threads <= 1 {
            return Ok(ThreadPool(None));
        }
        let mut workers = Workers::new();
        workers.spawn(threads - 1)?;
        Ok(ThreadPool(Some(Arc::new(workers))))
    }

    /// The number of threads, counting the caller's.
    #[inline]
    pub fn threads(&self) -> usize {
        self.0
            .as_ref()
            .map_or(1, |workers| workers.handles.len() + 1)
    }

    /// Runs `inference`, during which workers wait briefly for the next operator instead of
    /// sleeping.
    #[doc(hidden)]
    pub fn keep_awake<R>(&self, inference: impl FnOnce() -> R) -> R {
        let Some(workers) = &self.0 else {
            return inference();
        };
        let workers = workers.of_this_process();
        workers.shared.inferences.fetch_add(1, Relaxed);
        let _done = OnDrop(|| _ = workers.shared.inferences.fetch_sub(1, Relaxed));
        inference()
    }

    /// Calls `work` on every item, in any order. Each thread gets one of [`threads`](Self::threads)
    /// equal parts of `scratch`, whose lengths are multiples of 64. A lone item runs on the
    /// caller. An interrupt skips the rest.
    #[doc(hidden)]
    pub fn for_each<I>(
        &self,
        items: I,
        scratch: &mut [u8],
        work: impl Fn(I::Item, &mut [u8]) + Sync,
    ) where
        I: ExactSizeIterator + DoubleEndedIterator + Send,
    {
        // Through `dyn`, the rest is compiled once for each kind of iterator, not for each caller.
        self.distribute(items, scratch, &work);
    }

    fn distribute<I>(
        &self,
        items: I,
        scratch: &mut [u8],
        work: &(dyn Fn(I::Item, &mut [u8]) + Sync),
    ) where
        I: ExactSizeIterator + DoubleEndedIterator + Send,
    {
        let share = scratch.len() / self.threads() / 64 * 64;
        let Some(workers) = self.0.as_ref().filter(|_| items.len() > 1) else {
            for item in items {
                if interrupt::is_requested() {
                    break;
                }
                work(item, &mut scratch[..share]);
            }
            return;
        };
        let items = Mutex::new(items);
        workers
            .of_this_process()
            .drain(scratch, share, &|role, scratch| {
                // Starting from opposite ends, threads get much the same rows in each layer, and
                // find them in their caches.
                let item = match role {
                    Role::Caller => lock(&items).next(),
                    Role::Worker => lock(&items).next_back(),
                };
                let Some(item) = item else {
                    return ControlFlow::Break(());
                };
                work(item, scratch);
                ControlFlow::Continue(())
            });
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ThreadPool")
            .field("threads", &self.threads())
            .finish()
    }
}

impl Workers {
    fn new() -> Workers {
        Workers {
            shared: Arc::default(),
            handles: Vec::new(),
            taken: AtomicBool::default(),
            process: process::id(),
            successor: AtomicPtr::default(),
        }
    }

    fn spawn(&mut self, count: usize) -> io::Result<()> {
        for _ in 0..count {
            let shared = Arc::clone(&self.shared);
            let thread = thread::Builder::new().name("runecoral".into());
            self.handles.push(thread.spawn(move || shared.serve())?);
        }
        Ok(())
    }

    /// A forked child has none of its parent's threads, and their locks may be held for ever.
    fn of_this_process(&self) -> &Workers {
        let process = process::id();
        let mut workers = self;
        while workers.process != process {
            if workers.successor.load(Acquire).is_null() {
                workers.start_successor(self.handles.len());
            }
            // SAFETY: it is no longer null, and is freed only when `workers` is dropped.
            workers = unsafe { &*workers.successor.load(Acquire) };
        }
        workers
    }

    #[cold]
    fn start_successor(&self, count: usize) {
        let mut successor = Box::new(Workers::new());
        // With fewer threads the work is only slower.
        let _ = successor.spawn(count);
        let successor = Box::into_raw(successor);
        let stored = self
            .successor
            .compare_exchange(ptr::null_mut(), successor, AcqRel, Acquire);
        if stored.is_err() {
            // SAFETY: another thread was first, so nothing else points to this box.
            drop(unsafe { Box::from_raw(successor) });
        }
    }

    /// Has each thread take items, with its own `share` of `scratch`, under the caller's interrupt.
    fn drain(&self, scratch: &mut [u8], share: usize, next_item: NextItem) {
        let scratch = Mutex::new(scratch);
        let interrupt = Interrupt::current();
        self.broadcast(&|role| {
            let own = lock(&scratch).split_off_mut(..share).unwrap_or_default();
            interrupt.clone().watch(|| {
                while !interrupt::is_requested() && next_item(role, own).is_continue() {}
            });
        });
    }

    /// Runs `job` on the caller, and at most once on each worker that wakes in time.
    fn broadcast(&self, job: Broadcast<'_>) {
        if self.taken.swap(true, Acquire) {
            return job(Role::Caller);
        }
        let _release = OnDrop(|| self.taken.store(false, Release));
        let shared = &*self.shared;
        shared.panicked.store(false, Relaxed);
        {
            let _withdraw = OnDrop(|| {
                *lock(&shared.job) = None;
                for spin in (0usize..).take_while(|_| shared.workers_in_job.load(Acquire) > 0) {
                    if spin < SPINS {
                        std::hint::spin_loop()
                    } else {
                        thread::yield_now()
                    }
                }
            });
            // SAFETY: only the lifetime changes. Workers take the job and count themselves in under
            // its lock, and `_withdraw` removes it and waits for them before `job` can
            // go out of scope, also when unwinding.
            let lasting = unsafe { mem::transmute::<Broadcast<'_>, Broadcast<'static>>(job) };
            let mut posted = lock(&shared.job);
            *posted = Some(lasting);
            shared.jobs_posted.fetch_add(1, Release);
            drop(posted);
            self.wake();
            job(Role::Caller);
        }
        assert!(
            !shared.panicked.load(Relaxed),
            "a kernel panicked on a worker thread"
        );
    }

    fn wake(&self) {
        for handle in &self.handles {
            handle.thread().unpark();
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let successor = *self.successor.get_mut();
        if !successor.is_null() {
            // SAFETY: it came from a box, and every reference to it was borrowed from `self`.
            drop(unsafe { Box::from_raw(successor) });
        }
        if self.process != process::id() {
            return mem::forget(mem::take(&mut self.handles));
        }
        self.shared.closing.store(true, Release);
        self.wake();
        for handle in self.handles.drain(..) {
            _ = handle.join();
        }
    }
}

impl Shared {
    fn serve(&self) {
        let mut seen = 0;
        let mut idle_since = Instant::now();
        while !self.closing.load(Acquire) {
            if self.jobs_posted.load(Acquire) != seen {
                self.join_job(&mut seen);
                idle_since = Instant::now();
            } else if self.inferences.load(Relaxed) > 0 && idle_since.elapsed() < PATIENCE {
                std::hint::spin_loop();
            } else {
                thread::park();
            }
        }
    }

    fn join_job(&self, seen: &mut usize) {
        let posted = lock(&self.job);
        *seen = self.jobs_posted.load(Acquire);
        let Some(job) = *posted else { return };
        self.workers_in_job.fetch_add(1, Relaxed);
        drop(posted);
        if catch_unwind(AssertUnwindSafe(|| job(Role::Worker))).is_err() {
            self.panicked.store(true, Relaxed);
        }
        self.workers_in_job.fetch_sub(1, Release);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_up(pool: &ThreadPool) {
        let mut numbers = vec![0; 500];
        let mut scratch = vec![0; 64 * pool.threads()];
        pool.for_each(
            numbers.iter_mut().enumerate(),
            &mut scratch,
            |(index, number), own| {
                assert_eq!(own.len(), 64);
                *number += index;
            },
        );
        assert!(numbers.into_iter().eq(0..500));
    }

    fn count_up_often(pool: &ThreadPool) {
        for _ in 0..200 {
            count_up(pool);
        }
    }

    #[test]
    fn every_item_runs_once_with_its_threads_scratch() {
        for threads in 1..=3 {
            let pool = ThreadPool::new(threads).unwrap();
            pool.keep_awake(|| count_up_often(&pool));
        }
    }

    #[test]
    fn callers_can_share_a_pool() {
        let pool = ThreadPool::new(2).unwrap();
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| count_up_often(&pool));
            }
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_lives_on() {
        let pool = ThreadPool::new(2).unwrap();
        let failing =
            AssertUnwindSafe(|| pool.for_each(0..8, &mut [], |item, _| assert_ne!(item, 5)));
        assert!(catch_unwind(failing).is_err());
        count_up(&pool);
    }
}
