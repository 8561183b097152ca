//! Where things are in a picture.

use std::sync::Arc;

use runecoral_cpu::boxes::{Candidate, Rectangle, Suppression};

use super::{
    Frame, Settings, Task, TaskError,
    head::Head,
    pipeline::{Pipeline, accessors},
    preprocess::Placement,
    ssd::SsdHead,
    yolo::YoloHead,
};
use crate::context::InferenceContext;

/// A box, in pixels from the frame's top left corner.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Bounds {
    /// The smaller x.
    pub left: f32,
    /// The smaller y.
    pub top: f32,
    /// The larger x.
    pub right: f32,
    /// The larger y.
    pub bottom: f32,
}

impl Bounds {
    /// The area that both boxes cover, over the area that either covers: 1 for equal boxes, 0 for
    /// separate ones.
    pub fn intersection_over_union(&self, other: &Bounds) -> f32 {
        self.rectangle().intersection_over_union(other.rectangle())
    }

    fn area(&self) -> f32 {
        self.rectangle().area()
    }

    fn rectangle(&self) -> Rectangle {
        Rectangle {
            top: self.top,
            left: self.left,
            bottom: self.bottom,
            right: self.right,
        }
    }

    /// From fractions of the model's input.
    fn in_frame(&self, placement: Placement) -> Bounds {
        Bounds {
            left: placement.to_frame(0, self.left),
            top: placement.to_frame(1, self.top),
            right: placement.to_frame(0, self.right),
            bottom: placement.to_frame(1, self.bottom),
        }
    }
}

/// One thing that a [`Detector`] found.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Detection {
    /// The position among the model's classes.
    pub index: usize,
    /// The name, if the labels have one.
    pub label: Option<Arc<str>>,
    /// The confidence, from 0 to 1.
    pub score: f32,
    /// Where it is, clipped to the frame.
    pub bounds: Bounds,
}

/// Finds objects, with an SSD that ends in TensorFlow Lite's post-processing or with an Ultralytics
/// YOLO.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("ssd_edgetpu.tflite")?;
/// let settings = tasks::Settings::new().labels(tasks::Labels::from_file("coco.txt")?);
/// let mut detector = tasks::Detector::new(context, settings)?;
/// let pixels = vec![0; 2048 * 480];
/// let objects = detector.detect(tasks::Frame::new(&pixels, 640, 480, 2048))?;
/// # Ok::<(), tasks::TaskError>(())
/// ```
#[derive(Debug)]
pub struct Detector {
    pipeline: Pipeline,
    head: BoxHead,
    results: Vec<Detection>,
    /// Room for [`suppress`].
    selected: Vec<Candidate>,
}

#[derive(Debug)]
enum BoxHead {
    Ssd(SsdHead),
    Yolo(YoloHead),
}

impl Detector {
    /// Fails if the model is not a detector, naming the task that it fits.
    pub fn new(context: InferenceContext, settings: Settings) -> Result<Detector, TaskError> {
        let (pipeline, head) = Pipeline::new(context, settings, Task::Detect, |head| match head {
            Head::Ssd(head) => Some(BoxHead::Ssd(head)),
            Head::Yolo(head) => Some(BoxHead::Yolo(head)),
            _ => None,
        })?;
        Ok(Detector {
            pipeline,
            head,
            results: Vec::new(),
            selected: Vec::new(),
        })
    }

    /// The objects in the frame, best first.
    pub fn detect<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&[Detection], TaskError> {
        let placement = self.pipeline.run(frame.into())?;
        let (
            Pipeline {
                outputs,
                selection,
                labels,
                ..
            },
            results,
        ) = (&self.pipeline, &mut self.results);
        results.clear();
        match &self.head {
            BoxHead::Ssd(head) => head.decode(outputs, selection.threshold, results),
            BoxHead::Yolo(head) => head.decode(&outputs[0], selection.threshold, results),
        }
        results
            .iter_mut()
            .for_each(|found| found.bounds = found.bounds.in_frame(placement));
        results.retain(|found| found.bounds.area() > 0.0);
        // Quantized scores often tie. The larger box then wins, on every platform.
        let rank = |found: &Detection| {
            (
                found.score,
                found.bounds.area(),
                found.bounds.left,
                found.bounds.top,
            )
        };
        results.sort_unstable_by(|a, b| {
            rank(b)
                .partial_cmp(&rank(a))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        if matches!(&self.head, BoxHead::Yolo(head) if head.classes().is_some()) {
            suppress(
                results,
                &mut self.selected,
                selection.overlap,
                selection.top_k,
            );
        }
        results.truncate(selection.top_k);
        for found in results.iter_mut() {
            (found.label, found.score) = (labels.shared(found.index), found.score.min(1.0));
        }
        Ok(results)
    }

    accessors!();
}

/// Keeps up to `most` of the sorted boxes that no better box of the same class overlaps.
fn suppress(sorted: &mut Vec<Detection>, room: &mut Vec<Candidate>, overlap: f32, most: usize) {
    // Sized by the capacity, so that it grows only in a frame where `sorted` has.
    room.resize(most.min(sorted.capacity()), Candidate::default());
    let candidates = (0..).zip(&*sorted).map(|(index, found)| Candidate {
        rectangle: found.bounds.rectangle(),
        score: found.score,
        index,
        class: found.index as u32,
        compared: 0,
    });
    let selected = Suppression::above(overlap).select(candidates, room);
    for (place, found) in selected.iter().enumerate() {
        sorted.swap(place, found.index as usize);
    }
    sorted.truncate(selected.len());
}
