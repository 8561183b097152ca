//! The four tasks behind one interface, and their results as text and JSON.

use std::{
    io::{self, Write},
    sync::Arc,
};

use runecoral::{
    Backend, InferenceContext,
    tasks::{
        Bounds, Class, Classifier, Detection, Detector, Keypoint, Pose, PoseEstimator, Region,
        Segmentation, Segmenter, Settings, Task, TaskError, Timing, image::RgbImage,
    },
};
use serde_json::{Value, json};

use crate::terminal::{number, printable};

pub enum Runner {
    Classify(Classifier),
    Detect(Detector),
    Segment(Segmenter),
    Pose(PoseEstimator),
}

pub enum Answer {
    Classes(Vec<Class>),
    Objects(Vec<Detection>),
    Mask(Segmentation),
    Poses(Vec<Pose>),
}

impl Runner {
    pub fn new(
        task: Task,
        context: InferenceContext,
        settings: Settings,
    ) -> Result<Runner, TaskError> {
        match task {
            Task::Detect => Detector::new(context, settings).map(Runner::Detect),
            Task::Segment => Segmenter::new(context, settings).map(Runner::Segment),
            Task::Pose => PoseEstimator::new(context, settings).map(Runner::Pose),
            _ => Classifier::new(context, settings).map(Runner::Classify),
        }
    }

    pub fn answer(&mut self, photo: &RgbImage) -> Result<Answer, TaskError> {
        Ok(match self {
            Runner::Classify(task) => Answer::Classes(task.classify(photo)?.to_vec()),
            Runner::Detect(task) => Answer::Objects(task.detect(photo)?.to_vec()),
            Runner::Segment(task) => Answer::Mask(task.segment(photo)?.clone()),
            Runner::Pose(task) => Answer::Poses(task.estimate(photo)?.to_vec()),
        })
    }

    /// Where the last answer was computed, which failover can change, and how quickly.
    pub fn last_call(&self) -> (Backend, Timing) {
        match self {
            Runner::Classify(task) => (task.context().backend(), task.timing()),
            Runner::Detect(task) => (task.context().backend(), task.timing()),
            Runner::Segment(task) => (task.context().backend(), task.timing()),
            Runner::Pose(task) => (task.context().backend(), task.timing()),
        }
    }
}

/// The label, or the index of a class without one.
pub fn name(index: usize, label: &Option<Arc<str>>) -> String {
    label
        .as_deref()
        .map_or_else(|| format!("class {index}"), printable)
}

fn name_and_index(index: usize, label: &Option<Arc<str>>) -> String {
    name(index, label)
        + &label
            .as_ref()
            .map(|_| format!(" (class {index})"))
            .unwrap_or_default()
}

impl Answer {
    pub fn to_json(&self) -> Vec<Value> {
        let class = |Class {
                         index,
                         label,
                         score,
                         ..
                     }: &Class| json!({"index": index, "label": label.as_deref(), "score": number(*score)});
        let object = |Detection {
                          index,
                          label,
                          score,
                          bounds,
                          ..
                      }: &Detection| {
            let [left, top, right, bottom] =
                [bounds.left, bounds.top, bounds.right, bounds.bottom].map(number);
            let bounds = json!({"left": left, "top": top, "right": right, "bottom": bottom});
            json!({"index": index, "label": label.as_deref(), "score": number(*score), "box": bounds})
        };
        let region = |Region {
                          index,
                          label,
                          share,
                          ..
                      }: &Region| json!({"index": index, "label": label.as_deref(), "share": number(*share)});
        let keypoint = |Keypoint {
                            name, x, y, score, ..
                        }| json!({"name": name, "x": number(x), "y": number(y), "score": number(score)});
        let pose = |pose: &Pose| json!({"score": number(pose.score), "keypoints": pose.keypoints.map(keypoint)});
        match self {
            Answer::Classes(classes) => classes.iter().map(class).collect(),
            Answer::Objects(objects) => objects.iter().map(object).collect(),
            Answer::Mask(mask) => mask.regions.iter().map(region).collect(),
            Answer::Poses(poses) => poses.iter().map(pose).collect(),
        }
    }

    pub fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut rows = Vec::new();
        match self {
            Answer::Classes(classes) => {
                rows.extend(
                    classes
                        .iter()
                        .map(|class| (class.score, name_and_index(class.index, &class.label))),
                );
            }
            Answer::Objects(objects) => rows.extend(objects.iter().map(|found| {
                let (
                    name,
                    Bounds {
                        left,
                        top,
                        right,
                        bottom,
                    },
                ) = (name_and_index(found.index, &found.label), found.bounds);
                (
                    found.score,
                    format!("{name} from ({left:.0}, {top:.0}) to ({right:.0}, {bottom:.0})"),
                )
            })),
            Answer::Mask(mask) => {
                rows.extend(
                    mask.regions
                        .iter()
                        .map(|region| (region.share, name_and_index(region.index, &region.label))),
                );
            }
            Answer::Poses(poses) => {
                for (number, pose) in (1..).zip(poses) {
                    rows.push((pose.score, format!("person {number}")));
                    let row = |Keypoint {
                                   name, x, y, score, ..
                               }| {
                        (score, format!("  {name:<14} ({x:.0}, {y:.0})"))
                    };
                    rows.extend(pose.keypoints.map(row));
                }
            }
        }
        if rows.is_empty() {
            writeln!(out, "  nothing reaches the threshold")?;
        }
        rows.iter()
            .try_for_each(|(part, text)| writeln!(out, "  {:5.1}%  {text}", 100.0 * part))
    }
}
