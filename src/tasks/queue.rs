//! A task on several Corals.

use std::collections::VecDeque;

use runecoral_model::tensor::Tensor;

use super::{
    decode::decoder::Decoder,
    error::TaskError,
    picture::{frame::Frame, geometry::Placement},
    preprocess::Preprocessor,
    reading::Reading,
    settings::Settings,
};
use crate::{
    context::ContextBuilder,
    device::{Answer, Pipeline, Pool},
    error::InferError,
    model::Model,
};

type Outcome = Result<Answer, InferError>;

/// A task on a [`Pool`] or a [`Pipeline`]. Frames go in, and their results come out in the same
/// order.
///
/// ```no_run
/// use runecoral::{InferenceContext, Model, tasks::*};
///
/// let model = Model::from_file("ssd_edgetpu.tflite")?;
/// let builder = InferenceContext::builder();
/// let mut queue = TaskQueue::<BoxDecoder>::on_pool(&builder, &model, Settings::new())?;
/// for name in ["1.jpg", "2.jpg"] {
///     if let Some(objects) = queue.push(&open_photo(name)?) {
///         println!("{:?}", objects?);
///     }
/// }
/// while let Some(objects) = queue.pop() {
///     println!("{:?}", objects?);
/// }
/// # Ok::<(), TaskError>(())
/// ```
#[derive(Debug)]
pub struct TaskQueue<D> {
    devices: Devices,
    reading: Reading,
    preprocessor: Preprocessor,
    decoder: D,
    input: Vec<u8>,
    /// For each request, where its frame lies, or why that was refused.
    placements: VecDeque<Result<Placement, TaskError>>,
}

#[derive(Debug)]
enum Devices {
    Pool(Pool),
    Pipeline(Pipeline),
}

impl<D: Decoder> TaskQueue<D> {
    /// Runs the model on every device, as [`Pool::new`] does.
    pub fn on_pool(
        builder: &ContextBuilder,
        model: &Model,
        settings: Settings,
    ) -> Result<Self, TaskError> {
        let model = builder.resolve_twin(model);
        let reading = Reading::new(D::TASK, &model, &settings)?;
        TaskQueue::new(reading, Devices::Pool(Pool::new(builder, &model)?))
    }

    /// Runs each segment on a device of its own, as [`Pipeline::new`] does.
    pub fn on_pipeline(
        builder: &ContextBuilder,
        segments: &[Model],
        settings: Settings,
    ) -> Result<Self, TaskError> {
        let reading = Reading::of_segments(D::TASK, segments, &settings)?;
        TaskQueue::new(
            reading,
            Devices::Pipeline(Pipeline::new(builder, segments)?),
        )
    }

    fn new(reading: Reading, devices: Devices) -> Result<Self, TaskError> {
        let preprocessor = reading.preprocessor();
        Ok(TaskQueue {
            devices,
            input: vec![0; preprocessor.input().byte_length()],
            preprocessor,
            decoder: D::new(&reading)?,
            reading,
            placements: VecDeque::new(),
        })
    }

    /// Queues a frame. If [`capacity`](Self::capacity) frames are waiting to be taken, it first
    /// waits for the oldest and returns its results. A frame that is refused makes an error in its
    /// own turn.
    #[must_use = "these are the results of an earlier frame"]
    pub fn push<'a>(
        &mut self,
        frame: impl Into<Frame<'a>>,
    ) -> Option<Result<&D::Results, TaskError>> {
        let placement = self.preprocessor.run(frame, &mut self.input);
        let input = [self.preprocessor.input().view(&self.input)];
        // A request without inputs fails at once, and keeps the turn.
        let inputs: &[Tensor] = if placement.is_ok() { &input } else { &[] };
        self.placements.push_back(placement);
        let earlier = match &mut self.devices {
            Devices::Pool(pool) => pool.push(inputs),
            Devices::Pipeline(pipeline) => pipeline.push(inputs),
        };
        self.decode(earlier)
    }

    /// Waits for the results of the oldest frame. `None` means that all have been taken.
    pub fn pop(&mut self) -> Option<Result<&D::Results, TaskError>> {
        let oldest = match &mut self.devices {
            Devices::Pool(pool) => pool.pop(),
            Devices::Pipeline(pipeline) => pipeline.pop(),
        };
        self.decode(oldest)
    }

    /// The results of the oldest frame, if they are ready.
    pub fn try_pop(&mut self) -> Option<Result<&D::Results, TaskError>> {
        let oldest = match &mut self.devices {
            Devices::Pool(pool) => pool.try_pop(),
            Devices::Pipeline(pipeline) => pipeline.try_pop(),
        };
        self.decode(oldest)
    }

    fn decode(&mut self, outcome: Option<Outcome>) -> Option<Result<&D::Results, TaskError>> {
        let outcome = outcome?;
        let placement = self.placements.pop_front()?;
        Some(placement.and_then(|placement| self.decoder.decode(&outcome?, placement)))
    }

    /// The most frames that it holds at once.
    pub fn capacity(&self) -> usize {
        match &self.devices {
            Devices::Pool(pool) => pool.capacity(),
            Devices::Pipeline(pipeline) => pipeline.capacity(),
        }
    }

    /// Changes the lowest score of a result, from 0 to 1, for all frames that are not yet taken.
    pub fn set_threshold(&mut self, score: f32) -> Result<(), TaskError> {
        self.decoder.set_threshold(score)
    }

    /// What was decided about the model, and why.
    pub fn reading(&self) -> &Reading {
        &self.reading
    }
}
