//! One model on every device.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

use runecoral_edgetpu::{device::DeviceInfo, error::DeviceError};
use runecoral_model::tensor::{Tensor, TensorInfo};

use super::{
    Answer, queue,
    queue::{InFlight, Reply, Value},
};
use crate::{
    backend::{
        Backend,
        event::DeviceEvent,
        retry::{Backoff, Retry},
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
/// With [isolation](ContextBuilder::isolate), the request of a device that is lost goes to another,
/// and the device joins again when it returns. While no device works, the twin answers.
///
/// ```no_run
/// use runecoral::{InferenceContext, Model, Tensor, device::Pool};
///
/// # let frames: Vec<Vec<u8>> = Vec::new();
/// let model = Model::from_file("model_edgetpu.tflite")?;
/// let mut pool = Pool::new(&InferenceContext::builder().isolate(true), &model)?;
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
    inputs: Vec<TensorInfo>,
    devices: Vec<DeviceInfo>,
    in_flight: InFlight,
    board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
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
        // The contexts then share one check of the twin.
        let model = &builder.resolve_twin(model);
        let devices = builder.devices_for(model);
        let mut members: Vec<_> = devices
            .iter()
            .map(|device| Member::new(builder, model, device))
            .collect();
        let builders: Vec<_> = members.iter().map(|member| &member.builder).collect();
        let loaded = super::parallel::in_parallel(&builders, |builder| builder.load(model))?;
        let mut cause = None;
        for (member, loaded) in members.iter_mut().zip(loaded) {
            match loaded {
                Ok(context) => member.context = Some(context),
                Err(Error::Device(error)) => {
                    log::warn!("the pool starts without {}: {error}", member.device.path);
                    cause = Some(error);
                }
                Err(error) => return Err(error),
            }
        }
        let working = members
            .iter()
            .filter(|member| member.context.is_some())
            .count();
        let standby = match (&cause, standby(builder, model, &devices)) {
            (_, Err(Error::NoTwin { .. } | Error::WrongTwin(_))) if working > 0 => None,
            (Some(cause), Err(Error::NoTwin { expected, .. })) => {
                return Err(Error::NoTwin {
                    cause: cause.clone(),
                    expected,
                });
            }
            (Some(cause), Ok(None)) if working == 0 => return Err(cause.clone().into()),
            (_, standby) => standby?,
        };

        let state = State {
            jobs: VecDeque::new(),
            working,
            cause,
            is_closed: false,
        };
        let mut pool = Pool {
            inputs: model.inputs().cloned().collect(),
            in_flight: InFlight::new(REQUESTS_PER_DEVICE * devices.len().max(1)),
            board: Arc::new(Board {
                state: Mutex::new(state),
                changed: Condvar::new(),
                devices: devices.len(),
            }),
            devices,
            threads: Vec::new(),
        };
        members
            .into_iter()
            .try_for_each(|member| pool.spawn(move |board| member.serve(board)))?;
        pool.spawn(move |board| serve_leftovers(standby, board))?;
        Ok(pool)
    }

    fn spawn(&mut self, serve: impl FnOnce(&Board) + Send + 'static) -> Result<(), Error> {
        let board = Arc::clone(&self.board);
        let thread = thread::Builder::new()
            .name("runecoral-pool".into())
            .spawn(move || serve(&board));
        self.threads
            .push(thread.map_err(|error| Error::Threads(error.to_string()))?);
        Ok(())
    }

    /// Queues a request. If [`capacity`](Self::capacity) requests are waiting to be taken, it first
    /// waits for the oldest and returns its answer. Inputs that do not fit the model make an
    /// error in the request's own turn.
    #[must_use = "this is the answer to an earlier request"]
    pub fn push(&mut self, inputs: &[Tensor<'_>]) -> Option<Result<Answer, InferError>> {
        self.in_flight
            .push(Value::of_inputs(&self.inputs, inputs), |inputs, reply| {
                self.board.change(|state| {
                    state.jobs.push_back(Job {
                        inputs,
                        reply,
                        failures: 0,
                    })
                });
            })
    }

    /// Waits for the answer to the oldest request. `None` means that every answer has been taken.
    pub fn pop(&mut self) -> Option<Result<Answer, InferError>> {
        self.in_flight.pop()
    }

    /// The answer to the oldest request, if it is ready.
    pub fn try_pop(&mut self) -> Option<Result<Answer, InferError>> {
        self.in_flight.try_pop()
    }

    /// The most requests that it holds at once.
    pub fn capacity(&self) -> usize {
        self.in_flight.capacity
    }

    /// The devices that were attached when it was made.
    pub fn devices(&self) -> &[DeviceInfo] {
        &self.devices
    }
}

/// The context for the requests that no device of the pool can take.
fn standby(
    builder: &ContextBuilder,
    model: &Model,
    devices: &[DeviceInfo],
) -> Result<Option<InferenceContext>, Error> {
    match builder.backend {
        _ if devices.is_empty() => builder.load(model).map(Some),
        Some(Backend::EdgeTpu) => Ok(None),
        _ => builder.clone().backend(Backend::Cpu).load(model).map(Some),
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.change(|state| state.is_closed = true);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("devices", &self.devices)
            .finish_non_exhaustive()
    }
}

struct Job {
    inputs: Vec<Value>,
    reply: Reply,
    /// The number of times that a device has failed it.
    failures: usize,
}

/// What the pool's threads share.
struct Board {
    state: Mutex<State>,
    changed: Condvar,
    devices: usize,
}

struct State {
    jobs: VecDeque<Job>,
    /// The number of devices that take jobs.
    working: usize,
    /// The last failure of a device.
    cause: Option<DeviceError>,
    is_closed: bool,
}

impl Board {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Waits for a job, until the pool closes. One that as many devices have failed as there are is
    /// left to the CPU.
    fn take(&self, for_device: bool) -> Option<Job> {
        let mut state = self.lock();
        while !state.is_closed {
            let suits =
                |job: &Job| for_device == (state.working > 0 && job.failures < self.devices);
            if let Some(position) = state.jobs.iter().position(suits) {
                return state.jobs.remove(position);
            }
            state = self
                .changed
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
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
struct Member {
    builder: ContextBuilder,
    model: Model,
    device: DeviceInfo,
    context: Option<InferenceContext>,
}

impl Member {
    fn new(builder: &ContextBuilder, model: &Model, device: &DeviceInfo) -> Member {
        let builder = builder
            .clone()
            .device(device.into())
            .backend(Backend::EdgeTpu);
        Member {
            builder,
            model: model.clone(),
            device: device.clone(),
            context: None,
        }
    }

    fn serve(mut self, board: &Board) {
        let mut backoff = Backoff::default();
        while let Some(context) = self
            .context
            .take()
            .or_else(|| self.await_return(board, &mut backoff))
        {
            let _shift = Shift(board);
            serve_until_lost(context, board);
        }
    }

    /// `None` once the pool closes, or at once if the device cannot safely be tried again.
    fn await_return(&self, board: &Board, backoff: &mut Backoff) -> Option<InferenceContext> {
        if !self.builder.device.request.isolate || board.lock().is_closed {
            return None;
        }
        let (builder, model) = (self.builder.clone(), self.model.clone());
        let retry = Retry::start(backoff, move || builder.load(&model));
        while board.pause() {
            if let Some(context) = retry.poll(backoff) {
                let event = DeviceEvent::Returned {
                    device: self.device.clone(),
                    state_was_reset: false,
                };
                self.builder.device.observer.report(&event);
                board.change(|state| state.working += 1);
                return Some(context);
            }
        }
        None
    }
}

/// Counts a device out when it stops taking jobs, even if the application's callback has panicked.
struct Shift<'a>(&'a Board);

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        self.0.change(|state| state.working -= 1);
    }
}

fn serve_until_lost(mut context: InferenceContext, board: &Board) {
    while let Some(mut job) = board.take(true) {
        match queue::run(&mut context, job.inputs.iter()) {
            Err(InferError::Device(cause)) => {
                job.failures += 1;
                board.change(|state| {
                    state.jobs.push_front(job);
                    state.cause = Some(cause);
                });
                if context.device().is_none() {
                    return;
                }
            }
            outputs => job.reply.send(outputs.map(|outputs| Answer {
                outputs,
                device: context.device().cloned(),
            })),
        }
    }
}

fn serve_leftovers(mut standby: Option<InferenceContext>, board: &Board) {
    while let Some(job) = board.take(false) {
        job.reply.send(match &mut standby {
            Some(context) => queue::run(context, job.inputs.iter()).map(|outputs| Answer {
                outputs,
                device: context.device().cloned(),
            }),
            None => Err(board
                .lock()
                .cause
                .clone()
                .unwrap_or(DeviceError::Lost("its thread ended".into()))
                .into()),
        });
    }
}
