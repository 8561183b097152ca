//! What a caller can choose about a task, and the defaults.

use super::{Fit, Labels, Preprocessing, TaskError, head::Head};

/// The choices of a task. Whatever is not set follows from the model.
///
/// A value out of its range is a [`TaskError::Setting`] when the task is made.
#[derive(Debug, Clone, Default, PartialEq)]
#[must_use]
pub struct Settings {
    top_k: Option<usize>,
    threshold: Option<f32>,
    overlap: Option<f32>,
    pub(super) labels: Option<Labels>,
    mean: Option<[f32; 3]>,
    std: Option<[f32; 3]>,
    fit: Option<Fit>,
}

impl Settings {
    /// The defaults.
    pub fn new() -> Settings {
        Settings::default()
    }

    /// The most results for a frame: by default 3 classes, 100 detections or poses, and all
    /// regions.
    pub fn top_k(self, count: usize) -> Settings {
        Settings {
            top_k: Some(count),
            ..self
        }
    }

    /// The lowest score of a result: by default 0 for classes, 0.4 for SSD, 0.25 for YOLO and 0.2
    /// for poses. For a single-channel mask it is the probability at which foreground begins,
    /// 0.5 by default.
    pub fn threshold(self, score: f32) -> Settings {
        Settings {
            threshold: Some(score),
            ..self
        }
    }

    /// The intersection over union above which the weaker of two YOLO boxes of one class is
    /// dropped; 0.45 by default.
    pub fn overlap(self, ratio: f32) -> Settings {
        Settings {
            overlap: Some(ratio),
            ..self
        }
    }

    /// The names of the classes, in place of those embedded in the model.
    pub fn labels(self, labels: Labels) -> Settings {
        Settings {
            labels: Some(labels),
            ..self
        }
    }

    /// Overrides [`Normalization::mean`](super::Normalization::mean).
    pub fn mean(self, mean: [f32; 3]) -> Settings {
        Settings {
            mean: Some(mean),
            ..self
        }
    }

    /// Overrides [`Normalization::std`](super::Normalization::std).
    pub fn std(self, std: [f32; 3]) -> Settings {
        Settings {
            std: Some(std),
            ..self
        }
    }

    /// Overrides the model family's way of resizing.
    pub fn fit(self, fit: Fit) -> Settings {
        Settings {
            fit: Some(fit),
            ..self
        }
    }

    pub(super) fn selection(&self, head: Head) -> Result<Selection, TaskError> {
        let (top_k, threshold) = match head {
            Head::Scores(_) => (3, 0.0),
            Head::Ssd(_) => (100, 0.4),
            Head::Yolo(_) => (100, 0.25),
            Head::Mask(_) => (usize::MAX, 0.5),
            Head::Pose(_) => (100, 0.2),
        };
        let (threshold, overlap) = (
            self.threshold.unwrap_or(threshold),
            self.overlap.unwrap_or(0.45),
        );
        if !(0.0..=1.0).contains(&threshold) || !(0.0..=1.0).contains(&overlap) {
            return Err(TaskError::Setting(
                "a threshold or an overlap must be from 0 to 1".to_owned(),
            ));
        }
        Ok(Selection {
            top_k: self.top_k.unwrap_or(top_k),
            threshold,
            overlap,
        })
    }

    pub(super) fn applied_to(&self, mut plan: Preprocessing) -> Result<Preprocessing, TaskError> {
        plan.fit = self.fit.unwrap_or(plan.fit);
        if self.mean.or(self.std).is_some() {
            plan.normalization.mean = self.mean.unwrap_or(plan.normalization.mean);
            plan.normalization.std = self.std.unwrap_or(plan.normalization.std);
            plan.origin = "from the settings";
            if !plan.normalization.is_usable() {
                return Err(TaskError::Setting(
                    "the mean and std must be finite, and the std not zero".to_owned(),
                ));
            }
        }
        Ok(plan)
    }
}

/// Which results are kept.
#[derive(Debug, Clone, Copy)]
pub(super) struct Selection {
    pub top_k: usize,
    pub threshold: f32,
    pub overlap: f32,
}
