//! `TFLite_Detection_PostProcess`: from the raw outputs of an SSD to its best boxes.

use std::{cmp::Ordering, ops::Range};

use bytemuck::{Pod, Zeroable};
use runecoral_kernels::{
    Cpu, interrupt,
    scratch::{bytes, take},
    simd::vectorize,
};
use runecoral_model::{options::Options, tensor::ElementType::Float32};

use super::dequantized::Dequantized;
use crate::{
    boxes::{Candidate, Rectangle, Suppression},
    error::OpResult,
    operator::{Kernel, Node, Run},
    ops::common::typed_mut,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Detection {
    score: f32,
    anchor: u32,
    class: u32,
}

impl Detection {
    /// The best comes first. Of equal scores, that is the lowest class, then the lowest anchor.
    fn rank(&self, other: &Detection) -> Ordering {
        (other.score + 0.0)
            .total_cmp(&(self.score + 0.0))
            .then((self.class, self.anchor).cmp(&(other.class, other.anchor)))
    }
}

/// TensorFlow Lite's two kinds of suppression.
#[derive(Clone, Copy)]
enum Nms {
    /// Once, by each box's best score.
    Fast,
    /// For each class on its own.
    Regular { detections_per_class: usize },
}

struct PostProcess {
    cpu: Cpu,
    anchors: usize,
    /// The length of each box's encoding, of which only the first four numbers matter.
    encoding: usize,
    /// The scores of each box, which may start with one for the background.
    columns: usize,
    classes: usize,
    scales: [f32; 4],
    score_threshold: f32,
    iou_threshold: f32,
    max_detections: usize,
    classes_per_detection: usize,
    nms: Nms,
}

/// The inputs and the scratch memory of one run.
struct Workspace<'a> {
    boxes: Dequantized<'a>,
    scores: Dequantized<'a>,
    anchors: Dequantized<'a>,
    candidates: &'a mut [Detection],
    selected: &'a mut [Candidate],
}

pub(super) fn post_process(node: &mut Node) -> OpResult<Kernel> {
    let options = Options::from_flexbuffer(node.custom_options())?;
    let [boxes, scores, anchors] = node.inputs()?;
    for input in [boxes, scores, anchors] {
        Dequantized::check(input)?;
    }
    let [box_batch, count, encoding] = boxes.dimensions()?;
    let [score_batch, score_count, columns] = scores.dimensions()?;
    let [anchor_count, anchor_len] = anchors.dimensions()?;
    let is_one_image = box_batch == 1 && score_batch == 1;
    ensure!(
        is_one_image && encoding >= 4 && anchor_len == 4,
        "it takes the boxes and scores of one image and the anchors, not {boxes}, {scores} and \
         {anchors}"
    );
    ensure!(
        count == score_count && count == anchor_count,
        "{boxes}, {scores} and {anchors} differ in the number of boxes"
    );
    let is_regular = options.get_or("use_regular_nms", false)?;
    let regular = Nms::Regular {
        detections_per_class: options.get_or("detections_per_class", 100)?,
    };
    let op = PostProcess {
        cpu: node.cpu(),
        anchors: count,
        encoding,
        columns,
        classes: options.get("num_classes")?,
        scales: [
            options.get("y_scale")?,
            options.get("x_scale")?,
            options.get("h_scale")?,
            options.get("w_scale")?,
        ],
        score_threshold: options.get("nms_score_threshold")?,
        iou_threshold: options.get("nms_iou_threshold")?,
        max_detections: options.get("max_detections")?,
        classes_per_detection: options.get("max_classes_per_detection")?,
        nms: if is_regular { regular } else { Nms::Fast },
    };
    ensure!(
        op.classes > 0 && matches!(columns.checked_sub(op.classes), Some(0 | 1)),
        "{scores} does not have {} classes",
        op.classes
    );
    ensure!(
        op.iou_threshold > 0.0 && op.iou_threshold <= 1.0,
        "its nms_iou_threshold, {}, is not a fraction",
        op.iou_threshold
    );
    ensure!(
        op.classes_per_detection > 0,
        "its max_classes_per_detection is 0"
    );
    let slots = node.check_shape(&[op.max_detections, op.classes_per_detection])?;
    ensure!(node.output_count() == 4, "it should have four outputs");
    let shapes = [&[1, slots, 4][..], &[1, slots], &[1, slots], &[1]];
    for (index, shape) in shapes.into_iter().enumerate() {
        node.output(index)?.of_type(Float32)?;
        node.set_output_shape(index, shape)?;
    }
    let scratch = bytes::<Detection>(count)
        .saturating_add(bytes::<Candidate>(op.max_detections.min(count)))
        .saturating_add(bytes::<Detection>(op.best_len()));
    Ok(Kernel::new(move |run| op.run(run)).with_scratch(scratch))
}

