//! What a family tells about a model that it recognises.

use std::{fmt::Debug, sync::Arc};

use runecoral_cpu::boxes::{Candidate, Rectangle};

use crate::tasks::{
    error::TaskError,
    evidence::{
        calibration::Calibration,
        decision::{Decided, Decision},
        outline::Outline,
    },
    labels::{FirstClass, Labels},
    normalization::{ChannelOrder, Normalization},
    picture::geometry::{Alignment, Fit},
    settings::{Scores, Settings},
    task::Task,
};

/// The dequantized outputs for one picture.
pub type Reals = [Vec<f32>];
/// The x and y of each of COCO's keypoints in fractions of the input, and its score.
pub type Points = [[f32; 3]; 17];

/// `Ok(None)` is for a model of another family, and an error for one of this family that cannot be
/// read.
pub type Recogniser = fn(&Question) -> Result<Option<Family>, TaskError>;

pub struct Question<'a> {
    pub outline: &'a Outline<'a>,
    pub settings: &'a Settings,
    /// It decides only between readings that the file allows equally.
    pub wanted: Option<Task>,
}

impl Question<'_> {
    /// Whether the settings or the labels say that this many numbers are scores of classes.
    pub fn is_told_classes(&self, count: usize) -> bool {
        let embedded = || Labels::from_model(self.outline.model).ok().flatten();
        // One score may be the second of two labels.
        let fits = |labels: Labels| labels.len() == count || (count, labels.len()) == (1, 2);
        let labels = || self.settings.labels.clone().or_else(embedded);
        self.settings.scores.is_some() || labels().is_some_and(fits)
    }
}

/// Outputs that hold boxes.
pub trait BoxHead: Debug + Send + Sync {
    /// Adds the boxes that reach the threshold, in fractions of the input. Each candidate's index
    /// is its row. It reserves room for as many as there can be.
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>);

    fn overlaps(&self) -> Overlaps;
}

/// What becomes of boxes of one class that overlap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overlaps {
    /// The model has dealt with them.
    Kept,
    /// The best stays.
    Suppressed,
    /// They are averaged by score.
    Averaged,
}

/// Outputs that hold people's keypoints.
pub trait PoseHead: BoxHead {
    fn points(&self, outputs: &Reals, row: usize) -> Points;
}

/// Outputs that hold a mask for each box.
pub trait InstanceHead: BoxHead {
    /// The width and height of a mask.
    fn mask_size(&self) -> [usize; 2];

    /// Fills `logits` with the mask of a row.
    fn mask(&self, outputs: &Reals, row: usize, logits: &mut [f32]);
}

/// Outputs that hold a class for each cell of a grid.
pub trait MaskHead: Debug + Send + Sync {
    /// Width and height.
    fn size(&self) -> [usize; 2];

    fn classes(&self, outputs: &Reals, threshold: f32, cells: &mut [u16]);
}

/// How a classifier's numbers become probabilities.
#[derive(Debug, Clone)]
pub enum ClassHead {
    Plain(Scores),
    Calibrated(Calibration),
}

/// What decodes the outputs.
#[derive(Debug, Clone)]
pub enum Head {
    Classes(ClassHead),
    Boxes(Arc<dyn BoxHead>),
    Poses(Arc<dyn PoseHead>),
    Instances(Arc<dyn InstanceHead>),
    Mask(Arc<dyn MaskHead>),
}

impl Head {
    /// The task that the model is meant for.
    pub fn task(&self) -> Task {
        match self {
            Head::Classes(_) => Task::Classify,
            Head::Boxes(_) => Task::Detect,
            Head::Poses(_) => Task::Pose,
            Head::Instances(_) | Head::Mask(_) => Task::Segment,
        }
    }

    pub fn serves(&self, task: Task) -> bool {
        self.task() == task || (task == Task::Detect && matches!(self, Head::Instances(_)))
    }
}

/// How a family's own tools prepare a picture.
#[derive(Debug, Clone, Copy)]
pub struct Convention {
    /// `None` if its models differ in that.
    pub normalization: Option<Normalization>,
    pub channel_order: ChannelOrder,
    /// `None` if its models differ in that.
    pub fit: Option<Fit>,
    pub bars: u8,
    pub alignment: Alignment,
}

impl Convention {
    pub const NONE: Convention = Convention {
        normalization: None,
        channel_order: ChannelOrder::Rgb,
        fit: None,
        bars: 0,
        alignment: Alignment::Centre,
    };
    pub const YOLO: Convention = Convention {
        bars: 114,
        ..Convention::new(Normalization::UNIT, Fit::Letterbox)
    };

    pub const fn new(normalization: Normalization, fit: Fit) -> Convention {
        Convention {
            normalization: Some(normalization),
            fit: Some(fit),
            ..Convention::NONE
        }
    }
}

/// Whether the outputs have the lengths that the file declares.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lengths {
    Fixed,
    Free,
}

#[derive(Debug, Clone)]
pub struct Family {
    pub name: &'static str,
    pub evidence: String,
    pub head: Head,
    pub convention: Convention,
    /// The number of classes, where the model tells.
    pub classes: Option<usize>,
    pub first_class: FirstClass,
    /// For a model whose classes are always the same.
    pub default_labels: &'static [&'static str],
    pub threshold: f32,
    pub overlap: f32,
    pub lengths: Lengths,
    /// What else it decided.
    pub decisions: Vec<Decision>,
}

impl Family {
    pub fn new(name: &'static str, evidence: impl Into<String>, head: Head) -> Family {
        Family {
            name,
            evidence: evidence.into(),
            head,
            convention: Convention::NONE,
            classes: None,
            first_class: FirstClass::Object,
            default_labels: &[],
            threshold: 0.25,
            overlap: 0.45,
            lengths: Lengths::Fixed,
            decisions: Vec::new(),
        }
    }

    pub fn with_scores(mut self, scores: &Decided<Scores>) -> Family {
        self.decisions
            .push(Decision::made("scores", scores.value, &scores.evidence));
        self
    }
}

pub fn candidate(row: usize, class: usize, score: f32, rectangle: Rectangle) -> Candidate {
    Candidate {
        rectangle,
        score,
        index: row as u32,
        class: class as u32,
        compared: 0,
    }
}

pub fn from_corners([left, top, right, bottom]: [f32; 4]) -> Rectangle {
    Rectangle {
        top,
        left,
        bottom,
        right,
    }
}

pub fn from_centre([x, y, width, height]: [f32; 4]) -> Rectangle {
    from_corners([
        x - width / 2.0,
        y - height / 2.0,
        x + width / 2.0,
        y + height / 2.0,
    ])
}

/// Divides x, y, x and y by the width and the height.
pub fn to_fractions([x, y, other_x, other_y]: [f32; 4], [width, height]: [f32; 2]) -> [f32; 4] {
    [x / width, y / height, other_x / width, other_y / height]
}
