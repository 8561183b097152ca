//! The four outputs of `TFLite_Detection_PostProcess`, as SSD and EfficientDet have them.

use std::sync::Arc;

use itertools::{Itertools, izip};
use runecoral_cpu::boxes::Candidate;
use runecoral_model::options::Options;

use super::family::{
    BoxHead, Convention, Family, Head, Lengths, Overlaps, Question, Reals, candidate, from_corners,
};
use crate::tasks::{
    error::TaskError, evidence::outline::Outline, normalization::Normalization,
    picture::geometry::Fit,
};

const OPERATOR: &str = "TFLite_Detection_PostProcess";

#[derive(Debug)]
struct Ssd {
    /// Where the boxes, classes, scores and count are among the model's outputs.
    order: [usize; 4],
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let (order, evidence) = match (traced(outline), by_shape(outline)) {
        (Some(order), _) => (order, format!("the graph ends in {OPERATOR}")),
        (None, Some(order)) => (
            order,
            "outputs shaped as boxes, classes, scores and count".into(),
        ),
        (None, None) => return Ok(None),
    };
    let class_count = || {
        let options = Options::from_flexbuffer(&outline.source(order[0])?.0.custom_options);
        options.ok()?.get("num_classes").ok()
    };
    // The Object Detection API's exporters leave -1 to 1 to the caller. A quantized input says
    // more.
    let is_float = outline.stem.quantized.is_none() && !outline.holds_pixels();
    Ok(Some(Family {
        convention: Convention {
            normalization: is_float.then_some(Normalization::SIGNED),
            fit: Some(Fit::Stretch),
            ..Convention::NONE
        },
        classes: class_count(),
        threshold: 0.4,
        lengths: Lengths::Free,
        ..Family::new("SSD", evidence, Head::Boxes(Arc::new(Ssd { order })))
    }))
}

/// Classes and scores have the same shape and type, and exporters order them as they please. The
/// operator's own order is fixed.
fn traced(outline: &Outline) -> Option<[usize; 4]> {
    let find = |wanted| {
        (0..outline.outputs.len().min(16)).find(|&index| {
            let source = outline.source(index);
            source.is_some_and(|(node, slot)| &*node.operator == OPERATOR && slot == wanted)
        })
    };
    Some([find(0)?, find(1)?, find(2)?, find(3)?])
}

/// For post-processing that is spelled out in other operators. TensorFlow 1 exports boxes, classes,
/// scores and count; TensorFlow 2 exports scores, boxes, count and classes.
fn by_shape(outline: &Outline) -> Option<[usize; 4]> {
    let (order, rows) = match outline.shapes.iter().map(Vec::as_slice).collect_array()? {
        [&[1, boxes, 4], &[1, classes], &[1, scores], [1]] => {
            ([0, 1, 2, 3], [boxes, classes, scores])
        }
        [&[1, scores], &[1, boxes, 4], [1], &[1, classes]] => {
            ([1, 3, 0, 2], [boxes, classes, scores])
        }
        _ => return None,
    };
    rows.iter().all_equal().then_some(order)
}

impl BoxHead for Ssd {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        let [boxes, classes, scores, count] = self.order.map(|index| &outputs[index]);
        found.reserve(scores.len());
        let count = count.first().map_or(0, |count| count.round() as usize);
        let rows = izip!(0..count, boxes.as_chunks().0, classes, scores);
        for (row, &[top, left, bottom, right], class, &score) in rows {
            if score >= threshold {
                let rectangle = from_corners([left, top, right, bottom]);
                found.push(candidate(row, class.round() as usize, score, rectangle));
            }
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Kept
    }
}
