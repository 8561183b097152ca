//! The one output of an Ultralytics YOLO detector.

use super::{Bounds, Detection, best, head::Outline, preprocess::Layout, ultralytics::Export};

/// The strides of the grids that predict boxes: the usual three, then those of the P6, P2 and tiny
/// variants.
const PYRAMIDS: [&[usize]; 4] = [&[8, 16, 32], &[8, 16, 32, 64], &[4, 8, 16, 32], &[16, 32]];

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct YoloHead {
    format: Format,
    boxes: usize,
    /// The numbers for each box.
    fields: usize,
    /// Whether one field of all boxes is contiguous, rather than all fields of one box.
    fields_first: bool,
    input: [usize; 2],
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Format {
    /// Centre, size, objectness and class scores, three times for each cell.
    V5,
    /// Centre, size and class scores, once for each cell. YOLO11 is the same.
    V8,
    /// Corners, score and class, after a suppression inside the model.
    Suppressed,
}

impl YoloHead {
    pub fn recognise(outline: &Outline) -> Option<YoloHead> {
        // The keypoints or angles of other Ultralytics tasks would pass for more classes.
        let task = Export::of(outline.model)
            .ok()
            .flatten()
            .and_then(|export| export.task);
        let head = YoloHead::by_shape(outline.layout, outline.only_output()?.shape())?;
        (task.is_none_or(|task| task == "detect") && !head.has_more_than_classes(outline))
            .then_some(head)
    }

    /// Whether the graph joins something else on after the boxes and the scores.
    fn has_more_than_classes(&self, outline: &Outline) -> bool {
        let join = outline
            .source(0)
            .map(|(node, _)| node)
            .filter(|node| &*node.operator == "CONCATENATION");
        let last_part = join
            .and_then(|node| *node.inputs.last()?)
            .map(|at| outline.model.file.main().tensors[at].info.shape());
        self.format == Format::V8
            && matches!(last_part, Some(&[1, fields, boxes]) if boxes == self.boxes && fields < self.fields - 4)
    }

    /// The number of boxes follows from the input's size, which tells both the version and the
    /// order of the axes.
    fn by_shape(layout: Layout, shape: &[usize]) -> Option<YoloHead> {
        let &[1, first, second] = shape else {
            return None;
        };
        let [width, height] = layout.size;
        let cells = PYRAMIDS.map(|strides| {
            strides
                .iter()
                .map(|&s| width.div_ceil(s) * height.div_ceil(s))
                .sum::<usize>()
        });
        [(second, first, true), (first, second, false)]
            .into_iter()
            .find_map(|(boxes, fields, fields_first)| {
                let format = match fields {
                    5.. if cells.contains(&boxes) => Format::V8,
                    6.. if cells.iter().any(|&cells| 3 * cells == boxes) => Format::V5,
                    6 if !fields_first => Format::Suppressed,
                    _ => return None,
                };
                let is_mask = [second, first] == layout.size;
                (!is_mask).then_some(YoloHead {
                    format,
                    boxes,
                    fields,
                    fields_first,
                    input: layout.size,
                })
            })
    }

    /// `None` if the model has already picked the class of each box.
    pub fn classes(&self) -> Option<usize> {
        match self.format {
            Format::V5 => Some(self.fields - 5),
            Format::V8 => Some(self.fields - 4),
            Format::Suppressed => None,
        }
    }

    /// Adds the candidates, in fractions of the input.
    pub fn decode(&self, output: &[f32], threshold: f32, results: &mut Vec<Detection>) {
        if output.len() != self.boxes * self.fields {
            return;
        }
        results.reserve(self.boxes);
        let (box_step, field_step) = if self.fields_first {
            (1, self.boxes)
        } else {
            (self.fields, 1)
        };
        for at in 0..self.boxes {
            let field = |index: usize| output[at * box_step + index * field_step];
            let (index, score) = match self.format {
                Format::V5 if field(4) < threshold => continue,
                Format::V5 => best((5..self.fields).map(|class| field(class) * field(4))),
                Format::V8 => best((4..self.fields).map(field)),
                Format::Suppressed => (field(5).round() as usize, field(4)),
            };
            if score >= threshold {
                let bounds = match (self.format, [0, 1, 2, 3].map(field)) {
                    (Format::Suppressed, [left, top, right, bottom]) => Bounds {
                        left,
                        top,
                        right,
                        bottom,
                    },
                    (_, [x, y, w, h]) => Bounds {
                        left: x - w / 2.0,
                        top: y - h / 2.0,
                        right: x + w / 2.0,
                        bottom: y + h / 2.0,
                    },
                };
                results.push(Detection {
                    index,
                    label: None,
                    score,
                    bounds,
                });
            }
        }
        // Ultralytics divides by the input's size when it exports to TensorFlow Lite; other
        // converters leave pixels.
        if results
            .iter()
            .any(|found| found.bounds.right.max(found.bounds.bottom) > 4.0)
        {
            let [width, height] = self.input.map(|length| length as f32);
            for Detection { bounds, .. } in results {
                let Bounds {
                    left,
                    top,
                    right,
                    bottom,
                } = *bounds;
                *bounds = Bounds {
                    left: left / width,
                    top: top / height,
                    right: right / width,
                    bottom: bottom / height,
                };
            }
        }
    }
}
