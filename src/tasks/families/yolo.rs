//! Ultralytics' YOLO with one table of boxes, which may go on with keypoints or with the weights of
//! a mask.

use std::sync::Arc;

use runecoral_cpu::boxes::Candidate;

use super::{
    family::{
        BoxHead, Convention, Family, Head, InstanceHead, Lengths, Overlaps, Points, PoseHead,
        Question, Reals, candidate, from_centre, from_corners, to_fractions,
    },
    grid::{Pyramid, Table, Unit},
    raw_yolo,
};
use crate::tasks::{error::TaskError, evidence::outline::Outline, numbers::best, task::Task};

const SELECTING: [&str; 3] = [
    "TOPK_V2",
    "NON_MAX_SUPPRESSION_V4",
    "NON_MAX_SUPPRESSION_V5",
];
/// The x, y and score of each of COCO's keypoints.
const COCO_KEYPOINTS: [usize; 2] = [17, 3];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    /// Centre, size, objectness and class scores, as in YOLOv5 to v7.
    Objectness,
    /// Centre, size and class scores, as in YOLOv8, v9 and 11.
    Classes,
    /// Corners, score and class of the boxes that the model has selected, as in YOLOv10 and 26.
    Selected,
}

/// What follows the box and its scores in a row.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Extra {
    Nothing,
    /// Their number, and the numbers for each.
    Keypoints([usize; 2]),
    Weights(Prototypes),
}

/// The masks that an object's weights mix.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Prototypes {
    /// It has a row for each cell.
    table: Table,
    size: [usize; 2],
}

