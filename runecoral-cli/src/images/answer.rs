//! The four tasks behind one interface, and their results as text and JSON.

use std::sync::Arc;

use runecoral::{
    Backend, InferenceContext,
    tasks::{
        Bounds, Class, Classifier, Detection, Detector, Frame, Keypoint, Pose, PoseEstimator,
        Region, Segmentation, Segmenter, Settings, Task, TaskError, Timing,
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

    pub fn answer(&mut self, photo: Frame) -> Result<Answer, TaskError> {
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
        match self {
            Answer::Classes(classes) => classes.iter().map(class_json).collect(),
            Answer::Objects(objects) => objects.iter().map(object_json).collect(),
            Answer::Mask(mask) => mask.regions.iter().map(region_json).collect(),
            Answer::Poses(poses) => poses.iter().map(pose_json).collect(),
        }
    }

    /// The results for people to read.
    pub fn rows(&self) -> Vec<String> {
        let class = |class: &Class| row(class.score, &name_and_index(class.index, &class.label));
        let region =
            |region: &Region| row(region.share, &name_and_index(region.index, &region.label));
        let rows: Vec<String> = match self {
            Answer::Classes(classes) => classes.iter().map(class).collect(),
            Answer::Objects(objects) => objects.iter().map(object_row).collect(),
            Answer::Mask(mask) => mask.regions.iter().map(region).collect(),
            Answer::Poses(poses) => (1..).zip(poses).flat_map(pose_rows).collect(),
        };
        if rows.is_empty() {
            return vec!["nothing reaches the threshold".to_owned()];
        }
        rows
    }
}

fn row(part: f32, text: &str) -> String {
    format!("{:5.1}%  {text}", 100.0 * part)
}

fn object_row(found: &Detection) -> String {
    let name = name_and_index(found.index, &found.label);
    let Bounds {
        left,
        top,
        right,
        bottom,
    } = found.bounds;
    row(
        found.score,
        &format!("{name} from ({left:.0}, {top:.0}) to ({right:.0}, {bottom:.0})"),
    )
}

fn pose_rows((number, pose): (usize, &Pose)) -> impl Iterator<Item = String> {
    let keypoint = |point: Keypoint| {
        row(
            point.score,
            &format!("  {:<14} ({:.0}, {:.0})", point.name, point.x, point.y),
        )
    };
    let title = row(pose.score, &format!("person {number}"));
    std::iter::once(title).chain(pose.keypoints.map(keypoint))
}

fn class_json(class: &Class) -> Value {
    json!({"index": class.index, "label": class.label.as_deref(), "score": number(class.score)})
}

fn object_json(found: &Detection) -> Value {
    json!({
        "index": found.index,
        "label": found.label.as_deref(),
        "score": number(found.score),
        "box": {
            "left": number(found.bounds.left),
            "top": number(found.bounds.top),
            "right": number(found.bounds.right),
            "bottom": number(found.bounds.bottom),
        },
    })
}

fn region_json(region: &Region) -> Value {
    json!({"index": region.index, "label": region.label.as_deref(), "share": number(region.share)})
}

fn pose_json(pose: &Pose) -> Value {
    let keypoint = |point: Keypoint| {
        json!({
            "name": point.name,
            "x": number(point.x),
            "y": number(point.y),
            "score": number(point.score),
        })
    };
    json!({"score": number(pose.score), "keypoints": pose.keypoints.map(keypoint)})
}
