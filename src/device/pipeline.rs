//! A model in segments, each on a device of its own.

use std::{
    collections::HashMap,
    fmt,
    sync::mpsc::{self, Receiver, Sender},
};

use itertools::Itertools;
use runecoral_edgetpu::device::{DeviceInfo, Selector};
use runecoral_model::tensor::{Tensor, TensorInfo};

use super::{
    parallel::{ThreadGroup, in_parallel},
    queue::{self, Answer, Queue, Request, Threads},
};
use crate::{
    context::{ContextBuilder, InferenceContext},
    error::{Error, InferError},
    model::Model,
};

/// One request runs in each segment while the next waits for it.
const REQUESTS_PER_SEGMENT: usize = 2;

/// Runs a model that `edgetpu_compiler --num_segments` cut up, with all its segments at work at
/// once.
///
/// Its inputs are the first segment's. A later segment finds its own by name, among those and the
/// outputs of the segments before it. Its outputs are the last segment's, and then any of earlier
/// ones that no segment reads. It is used like a [`Pool`](super::Pool).
///
/// ```no_run
/// use runecoral::{InferenceContext, Model, Tensor, device::Pipeline};
///
/// # let frame = vec![0u8; 300 * 300 * 3];
/// let first = Model::from_file("model_segment_0_of_2_edgetpu.tflite")?;
/// let second = Model::from_file("model_segment_1_of_2_edgetpu.tflite")?;
/// let mut pipeline = Pipeline::new(&InferenceContext::builder(), &[first, second])?;
/// let earlier = pipeline.push(&[Tensor::from_slice(&frame, &[1, 300, 300, 3])]);
/// for answer in earlier.into_iter().chain(pipeline.pop()) {
///     println!("{:?}", answer?.output(0)?);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pipeline {
    queue: Queue<Stages>,
    segment_count: usize,
}

impl Pipeline {
    /// Loads the segments, in order, on the devices that the builder
    /// [selects](ContextBuilder::device).
    ///
    /// With fewer devices than segments, they are shared. Each segment falls back and recovers as a
    /// context does.
    pub fn new(builder: &ContextBuilder, segments: &[Model]) -> Result<Pipeline, Error> {
        let plan = PipelinePlan {
            wiring: Wiring::of(segments).map_err(Error::WrongSegments)?,
            builder: builder.clone(),
            segments: segments.to_vec(),
        };
        let stages = Stages::start(&plan)?;
        Ok(Pipeline {
            queue: Queue::new(plan, stages, segments[0].inputs().cloned().collect()),
            segment_count: segments.len(),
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
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline")
            .field("segments", &self.segment_count)
            .finish_non_exhaustive()
    }
}

struct PipelinePlan {
    builder: ContextBuilder,
    segments: Vec<Model>,
    wiring: Wiring,
}

impl PipelinePlan {
    fn load_segments(&self) -> Result<Vec<InferenceContext>, Error> {
        let compiled = self.segments.iter().find(|model| model.is_compiled());
        let devices = compiled.map_or(Ok(Vec::new()), |model| self.builder.devices_for(model))?;
        let mut devices = devices.iter().cycle();
        let builder = self.builder.clone().without_waiting();
        let place = |model: &Model| {
            if !model.is_compiled() {
                return builder.clone().device(Selector::Any);
            }
            match devices.next() {
                Some(device) => builder.clone().device(device.into()),
                None => builder.clone(),
            }
        };
        let placed = self.segments.iter().map(place).zip(&self.segments);
        let contexts = in_parallel(&placed.collect_vec(), |(builder, model)| {
            builder.load(model)
        })?;
        contexts.into_iter().collect()
    }
}

/// A thread for each segment. Each ends when the one before it has.
struct Stages {
    entrance: Exit,
    count: usize,
    _threads: ThreadGroup,
}

impl Threads for Stages {
    type Plan = PipelinePlan;

    fn start(plan: &PipelinePlan) -> Result<Stages, Error> {
        let contexts = plan.load_segments()?;
        let mut threads = ThreadGroup::default();
        let mut exit = Exit::Caller(plan.wiring.results.clone());
        for (context, sources) in contexts.into_iter().zip(&plan.wiring.sources).rev() {
            // The queue bounds what these channels can hold.
            let (entrance, requests) = mpsc::channel();
            let stage = Stage {
                context,
                sources: sources.clone(),
                exit: std::mem::replace(&mut exit, Exit::Stage(entrance)),
            };
            threads.spawn("runecoral-stage", move || stage.serve(requests))?;
        }
        Ok(Stages {
            entrance: exit,
            count: plan.segments.len(),
            _threads: threads,
        })
    }

    fn capacity(&self) -> usize {
        REQUESTS_PER_SEGMENT * self.count
    }

    fn submit(&self, request: Request) {
        self.entrance.pass(request, None);
    }
}

/// Which of a request's values go where. They are the pipeline's inputs, and then the outputs of
/// each segment so far.
struct Wiring {
    /// For each segment, its inputs.
    sources: Vec<Vec<usize>>,
    results: Vec<usize>,
}

impl Wiring {
    fn of(segments: &[Model]) -> Result<Wiring, String> {
        let (first, last) = segments
            .first()
            .zip(segments.last())
            .ok_or("there are none")?;
        let mut values = first.inputs().collect_vec();
        let mut sources = vec![(0..values.len()).collect_vec()];
        for (number, (previous, segment)) in (1..).zip(segments.iter().tuple_windows()) {
            values.extend(previous.outputs());
            let named: HashMap<_, _> = values.iter().map(|info| info.name()).zip(0..).collect();
            let find = |input: &TensorInfo| match named.get(&input.name()) {
                Some(&source) if is_same(values[source], input) => Ok(source),
                Some(&source) => Err(format!(
                    "segment {number} takes {input}, and gets {} or another quantization",
                    values[source]
                )),
                None => Err(format!(
                    "segment {number} takes {input}, which no segment before it gives"
                )),
            };
            sources.push(segment.inputs().map(find).try_collect()?);
        }
        let unread = (first.inputs().len()..values.len())
            .filter(|value| !sources.iter().flatten().contains(value));
        let results = (values.len()..values.len() + last.outputs().len())
            .chain(unread)
            .collect();
        Ok(Wiring { sources, results })
    }
}

fn is_same(given: &TensorInfo, taken: &TensorInfo) -> bool {
    given.element_type() == taken.element_type()
        && given.shape() == taken.shape()
        && given.quantization() == taken.quantization()
}

struct Stage {
    context: InferenceContext,
    sources: Vec<usize>,
    exit: Exit,
}

enum Exit {
    Stage(Sender<Request>),
    /// With the values that make the answer.
    Caller(Vec<usize>),
}

impl Exit {
    fn pass(&self, request: Request, device: Option<&DeviceInfo>) {
        match self {
            // A request that is dropped reports itself.
            Exit::Stage(next) => _ = next.send(request),
            Exit::Caller(results) => {
                let outputs = results.iter().map(|&at| request.values[at].clone());
                let answer = Answer {
                    outputs: outputs.collect(),
                    device: device.cloned(),
                };
                request.finish(Ok(answer));
            }
        }
    }
}

impl Stage {
    fn serve(mut self, requests: Receiver<Request>) {
        for mut request in requests {
            let inputs = self.sources.iter().map(|&source| &request.values[source]);
            match queue::run(&mut self.context, inputs) {
                Ok(outputs) => {
                    request.values.extend(outputs);
                    self.exit.pass(request, self.context.device());
                }
                Err(error) => request.finish(Err(error)),
            }
        }
    }
}
