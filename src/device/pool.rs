//! One model on every device.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use runecoral_edgetpu::{device::DeviceInfo, error::DeviceError, search::Search};
use runecoral_model::tensor::Tensor;

use super::{
    parallel::{ThreadGroup, in_parallel},
    queue::{self, Answer, Outcome, Queue, Request, Threads},
};
use crate::{
    backend::{
        Backend,
        event::DeviceEvent,
        fallback::warn_of_failure,
        retry::{Backoff, Retry, Schedule},
    },
    context::{ContextBuilder, InferenceContext},
    error::{Error, InferError},
    model::Model,
};

/// With this many requests for each device, none idles while an older answer is awaited.
const REQUESTS_PER_DEVICE: usize = 3;
/// How often the thread of a lost device looks whether it has returned.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Spreads requests for one compiled model over all Corals, and returns their answers in order.
///
/// The request of a device that is lost goes to another, and the device joins again when it
/// returns. While no device works, the CPU answers.
///
/// ```no_run
/// use runecoral::{InferenceContext, Model, Tensor, device::Pool};
///
/// # let frames: Vec<Vec<u8>> = Vec::new();
/// let model = Model::from_file("model_edgetpu.tflite")?;
/// let mut pool = Pool::new(&InferenceContext::builder(), &model)?;
/// for frame in frames {
///     if let Some(answer) = pool.push(&[Tensor::from_slice(&frame, &[1, 224, 224, 3])]) {
///         println!("{:?}", answer?.output(0)?);
///     }
/// }
/// while let Some(answer) = pool.pop() {
///     println!("{:?}", answer?.output(0)?);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool {
    queue: Queue<Members>,
    devices: Vec<DeviceInfo>,
}

impl Pool {
    /// Loads `model` on each attached device that the builder [selects](ContextBuilder::device).
    ///
    /// With no device at all, it runs the model as one context of `builder` would. A model with
    /// state is refused, since each device would see only some of the requests.
    pub fn new(builder: &ContextBuilder, model: &Model) -> Result<Pool, Error> {
        if model.file.has_state() {
            return Err(Error::HasState);
        }
        let plan = PoolPlan {
            builder: builder.clone(),
            // The contexts then share one check of the twin.
            model: builder.resolve_twin(model),
        };
        let members = Members::start(&plan)?;
        Ok(Pool {
            devices: members.devices.clone(),
            queue: Queue::new(plan, members, model.inputs().cloned().collect()),
        })
    }

    /// Queues a request. If [`capacity`](Self::capacity) requests are waiting to be taken, it first
    /// waits for the oldest and returns its answer. Inputs that do not fit the model make an
    /// error in the request's own turn.
    #[must_use = "this is the answer to an earlier request"]
    pub fn push(&mut self, inputs: &[Tensor<'_>]) -> Option<Result<Answer, InferError>> {
        self.queue.push(inputs)
    }

    /// Waits for the answer to the oldest request. `None` means that every answer has been taken.
    pub fn pop(&mut self) -> Option<Result<Answer, InferError>> {
        self.queue.pop()
    }

    /// The answer to the oldest request, if it is ready.
    pub fn try_pop(&mut self) -> Option<Result<Answer, InferError>> {
        self.queue.try_pop()
    }

    /// The most requests that it holds at once.
    pub fn capacity(&self) -> usize {
        self.queue.capacity()
    }

    /// The devices that were attached when it was made.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("devices", &self.devices)
            .finish_non_exhaustive()
    }
}

struct PoolPlan {
    builder: ContextBuilder,
    model: Model,
}

/// A thread for each device, and one for the requests that none can take.
struct Members {
    devices: Vec<DeviceInfo>,
    backlog: Arc<Backlog>,
    threads: ThreadGroup,
}

impl Threads for Members {
    type Plan = PoolPlan;

