//! MediaPipe's face detectors. Each anchor has a logit, and 16 numbers that start with the centre's
//! offset and the size, in input pixels.

use std::sync::Arc;

use itertools::izip;
use runecoral_cpu::boxes::Candidate;

use super::family::{
    BoxHead, Convention, Family, Head, Overlaps, Question, Reals, candidate, from_centre,
    to_fractions,
};
use crate::tasks::{
    error::TaskError, evidence::outline::Outline, normalization::Normalization, numbers::sigmoid,
    picture::geometry::Fit,
};

const FIELDS: usize = 16;

/// A square grid, with some anchors at the centre of each cell.
#[derive(Debug, Clone, Copy)]
struct Anchors {
    side: usize,
    per_cell: usize,
}

const SHORT_RANGE: &[Anchors] = &[
    Anchors {
        side: 16,
        per_cell: 2,
    },
    Anchors {
        side: 8,
        per_cell: 6,
    },
];
const FULL_RANGE: &[Anchors] = &[Anchors {
    side: 48,
    per_cell: 1,
}];

/// Two outputs, and the anchors of their rows.
#[derive(Debug)]
struct Part {
    boxes: usize,
    logits: usize,
    grids: &'static [Anchors],
}

#[derive(Debug)]
struct BlazeFace {
    parts: Vec<Part>,
    input: [f32; 2],
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let grids = match outline.layout.size {
        [128, 128] | [256, 256] => SHORT_RANGE,
        [192, 192] => FULL_RANGE,
        _ => return Ok(None),
    };
    let parts = match outline.outputs.len() {
        2 => Part::find(outline, grids).map(|whole| vec![whole]),
        4 if grids.len() == 2 => grids
            .chunks(1)
            .map(|grid| Part::find(outline, grid))
            .collect(),
        _ => None,
    };
    let Some(parts) = parts else {
        return Ok(None);
    };
    let input = outline.layout.size.map(|length| length as f32);
    let head = Head::Boxes(Arc::new(BlazeFace { parts, input }));
    let evidence = format!(
        "16 numbers and a logit for each of its {} anchors",
        count(grids)
    );
    Ok(Some(Family {
        convention: Convention::new(Normalization::SIGNED, Fit::Letterbox),
        classes: Some(1),
        default_labels: &["face"],
        threshold: 0.5,
        overlap: 0.3,
        ..Family::new("BlazeFace", evidence, head)
    }))
}

fn count(grids: &[Anchors]) -> usize {
    grids
        .iter()
        .map(|grid| grid.side * grid.side * grid.per_cell)
        .sum()
}

impl Part {
    fn find(outline: &Outline, grids: &'static [Anchors]) -> Option<Part> {
        let find = |fields| {
            outline
                .shapes
                .iter()
                .position(|shape| *shape == [1, count(grids), fields])
        };
        Some(Part {
            boxes: find(FIELDS)?,
            logits: find(1)?,
            grids,
        })
    }

    /// The anchors' x and y, in fractions of the input.
    fn centres(&self) -> impl Iterator<Item = [f32; 2]> {
        self.grids.iter().flat_map(|&Anchors { side, per_cell }| {
            let cells = (0..side * side * per_cell).map(move |anchor| anchor / per_cell);
            cells.map(move |cell| {
                [cell % side, cell / side].map(|at| (at as f32 + 0.5) / side as f32)
            })
        })
    }
}

impl BoxHead for BlazeFace {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        found.reserve(self.parts.iter().map(|part| count(part.grids)).sum());
        for part in &self.parts {
            let boxes = outputs[part.boxes].as_chunks::<FIELDS>().0;
            let rows = izip!(0.., part.centres(), boxes, &outputs[part.logits]);
            for (row, centre, &[x, y, width, height, ..], &logit) in rows {
                let score = sigmoid(logit);
                if score >= threshold {
                    let [x, y, width, height] = to_fractions([x, y, width, height], self.input);
                    let rectangle = from_centre([centre[0] + x, centre[1] + y, width, height]);
                    found.push(candidate(row, 0, score, rectangle));
                }
            }
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Averaged
    }
}
