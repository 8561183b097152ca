//! What can go wrong between a photo and an answer.

use itertools::Itertools;
use runecoral_model::{tensor::TensorInfo, text::Printable};

use super::task::Task;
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
        "the model does not take one picture of 1 or 3 channels: its inputs are {}{}; `runecoral run` takes any tensors",
        .0.iter().join("; "),
        waveform_hint(.0)
    )]
    NotAnImageModel(Vec<TensorInfo>),
    /// The model leaves its picture's size free, and nothing says which it was trained on.
    #[error(
        "the height and width of {0} are free, and the file does not say which it was trained on; \
         give them with `--size` or `Settings::size`, most likely 224x224 for a classifier, or \
         else 256x256 or 320x320"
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
    /// The model is of a kind that no task decodes, such as an embedding extractor. The text says
    /// which.
    #[error("the model is {}; `runecoral run` saves its outputs as they are", Printable(.0))]
    OtherKind(String),
    /// The file does not say how the model is to be read, and the readings give different answers.
    /// The text names the setting to give, and its likely values.
    #[error("{0}")]
    Undecided(String),
    /// A photo cannot be decoded, or a frame's sizes disagree.
    #[error("{}: {}", Printable(name), Printable(cause))]
    #[non_exhaustive]
    Picture {
        /// The file or frame.
        name: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A label file is ambiguous, empty or not understood.
    #[error("{}: {}", Printable(name), Printable(cause))]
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
    /// The tensors or bytes given to a [`Preprocessor`](super::Preprocessor) or a
    /// [`Decoder`](super::Decoder) are not those of its model.
    #[error("{0}")]
    WrongTensor(String),
}

fn advice(fitting: Option<Task>) -> String {
    match fitting {
        Some(task) => format!("they fit `runecoral {task}`"),
        None => "no image task decodes them, but `runecoral run` saves them as they are".into(),
    }
}

fn waveform_hint(inputs: &[TensorInfo]) -> &'static str {
    /// A quarter of a second at 16 kHz.
    const FEWEST_SAMPLES: usize = 4000;
    let is_waveform = |input: &TensorInfo| {
        let samples = input.element_count();
        samples >= FEWEST_SAMPLES && input.shape().contains(&samples)
    };
    match inputs {
        [input] if is_waveform(input) => ", as for the waveform of an audio model",
        _ => "",
    }
}
