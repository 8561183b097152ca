//! The one place that decides how a model is read.

use runecoral_kernels::Cpu;
use runecoral_model::tensor::TensorInfo;

use super::{
    error::TaskError,
    evidence::{
        decision::{Decided, Decision},
        outline::{Ends, Outline},
    },
    families::{
        self,
        family::{ClassHead, Family, Head, Lengths, Question},
    },
    input_range,
    labels::Labels,
    normalization::{ChannelOrder, Normalization},
    picture::geometry::Fit,
    preprocess::{Preprocessing, Preprocessor},
    settings::{Scores, Settings, fraction},
    task::Task,
};
use crate::{context::InferenceContext, error::Error, model::Model};

/// How a model is read for one task: all that is decided when it is loaded.
///
/// The tasks make one themselves. It serves an application that runs the model in its own way:
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks::*};
///
/// let mut context = InferenceContext::builder().load_file("ssd_edgetpu.tflite")?;
/// let reading = Reading::of_context(Task::Detect, &mut context, &Settings::new())?;
/// let mut preprocessor = reading.preprocessor();
/// let mut decoder = BoxDecoder::new(&reading)?;
///
/// let placement = preprocessor.run(&open_photo("street.jpg")?, context.input_mut(0)?.buffer)?;
/// context.invoke()?;
/// println!("{:?}", decoder.decode(&context, placement)?);
/// # Ok::<(), TaskError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Reading {
    input: TensorInfo,
    pub(super) outputs: Vec<Output>,
    preprocessing: Preprocessing,
    cpu: Cpu,
    pub(super) head: Head,
    pub(super) classes: Option<usize>,
    pub(super) labels: Labels,
    pub(super) selection: Selection,
    decisions: Vec<Decision>,
}

#[derive(Debug, Clone)]
pub(super) struct Output {
    pub info: TensorInfo,
    /// The number of elements for one picture, unless it may vary.
    pub length: Option<usize>,
}

/// Which results are kept.
#[derive(Debug, Clone, Copy)]
pub(super) struct Selection {
    /// `None` leaves it to the task.
    pub top_k: Option<usize>,
    pub threshold: f32,
    pub overlap: f32,
}

impl Reading {
    /// Reads the tensors as `model` declares them. Fails if the model does not fit `task`, or if
    /// neither it nor the settings tell how it is to be read.
    pub fn new(task: Task, model: &Model, settings: &Settings) -> Result<Reading, TaskError> {
        Reader::new(Some(task), settings).read_for_use(Ends::declared(model))
    }

    /// Reads the tensors as `context` has them, after giving a size to a free input.
    pub fn of_context(
        task: Task,
        context: &mut InferenceContext,
        settings: &Settings,
    ) -> Result<Reading, TaskError> {
        let mut reader = Reader::new(Some(task), settings);
        let mut ends = Ends::loaded(context);
        if let Some(shape) = reader.resize(&mut ends)? {
            context.resize_inputs(&[&shape])?;
        }
        Ok(Reading {
            cpu: Cpu::new(context.isa()).unwrap_or(Cpu::SCALAR),
            ..reader.read_for_use(Ends::loaded(context))?
        })
    }

    /// Reads the segments of a [`Pipeline`](crate::device::Pipeline) as one model.
    pub fn of_segments(
        task: Task,
        segments: &[Model],
        settings: &Settings,
    ) -> Result<Reading, TaskError> {
        let none = || Error::WrongSegments("there are none".into());
        let ends = Ends::of_segments(segments).ok_or_else(none)?;
        Reader::new(Some(task), settings).read_for_use(ends)
    }

    /// Each decision about `model` with its evidence, up to one over which it is refused. There are
    /// none for a model that takes no picture.
    pub fn explain(model: &Model, settings: &Settings) -> Vec<Decision> {
        let mut reader = Reader::new(None, settings);
        match reader.read(Ends::declared(model)) {
            Ok(reading) => return reading.decisions,
            Err(TaskError::NotAnImageModel(_) | TaskError::WrongTask { .. }) => {}
            Err(error) => reader
                .decisions
                .push(Decision::refused(reader.subject, &error)),
        }
        reader.decisions
    }

    /// Each decision with its evidence.
    pub fn decisions(&self) -> &[Decision] {
        &self.decisions
    }

    /// How frames are prepared.
    pub fn preprocessing(&self) -> &Preprocessing {
        &self.preprocessing
    }

    /// The names of the classes, by the indices that results have.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// Makes what fills the model's input.
    pub fn preprocessor(&self) -> Preprocessor {
        Preprocessor::new(self.preprocessing.clone(), self.input.clone(), self.cpu)
    }

