//! Edge Impulse's FOMO: a softmax for each cell of 8 by 8 pixels, with the background first. It
//! marks where objects are, not how large.

use std::sync::Arc;

use runecoral_cpu::boxes::{Candidate, Rectangle};

use super::family::{
    BoxHead, Convention, Family, Head, Overlaps, Question, Reals, candidate, from_corners,
    to_fractions,
};
use crate::tasks::{
    error::TaskError, labels::FirstClass, normalization::Normalization, numbers::best,
    picture::geometry::Fit, settings::Scores, task::Task,
};

const STRIDE: usize = 8;

#[derive(Debug)]
struct Fomo {
    /// Columns and rows.
    grid: [usize; 2],
    channels: usize,
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let Some(&[1, rows, columns, channels @ (2..)]) = outline.only_shape() else {
        return Ok(None);
    };
    let grid = [columns, rows];
    // The same output is also a coarse mask.
    let is_mask = question.wanted == Some(Task::Segment);
    if is_mask || outline.layout.size.map(|length| length.div_ceil(STRIDE)) != grid {
        return Ok(None);
    }
    let scores = outline.scores(0, question.settings).ok();
    let Some(scores) = scores.filter(|scores| scores.value == Scores::Probabilities) else {
        return Ok(None);
    };
    let evidence = "probabilities for each cell of 8×8 pixels";
    let family = Family {
        convention: Convention::new(Normalization::UNIT, Fit::Stretch),
        classes: Some(channels),
        first_class: FirstClass::Background,
        threshold: 0.5,
        ..Family::new(
            "FOMO",
            evidence,
            Head::Boxes(Arc::new(Fomo { grid, channels })),
        )
    };
    Ok(Some(family.with_scores(&scores)))
}

impl BoxHead for Fomo {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        found.reserve(self.grid[0] * self.grid[1]);
        for (cell, scores) in outputs[0].chunks(self.channels).enumerate() {
            let (object, score) = best(scores[1..].iter().copied());
            if score >= threshold {
                let x = (cell % self.grid[0]) as f32;
                let y = (cell / self.grid[0]) as f32;
                let rectangle = from_corners([x, y, x + 1.0, y + 1.0]);
                merge(found, candidate(cell, 1 + object, score, rectangle));
            }
        }
        let grid = self.grid.map(|cells| cells as f32);
        for Candidate { rectangle, .. } in found {
            let corners = [
                rectangle.left,
                rectangle.top,
                rectangle.right,
                rectangle.bottom,
            ];
            *rectangle = from_corners(to_fractions(corners, grid));
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Kept
    }
}

/// Cells of one class that touch are one object.
fn merge(found: &mut Vec<Candidate>, mut new: Candidate) {
    let touch = |a: Rectangle, b: Rectangle| {
        a.left <= b.right && b.left <= a.right && a.top <= b.bottom && b.top <= a.bottom
    };
    while let Some(position) = found
        .iter()
        .position(|old| old.class == new.class && touch(old.rectangle, new.rectangle))
    {
        let old = found.swap_remove(position);
        new.score = new.score.max(old.score);
        new.rectangle = Rectangle {
            top: new.rectangle.top.min(old.rectangle.top),
            left: new.rectangle.left.min(old.rectangle.left),
            bottom: new.rectangle.bottom.max(old.rectangle.bottom),
            right: new.rectangle.right.max(old.rectangle.right),
        };
    }
    found.push(new);
}