    fn start(PoolPlan { builder, model }: &PoolPlan) -> Result<Members, Error> {
        let devices = builder.devices_for(model)?;
        let builder = builder.clone().without_waiting();
        let members: Vec<_> = devices
            .iter()
            .map(|device| Member::new(&builder, model, device))
            .collect();
        let mut state = State::default();
        let mut contexts = Vec::new();
        for (device, loaded) in devices.iter().zip(in_parallel(&members, Member::load)?) {
            match &loaded {
                Ok(_) => state.working += 1,
                Err(Error::Device(error)) => {
                    log::warn!("the pool starts without {}: {error}", device.path);
                    state.cause = Some(error.clone());
                }
                Err(error) => return Err(error.clone()),
            }
            contexts.push(loaded.ok());
        }
        let standby: LateContext = if devices.is_empty() {
            ready(Some(builder.load(model)?))
        } else if state.working > 0 && builder.falls_back_on_program(model) {
            // Preparing a program is slow, and must not delay the devices' first answers.
            let model = model.clone();
            Box::new(move || {
                let loaded = load_on_cpu(builder, &model, &State::default());
                loaded.inspect_err(warn_of_failure).ok().flatten()
            })
        } else {
            ready(load_on_cpu(builder, model, &state)?)
        };

        let backlog = Arc::new(Backlog {
            state: Mutex::new(state),
            changed: Condvar::new(),
            device_count: devices.len(),
        });
        let mut started = Members {
            devices,
            backlog: Arc::clone(&backlog),
            threads: ThreadGroup::default(),
        };
        for (member, context) in members.into_iter().zip(contexts) {
            let backlog = Arc::clone(&backlog);
            let serve = move || member.serve(context, &backlog);
            started.threads.spawn("runecoral-pool", serve)?;
        }
        let serve = move || serve_leftovers(standby(), &backlog);
        started.threads.spawn("runecoral-pool", serve)?;
        Ok(started)
    }

    fn capacity(&self) -> usize {
        REQUESTS_PER_DEVICE * self.devices.len().max(1)
    }

    fn submit(&self, request: Request) {
        let waiting = Waiting {
            request,
            failures: 0,
        };
        self.backlog
            .change(|state| state.waiting.push_back(waiting));
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        self.backlog.change(|state| state.is_closed = true);
    }
}

/// Gives its thread the context for the requests that no device can take, if there is one.
type LateContext = Box<dyn FnOnce() -> Option<InferenceContext> + Send>;

fn ready(context: Option<InferenceContext>) -> LateContext {
    Box::new(|| context)
}

/// The context for the requests that no device can take. The pool can do without it as long as it
/// starts with a device that works.
fn load_on_cpu(
    builder: ContextBuilder,
    model: &Model,
    state: &State,
) -> Result<Option<InferenceContext>, Error> {
    let failure = state.cause.clone().filter(|_| state.working == 0);
    if builder.chosen_backend()? == Some(Backend::EdgeTpu) {
        return failure.map_or(Ok(None), |cause| Err(cause.into()));
    }
    let mut error = match builder.backend(Backend::Cpu).load(model) {
        Ok(context) => return Ok(Some(context)),
        Err(error) => error,
    };
    if let Error::NoTwin { cause, .. } = &mut error
        && let Some(failure) = failure
    {
        *cause = failure;
    }
    match error {
        Error::NoTwin { .. } | Error::WrongTwin(_) if state.working > 0 => Ok(None),
        error => Err(error),
    }
}

struct Waiting {
    request: Request,
    /// The number of times that a device has failed it.
    failures: usize,
}

