//! What image models are for.

use std::fmt;

/// What an image model is for. Displays as the name of the `runecoral` command that runs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Task {
    /// [`Classifier`](super::Classifier)
    Classify,
    /// [`Detector`](super::Detector)
    Detect,
    /// [`Segmenter`](super::Segmenter)
    Segment,
    /// [`PoseEstimator`](super::PoseEstimator)
    Pose,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Task::Classify => "classify",
            Task::Detect => "detect",
            Task::Segment => "segment",
            Task::Pose => "pose",
        })
    }
}
