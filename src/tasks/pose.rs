//! Where people's joints are.

use itertools::izip;

use super::{
    Frame, Settings, Task, TaskError,
    head::{Head, Outline},
    pipeline::{Pipeline, accessors},
    preprocess::Placement,
};
use crate::context::InferenceContext;

/// The keypoints of COCO, in the order of both MoveNet and PoseNet.
const NAMES: [&str; 17] = [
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

/// A joint or a point of the face.
#[derive(Debug, Clone, Copy, PartialEq)]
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

/// One person.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Pose {
    /// The confidence, from 0 to 1. For MoveNet it is the mean over the keypoints.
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

    /// `point` gives a keypoint's y and x as fractions of the input, and its score.
    fn new(score: f32, placement: Placement, point: impl Fn(usize) -> [f32; 3]) -> Pose {
        let keypoints = std::array::from_fn(|index| {
            let [y, x, score] = point(index);
            Keypoint {
                name: NAMES[index],
                x: placement.to_frame(0, x),
                y: placement.to_frame(1, y),
                score,
            }
        });
        Pose { score, keypoints }
    }
}

/// Finds people's keypoints, with a single-pose MoveNet or with a PoseNet that ends in Coral's
/// decoder.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("movenet_edgetpu.tflite")?;
/// let mut estimator = tasks::PoseEstimator::new(context, tasks::Settings::new())?;
/// for pose in estimator.estimate(&tasks::open_photo("squat.jpg")?)? {
///     let [nose, ..] = pose.keypoints;
///     println!("a nose at {}, {}", nose.x, nose.y);
/// }
/// # Ok::<(), tasks::TaskError>(())
/// ```
#[derive(Debug)]
pub struct PoseEstimator {
    pipeline: Pipeline,
    head: PoseHead,
    results: Vec<Pose>,
}

impl PoseEstimator {
    /// Fails if the model is not a pose estimator, naming the task that it fits.
    pub fn new(context: InferenceContext, settings: Settings) -> Result<PoseEstimator, TaskError> {
        let pick = |head| {
            if let Head::Pose(head) = head {
                Some(head)
            } else {
                None
            }
        };
        let (pipeline, head) = Pipeline::new(context, settings, Task::Pose, pick)?;
        Ok(PoseEstimator {
            pipeline,
            head,
            results: Vec::new(),
        })
    }

    /// The people in the frame, best first.
    pub fn estimate<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&[Pose], TaskError> {
        let placement = self.pipeline.run(frame.into())?;
        self.results.clear();
        self.head
            .decode(&self.pipeline.outputs, placement, &mut self.results);
        self.results
            .retain(|pose| pose.score >= self.pipeline.selection.threshold);
        self.results
            .sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
        self.results.truncate(self.pipeline.selection.top_k);
        Ok(&self.results)
    }

    accessors!();
}

#[derive(Debug, Clone, Copy)]
pub(super) enum PoseHead {
    /// One output: y, x and score of each keypoint, in fractions of the input.
    MoveNet,
    /// Four outputs: y and x of each keypoint in input pixels, their scores, the poses' scores, and
    /// a count.
    PoseNet,
}

impl PoseHead {
    pub fn recognise(outline: &Outline) -> Option<PoseHead> {
        let decoded = |index| {
            outline
                .source(index)
                .is_some_and(|(node, slot)| &*node.operator == "PosenetDecoderOp" && slot == index)
        };
        if outline.outputs.len() >= 4 && (0..4).all(decoded) {
            return Some(PoseHead::PoseNet);
        }
        matches!(outline.only_output()?.shape(), [1, 1, 17, 3] | [1, 17, 3])
            .then_some(PoseHead::MoveNet)
    }

    fn decode(self, outputs: &[Vec<f32>], placement: Placement, results: &mut Vec<Pose>) {
        match self {
            PoseHead::MoveNet => {
                for points in outputs[0].as_chunks::<3>().0.as_chunks::<17>().0 {
                    let score = points.iter().map(|point| point[2]).sum::<f32>() / 17.0;
                    results.push(Pose::new(score, placement, |index| points[index]));
                }
            }
            PoseHead::PoseNet => {
                let [width, height] = placement.input.map(|length| length as f32);
                let (places, scores) = (
                    outputs[0].as_chunks::<2>().0.as_chunks::<17>().0,
                    outputs[1].as_chunks::<17>().0,
                );
                let count = outputs[3].first().map_or(0, |&count| count as usize);
                results.reserve(places.len());
                for (places, scores, &score) in izip!(places, scores, &outputs[2]).take(count) {
                    let point = |index: usize| {
                        [
                            places[index][0] / height,
                            places[index][1] / width,
                            scores[index],
                        ]
                    };
                    results.push(Pose::new(score, placement, point));
                }
            }
        }
    }
}
