//! Megvii's YOLOX. A cell's row is its offset, the logarithm of its size, its objectness and its
//! class scores.

use std::sync::Arc;

use runecoral_cpu::boxes::Candidate;

use super::{
    family::{
        BoxHead, Convention, Family, Head, Overlaps, Question, Reals, candidate, from_centre,
        to_fractions,
    },
    grid::{Pyramid, Table},
};
use crate::tasks::{
    error::TaskError,
    evidence::{outline::Outline, trace::is_opaque},
    normalization::{ChannelOrder, Normalization},
    numbers::best,
    picture::geometry::Alignment,
};

const CONVENTION: Convention = Convention {
    normalization: Some(Normalization::RAW),
    channel_order: ChannelOrder::Bgr,
    alignment: Alignment::TopLeft,
    ..Convention::YOLO
};

#[derive(Debug)]
struct Yolox {
    table: Table,
    pyramid: Pyramid,
    /// Whether the graph has already made centres and sizes in pixels.
    is_decoded: bool,
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let (Some(&[1, rows, fields @ (6..)]), None) = (outline.only_shape(), &outline.export) else {
        return Ok(None);
    };
    let pyramid = Pyramid::with_cells(outline.layout.size, rows);
    let Some((pyramid, output)) = pyramid.zip(outline.tensor(0)) else {
        return Ok(None);
    };
    let is_decoded = outline.back.is_decoded_by(output, &["EXP"]);
    let Some(evidence) = evidence(outline, output, fields) else {
        return Ok(None);
    };
    if !is_decoded && outline.span(0).is_some_and(|[_, high]| high <= 1.01) {
        return Err(TaskError::OtherKind(
            "a YOLOX whose quantization cuts the numbers of its boxes off at 1, which loses their \
             sizes; use its float model"
                .into(),
        ));
    }
    let table = Table {
        output: 0,
        rows,
        fields,
        fields_first: false,
    };
    let head = Head::Boxes(Arc::new(Yolox {
        table,
        pyramid,
        is_decoded,
    }));
    Ok(Some(Family {
        convention: CONVENTION,
        classes: Some(fields - 5),
        ..Family::new(
            "YOLOX",
            format!("a row for each cell, and {evidence}"),
            head,
        )
    }))
}

/// What tells it from a YOLOv8 whose output was transposed.
fn evidence(outline: &Outline, output: usize, fields: usize) -> Option<&'static str> {
    let back = &outline.back;
    if back.is_decoded_by(output, &["TOPK_V2"]) {
        return None;
    }
    // A Focus layer stacks four slices of the picture.
    let layer = outline.stem.first_layer.as_ref();
    if layer.is_some_and(|layer| layer.filter_shape.last() == Some(&12)) {
        return Some("a Focus layer comes first");
    }
    if let [boxes, objectness, _] = back.joined_fields(output, fields)[..] {
        let is_one_field =
            back.info(boxes).element_count() / 4 == back.info(objectness).element_count();
        let is_raw = !back.is_decoded_by(boxes, &["MUL", "SUB", "DIV"]);
        return (is_one_field && is_raw).then_some("4 raw numbers come before the objectness");
    }
    if back.is_decoded_by(output, &["EXP"]) {
        return Some("sizes are exponentials");
    }
    let is_hidden = back.source(output).is_some_and(is_opaque);
    let has_offsets = outline
        .span(0)
        .is_some_and(|[low, high]| low < -0.9 && high < 12.0);
    (is_hidden && has_offsets).then_some("the output's range is that of offsets")
}

impl BoxHead for Yolox {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        found.reserve(self.table.rows);
        for (row, cell) in self.pyramid.cells().enumerate() {
            let field = self.table.row(outputs, row);
            if field(4) < threshold {
                continue;
            }
            let (class, score) = best((5..self.table.fields).map(|class| field(class) * field(4)));
            if score >= threshold {
                let mut pixels = [0, 1, 2, 3].map(field);
                if !self.is_decoded {
                    let [x, y, width, height] = pixels;
                    let cells = [x + cell.column, y + cell.row, width.exp(), height.exp()];
                    pixels = cells.map(|length| length * cell.stride);
                }
                let fractions = to_fractions(pixels, self.pyramid.input_size());
                found.push(candidate(row, class, score, from_centre(fractions)));
            }
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Suppressed
    }
}
