//! A model in segments, each on a device of its own.

use std::{
    collections::HashMap,
    fmt,
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
};

use itertools::Itertools;
use runecoral_model::tensor::{Tensor, TensorInfo};

use super::{
    Answer, queue,
    queue::{InFlight, Reply, Value},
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
    inputs: Vec<TensorInfo>,
    in_flight: InFlight,
    entrance: Option<Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

struct Job {
    /// The pipeline's inputs, and the outputs of each segment so far.
    values: Vec<Value>,
    reply: Reply,
}

impl Pipeline {
    /// Loads the segments, in order, on the devices that the builder
    /// [selects](ContextBuilder::device).
    ///
    /// With fewer devices than segments, they are shared. Each segment falls back and recovers as a
    /// context does.
    pub fn new(builder: &ContextBuilder, segments: &[Model]) -> Result<Pipeline, Error> {
        let Wiring { sources, results } = Wiring::of(segments).map_err(Error::WrongSegments)?;
        let devices = segments
            .iter()
            .find(|model| model.is_compiled())
            .map(|model| builder.devices_for(model));
        let mut devices = devices.iter().flatten().cycle();
        let place = |model: &Model| match model.is_compiled().then(|| devices.next()).flatten() {
            Some(device) => builder.clone().device(device.into()),
            None => builder.clone(),
        };
        let placed = segments.iter().map(place).zip(segments).collect_vec();
        let contexts =
            super::parallel::in_parallel(&placed, |(builder, model)| builder.load(model))?;
        let contexts: Vec<_> = contexts.into_iter().try_collect()?;

        let mut pipeline = Pipeline {
            inputs: segments[0].inputs().cloned().collect(),
            in_flight: InFlight::new(REQUESTS_PER_SEGMENT * segments.len()),
            entrance: None,
            threads: Vec::new(),
        };
        let mut exit = Exit::Caller(results);
        for (context, sources) in contexts.into_iter().zip(sources).rev() {
            // `in_flight` bounds what these channels can hold.
            let (entrance, jobs) = mpsc::channel();
            let stage = Stage {
                context,
                sources,
                exit: std::mem::replace(&mut exit, Exit::Stage(entrance)),
            };
            let thread = thread::Builder::new()
                .name("runecoral-stage".into())
                .spawn(move || stage.serve(jobs));
            pipeline
                .threads
                .push(thread.map_err(|error| Error::Threads(error.to_string()))?);
        }
        if let Exit::Stage(entrance) = exit {
            pipeline.entrance = Some(entrance);
        }
        Ok(pipeline)
    }

    /// Queues a request. If [`capacity`](Self::capacity) requests are waiting to be taken, it first
    /// waits for the oldest and returns its answer. Inputs that do not fit the model make an
    /// error in the request's own turn.
    #[must_use = "this is the answer to an earlier request"]
    pub fn push(&mut self, inputs: &[Tensor<'_>]) -> Option<Result<Answer, InferError>> {
        self.in_flight
            .push(Value::of_inputs(&self.inputs, inputs), |values, reply| {
                // A job that is dropped reports itself.
                let _ = self
                    .entrance
                    .as_ref()
                    .map(|entrance| entrance.send(Job { values, reply }));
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
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.entrance = None;
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline")
            .field("segments", &self.threads.len())
            .finish_non_exhaustive()
    }
}

/// Which of a job's values go where.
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
    (given.element_type(), given.shape(), given.quantization())
        == (taken.element_type(), taken.shape(), taken.quantization())
}

struct Stage {
    context: InferenceContext,
    sources: Vec<usize>,
    exit: Exit,
}

enum Exit {
    Stage(Sender<Job>),
    /// With the values that make the answer.
    Caller(Vec<usize>),
}

impl Stage {
    fn serve(mut self, jobs: Receiver<Job>) {
        for mut job in jobs {
            match queue::run(
                &mut self.context,
                self.sources.iter().map(|&source| &job.values[source]),
            ) {
                Ok(outputs) => job.values.extend(outputs),
                Err(error) => {
                    job.reply.send(Err(error));
                    continue;
                }
            }
            match &self.exit {
                Exit::Stage(next) => _ = next.send(job),
                Exit::Caller(results) => {
                    let mut values = job.values.into_iter().map(Some).collect_vec();
                    let outputs = results
                        .iter()
                        .filter_map(|&result| values[result].take())
                        .collect();
                    job.reply.send(Ok(Answer {
                        outputs,
                        device: self.context.device().cloned(),
                    }));
                }
            }
        }
    }
}
