//! Requests in flight on several devices, and their answers.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver, SyncSender, TryRecvError},
};

use runecoral_edgetpu::device::DeviceInfo;
use runecoral_model::{
    memory::{AlignedBytes, Budget},
    tensor::{Tensor, TensorInfo},
};

use crate::{
    context::{InferenceContext, check_inputs, not_found},
    error::InferError,
};

/// A copy of a tensor, to pass between threads.
pub(super) struct Value {
    info: TensorInfo,
    bytes: AlignedBytes,
}

impl Value {
    fn new(info: &TensorInfo, bytes: &[u8]) -> Result<Value, InferError> {
        let bytes = AlignedBytes::copy_of(bytes, &Budget::new(bytes.len()))?;
        Ok(Value {
            info: info.clone(),
            bytes,
        })
    }

    /// Copies of a caller's tensors, if they are what `expected` describes.
    pub fn of_inputs(
        expected: &[TensorInfo],
        inputs: &[Tensor<'_>],
    ) -> Result<Vec<Value>, InferError> {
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

/// Where a thread puts the outcome of one request.
pub(super) struct Reply(SyncSender<Outcome>);

impl Reply {
    pub fn send(self, outcome: Outcome) {
        // Nobody waits once the pool or pipeline has been dropped.
        let _ = self.0.send(outcome);
    }
}

/// The requests whose outcomes the caller has not taken yet, oldest first.
pub(super) struct InFlight {
    outcomes: VecDeque<Receiver<Outcome>>,
    pub capacity: usize,
}

impl InFlight {
    pub fn new(capacity: usize) -> InFlight {
        InFlight {
            outcomes: VecDeque::new(),
            capacity,
        }
    }

    /// Gives a request its place in the order, and hands it to `start` unless it is refused
    /// already.
    pub fn push(
        &mut self,
        inputs: Result<Vec<Value>, InferError>,
        start: impl FnOnce(Vec<Value>, Reply),
    ) -> Option<Outcome> {
        let oldest = if self.outcomes.len() >= self.capacity {
            self.pop()
        } else {
            None
        };
        let (reply, outcome) = mpsc::sync_channel(1);
        self.outcomes.push_back(outcome);
        match inputs {
            Ok(inputs) => start(inputs, Reply(reply)),
            Err(error) => Reply(reply).send(Err(error)),
        }
        oldest
    }

    pub fn pop(&mut self) -> Option<Outcome> {
        Some(
            self.outcomes
                .pop_front()?
                .recv()
                .unwrap_or_else(|_| abandoned()),
        )
    }

    pub fn try_pop(&mut self) -> Option<Outcome> {
        let outcome = match self.outcomes.front()?.try_recv() {
            Err(TryRecvError::Empty) => return None,
            received => received.unwrap_or_else(|_| abandoned()),
        };
        self.outcomes.pop_front();
        Some(outcome)
    }
}

fn abandoned() -> Outcome {
    Err(InferError::Refused(
        "the thread that had this request panicked".into(),
    ))
}
