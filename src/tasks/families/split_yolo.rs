//! YOLO with boxes and scores in separate outputs, which quantizes better. The grids' rows are in
//! one pair of outputs, or each grid has its own. Exports of YOLOv3 and v4 have three rows for each
//! cell.

use std::sync::Arc;

use itertools::Itertools;
use runecoral_cpu::boxes::Candidate;

use super::{
    family::{
        BoxHead, Convention, Family, Head, Overlaps, Question, Reals, candidate, from_centre,
        from_corners, to_fractions,
    },
    grid::{Cell, Pyramid, Table, Unit},
};
use crate::tasks::{
    error::TaskError,
    evidence::outline::Outline,
    numbers::{best, sigmoid, softmax},
    picture::geometry::Fit,
    settings::{BoxFormat, Scores, Settings},
};

/// The bins for the distance to each side of a box.
const BINS: usize = 16;
const ANCHORS: usize = 3;

#[derive(Debug, Clone, Copy)]
struct Pair {
    boxes: Table,
    scores: Table,
}

#[derive(Debug, Clone, Copy)]
enum Encoding {
    /// Logits of the distances from the cell's centre to the left, top, right and bottom.
    Bins,
    /// With the input's width and height in the boxes' unit.
    Decoded(BoxFormat, [f32; 2]),
}

#[derive(Debug)]
struct SplitYolo {
    pairs: Vec<Pair>,
    pyramid: Pyramid,
    encoding: Encoding,
    scores: Scores,
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let is_detector = outline
        .export
        .as_ref()
        .is_none_or(|export| export.has_task("detect"));
    if !is_detector || !(2..=12).contains(&outline.outputs.len()) {
        return Ok(None);
    }
    let mut pyramids = Pyramid::all(outline.layout.size);
    let Some((pyramid, pairs)) =
        pyramids.find_map(|pyramid| Some((pyramid, pairs(outline, pyramid)?)))
    else {
        return Ok(None);
    };
    let first = pairs[0];
    if first.boxes.fields == first.scores.fields && !first.is_told_apart(outline) {
        return Err(TaskError::OtherKind(format!(
            "a YOLO with {} classes, whose boxes cannot be told from its scores",
            first.scores.fields
        )));
    }
    let (encoding, boxes) = if first.boxes.fields == 4 * BINS {
        (Encoding::Bins, "16 bins for each side".to_owned())
    } else {
        let unit = Unit::of(outline, outline.tensor(first.boxes.output));
        let format = box_format(question, first.boxes)?;
        let text = format!("{format:?} in {}", unit.name()).to_lowercase();
        (Encoding::Decoded(format, unit.extent(outline)), text)
    };
    let scores = outline.scores(first.scores.output, question.settings)?;
    let head = SplitYolo {
        pairs,
        pyramid,
        encoding,
        scores: scores.value,
    };
    let evidence = format!(
        "separate boxes and scores for {} cells; {boxes}",
        pyramid.cell_count()
    );
    let has_anchors = first.boxes.rows > pyramid.cell_count();
    let convention = if has_anchors {
        Convention {
            fit: Some(Fit::Stretch),
            ..Convention::YOLO
        }
    } else {
        Convention::YOLO
    };
    let family = Family {
        convention,
        classes: Some(first.scores.fields),
        ..Family::new("YOLO", evidence, Head::Boxes(Arc::new(head)))
    };
    Ok(Some(family.with_scores(&scores)))
}

/// One pair for all grids, or one for each, if these account for every output.
fn pairs(outline: &Outline, pyramid: Pyramid) -> Option<Vec<Pair>> {
    let whole = tables(outline, pyramid.cell_count());
    if whole.len() == outline.outputs.len() {
        return Some(vec![Pair::among(outline, whole)?]);
    }
    let anchored = tables(outline, ANCHORS * pyramid.cell_count());
    if anchored.len() == 2 && outline.outputs.len() == 2 {
        let pair = Pair::among(outline, anchored).filter(|pair| pair.boxes.fields == 4);
        return Some(vec![pair?]);
    }
    let grids = pyramid
        .strides
        .iter()
        .map(|&stride| tables(outline, pyramid.cells_at(stride)));
    let grids = grids.collect_vec();
    if grids.iter().map(Vec::len).sum::<usize>() != outline.outputs.len() {
        return None;
    }
    let pairs = grids.into_iter().map(|tables| Pair::among(outline, tables));
    let pairs: Vec<Pair> = pairs.collect::<Option<_>>()?;
    let classes = pairs[0].scores.fields;
    let is_raw = |pair: &Pair| pair.boxes.fields == 4 * BINS && pair.scores.fields == classes;
    pairs.iter().all(is_raw).then_some(pairs)
}

