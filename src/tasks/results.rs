//! The answers of the tasks.

use std::sync::Arc;

use runecoral_cpu::boxes::Rectangle;

/// The keypoints of COCO, in its order.
const KEYPOINT_NAMES: [&str; 17] = [
    "nose",
    "left_eye",
    "right_eye",
    "left_ear",
    "right_ear",
    "left_shoulder",
    "right_shoulder",
    "left_elbow",
    "right_elbow",
    "left_wrist",
    "right_wrist",
    "left_hip",
    "right_hip",
    "left_knee",
    "right_knee",
    "left_ankle",
    "right_ankle",
];

/// One answer of a [`Classifier`](super::Classifier).
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Class {
    /// The position among the model's classes.
    pub index: usize,
    /// The name, if the labels have one.
    pub label: Option<Arc<str>>,
    /// The probability, from 0 to 1.
    pub score: f32,
}

impl Class {
    /// A class as a classifier would give it.
    pub fn new(index: usize, label: Option<&str>, score: f32) -> Class {
        Class {
            index,
            label: label.map(Arc::from),
            score,
        }
    }
}

/// A box, in pixels from the frame's top left corner.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Bounds {
    /// The smaller x.
    pub left: f32,
    /// The smaller y.
    pub top: f32,
    /// The larger x.
    pub right: f32,
    /// The larger y.
    pub bottom: f32,
}

impl Bounds {
    /// The area that both boxes cover, over the area that either covers: 1 for equal boxes, 0 for
    /// separate ones.
    pub fn intersection_over_union(&self, other: &Bounds) -> f32 {
        self.rectangle().intersection_over_union(other.rectangle())
    }

    fn rectangle(&self) -> Rectangle {
        Rectangle {
            top: self.top,
            left: self.left,
            bottom: self.bottom,
            right: self.right,
        }
    }
}

/// One thing that a [`Detector`](super::Detector) found.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Detection {
    /// The position among the model's classes.
    pub index: usize,
    /// The name, if the labels have one.
    pub label: Option<Arc<str>>,
    /// The confidence, from 0 to 1.
    pub score: f32,
    /// Where it is, clipped to the frame. It is serialised as `box`.
    #[cfg_attr(feature = "serde", serde(rename = "box"))]
    pub bounds: Bounds,
}

impl Detection {
    /// An object as a detector would give it.
    pub fn new(index: usize, label: Option<&str>, score: f32, bounds: Bounds) -> Detection {
        Detection {
            index,
            label: label.map(Arc::from),
            score,
            bounds,
        }
    }
}

/// A joint or a point of the face.
#[derive(Debug, Clone, Copy, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Keypoint {
    /// Such as `nose` or `left_knee`. Left is the person's own.
    pub name: &'static str,
    /// Pixels from the frame's left edge.
    pub x: f32,
    /// Pixels from the frame's top edge.
    pub y: f32,
    /// The confidence, from 0 to 1. A hidden joint is still placed somewhere, with a low score.
    pub score: f32,
}

impl Keypoint {
    /// A keypoint as a pose estimator would give it.
    pub fn new(name: &'static str, x: f32, y: f32, score: f32) -> Keypoint {
        Keypoint { name, x, y, score }
    }
}

/// One person.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Pose {
    /// The confidence, from 0 to 1. For a single-pose MoveNet it is the mean over the keypoints.
    pub score: f32,
    /// The nose; then the eyes, ears, shoulders, elbows, wrists, hips, knees and ankles, each left
    /// before right.
    pub keypoints: [Keypoint; 17],
}

impl Pose {
    /// The pairs of keypoints that a drawing of the skeleton joins.
    #[rustfmt::skip]
    pub const LIMBS: &[[usize; 2]] = &[
        [0, 1], [0, 2], [1, 3], [2, 4],
        [5, 6], [5, 11], [6, 12], [11, 12],
        [5, 7], [7, 9], [6, 8], [8, 10],
        [11, 13], [13, 15], [12, 14], [14, 16],
    ];

    /// A pose from the x, y and score of each of its [`keypoints`](Self::keypoints).
    pub fn new(score: f32, points: [[f32; 3]; 17]) -> Pose {
        let keypoints = std::array::from_fn(|index| {
            let [x, y, score] = points[index];
            Keypoint::new(KEYPOINT_NAMES[index], x, y, score)
        });
        Pose { score, keypoints }
    }
}

/// The pixels of one class.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Region {
    /// The position among the model's classes.
    pub index: usize,
    /// The name, if the labels have one.
    pub label: Option<Arc<str>>,
    /// Its part of the pixels that the model saw, from 0 to 1.
    pub share: f32,
}

impl Region {
    /// A region as a segmenter would give it.
    pub fn new(index: usize, label: Option<&str>, share: f32) -> Region {
        Region {
            index,
            label: label.map(Arc::from),
            share,
        }
    }
}

/// The answer of a [`Segmenter`](super::Segmenter).
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Segmentation {
    /// The class of each of the frame's pixels, row by row, or [`NO_CLASS`](Self::NO_CLASS).
    pub mask: Vec<u16>,
    /// The length of a row.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
    /// The classes that occur, largest first.
    pub regions: Vec<Region>,
    /// Whether the model finds objects, so that class 0 is one of them and not the background.
    pub is_of_objects: bool,
}

impl Segmentation {
    /// Marks a pixel outside the frame's crop, or outside all objects.
    pub const NO_CLASS: u16 = u16::MAX;

    /// A mask with rows of `width` pixels, as a segmenter would give it.
    pub fn new(mask: Vec<u16>, width: usize, regions: Vec<Region>) -> Segmentation {
        Segmentation {
            height: mask.len().checked_div(width).unwrap_or(0),
            mask,
            width,
            regions,
            is_of_objects: false,
        }
    }
}
