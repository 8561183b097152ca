//! The four tasks, each on one context.

use std::time::{Duration, Instant};

use super::{
    decode::{
        boxes::BoxDecoder, classes::ClassDecoder, decoder::Decoder, masks::MaskDecoder,
        poses::PoseDecoder,
    },
    error::TaskError,
    picture::frame::Frame,
    preprocess::{Preprocessing, Preprocessor},
    reading::Reading,
    results::{Class, Detection, Pose, Segmentation},
    settings::Settings,
};
use crate::context::InferenceContext;

/// Names what a picture shows, with a model whose one output has a number for each class.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("mobilenet_edgetpu.tflite")?;
/// let mut classifier = tasks::Classifier::new(context, tasks::Settings::new().top_k(5))?;
/// for class in classifier.classify(&tasks::open_photo("parrot.jpg")?)? {
///     println!("{:.2} {}", class.score, class.label.as_deref().unwrap_or("no name"));
/// }
/// # Ok::<(), tasks::TaskError>(())
/// ```
pub type Classifier = TaskRunner<ClassDecoder>;

/// Finds objects, with an SSD, a YOLO, a YOLOX, an RT-DETR, a BlazeFace or a FOMO.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("ssd_edgetpu.tflite")?;
/// let settings = tasks::Settings::new().labels(tasks::Labels::from_file("coco.txt")?);
/// let mut detector = tasks::Detector::new(context, settings)?;
/// let pixels = vec![0; 2048 * 480];
/// let objects = detector.detect(tasks::Frame::new(&pixels, 640, 480, 2048))?;
/// # Ok::<(), tasks::TaskError>(())
/// ```
pub type Detector = TaskRunner<BoxDecoder>;

/// Gives each pixel a class, with a YOLO for segmentation or a model whose output is class indices,
/// a score for each class, or one foreground score. In the last case class 0 is the background and
/// class 1 the foreground.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("deeplab_edgetpu.tflite")?;
/// let mut segmenter = tasks::Segmenter::new(context, tasks::Settings::new())?;
/// let found = segmenter.segment(&tasks::open_photo("bird.jpg")?)?;
/// let class_at_centre = found.mask[found.height / 2 * found.width + found.width / 2];
/// # Ok::<(), tasks::TaskError>(())
/// ```
pub type Segmenter = TaskRunner<MaskDecoder>;

/// Finds people's keypoints, with a single-pose MoveNet, a PoseNet that ends in Coral's decoder, or
/// a YOLO for poses.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("movenet_edgetpu.tflite")?;
/// let mut estimator = tasks::PoseEstimator::new(context, tasks::Settings::new())?;
/// for pose in estimator.estimate(&tasks::open_photo("squat.jpg")?)? {
///     let [nose, ..] = pose.keypoints;
///     println!("a nose at {}, {}", nose.x, nose.y);
/// }
/// # Ok::<(), tasks::TaskError>(())
/// ```
pub type PoseEstimator = TaskRunner<PoseDecoder>;

/// Where the time for the last frame went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// From the frame to the filled input tensor.
    pub preprocess: Duration,
    /// The model itself.
    pub inference: Duration,
}

/// A task on one context: a [`Classifier`], a [`Detector`], a [`Segmenter`] or a [`PoseEstimator`].
#[derive(Debug)]
pub struct TaskRunner<D> {
    context: InferenceContext,
    reading: Reading,
    preprocessor: Preprocessor,
    decoder: D,
    timing: Timing,
}

impl<D: Decoder> TaskRunner<D> {
    /// Fails if the model is for another task, naming the one that it fits, or if neither the model
    /// nor the settings tell how it is to be read.
    pub fn new(mut context: InferenceContext, settings: Settings) -> Result<Self, TaskError> {
        let reading = Reading::of_context(D::TASK, &mut context, &settings)?;
        Ok(TaskRunner {
            context,
            preprocessor: reading.preprocessor(),
            decoder: D::new(&reading)?,
            reading,
            timing: Timing::default(),
        })
    }

    /// The results for a frame, for code that serves any task.
    pub fn run<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&D::Results, TaskError> {
        // A recurrent model must not remember the last picture.
        self.context.reset_state()?;
        let started = Instant::now();
        let placement = self
            .preprocessor
            .run(frame, self.context.input_mut(0)?.buffer)?;
        let preprocess = started.elapsed();
        self.context.invoke()?;
        self.timing = Timing {
            preprocess,
            inference: started.elapsed() - preprocess,
        };
        self.decoder.decode(&self.context, placement)
    }

    /// Changes the lowest score of a result, from 0 to 1, for the frames to come.
    pub fn set_threshold(&mut self, score: f32) -> Result<(), TaskError> {
        self.decoder.set_threshold(score)
    }

    /// The context, which tells where the model runs.
    pub fn context(&self) -> &InferenceContext {
        &self.context
    }

    /// Gives the context back.
    pub fn into_context(self) -> InferenceContext {
        self.context
    }

    /// What was decided about the model, and why.
    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// How frames are prepared.
    pub fn preprocessing(&self) -> &Preprocessing {
        self.reading.preprocessing()
    }

    /// How long the last frame took.
    pub fn timing(&self) -> Timing {
        self.timing
    }
}

impl Classifier {
    /// The likeliest classes, best first.
    pub fn classify<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&[Class], TaskError> {
        self.run(frame)
    }
}

impl Detector {
    /// The objects in the frame, best first.
    pub fn detect<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&[Detection], TaskError> {
        self.run(frame)
    }
}

impl Segmenter {
    /// The mask at the frame's own size, and the classes in it.
    pub fn segment<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&Segmentation, TaskError> {
        self.run(frame)
    }
}

impl PoseEstimator {
    /// The people in the frame, best first.
    pub fn estimate<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&[Pose], TaskError> {
        self.run(frame)
    }
}
