//! A thread pool for work that lasts microseconds and may not allocate.

use std::{
    fmt, io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::interrupt::{self, Interrupt};

/// How long a worker looks for the next operator of a running inference before it sleeps.
const PATIENCE: Duration = Duration::from_micros(200);

/// How often the caller looks whether the workers are done before it offers them its core.
const SPINS: usize = 1000;

/// Its argument is whether the thread is the caller's.
type Job<'a> = &'a (dyn Fn(bool) + Sync);

/// Threads that run the large operators of an inference. Clones share the threads.
///
/// The calling thread always takes part, and works alone while another caller has the pool. Workers
/// sleep between inferences.
#[derive(Clone, Default)]
pub struct ThreadPool(Option<Arc<Workers>>);

struct Workers {
    shared: Arc<Shared>,
    handles: Vec<JoinHandle<()>>,
    taken: AtomicBool,
}

#[derive(Default)]
struct Shared {
    job: Mutex<Option<Job<'static>>>,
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
        let mut workers = Workers {
            shared: Arc::default(),
            handles: Vec::new(),
            taken: AtomicBool::default(),
        };
        for _ in 1..threads {
            let shared = Arc::clone(&workers.shared);
            workers.handles.push(
                thread::Builder::new()
                    .name("runecoral".into())
                    .spawn(move || shared.serve())?,
            );
        }
        Ok(ThreadPool(Some(Arc::new(workers))))
    }

    /// The number of threads, counting the caller's.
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
        let share = scratch.len() / self.threads() / 64 * 64;
        let Some(workers) = self.0.as_ref().filter(|_| items.len() > 1) else {
            return items
                .take_while(|_| !interrupt::is_requested())
                .for_each(|item| work(item, &mut scratch[..share]));
        };
        let (items, scratch) = (Mutex::new(items), Mutex::new(scratch));
        let interrupt = Interrupt::current();
        workers.broadcast(&|is_caller| {
            let own = lock(&scratch).split_off_mut(..share).unwrap_or_default();
            // Starting from opposite ends, threads get much the same rows in each layer, and find
            // them in their caches.
            let next = || {
                if is_caller {
                    lock(&items).next()
                } else {
                    lock(&items).next_back()
                }
            };
            interrupt.clone().watch(|| {
                while let Some(item) = next().filter(|_| !interrupt::is_requested()) {
                    work(item, own);
                }
            });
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
    /// Runs `job` on the caller, and at most once on each worker that wakes in time.
    fn broadcast(&self, job: Job<'_>) {
        if self.taken.swap(true, Acquire) {
            return job(true);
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
            let lasting = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
            let mut posted = lock(&shared.job);
            *posted = Some(lasting);
            shared.jobs_posted.fetch_add(1, Release);
            drop(posted);
            self.wake();
            job(true);
        }
        assert!(
            !shared.panicked.load(Relaxed),
            "a kernel panicked on a worker thread"
        );
    }

    fn wake(&self) {
        self.handles
            .iter()
            .for_each(|handle| handle.thread().unpark());
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.closing.store(true, Release);
        self.wake();
        self.handles.drain(..).for_each(|handle| _ = handle.join());
    }
}

impl Shared {
    fn serve(&self) {
        let (mut seen, mut idle_since) = (0, Instant::now());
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
        if catch_unwind(AssertUnwindSafe(|| job(false))).is_err() {
            self.panicked.store(true, Relaxed);
        }
        self.workers_in_job.fetch_sub(1, Release);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_up(pool: &ThreadPool) {
        let (mut numbers, mut scratch) = (vec![0; 500], vec![0; 64 * pool.threads()]);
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

    #[test]
    fn every_item_runs_once_with_its_threads_scratch() {
        for threads in 1..=3 {
            let pool = ThreadPool::new(threads).unwrap();
            pool.keep_awake(|| (0..200).for_each(|_| count_up(&pool)));
        }
    }

    #[test]
    fn callers_can_share_a_pool() {
        let pool = ThreadPool::new(2).unwrap();
        thread::scope(|scope| {
            (0..3).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| count_up(&pool))))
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
