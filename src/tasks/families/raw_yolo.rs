//! A YOLO that was exported without its decoding. Its grids would pass for masks or for boxes, but
//! sizes are multiples of anchors, which differ between models of the same shape.

use super::{
    family::{Family, Question},
    grid::Table,
};
use crate::tasks::{error::TaskError, evidence::outline::Outline};

const STRIDES: [usize; 4] = [8, 16, 32, 64];
/// A box, its objectness and one class.
const FEWEST_FIELDS: usize = 6;

/// Finds no family, but refuses outputs that are each a grid of anchors.
pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let grids = outline.shapes.iter().map(|shape| grid(outline, shape));
    let grids: Vec<_> = grids.collect::<Option<_>>().unwrap_or_default();
    let advice = match grids[..] {
        [(16.., channels)] if !is_mask(question, channels) => {
            ". If the grid is a coarse mask, give `--scores logits`"
        }
        [(stride, channels), (other_stride, _), ..]
            if stride != other_stride && grids.iter().all(|grid| grid.1 == channels) =>
        {
            ""
        }
        _ => return Ok(None),
    };
    Err(refusal(advice))
}

/// Refuses a table that only joins the grids of the last convolutions.
pub fn refuse_joined_grids(outline: &Outline, table: Table) -> Result<(), TaskError> {
    let back = &outline.back;
    let is_raw = outline.tensor(table.output).is_some_and(|output| {
        let first = back.origin_past(output, &["CONCATENATION", "LOGISTIC"]);
        let is_grid = matches!(*back.info(first).shape(), [_, rows, columns, _]
            if stride(outline, [columns, rows]).is_some());
        is_grid && back.comes_from(first, "CONV_2D")
    });
    if is_raw { Err(refusal("")) } else { Ok(()) }
}

fn refusal(advice: &str) -> TaskError {
    TaskError::OtherKind(format!(
        "a YOLO with raw grids, which the file lacks the anchors or the steps to turn into boxes. \
         Export it with its decoding, as YOLOv5's export.py does, and YOLOv7's with \
         `--grid`{advice}"
    ))
}

fn stride(outline: &Outline, grid: [usize; 2]) -> Option<usize> {
    let fits =
        |&stride: &usize| grid.map(|cells| cells.saturating_mul(stride)) == outline.layout.size;
    STRIDES.into_iter().find(fits)
}

/// The stride, and the numbers for each cell.
fn grid(outline: &Outline, shape: &[usize]) -> Option<(usize, usize)> {
    let with = |rows, columns, channels: usize| {
        // YOLOv2 has five anchors.
        let holds =
            |anchors| channels.is_multiple_of(anchors) && channels / anchors >= FEWEST_FIELDS;
        let stride = stride(outline, [columns, rows])?;
        (holds(3) || holds(5)).then_some((stride, channels))
    };
    match *shape {
        [1, a, b, c] => with(a, b, c).or(with(b, c, a)),
        [1, a, b, c, fields] => {
            with(b, c, a.saturating_mul(fields)).or(with(a, b, c.saturating_mul(fields)))
        }
        _ => None,
    }
}

/// A grid of hundreds of channels may be features too, which `mask` names.
fn is_mask(question: &Question, channels: usize) -> bool {
    let is_features = channels >= 256 && question.outline.is_rectified(0);
    is_features || question.outline.comes_from(0, "SOFTMAX") || question.is_told_classes(channels)
}
