//! MoveNet SinglePose. Its one output is the y, x and score of each keypoint, in fractions of the
//! input.

use std::sync::Arc;

use runecoral_cpu::boxes::Candidate;

use super::family::{
    BoxHead, Convention, Family, Head, Overlaps, Points, PoseHead, Question, Reals, candidate,
    from_corners,
};
use crate::tasks::{error::TaskError, normalization::Normalization, picture::geometry::Fit};

#[derive(Debug)]
struct MoveNet;

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    if !matches!(
        question.outline.only_shape(),
        Some([1, 1, 17, 3] | [1, 17, 3])
    ) {
        return Ok(None);
    }
    let evidence = "one output of 3 numbers for each of 17 keypoints";
    Ok(Some(Family {
        convention: Convention::new(Normalization::RAW, Fit::Letterbox),
        threshold: 0.2,
        ..Family::new("MoveNet", evidence, Head::Poses(Arc::new(MoveNet)))
    }))
}

impl BoxHead for MoveNet {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        found.reserve(1);
        let score = self
            .points(outputs, 0)
            .iter()
            .map(|point| point[2])
            .sum::<f32>()
            / 17.0;
        if score >= threshold {
            found.push(candidate(0, 0, score, from_corners([0.0, 0.0, 1.0, 1.0])));
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Kept
    }
}

impl PoseHead for MoveNet {
    fn points(&self, outputs: &Reals, _: usize) -> Points {
        std::array::from_fn(|point| {
            let [y, x, score] = outputs[0].as_chunks().0[point];
            [x, y, score]
        })
    }
}
