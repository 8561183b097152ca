//! Ultralytics' RT-DETR. A row is a centre and a size in fractions, and then either a score and a
//! class or, in older exports, a score for each class.

use std::sync::Arc;

use runecoral_cpu::boxes::Candidate;

use super::{
    family::{
        BoxHead, Convention, Family, Head, Overlaps, Question, Reals, candidate, from_centre,
    },
    grid::Table,
};
use crate::tasks::{
    error::TaskError, evidence::outline::Outline, normalization::Normalization, numbers::best,
    picture::geometry::Fit,
};

#[derive(Debug)]
struct RtDetr {
    table: Table,
    has_picked_classes: bool,
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let Some(export) = outline.export.as_ref().filter(|export| export.is_rt_detr) else {
        return Ok(None);
    };
    let Some(&[1, rows, fields @ (5..)]) = outline.only_shape() else {
        return Ok(None);
    };
    let classes = export.names.len();
    let has_picked_classes = fields == 6 && (classes != 2 || ends_in_top_k(outline));
    let head = RtDetr {
        table: Table {
            output: 0,
            rows,
            fields,
            fields_first: false,
        },
        has_picked_classes,
    };
    let evidence = "the Ultralytics description names it";
    Ok(Some(Family {
        convention: Convention::new(Normalization::UNIT, Fit::Stretch),
        classes: Some(if has_picked_classes {
            classes
        } else {
            fields - 4
        }),
        ..Family::new("RT-DETR", evidence, Head::Boxes(Arc::new(head)))
    }))
}

/// Every RT-DETR picks its queries with a `TOPK_V2`, on which its boxes depend.
fn ends_in_top_k(outline: &Outline) -> bool {
    outline.tensor(0).is_some_and(|output| {
        let last_part = outline.back.joined_fields(output, 6).pop();
        outline
            .back
            .is_decoded_by(last_part.unwrap_or(output), &["TOPK_V2"])
    })
}

impl BoxHead for RtDetr {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        found.reserve(self.table.rows);
        for row in 0..self.table.rows {
            let field = self.table.row(outputs, row);
            let (class, score) = if self.has_picked_classes {
                (field(5).round() as usize, field(4))
            } else {
                best((4..self.table.fields).map(field))
            };
            if score >= threshold {
                found.push(candidate(
                    row,
                    class,
                    score,
                    from_centre([0, 1, 2, 3].map(field)),
                ));
            }
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Kept
    }
}