    pub(super) fn wrong_task(&self, wanted: Task) -> TaskError {
        TaskError::WrongTask {
            wanted,
            fitting: Some(self.head.task()),
            outputs: self
                .outputs
                .iter()
                .map(|output| output.info.clone())
                .collect(),
        }
    }
}

impl Task {
    /// The task that the model's declared tensors fit.
    pub fn of(model: &Model) -> Option<Task> {
        let settings = Settings::new();
        let mut reader = Reader::new(None, &settings);
        let outline = reader.outline(Ends::declared(model)).ok()?;
        Some(reader.family(&outline).ok()?.head.task())
    }
}

impl Preprocessing {
    /// What the tasks do for `model` unless their [`Settings`] differ, if its file tells.
    pub fn for_model(model: &Model) -> Option<Preprocessing> {
        Preprocessing::with_settings(model, &Settings::new())
    }

    /// What the tasks do for `model` with these settings, unless they refuse it.
    pub fn with_settings(model: &Model, settings: &Settings) -> Option<Preprocessing> {
        let reading = Reader::new(None, settings).read(Ends::declared(model));
        Some(reading.ok()?.preprocessing)
    }
}

impl Preprocessor {
    /// Prepares one picture at a time for a classifier, or for any network that could become one.
    fn for_network(model: &Model, settings: &Settings) -> Result<Preprocessor, TaskError> {
        let mut ends = Ends::declared(model);
        if let [input] = &mut ends.inputs[..]
            && let [_, a, b, c] = *input.shape()
        {
            let resized = input.set_shape(&[1, a, b, c]);
            resized.map_err(|error| TaskError::WrongTensor(error.to_string()))?;
        }
        let mut reader = Reader::new(None, settings);
        let outline = reader.outline(ends)?;
        let family = families::classifier::family(&outline, ClassHead::Plain(Scores::Logits));
        let plan = reader.preprocessing(&outline, &family)?;
        Ok(Preprocessor::new(plan, outline.input, Cpu::best()))
    }

    /// One for the network, or if nothing tells its range, one for each likely range.
    pub(crate) fn candidates(
        model: &Model,
        settings: &Settings,
    ) -> Result<Vec<Preprocessor>, TaskError> {
        let is_open = settings.mean.is_none() && settings.std.is_none();
        match Preprocessor::for_network(model, settings) {
            Err(TaskError::Undecided(_)) if is_open => {}
            decided => return Ok(vec![decided?]),
        }
        let mut candidates = Vec::new();
        for range in Normalization::LIKELY {
            let mut guess = settings.clone().mean(range.mean).std(range.std);
            if range == Normalization::CAFFE {
                guess.channel_order.get_or_insert(ChannelOrder::Bgr);
            }
            let candidate = Preprocessor::for_network(model, &guess)?;
            if range.is_uniform() || !candidate.plan().is_grey() {
                candidates.push(candidate);
            }
        }
        Ok(candidates)
    }
}

/// Makes the decisions in turn, and notes each.
struct Reader<'a> {
    wanted: Option<Task>,
    settings: &'a Settings,
    decisions: Vec<Decision>,
    /// What is being decided.
    subject: &'static str,
}

