//! Tells from a model's tensors and last operators what its outputs mean.

use std::fmt;

use runecoral_model::{graph::NodeDef, tensor::TensorInfo};

use super::{
    TaskError, classify::ScoresHead, pose::PoseHead, preprocess::Layout, segment::MaskHead,
    ssd::SsdHead, yolo::YoloHead,
};
use crate::model::Model;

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

impl Task {
    /// The task that the model's declared tensors fit.
    pub fn of(model: &Model) -> Option<Task> {
        Outline::declared(model)
            .ok()?
            .head()
            .map(|head| head.task())
    }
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

/// A known kind of outputs.
#[derive(Debug, Clone, Copy)]
pub(super) enum Head {
    Scores(ScoresHead),
    Ssd(SsdHead),
    Yolo(YoloHead),
    Mask(MaskHead),
    Pose(PoseHead),
}

impl Head {
    pub fn task(&self) -> Task {
        match self {
            Head::Scores(_) => Task::Classify,
            Head::Ssd(_) | Head::Yolo(_) => Task::Detect,
            Head::Mask(_) => Task::Segment,
            Head::Pose(_) => Task::Pose,
        }
    }

    /// The number of classes, where the model tells.
    pub fn classes(&self) -> Option<usize> {
        match self {
            Head::Scores(head) => Some(head.classes),
            Head::Ssd(head) => head.class_count,
            Head::Yolo(head) => head.classes(),
            Head::Mask(head) => head.classes,
            Head::Pose(_) => None,
        }
    }
}

/// An image model as seen from outside.
pub(super) struct Outline<'a> {
    pub model: &'a Model,
    pub input: &'a TensorInfo,
    pub layout: Layout,
    pub outputs: Vec<&'a TensorInfo>,
}

impl<'a> Outline<'a> {
    pub fn new(
        model: &'a Model,
        inputs: &[&'a TensorInfo],
        outputs: Vec<&'a TensorInfo>,
    ) -> Result<Self, TaskError> {
        match inputs {
            [input] => Layout::of(input).map(|layout| Outline {
                model,
                input,
                layout,
                outputs,
            }),
            _ => None,
        }
        .ok_or_else(|| match inputs[..] {
            [input]
                if input.rank() == 4 && input.free_axes().contains(&2) && input.shape()[2] == 1 =>
            {
                TaskError::NoPictureSize(input.clone().into())
            }
            _ => TaskError::NotAnImageModel(inputs.iter().copied().cloned().collect()),
        })
    }

    pub fn declared(model: &'a Model) -> Result<Self, TaskError> {
        Outline::new(
            model,
            &model.inputs().collect::<Vec<_>>(),
            model.outputs().collect(),
        )
    }

    pub fn head(&self) -> Option<Head> {
        (PoseHead::recognise(self).map(Head::Pose))
            .or_else(|| SsdHead::recognise(self).map(Head::Ssd))
            .or_else(|| ScoresHead::recognise(self).map(Head::Scores))
            .or_else(|| YoloHead::recognise(self).map(Head::Yolo))
            .or_else(|| MaskHead::recognise(self).map(Head::Mask))
    }

    pub fn only_output(&self) -> Option<&'a TensorInfo> {
        self.outputs
            .first()
            .copied()
            .filter(|_| self.outputs.len() == 1)
    }

    /// The operator that computes output `index`, past any that only change its shape or type, and
    /// which of that operator's outputs it is.
    pub fn source(&self, index: usize) -> Option<(&'a NodeDef, usize)> {
        const TRANSPARENT: [&str; 7] = [
            "CAST",
            "DEQUANTIZE",
            "EXPAND_DIMS",
            "QUANTIZE",
            "RESHAPE",
            "RESIZE_BILINEAR",
            "SQUEEZE",
        ];
        let graph = self.model.file.main();
        let mut tensor = *graph.outputs.get(index)?;
        for node in graph.nodes.iter().rev() {
            match node.outputs.iter().position(|&output| output == tensor) {
                Some(_) if TRANSPARENT.contains(&&*node.operator) => {
                    tensor = (*node.inputs.first()?)?
                }
                Some(slot) => return Some((node, slot)),
                None => {}
            }
        }
        None
    }

    /// Whether the only output holds logits, if the graph tells. A compiled one hides its
    /// operators.
    pub fn gives_logits(&self) -> Option<bool> {
        match &*self.source(0)?.0.operator {
            "SOFTMAX" | "LOGISTIC" => Some(false),
            "CONV_2D" | "FULLY_CONNECTED" | "LOG_SOFTMAX" | "TRANSPOSE_CONV" => Some(true),
            _ => None,
        }
    }
}

/// Decides by the values where the graph did not tell. The margin allows for quantization.
pub(super) fn are_logits(known: Option<bool>, values: &[f32]) -> bool {
    known.unwrap_or_else(|| values.iter().any(|value| !(-0.01..=1.01).contains(value)))
}
