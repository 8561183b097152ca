//! What a caller can choose about a task.

use std::fmt;

use super::{
    error::TaskError, labels::Labels, normalization::ChannelOrder, picture::geometry::Fit,
};

/// What a model's numbers for classes are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scores {
    /// From 0 to 1, and used as they are.
    Probabilities,
    /// Any numbers, which a softmax or a sigmoid turns into probabilities.
    Logits,
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Scores::Probabilities => "probabilities",
            Scores::Logits => "logits",
        })
    }
}

/// What the four numbers of a box are, for a detector that gives boxes and scores apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BoxFormat {
    /// The centre's x and y, the width and the height.
    Centres,
    /// Left, top, right and bottom.
    Corners,
}

/// The choices of a task. Whatever is not set follows from the model.
///
/// A value out of its range is a [`TaskError::Setting`] when the task is made.
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct Settings {
    pub(super) top_k: Option<usize>,
    pub(super) threshold: Option<f32>,
    pub(super) overlap: Option<f32>,
    pub(crate) labels: Option<Labels>,
    pub(super) mean: Option<[f32; 3]>,
    pub(super) std: Option<[f32; 3]>,
    pub(super) channel_order: Option<ChannelOrder>,
    pub(super) fit: Option<Fit>,
    pub(super) size: Option<[usize; 2]>,
    pub(super) scores: Option<Scores>,
    pub(super) box_format: Option<BoxFormat>,
}

impl Settings {
    /// The defaults.
    pub fn new() -> Settings {
        Settings::default()
    }

    /// The most results for a frame: by default 3 classes, 100 detections or poses, and all
    /// regions.
    pub fn top_k(mut self, count: usize) -> Settings {
        self.top_k = Some(count);
        self
    }

    /// The lowest score of a result: by default 0 for classes, 0.4 for SSD, 0.25 for YOLO and
    /// RT-DETR, 0.5 for BlazeFace and FOMO, and 0.2 for MoveNet and PoseNet. For a single-channel
    /// mask it is the probability at which foreground begins, 0.5 by default.
    pub fn threshold(mut self, score: f32) -> Settings {
        self.threshold = Some(score);
        self
    }

    /// The intersection over union above which two boxes of one class count as one object: by
    /// default 0.45, or 0.3 for BlazeFace.
    pub fn overlap(mut self, ratio: f32) -> Settings {
        self.overlap = Some(ratio);
        self
    }

    /// The names of the classes, in place of those embedded in the model.
    pub fn labels(mut self, labels: Labels) -> Settings {
        self.labels = Some(labels);
        self
    }

    /// Overrides [`Normalization::mean`](super::Normalization::mean).
    pub fn mean(mut self, mean: [f32; 3]) -> Settings {
        self.mean = Some(mean);
        self
    }

    /// Overrides [`Normalization::std`](super::Normalization::std).
    pub fn std(mut self, std: [f32; 3]) -> Settings {
        self.std = Some(std);
        self
    }

    /// Overrides the order in which the model takes the colours.
    pub fn channel_order(mut self, order: ChannelOrder) -> Settings {
        self.channel_order = Some(order);
        self
    }

    /// Overrides the model family's way of resizing.
    pub fn fit(mut self, fit: Fit) -> Settings {
        self.fit = Some(fit);
        self
    }

    /// The size to which a task resizes the model's input, for a model that leaves it free.
    pub fn size(mut self, width: usize, height: usize) -> Settings {
        self.size = Some([width, height]);
        self
    }

    /// Overrides what an output of scores is taken for, and any calibration in the metadata.
    pub fn scores(mut self, scores: Scores) -> Settings {
        self.scores = Some(scores);
        self
    }

    /// Overrides what the numbers of a separate output of boxes are taken for.
    pub fn box_format(mut self, format: BoxFormat) -> Settings {
        self.box_format = Some(format);
        self
    }
}

/// Checks a threshold or an overlap.
pub(super) fn fraction(value: f32) -> Result<f32, TaskError> {
    if !(0.0..=1.0).contains(&value) {
        let cause = "a threshold or an overlap must be from 0 to 1";
        return Err(TaskError::Setting(cause.to_owned()));
    }
    Ok(value)
}
