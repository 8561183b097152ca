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

mod classify;
mod detect;
mod frame;
mod head;
mod labels;
mod metadata;
mod pipeline;
mod pose;
mod preprocess;
mod segment;
mod settings;
mod ssd;
mod ultralytics;
mod yolo;

pub use classify::{Class, Classifier};
pub use detect::{Bounds, Detection, Detector};
pub use frame::{Frame, decode_photo, open_photo};
pub use head::Task;
pub use image;
use itertools::Itertools;
pub use labels::Labels;
pub use pipeline::Timing;
pub use pose::{Keypoint, Pose, PoseEstimator};
pub use preprocess::{Fit, Normalization, Preprocessing};
use runecoral_model::{tensor::TensorInfo, text::Printable};
pub use segment::{Region, Segmentation, Segmenter};
pub use settings::Settings;

use crate::error::{Error, InferError};

/// Why a task failed.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// A file could not be read, or the model is damaged.
    #[error(transparent)]
    Load(#[from] Error),
    /// The model failed to run.
    #[error(transparent)]
    Infer(#[from] InferError),
    /// The model's inputs are not one picture.
    #[error(
        "the model does not take one picture of 1 or 3 channels: its inputs are {}; `runecoral run` takes any tensors",
        .0.iter().join("; ")
    )]
    NotAnImageModel(Vec<TensorInfo>),
    /// The model leaves its picture's size free, and the context has not been given one.
    #[error(
        "the height and width of {0} are free; set them with `resize_inputs`, or export the model \
         for one size"
    )]
    NoPictureSize(Box<TensorInfo>),
    /// The model's outputs are not those of the task.
    #[error("the model does not fit `{wanted}`: its outputs are {}; {}", outputs.iter().join("; "), advice(*fitting))]
    #[non_exhaustive]
    WrongTask {
        /// The task that was asked for.
        wanted: Task,
        /// The task that the outputs do fit.
        fitting: Option<Task>,
        /// The model's outputs.
        outputs: Vec<TensorInfo>,
    },
    /// A photo cannot be decoded, or a frame's sizes disagree.
    #[error("{}: {}", Printable(name), Printable(cause))]
    #[non_exhaustive]
    Picture {
        /// The file or frame.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A label file is ambiguous or empty.
    #[error("{}: {cause}", Printable(name))]
    #[non_exhaustive]
    Labels {
        /// The file.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A setting is out of its range.
    #[error("invalid setting: {0}")]
    Setting(String),
}

fn advice(fitting: Option<Task>) -> String {
    match fitting {
        Some(task) => format!("they fit `runecoral {task}`"),
        None => "no image task decodes them, but `runecoral run` saves them as they are".into(),
    }
}

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The position and value of the first maximum.
fn best(values: impl Iterator<Item = f32>) -> (usize, f32) {
    values
        .enumerate()
        .fold((0, f32::NEG_INFINITY), |best, next| {
            if next.1 > best.1 { next } else { best }
        })
}
