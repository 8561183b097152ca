//! PoseNet, ending in Coral's decoder. Its four outputs are the y and x of each keypoint in input
//! pixels, their scores, the poses' scores, and a count.

use std::sync::Arc;

use runecoral_cpu::boxes::Candidate;

use super::family::{
    BoxHead, Family, Head, Lengths, Overlaps, Points, PoseHead, Question, Reals, candidate,
    from_corners,
};
use crate::tasks::error::TaskError;

const OPERATOR: &str = "PosenetDecoderOp";

#[derive(Debug)]
struct PoseNet {
    input: [f32; 2],
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let is_decoded = |index| {
        let source = outline.source(index);
        source.is_some_and(|(node, slot)| &*node.operator == OPERATOR && slot == index)
    };
    if outline.outputs.len() < 4 || !(0..4).all(is_decoded) {
        return Ok(None);
    }
    let input = outline.layout.size.map(|length| length as f32);
    let head = Head::Poses(Arc::new(PoseNet { input }));
    Ok(Some(Family {
        threshold: 0.2,
        lengths: Lengths::Free,
        ..Family::new("PoseNet", format!("the graph ends in {OPERATOR}"), head)
    }))
}

impl BoxHead for PoseNet {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        let rows = (outputs[0].len() / (2 * 17)).min(outputs[1].len() / 17);
        let count = outputs[3].first().map_or(0, |&count| count as usize);
        found.reserve(rows);
        for (row, &score) in (0..rows.min(count)).zip(&outputs[2]) {
            if score >= threshold {
                found.push(candidate(row, 0, score, from_corners([0.0, 0.0, 1.0, 1.0])));
            }
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Kept
    }
}

impl PoseHead for PoseNet {
    fn points(&self, outputs: &Reals, row: usize) -> Points {
        std::array::from_fn(|point| {
            let index = 17 * row + point;
            let [y, x] = outputs[0].as_chunks().0[index];
            [x / self.input[0], y / self.input[1], outputs[1][index]]
        })
    }
}