impl<'a> Reader<'a> {
    fn new(wanted: Option<Task>, settings: &'a Settings) -> Reader<'a> {
        Reader {
            wanted,
            settings,
            decisions: Vec::new(),
            subject: "size",
        }
    }

    fn note(&mut self, choice: impl ToString, evidence: &str) {
        self.decisions
            .push(Decision::made(self.subject, choice, evidence));
    }

    fn read_for_use(&mut self, ends: Ends) -> Result<Reading, TaskError> {
        let reading = self.read(ends)?;
        if let Some(classes) = reading.classes {
            reading.labels.warn_unless_they_cover(classes);
        }
        Ok(reading)
    }

    fn read(&mut self, ends: Ends) -> Result<Reading, TaskError> {
        let outline = self.outline(ends)?;
        let family = self.family(&outline)?;
        let preprocessing = self.preprocessing(&outline, &family)?;
        let (labels, classes) = self.labels(&outline, &family)?;
        let output = |(info, shape): (TensorInfo, &Vec<usize>)| Output {
            info,
            length: (family.lengths == Lengths::Fixed).then(|| shape.iter().product()),
        };
        Ok(Reading {
            input: outline.input,
            outputs: outline
                .outputs
                .into_iter()
                .zip(&outline.shapes)
                .map(output)
                .collect(),
            preprocessing,
            cpu: Cpu::best(),
            head: family.head,
            classes,
            labels,
            selection: Selection {
                top_k: self.settings.top_k,
                threshold: fraction(self.settings.threshold.unwrap_or(family.threshold))?,
                overlap: fraction(self.settings.overlap.unwrap_or(family.overlap))?,
            },
            decisions: self.decisions.clone(),
        })
    }

    /// Gives a size to a free input, and returns its new shape.
    fn resize(&mut self, ends: &mut Ends) -> Result<Option<[usize; 4]>, TaskError> {
        let Some(shape) = ends.wanted_shape(self.settings)? else {
            return Ok(None);
        };
        let resized = ends.inputs[0].set_shape(&shape.value);
        resized.map_err(|error| TaskError::Setting(error.to_string()))?;
        self.note(format!("{:?}", shape.value), &shape.evidence);
        Ok(Some(shape.value))
    }

    fn outline<'m>(&mut self, mut ends: Ends<'m>) -> Result<Outline<'m>, TaskError> {
        self.resize(&mut ends)?;
        self.subject = "family";
        Outline::new(ends)
    }

    fn family(&mut self, outline: &Outline) -> Result<Family, TaskError> {
        let found = families::recognise(&Question {
            outline,
            settings: self.settings,
            wanted: self.wanted,
        })?;
        let fitting = found.as_ref().map(|family| family.head.task());
        let serves = |family: &Family| self.wanted.is_none_or(|task| family.head.serves(task));
        let family = found.filter(serves).ok_or_else(|| TaskError::WrongTask {
            wanted: self.wanted.unwrap_or(Task::Classify),
            fitting,
            outputs: outline.outputs.clone(),
        })?;
        self.note(family.name, &family.evidence);
        self.decisions.extend(family.decisions.iter().cloned());
        Ok(family)
    }

    fn preprocessing(
        &mut self,
        outline: &Outline,
        family: &Family,
    ) -> Result<Preprocessing, TaskError> {
        let convention = family.convention;
        let customary = format!("the convention of its family, {}", family.name);

        self.subject = "range";
        let usual = convention
            .normalization
            .map(|usual| Decided::new(usual, &customary));
        let range = input_range::decide(outline, usual, self.settings)?;
        let is_inferred = self.settings.mean.is_none() && outline.metadata.normalization.is_none();
        let is_inferred_as = |known| is_inferred && range.value == known;
        let channel_order = match self.settings.channel_order {
            Some(order) => order,
            None if is_inferred_as(Normalization::CAFFE) => ChannelOrder::Bgr,
            None => convention.channel_order,
        };
        match channel_order {
            ChannelOrder::Rgb => self.note(range.value, &range.evidence),
            other => self.note(format!("{}, {other}", range.value), &range.evidence),
        }

        self.subject = "fit";
        let is_torchvision =
            family.head.task() == Task::Classify && is_inferred_as(Normalization::TORCHVISION);
        let fit = match (self.settings.fit, convention.fit) {
            (Some(fit), _) => Decided::given(fit),
            (None, Some(fit)) => Decided::new(fit, customary),
            (None, None) if is_torchvision => Decided::new(Fit::Crop, "torchvision's convention"),
            (None, None) => Decided::new(Fit::Stretch, "the convention of Keras and pycoral"),
        };
        self.note(fit.value, &fit.evidence);
        Ok(Preprocessing {
            fit: fit.value,
            normalization: range.value,
            channel_order,
            layout: outline.layout,
            bars: convention.bars,
            alignment: convention.alignment,
        })
    }

    /// The labels, and the number of classes that results can have.
    fn labels(
        &mut self,
        outline: &Outline,
        family: &Family,
    ) -> Result<(Labels, Option<usize>), TaskError> {
        self.subject = "labels";
        let embedded = || {
            let found = Labels::from_model(outline.model);
            let found = found.inspect_err(|error| log::warn!("classes go without names: {error}"));
            Some(Decided::new(found.ok()??, "embedded in the model"))
        };
        let given = self.settings.labels.clone().map(Decided::given);
        let Some(labels) = given.or_else(embedded) else {
            let names = family.default_labels.iter().copied().enumerate();
            return Ok((names.collect(), family.classes));
        };
        let is_one_sigmoid = family.head.task() == Task::Classify && family.classes == Some(1);
        if is_one_sigmoid && labels.value.len() == 2 {
            let evidence = format!("{}; the one score is the second's", labels.evidence);
            self.note(2, &evidence);
            return Ok((labels.value, Some(2)));
        }
        let (fitted, change) = labels.value.fitted(family.classes, family.first_class)?;
        self.note(fitted.len(), &(labels.evidence + change));
        Ok((fitted, family.classes))
    }
}