impl PostProcess {
    fn best_len(&self) -> usize {
        self.classes
            .max(self.max_detections.saturating_add(self.anchors))
    }

    fn run(&self, run: &mut Run) -> OpResult {
        let mut work = Workspace {
            boxes: Dequantized::new(run.inputs.operand(0)?)?,
            scores: Dequantized::new(run.inputs.operand(1)?)?,
            anchors: Dequantized::new(run.inputs.operand(2)?)?,
            candidates: take(&mut run.scratch, self.anchors),
            selected: take(&mut run.scratch, self.max_detections.min(self.anchors)),
        };
        let best = take(&mut run.scratch, self.best_len());
        let [out_boxes, out_classes, out_scores, out_count] = run.outputs.split()?.map(zeroed);
        let Workspace { boxes, anchors, .. } = work;
        let mut store = |slot: usize, found: &Detection| {
            let corners: [f32; 4] = bytemuck::cast(self.decode(boxes, anchors, found.anchor));
            out_boxes[4 * slot..][..4].copy_from_slice(&corners);
            out_classes[slot] = found.class as f32;
            out_scores[slot] = found.score;
        };
        let count = match self.nms {
            Nms::Fast => self.fast_nms(&mut work, best, &mut store),
            Nms::Regular {
                detections_per_class,
            } => self.regular_nms(&mut work, detections_per_class, best, &mut store),
        };
        out_count[0] = count as f32;
        run.check_interrupt()
    }

    /// Stores each detection with its slot, and returns the number of boxes.
    fn fast_nms(
        &self,
        work: &mut Workspace,
        best: &mut [Detection],
        store: &mut dyn FnMut(usize, &Detection),
    ) -> usize {
        let first_class = self.columns - self.classes;
        let scores = work.scores;
        let classes = &mut best[..self.classes];
        let count = self.gather(work, first_class..self.columns, f32::MIN);
        let selected = self.suppress(work, count, self.max_detections);
        for (number, found) in selected.iter().enumerate() {
            let row = found.index as usize * self.columns + first_class;
            for (class, detection) in classes.iter_mut().enumerate() {
                *detection = Detection {
                    score: scores.at(row + class),
                    anchor: found.index,
                    class: class as u32,
                };
            }
            let top = partial_sort(classes, self.classes_per_detection);
            for (place, detection) in classes[..top].iter().enumerate() {
                store(number * self.classes_per_detection + place, detection);
            }
        }
        selected.len()
    }