/// The outputs that have this many rows.
fn tables(outline: &Outline, rows: usize) -> Vec<Table> {
    let table = |output: usize| {
        let (fields, fields_first) = match outline.shapes[output][..] {
            [1, count, fields] if count == rows => (fields, false),
            [1, fields, count] if count == rows => (fields, true),
            [1, height, width, fields] if height * width == rows => (fields, false),
            [1, fields, height, width] if height * width == rows => (fields, true),
            _ => return None,
        };
        (fields > 0).then_some(Table {
            output,
            rows,
            fields,
            fields_first,
        })
    };
    (0..outline.outputs.len()).filter_map(table).collect()
}

fn holds_probabilities(outline: &Outline, table: Table) -> bool {
    let scores = outline.scores(table.output, &Settings::new());
    scores.is_ok_and(|scores| scores.value == Scores::Probabilities)
}

/// A class's logit starts far below zero, where a bin's does not.
fn is_mostly_negative(outline: &Outline, table: Table) -> bool {
    outline
        .span(table.output)
        .is_some_and(|[low, high]| -low > 2.0 * high)
}

impl Pair {
    /// A third table of one field, the best score of each row, goes unused.
    fn among(outline: &Outline, mut tables: Vec<Table>) -> Option<Pair> {
        tables.sort_by_key(|&table| Pair::looks_like_scores(outline, table));
        let with_fields = |fields| tables.iter().position(|table| table.fields == fields);
        let boxes = tables.remove(with_fields(4 * BINS).or(with_fields(4))?);
        tables.sort_by_key(|table| table.fields);
        match tables[..] {
            [scores] | [Table { fields: 1, .. }, scores] => Some(Pair { boxes, scores }),
            _ => None,
        }
    }

    fn looks_like_scores(outline: &Outline, table: Table) -> bool {
        holds_probabilities(outline, table) || is_mostly_negative(outline, table)
    }

    fn is_told_apart(&self, outline: &Outline) -> bool {
        Pair::looks_like_scores(outline, self.scores)
            && !Pair::looks_like_scores(outline, self.boxes)
    }
}

/// A decoder ends its boxes with a difference of corners or an exponential, or with the far corner
/// as a sum.
fn box_format(question: &Question, boxes: Table) -> Result<BoxFormat, TaskError> {
    let back = &question.outline.back;
    let traced = || {
        let joined = back.origin_past(question.outline.tensor(boxes.output)?, &["MUL", "DIV"]);
        let last = back.joined_fields(joined, 4).pop()?;
        match &*back
            .source(back.origin_past(last, &["MUL", "DIV", "CONCATENATION"]))?
            .operator
        {
            "SUB" | "EXP" => Some(BoxFormat::Centres),
            "ADD" => Some(BoxFormat::Corners),
            _ => None,
        }
    };
    let described = question.outline.export.as_ref().map(|_| BoxFormat::Centres);
    let format = question.settings.box_format.or_else(traced).or(described);
    format.ok_or_else(|| {
        TaskError::Undecided(
            "the file does not say what the four numbers of a box are; give `--boxes centres`, as \
             for YOLOv8, or `--boxes corners`, as for YOLO-NAS, or `Settings::box_format`"
                .into(),
        )
    })
}

impl SplitYolo {
    fn corners_from_bins(&self, field: impl Fn(usize) -> f32, cell: &Cell) -> [f32; 4] {
        let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| {
            let mut bins: [f32; BINS] = std::array::from_fn(|bin| field(side * BINS + bin));
            softmax(&mut bins);
            (0u8..)
                .zip(bins)
                .map(|(bin, share)| f32::from(bin) * share)
                .sum::<f32>()
        });
        let x = cell.column + 0.5;
        let y = cell.row + 0.5;
        let pixels = [x - left, y - top, x + right, y + bottom].map(|cells| cells * cell.stride);
        to_fractions(pixels, self.pyramid.input_size())
    }
}

impl BoxHead for SplitYolo {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        found.reserve(self.pairs.iter().map(|pair| pair.boxes.rows).sum());
        let rows = self
            .pairs
            .iter()
            .flat_map(|pair| (0..pair.boxes.rows).map(move |row| (pair, row)));
        let mut cells = self.pyramid.cells();
        for (pair, row) in rows {
            let cell = cells.next();
            let (class, number) = best((0..pair.scores.fields).map(pair.scores.row(outputs, row)));
            let score = match self.scores {
                Scores::Probabilities => number,
                Scores::Logits => sigmoid(number),
            };
            if score >= threshold {
                let field = pair.boxes.row(outputs, row);
                let decoded = |extent| to_fractions([0, 1, 2, 3].map(field), extent);
                let rectangle = match (self.encoding, cell) {
                    (Encoding::Bins, Some(cell)) => {
                        from_corners(self.corners_from_bins(field, &cell))
                    }
                    (Encoding::Bins, None) => break,
                    (Encoding::Decoded(BoxFormat::Centres, extent), _) => {
                        from_centre(decoded(extent))
                    }
                    (Encoding::Decoded(BoxFormat::Corners, extent), _) => {
                        from_corners(decoded(extent))
                    }
                };
                found.push(candidate(row, class, score, rectangle));
            }
        }
    }

    fn overlaps(&self) -> Overlaps {
        Overlaps::Suppressed
    }
}