#[derive(Debug)]
struct Yolo {
    table: Table,
    format: Format,
    extra: Extra,
    /// The input's width and height, in the unit of the boxes.
    box_extent: [f32; 2],
    /// The same in the unit of the keypoints.
    keypoint_extent: [f32; 2],
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let outline = question.outline;
    let (output, prototypes) = match outline.outputs.len() {
        1 => (0, None),
        2 => match (Prototypes::of(outline, 0), Prototypes::of(outline, 1)) {
            (None, found @ Some(_)) => (0, found),
            (found @ Some(_), None) => (1, found),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    let is_mask = |table: &Table| [table.rows, table.fields] == outline.layout.size;
    let tables = Table::readings(outline, output);
    if tables.first().is_some_and(is_mask) && outline.export.is_none() {
        return Ok(None);
    }
    for table in tables {
        let extra = match prototypes {
            Some(prototypes) => Extra::Weights(prototypes),
            None => keypoints(question, table).map_or(Extra::Nothing, Extra::Keypoints),
        };
        if let Some((format, evidence)) = format(outline, table, extra) {
            raw_yolo::refuse_joined_grids(outline, table)?;
            refuse_other_tasks(outline, table, format, extra)?;
            return Ok(Some(family(outline, table, format, extra, evidence)));
        }
    }
    Ok(None)
}

impl Prototypes {
    fn of(outline: &Outline, output: usize) -> Option<Prototypes> {
        let size @ [width, height] = outline.layout.size.map(|length| length.div_ceil(4));
        let (fields, fields_first) = match outline.shapes[output][..] {
            [1, rows, columns, fields] if [columns, rows] == size => (fields, false),
            [1, fields, rows, columns] if [columns, rows] == size => (fields, true),
            _ => return None,
        };
        let table = Table {
            output,
            rows: width * height,
            fields,
            fields_first,
        };
        Some(Prototypes { table, size })
    }
}

impl Extra {
    fn fields(self) -> usize {
        match self {
            Extra::Nothing => 0,
            Extra::Keypoints([count, numbers]) => count.saturating_mul(numbers),
            Extra::Weights(prototypes) => prototypes.table.fields,
        }
    }
}

/// The tensors that the graph joins into the table's fields, each with its number of fields.
fn parts(outline: &Outline, table: Table) -> Vec<(usize, usize)> {
    let Some(output) = outline.tensor(table.output) else {
        return Vec::new();
    };
    let tensors = outline.back.joined_fields(output, table.fields);
    let count = |&tensor: &usize| outline.back.info(tensor).element_count();
    let total = tensors.iter().map(count).fold(0, usize::saturating_add);
    let rows = (total / table.fields.max(1)).max(1);
    tensors
        .iter()
        .map(|tensor| (*tensor, count(tensor) / rows))
        .collect()
}

fn keypoints(question: &Question, table: Table) -> Option<[usize; 2]> {
    const FIELDS: usize = COCO_KEYPOINTS[0] * COCO_KEYPOINTS[1];
    if let Some(export) = &question.outline.export {
        let shape = export.keypoint_shape.unwrap_or(COCO_KEYPOINTS);
        return export.has_task("pose").then_some(shape);
    }
    let is_pose = match parts(question.outline, table)[..] {
        // The boxes and 51 classes come to 55 fields.
        [.., (_, last)] => last == FIELDS && table.fields > 4 + FIELDS,
        // One class with keypoints looks like 52 classes, so the caller's task decides.
        [] => {
            matches!(table.fields.checked_sub(FIELDS), Some(5 | 6))
                && question.wanted == Some(Task::Pose)
        }
    };
    is_pose.then_some(COCO_KEYPOINTS)
}

/// The number of rows follows from the input's size, which tells both the version and the order of
/// the axes. At small sizes it can fit by chance, so the graph and the names come first.
fn format(outline: &Outline, table: Table, extra: Extra) -> Option<(Format, &'static str)> {
    let fields = table.fields.checked_sub(extra.fields())?;
    let may_be_selected = fields == 6 && !table.fields_first;
    let output = outline.tensor(table.output);
    if output.is_some_and(|output| outline.back.is_decoded_by(output, &SELECTING)) {
        return may_be_selected.then_some((Format::Selected, "the graph selects its best boxes"));
    }
    let export = outline.export.as_ref();
    let has_classes = |classes| export.is_none_or(|export| export.names.len() == classes);
    let has_rows_per_cell = |rows: usize| {
        Pyramid::all(outline.layout.size).any(|pyramid| rows * pyramid.cell_count() == table.rows)
    };
    let joins_objectness = matches!(parts(outline, table)[..], [(_, 4), (_, 1), _])
        && !table.fields_first
        && extra == Extra::Nothing
        && export.is_none();
    if fields >= 6 && has_rows_per_cell(1) && joins_objectness {
        Some((Format::Objectness, "a row with an objectness for each cell"))
    } else if fields >= 5 && has_rows_per_cell(1) && (has_classes(fields - 4) || !may_be_selected) {
        Some((Format::Classes, "a row for each cell"))
    } else if fields >= 6 && has_rows_per_cell(3) && (has_classes(fields - 5) || !may_be_selected) {
        Some((Format::Objectness, "three rows for each cell"))
    } else {
        may_be_selected.then_some((Format::Selected, "rows of corners, score and class"))
    }
}

/// Angles and unknown keypoints would pass for more classes.
fn refuse_other_tasks(
    outline: &Outline,
    table: Table,
    format: Format,
    extra: Extra,
) -> Result<(), TaskError> {
    let is_described = outline.export.is_some();
    let last_part = parts(outline, table).pop().map(|(_, fields)| fields);
    let is_unexplained = format == Format::Classes && extra == Extra::Nothing && !is_described;
    let kind = match (extra, last_part) {
        (Extra::Keypoints([17, 2 | 3]), _) => return Ok(()),
        (Extra::Keypoints([count, _]), _) => {
            format!(
                "a YOLO for the task `pose` with {count} keypoints, where only COCO's 17 are \
                 decoded"
            )
        }
        (_, Some(1)) if is_unexplained && table.fields > 5 => {
            "a YOLO for the task `obb`, oriented boxes, which is not decoded".to_owned()
        }
        (_, Some(last)) if is_unexplained && last < table.fields - 4 => format!(
            "a YOLO with {last} more numbers after its classes, such as keypoints other than \
             COCO's 17, which are not decoded"
        ),
        _ => return Ok(()),
    };
    Err(TaskError::OtherKind(kind))
}

fn family(outline: &Outline, table: Table, format: Format, extra: Extra, evidence: &str) -> Family {
    let output = outline.tensor(table.output);
    let last_part = parts(outline, table).pop().map(|(tensor, _)| tensor);
    let box_unit = match (extra, last_part, &outline.export) {
        // Keypoints in pixels would hide that Ultralytics' boxes are fractions.
        (Extra::Keypoints(_), None, Some(_)) => Unit::Fraction,
        _ => Unit::of(outline, output),
    };
    let keypoint_unit = Unit::of(outline, last_part.or(output));
    let yolo = Arc::new(Yolo {
        table,
        format,
        extra,
        box_extent: box_unit.extent(outline),
        keypoint_extent: keypoint_unit.extent(outline),
    });
    let classes = match format {
        Format::Objectness => Some(yolo.first_extra() - 5),
        Format::Classes => Some(yolo.first_extra() - 4),
        Format::Selected => outline.export.as_ref().map(|export| export.names.len()),
    };
    let (head, more) = match extra {
        Extra::Nothing => (Head::Boxes(yolo), String::new()),
        Extra::Keypoints(_) => (
            Head::Poses(yolo),
            format!(", keypoints in {}", keypoint_unit.name()),
        ),
        Extra::Weights(_) => (
            Head::Instances(yolo),
            ", and prototypes of masks".to_owned(),
        ),
    };
    let evidence = format!("{evidence}; boxes in {}{more}", box_unit.name());
    let is_free = format == Format::Selected
        && outline.layout.batch == 1
        && !matches!(extra, Extra::Weights(_));
    Family {
        convention: Convention::YOLO,
        classes,
        lengths: if is_free {
            Lengths::Free
        } else {
            Lengths::Fixed
        },
        ..Family::new("YOLO", evidence, head)
    }
}

impl Yolo {
    fn first_extra(&self) -> usize {
        self.table.fields - self.extra.fields()
    }
}

impl BoxHead for Yolo {
    fn candidates(&self, outputs: &Reals, threshold: f32, found: &mut Vec<Candidate>) {
        // A model that suppresses may give only the rows that are left.
        let rows = outputs[self.table.output].len() / self.table.fields;
        let end = self.first_extra();
        found.reserve(rows);
        for row in 0..rows {
            let field = self.table.row(outputs, row);
            let (class, score) = match self.format {
                Format::Objectness if field(4) < threshold => continue,
                Format::Objectness => best((5..end).map(|class| field(class) * field(4))),
                Format::Classes => best((4..end).map(field)),
                Format::Selected => (field(5).round() as usize, field(4)),
            };
            if score >= threshold {
                let numbers = to_fractions([0, 1, 2, 3].map(field), self.box_extent);
                let rectangle = match self.format {
                    Format::Selected => from_corners(numbers),
                    Format::Objectness | Format::Classes => from_centre(numbers),
                };
                found.push(candidate(row, class, score, rectangle));
            }
        }
    }

    fn overlaps(&self) -> Overlaps {
        match self.format {
            Format::Selected => Overlaps::Kept,
            Format::Objectness | Format::Classes => Overlaps::Suppressed,
        }
    }
}

impl PoseHead for Yolo {
    fn points(&self, outputs: &Reals, row: usize) -> Points {
        let field = self.table.row(outputs, row);
        let numbers = self.extra.fields() / 17;
        let [width, height] = self.keypoint_extent;
        std::array::from_fn(|point| {
            let first = self.first_extra() + numbers * point;
            let score = if numbers == 3 { field(first + 2) } else { 1.0 };
            [field(first) / width, field(first + 1) / height, score]
        })
    }
}

impl InstanceHead for Yolo {
    fn mask_size(&self) -> [usize; 2] {
        match self.extra {
            Extra::Weights(prototypes) => prototypes.size,
            Extra::Nothing | Extra::Keypoints(_) => [0, 0],
        }
    }

    fn mask(&self, outputs: &Reals, row: usize, logits: &mut [f32]) {
        let Extra::Weights(Prototypes { table, .. }) = self.extra else {
            return;
        };
        let field = self.table.row(outputs, row);
        let first = self.first_extra();
        for (cell, logit) in logits.iter_mut().enumerate() {
            let prototype = table.row(outputs, cell);
            *logit = (0..table.fields)
                .map(|at| field(first + at) * prototype(at))
                .sum();
        }
    }
}