    /// Like [`fast_nms`](Self::fast_nms).
    fn regular_nms(
        &self,
        work: &mut Workspace,
        detections_per_class: usize,
        best: &mut [Detection],
        store: &mut dyn FnMut(usize, &Detection),
    ) -> usize {
        let mut count = 0;
        for (class, column) in (0..).zip(self.columns - self.classes..self.columns) {
            if interrupt::is_requested() {
                break;
            }
            // Once the list is full, only what beats its last entry can matter.
            let floor = match best[..count].last() {
                Some(last) if count == self.max_detections => last.score,
                _ => f32::MIN,
            };
            let gathered = self.gather(work, column..column + 1, floor);
            for found in self.suppress(work, gathered, detections_per_class) {
                best[count] = Detection {
                    score: found.score,
                    anchor: found.index,
                    class,
                };
                count += 1;
            }
            best[..count].sort_unstable_by(Detection::rank);
            count = count.min(self.max_detections);
        }
        for (slot, detection) in best[..count].iter().enumerate() {
            store(slot, detection);
        }
        count
    }

    /// Makes candidates of the anchors whose best score in `columns` reaches the threshold and
    /// `floor`, and returns their number.
    #[inline(never)]
    fn gather(&self, work: &mut Workspace, columns: Range<usize>, floor: f32) -> usize {
        let threshold = self.score_threshold.max(floor);
        let scores = work.scores;
        let candidates = &mut *work.candidates;
        vectorize(
            self.cpu,
            #[inline(always)]
            move || {
                let mut count = 0;
                for anchor in 0..self.anchors {
                    let score = scores.max(anchor * self.columns + columns.start, columns.len());
                    candidates[count] = Detection {
                        score,
                        anchor: anchor as u32,
                        class: 0,
                    };
                    count += usize::from(score >= threshold);
                }
                count
            },
        )
    }

    /// Up to `limit` of the first `count` candidates that do not overlap a better one too much.
    #[inline(never)]
    fn suppress<'w>(&self, work: &'w mut Workspace, count: usize, limit: usize) -> &'w [Candidate] {
        let candidates = &mut work.candidates[..count];
        let mut sorted = 0;
        let best_first = (0..count).map_while(|next| {
            if next % 64 == 63 && interrupt::is_requested() {
                return None;
            }
            // Few candidates are ever looked at, so they are sorted in growing batches.
            if next == sorted {
                sorted += partial_sort(&mut candidates[sorted..], sorted.max(64));
            }
            let Detection { score, anchor, .. } = candidates[next];
            let decoded = self.decode(work.boxes, work.anchors, anchor);
            // As in LiteRT, a box with a NaN in it overlaps nothing.
            let has_area = decoded.area() > 0.0;
            Some(Candidate {
                rectangle: if has_area {
                    decoded
                } else {
                    Rectangle::default()
                },
                score,
                index: anchor,
                ..Candidate::default()
            })
        });
        let limit = limit.min(work.selected.len());
        Suppression::above(self.iou_threshold).select(best_first, &mut work.selected[..limit])
    }

    #[inline(never)]
    fn decode(&self, boxes: Dequantized, anchors: Dequantized, anchor: u32) -> Rectangle {
        let anchor = anchor as usize;
        let encoded = |index: usize| {
            f64::from(boxes.at(anchor * self.encoding + index)) / f64::from(self.scales[index])
        };
        let [[top, bottom], [left, right]] = [0, 1].map(|axis| {
            let middle = f64::from(anchors.at(4 * anchor + axis));
            let size = f64::from(anchors.at(4 * anchor + axis + 2));
            let centre = (encoded(axis) * size + middle) as f32;
            let half = (0.5 * encoded(axis + 2).exp() * size) as f32;
            [centre - half, centre + half]
        });
        Rectangle {
            top,
            left,
            bottom,
            right,
        }
    }
}

fn zeroed(output: &mut [u8]) -> &mut [f32] {
    output.fill(0);
    typed_mut(output)
}

/// Moves up to `count` of the best to the front, in order, and returns their number.
#[inline(never)]
fn partial_sort(detections: &mut [Detection], count: usize) -> usize {
    if count < detections.len() {
        detections.select_nth_unstable_by(count, Detection::rank);
    }
    let count = count.min(detections.len());
    detections[..count].sort_unstable_by(Detection::rank);
    count
}
