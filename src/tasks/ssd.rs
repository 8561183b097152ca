//! The four outputs of `TFLite_Detection_PostProcess`.

use itertools::{Itertools, izip};
use runecoral_model::options::Options;

use super::{Bounds, Detection, head::Outline};

const OPERATOR: &str = "TFLite_Detection_PostProcess";

#[derive(Debug, Clone, Copy)]
pub(super) struct SsdHead {
    /// Where the boxes, classes, scores and count are among the model's outputs.
    order: [usize; 4],
    pub class_count: Option<usize>,
}

impl SsdHead {
    pub fn recognise(outline: &Outline) -> Option<SsdHead> {
        SsdHead::traced(outline).or_else(|| SsdHead::by_shape(outline))
    }

    /// Classes and scores have the same shape and type, and exporters order them as they please.
    /// The operator's own order is fixed.
    fn traced(outline: &Outline) -> Option<SsdHead> {
        let sources = (0..outline.outputs.len().min(16)).map(|index| outline.source(index));
        let sources = sources
            .map(|source| source.filter(|(node, _)| &*node.operator == OPERATOR))
            .collect_vec();
        let find = |wanted| {
            sources
                .iter()
                .position(|source| source.is_some_and(|(_, slot)| slot == wanted))
        };
        let order = [find(0)?, find(1)?, find(2)?, find(3)?];
        let options = Options::from_flexbuffer(&sources[order[0]]?.0.custom_options).ok();
        Some(SsdHead {
            order,
            class_count: options.and_then(|options| options.get("num_classes").ok()),
        })
    }

    /// For post-processing that is spelled out in other operators. TensorFlow 1 exports boxes,
    /// classes, scores and count; TensorFlow 2 exports scores, boxes, count and classes.
    fn by_shape(outline: &Outline) -> Option<SsdHead> {
        let shapes = outline
            .outputs
            .iter()
            .map(|output| output.shape())
            .collect_array()?;
        let (order, [boxes, classes, scores]) = match shapes {
            [&[1, boxes, 4], &[1, classes], &[1, scores], [1]] => {
                ([0, 1, 2, 3], [boxes, classes, scores])
            }
            [&[1, scores], &[1, boxes, 4], [1], &[1, classes]] => {
                ([1, 3, 0, 2], [boxes, classes, scores])
            }
            _ => return None,
        };
        (boxes == classes && boxes == scores).then_some(SsdHead {
            order,
            class_count: None,
        })
    }

    /// Adds the detections, in fractions of the input.
    pub fn decode(&self, outputs: &[Vec<f32>], threshold: f32, results: &mut Vec<Detection>) {
        let [boxes, classes, scores, count] = self.order.map(|index| &outputs[index]);
        results.reserve(scores.len());
        let count = count.first().map_or(0, |count| count.round() as usize);
        for (&[top, left, bottom, right], class, &score) in
            izip!(boxes.as_chunks().0, classes, scores).take(count)
        {
            if score >= threshold {
                let bounds = Bounds {
                    left,
                    top,
                    right,
                    bottom,
                };
                results.push(Detection {
                    index: class.round() as usize,
                    label: None,
                    score,
                    bounds,
                });
            }
        }
    }
}
