//! Requests in flight on several devices, and their answers.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender, TryRecvError},
    },
};

use runecoral_edgetpu::device::DeviceInfo;
use runecoral_model::{
    memory::{AlignedBytes, Budget},
    tensor::{Tensor, TensorInfo},
};
use runecoral_sys::fork::ProcessLocal;

use crate::{
    context::{InferenceContext, check_inputs, not_found},
    error::{Error, InferError},
};

/// A copy of a tensor, to pass between threads.
#[derive(Clone)]
pub(super) struct Value {
    info: TensorInfo,
    bytes: Arc<AlignedBytes>,
}

impl Value {
    fn new(info: &TensorInfo, bytes: &[u8]) -> Result<Value, InferError> {
        let bytes = AlignedBytes::copy_of(bytes, &Budget::new(bytes.len()))?;
        Ok(Value {
            info: info.clone(),
            bytes: Arc::new(bytes),
        })
    }

    /// Copies of a caller's tensors, if they are what `expected` describes.
    fn of_inputs(expected: &[TensorInfo], inputs: &[Tensor<'_>]) -> Result<Vec<Value>, InferError> {
        check_inputs(expected, inputs)?;
        expected
            .iter()
            .zip(inputs)
            .map(|(info, input)| Value::new(info, input.buffer))
            .collect()
    }

    pub fn tensor(&self) -> Tensor<'_> {
        self.info.view(&self.bytes)
    }
}

/// Runs `context`, and copies its outputs.
pub(super) fn run<'a>(
    context: &mut InferenceContext,
    inputs: impl Iterator<Item = &'a Value>,
) -> Result<Vec<Value>, InferError> {
    context.run(&inputs.map(Value::tensor).collect::<Vec<_>>())?;
    let copy = |index| Value::new(context.output_info(index)?, context.output(index)?.buffer);
    (0..context.outputs().count()).map(copy).collect()
}

/// The outputs of one request to a [`Pool`](super::Pool) or a [`Pipeline`](super::Pipeline).
pub struct Answer {
    pub(super) outputs: Vec<Value>,
    pub(super) device: Option<DeviceInfo>,
}

impl Answer {
    /// The output at `index`, in the model's order.
    pub fn output(&self, index: usize) -> Result<Tensor<'_>, InferError> {
        self.outputs
            .get(index)
            .map(Value::tensor)
            .ok_or_else(|| not_found("output", index, 0..self.outputs.len()))
    }

    /// Each output, with its name and quantization.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&TensorInfo, Tensor<'_>)> {
        self.outputs
            .iter()
            .map(|value| (&value.info, value.tensor()))
    }

    /// The Edge TPU that gave it, which for a pipeline is the last segment's. `None` stands for the
    /// CPU.
    pub fn device(&self) -> Option<&DeviceInfo> {
        self.device.as_ref()
    }
}

impl std::fmt::Debug for Answer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let outputs: Vec<_> = self
            .outputs
            .iter()
            .map(|value| value.info.to_string())
            .collect();
        f.debug_struct("Answer")
            .field("outputs", &outputs)
            .field("device", &self.device)
            .finish()
    }
}

pub(super) type Outcome = Result<Answer, InferError>;

/// The inputs of one inference, and where a thread puts its outcome.
pub(super) struct Request {
    pub values: Vec<Value>,
    reply: SyncSender<Outcome>,
}

impl Request {
    pub fn finish(self, outcome: Outcome) {
        // Nobody waits once the pool or pipeline has been dropped.
        let _ = self.reply.send(outcome);
    }
}

/// The threads that answer requests.
pub(super) trait Threads: Sized {
    /// What they are started from.
    type Plan;

    fn start(plan: &Self::Plan) -> Result<Self, Error>;

    /// The number of requests that keeps them all busy.
    fn capacity(&self) -> usize;

    fn submit(&self, request: Request);
}

/// The requests whose outcomes the caller has not taken yet, oldest first.
///
/// A forked child has none of the threads. It starts its own, and gives them these requests again.
pub(super) struct Queue<T: Threads> {
    plan: T::Plan,
    expected: Vec<TensorInfo>,
    capacity: usize,
    requests: VecDeque<Result<Vec<Value>, InferError>>,
    running: ProcessLocal<Running<T>>,
}

struct Running<T> {
    threads: Result<T, InferError>,
    /// One for each request.
    outcomes: VecDeque<Receiver<Outcome>>,
}

impl<T: Threads> Running<T> {
    fn new(threads: Result<T, InferError>) -> Self {
        Self {
            threads,
            outcomes: VecDeque::new(),
        }
    }

    fn submit(&mut self, inputs: Result<Vec<Value>, InferError>) {
        let (reply, outcome) = mpsc::sync_channel(1);
        self.outcomes.push_back(outcome);
        let threads = self.threads.as_ref().map_err(InferError::clone);
        match inputs.and_then(|values| Ok((values, threads?))) {
            Ok((values, threads)) => threads.submit(Request { values, reply }),
            Err(error) => _ = reply.send(Err(error)),
        }
    }
}

impl<T: Threads> Queue<T> {
    /// `threads` were started from `plan`, and take the `expected` inputs.
    pub fn new(plan: T::Plan, threads: T, expected: Vec<TensorInfo>) -> Self {
        Self {
            plan,
            expected,
            capacity: threads.capacity(),
            requests: VecDeque::new(),
            running: ProcessLocal::new(Running::new(Ok(threads))),
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Gives a request its place in the order, and returns the oldest outcome if that takes room.
    pub fn push(&mut self, inputs: &[Tensor<'_>]) -> Option<Outcome> {
        let inputs = Value::of_inputs(&self.expected, inputs);
        let is_full = self.requests.len() >= self.capacity;
        let oldest = is_full.then(|| self.pop()).flatten();
        self.running()?.submit(inputs.clone());
        self.requests.push_back(inputs);
        oldest
    }

    pub fn pop(&mut self) -> Option<Outcome> {
        let outcome = self.oldest()?.recv();
        self.forget_oldest();
        Some(outcome.unwrap_or_else(|_| abandoned()))
    }

    pub fn try_pop(&mut self) -> Option<Outcome> {
        let outcome = match self.oldest()?.try_recv() {
            Err(TryRecvError::Empty) => return None,
            received => received.unwrap_or_else(|_| abandoned()),
        };
        self.forget_oldest();
        Some(outcome)
    }

    fn oldest(&mut self) -> Option<&Receiver<Outcome>> {
        if self.requests.is_empty() {
            return None;
        }
        self.running()?.outcomes.front()
    }

    fn forget_oldest(&mut self) {
        if let Some(running) = self.running() {
            running.outcomes.pop_front();
        }
        self.requests.pop_front();
    }

    /// This process's threads, which are started first in a forked child.
    fn running(&mut self) -> Option<&mut Running<T>> {
        if self.running.get().is_none() {
            let threads = T::start(&self.plan).map_err(|error| match error {
                Error::Device(cause) | Error::NoTwin { cause, .. } => InferError::Device(cause),
                other => InferError::Refused(format!("cannot restart after a fork: {other}")),
            });
            let mut running = Running::new(threads);
            for inputs in &self.requests {
                running.submit(inputs.clone());
            }
            self.running = ProcessLocal::new(running);
        }
        self.running.get_mut()
    }
}

fn abandoned() -> Outcome {
    Err(InferError::Refused(
        "the thread that had this request panicked".into(),
    ))
}