/// The requests that no thread has yet.
struct Backlog {
    state: Mutex<State>,
    changed: Condvar,
    device_count: usize,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Waiting>,
    /// The number of devices that take requests.
    working: usize,
    /// The last failure of a device.
    cause: Option<DeviceError>,
    is_closed: bool,
}

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// A request that as many devices have failed as there are is left to the CPU.
    fn backend_for(&self, state: &State, waiting: &Waiting) -> Backend {
        if state.working > 0 && waiting.failures < self.device_count {
            Backend::EdgeTpu
        } else {
            Backend::Cpu
        }
    }

    /// Waits for a request for `backend`, until the pool closes.
    fn take(&self, backend: Backend) -> Option<Waiting> {
        let mut state = self.lock();
        while !state.is_closed {
            let suits = |waiting| self.backend_for(&state, waiting) == backend;
            if let Some(position) = state.waiting.iter().position(suits) {
                return state.waiting.remove(position);
            }
            let woken = self.changed.wait(state);
            state = woken.unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// Waits a little, and says whether the pool is still open.
    fn pause(&self) -> bool {
        let waited = self
            .changed
            .wait_timeout_while(self.lock(), POLL_INTERVAL, |state| !state.is_closed);
        !waited.unwrap_or_else(PoisonError::into_inner).0.is_closed
    }
}

/// One device of a pool.
#[derive(Clone)]
struct Member {
    builder: ContextBuilder,
    model: Model,
    device: DeviceInfo,
}

impl Member {
    fn new(builder: &ContextBuilder, model: &Model, device: &DeviceInfo) -> Member {
        let builder = builder.clone().device(device.into());
        Member {
            builder: builder.backend(Backend::EdgeTpu),
            model: model.clone(),
            device: device.clone(),
        }
    }

    fn load(&self) -> Result<InferenceContext, Error> {
        self.builder.load(&self.model)
    }

    fn serve(self, mut first: Option<InferenceContext>, backlog: &Backlog) {
        let mut backoff = Backoff::default();
        while let Some(context) = first
            .take()
            .or_else(|| self.await_return(backlog, &mut backoff))
        {
            let _working = Working(backlog);
            serve_until_lost(context, backlog);
        }
    }

    /// `None` once the pool closes, or at once if the device cannot safely be tried again.
    fn await_return(&self, backlog: &Backlog, backoff: &mut Backoff) -> Option<InferenceContext> {
        let request = &self.builder.device.request;
        if !request.isolation.uses_worker() || backlog.lock().is_closed {
            return None;
        }
        let member = self.clone();
        // One search outlasts the attempts, so that they do not each start a process.
        let mut search = Search::new(request.clone());
        let attempt = move || {
            search.list()?;
            member.load()
        };
        let retry = Retry::start(Schedule::After(backoff.first_delay()), attempt).ok()?;
        while backlog.pause() {
            if let Some(Ok(context)) = retry.poll() {
                backoff.note_return();
                let event = DeviceEvent::Returned {
                    device: self.device.clone(),
                    state_was_reset: false,
                };
                self.builder.device.observer.report(&event);
                backlog.change(|state| state.working += 1);
                return Some(context);
            }
        }
        None
    }
}

/// Counts a device out when it stops taking requests, even if the application's callback has
/// panicked.
struct Working<'a>(&'a Backlog);

impl Drop for Working<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.working -= 1);
    }
}

fn answer(context: &mut InferenceContext, request: &Request) -> Outcome {
    Ok(Answer {
        outputs: queue::run(context, request.values.iter())?,
        device: context.device().cloned(),
    })
}

fn serve_until_lost(mut context: InferenceContext, backlog: &Backlog) {
    while let Some(mut waiting) = backlog.take(Backend::EdgeTpu) {
        match answer(&mut context, &waiting.request) {
            Err(InferError::Device(cause)) => {
                waiting.failures += 1;
                backlog.change(|state| {
                    state.waiting.push_front(waiting);
                    state.cause = Some(cause);
                });
                if context.device().is_none() {
                    return;
                }
            }
            outcome => waiting.request.finish(outcome),
        }
    }
}

fn serve_leftovers(mut standby: Option<InferenceContext>, backlog: &Backlog) {
    while let Some(Waiting { request, .. }) = backlog.take(Backend::Cpu) {
        let outcome = match &mut standby {
            Some(context) => answer(context, &request),
            None => {
                let cause = backlog.lock().cause.clone();
                let unknown = || DeviceError::Lost("its thread ended".into());
                Err(cause.unwrap_or_else(unknown).into())
            }
        };
        request.finish(outcome);
    }
}
