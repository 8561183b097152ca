//! Models whose one output is a grid of class indices, of scores for each class, or of one
//! foreground score.

use std::sync::Arc;

use runecoral_model::tensor::ElementType;

use super::{
    family::{Convention, Family, Head, MaskHead, Question, Reals},
    grid::Table,
};
use crate::tasks::{
    error::TaskError,
    evidence::outline::Outline,
    labels::FirstClass,
    normalization::Normalization,
    numbers::{best, sigmoid},
    picture::geometry::Fit,
    settings::Scores,
};

/// Only MediaPipe's segmenters have these.
const MEDIAPIPE_OPERATORS: [&str; 2] = ["Convolution2DTransposeBias", "MaxUnpooling2D"];

#[derive(Debug)]
struct Mask {
    format: Format,
    /// It has a row for each cell, and a field for each channel.
    table: Table,
    size: [usize; 2],
}

#[derive(Debug, Clone, Copy)]
enum Format {
    Indices,
    Scores,
    Foreground(Scores),
}

pub fn recognise(question: &Question) -> Result<Option<Family>, TaskError> {
    let Question {
        outline, settings, ..
    } = question;
    let Some((size, table)) = grid(outline) else {
        return Ok(None);
    };
    let other_kind = |kind: &str| Err(TaskError::OtherKind(kind.to_owned()));
    let input_width = outline.layout.size[0];
    let family = |format, evidence: &str, classes| {
        let family = Family {
            classes,
            first_class: FirstClass::Either,
            threshold: 0.5,
            ..Family::new(
                "segmenter",
                evidence,
                Head::Mask(Arc::new(Mask {
                    format,
                    table,
                    size,
                })),
            )
        };
        with_maker(outline, family)
    };
    match table.fields {
        0 => Ok(None),
        // An enlarged picture.
        3 if size[0] > input_width => Ok(None),
        3 if outline.comes_from(0, "TANH") && !question.is_told_classes(3) => {
            other_kind("one that makes a picture, since it ends in TANH, and gives no classes")
        }
        17 if 4 * size[0] == input_width
            && !outline.comes_from(0, "SOFTMAX")
            && !question.is_told_classes(17) =>
        {
            other_kind(
                "most likely for poses, with a heat map for each of 17 keypoints, which are not \
                 decoded. If they are classes of a mask, give `--scores logits`",
            )
        }
        256.. if 16 * size[0] <= input_width + 16 => {
            other_kind("a feature extractor: its output is a coarse grid of many channels")
        }
        1 if holds_indices(outline) => {
            let classes = compared_classes(outline, table.rows);
            Ok(Some(family(
                Format::Indices,
                "a class index for each cell",
                classes,
            )))
        }
        1 if settings.scores.is_none() && outline.is_rectified(0) => other_kind(
            "one that measures something at each pixel, such as depth, and gives no classes",
        ),
        1 => {
            let scores = outline.scores(0, settings)?;
            let family = Family {
                first_class: FirstClass::Background,
                default_labels: &["background", "foreground"],
                ..family(
                    Format::Foreground(scores.value),
                    "one score for each cell",
                    Some(2),
                )
            };
            Ok(Some(family.with_scores(&scores)))
        }
        classes => Ok(Some(family(
            Format::Scores,
            "a score for each cell and class",
            Some(classes),
        ))),
    }
}

fn with_maker(outline: &Outline, family: Family) -> Family {
    let mut operators = MEDIAPIPE_OPERATORS.into_iter();
    let Some(operator) = operators.find(|operator| outline.back.has_operator(operator)) else {
        return family;
    };
    Family {
        name: "MediaPipe segmenter",
        evidence: format!("{}, and the operator {operator}", family.evidence),
        convention: Convention::new(Normalization::UNIT, Fit::Stretch),
        ..family
    }
}

/// A mask has the proportions of the input, whichever way round the channels are.
fn grid(outline: &Outline) -> Option<([usize; 2], Table)> {
    let reading = |width: usize, height: usize, fields, fields_first| {
        let table = Table {
            output: 0,
            rows: width * height,
            fields,
            fields_first,
        };
        ([width, height], table)
    };
    let readings = match *outline.only_shape()? {
        [height, width] | [1, height, width] => vec![reading(width, height, 1, false)],
        [1, a, b, c] => vec![reading(b, a, c, false), reading(c, b, a, true)],
        _ => return None,
    };
    let proportion = |[width, height]: [usize; 2]| (width as f32 / height as f32).ln();
    let distortion = |size| (proportion(size) - proportion(outline.layout.size)).abs();
    let is_plausible =
        |&(size, _): &([usize; 2], Table)| size[0].min(size[1]) > 1 && distortion(size) < 0.2;
    let plausible = readings.into_iter().filter(is_plausible);
    plausible.min_by(|a, b| distortion(a.0).total_cmp(&distortion(b.0)))
}

fn holds_indices(outline: &Outline) -> bool {
    let output = &outline.outputs[0];
    let is_float = matches!(
        output.element_type(),
        ElementType::Float32 | ElementType::Float16
    );
    outline.comes_from(0, "ARG_MAX") || !(is_float || output.quantization().is_some())
}

/// The number of classes among which the graph's `ARG_MAX` picks.
fn compared_classes(outline: &Outline, cells: usize) -> Option<usize> {
    let (node, _) = outline
        .source(0)
        .filter(|_| outline.comes_from(0, "ARG_MAX"))?;
    let scores = outline.back.info(node.input(0)?).element_count();
    Some(scores / cells / outline.layout.batch).filter(|&classes| classes > 1)
}

impl MaskHead for Mask {
    fn size(&self) -> [usize; 2] {
        self.size
    }

    fn classes(&self, outputs: &Reals, threshold: f32, cells: &mut [u16]) {
        for (row, cell) in cells.iter_mut().enumerate() {
            let field = self.table.row(outputs, row);
            *cell = match self.format {
                Format::Indices => (field(0) + 0.5) as u16,
                Format::Scores => best((0..self.table.fields).map(field)).0 as u16,
                Format::Foreground(Scores::Probabilities) => u16::from(field(0) >= threshold),
                Format::Foreground(Scores::Logits) => u16::from(sigmoid(field(0)) >= threshold),
            };
        }
    }
}
