//! From a photo to an answer: classes, boxes, masks and poses. Needs the feature `tasks`, which is
//! on by default.
//!
//! Each task wraps an [`InferenceContext`](crate::InferenceContext) on any backend. It prepares a
//! [`Frame`] as the model expects, runs the model and decodes its outputs into the frame's own
//! pixels. After the first frame of a size, it allocates nothing.
//!
//! ```no_run
//! use runecoral::{InferenceContext, tasks};
//!
//! let context = InferenceContext::builder().load_file("ssd_edgetpu.tflite")?;
//! let mut detector = tasks::Detector::new(context, tasks::Settings::new().threshold(0.5))?;
//! for found in detector.detect(&tasks::open_photo("street.jpg")?)? {
//!     println!("{:?} at {:?}", found.label, found.bounds);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! | --- | --- |
//! | Answer one frame at a time | [`Classifier`], [`Detector`], [`Segmenter`], [`PoseEstimator`] |
//! | See what decided a class | [`Explainer`] |
//! | Answer frames on several Corals | [`TaskQueue`] |
//! | Run the model yourself | [`Reading`], [`Preprocessor`], [`Decoder`] |
//! | Pass pictures | [`Frame`], [`open_photo`] |

mod decode;
mod error;
mod evidence;
mod explain;
mod families;
mod input_range;
mod labels;
mod normalization;
mod numbers;
mod picture;
mod preprocess;
mod queue;
mod reading;
mod results;
mod runner;
mod settings;
mod task;

pub use decode::{
    boxes::BoxDecoder,
    classes::ClassDecoder,
    decoder::{Decoder, OutputTensors},
    masks::MaskDecoder,
    poses::PoseDecoder,
};
pub use error::TaskError;
pub use evidence::decision::Decision;
pub(crate) use evidence::metadata::{Metadata, PREPROCESSING_BUFFER};
pub use explain::{Explainer, HeatMap};
pub use image;
pub use labels::Labels;
pub use normalization::{ChannelOrder, Normalization};
pub(crate) use numbers::{best, quantized_span, softmax};
pub use picture::{
    files::is_photo,
    format::{ColourMatrix, ColourRange, PixelFormat},
    frame::{Frame, Plane},
    geometry::{Area, Fit, Placement, Rotation},
    photo::{decode_photo, open_photo},
};
pub use preprocess::{Preprocessing, Preprocessor};
pub use queue::TaskQueue;
pub use reading::Reading;
pub use results::{Bounds, Class, Detection, Keypoint, Pose, Region, Segmentation};
pub use runner::{Classifier, Detector, PoseEstimator, Segmenter, TaskRunner, Timing};
pub use settings::{BoxFormat, Scores, Settings};
pub use task::Task;
