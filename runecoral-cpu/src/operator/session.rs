//! What lasts from one operator to the next, across all the graphs of a context.

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use runecoral_kernels::interrupt::{self, Cause, Interrupt};
use runecoral_model::{limits, limits::Limits};

use crate::error::{OpError, OpResult};

/// Stops a context's inference from another thread. It comes from `InferenceContext::canceller`.
#[derive(Debug, Clone)]
pub struct Canceller(Arc<AtomicBool>);

impl Canceller {
    #[doc(hidden)]
    #[allow(clippy::new_without_default)]
    pub fn new() -> Canceller {
        Canceller(Arc::default())
    }

    /// Makes the inference in progress, if there is one, return
    /// `InferError::Cancelled`. Later inferences are not affected.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }
}

/// The state of a context outside its tensors, and the bounds of the inference in progress.
pub(crate) struct Session {
    resources: Vec<Box<dyn Any + Send>>,

    iterations: usize,
    iteration_limit: usize,
}

impl Session {
    pub fn new(limits: &Limits) -> Session {
        Session {
            resources: Vec::new(),
            iterations: 0,
            iteration_limit: limits.loop_iterations,
        }
    }

    /// Runs one inference, which `canceller` and `timeout` can stop.
    pub fn infer<T>(
        &mut self,
        canceller: &Canceller,
        timeout: Option<Duration>,
        run: impl FnOnce(&mut Session) -> T,
    ) -> T {
        canceller.0.store(false, Relaxed);
        self.iterations = 0;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Interrupt {
            cancelled: Some(Arc::clone(&canceller.0)),
            deadline,
        }
        .watch(|| run(self))
    }

    /// The context's one value of type `T`, such as its variables. It lasts until the state is
    /// reset.
    pub fn resource<T: Any + Send + Default>(&mut self) -> &mut T {
        if !self.resources.iter().any(|resource| resource.is::<T>()) {
            self.resources.push(Box::<T>::default());
        }
        self.resources
            .iter_mut()
            .find_map(|resource| resource.downcast_mut())
            .expect("it was just added")
    }

    pub fn clear_resources(&mut self) {
        self.resources.clear();
    }

    /// Fails once the inference has been cancelled or has run out of time.
    pub fn check_interrupt(&self) -> OpResult {
        check_interrupt()
    }

    /// Counts one iteration of a loop against the limit.
    pub fn count_iteration(&mut self) -> OpResult {
        self.iterations += 1;
        limits::check(
            "loop iterations",
            self.iterations,
            "loop_iterations",
            self.iteration_limit,
        )?;
        self.check_interrupt()
    }
}

/// [`Run::check_interrupt`](super::Run::check_interrupt), for a loop that has borrowed the outputs.
#[doc(hidden)]
pub fn check_interrupt() -> OpResult {
    match interrupt::cause() {
        None => Ok(()),
        Some(Cause::Cancelled) => Err(OpError::Cancelled),
        Some(Cause::TimedOut) => Err(OpError::TimedOut),
    }
}

/// Runs `plan` under [`Limits::planning_time`], and under what can stop the inference or the
/// planning around it.
pub(crate) fn plan_in_time<T>(limits: &Limits, plan: impl FnOnce() -> OpResult<T>) -> OpResult<T> {
    let outer = Interrupt::current();
    let limit = limits.planning_time;
    let deadline = Instant::now()
        .checked_add(limit)
        .into_iter()
        .chain(outer.deadline)
        .min();
    let result = Interrupt { deadline, ..outer }.watch(plan);
    if let Err(OpError::TimedOut) = result {
        check_interrupt()?;
        return Err(OpError::TooLarge(format!(
            "planning it takes over {limit:?} (Limits::planning_time)"
        )));
    }
    result
}
