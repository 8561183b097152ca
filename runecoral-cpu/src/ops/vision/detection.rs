//! `TFLite_Detection_PostProcess`: from the raw outputs of an SSD to its best boxes.

use bytemuck::{Pod, Zeroable, cast_slice_mut};
use runecoral_kernels::{
    Cpu,
    float::simd::vectorize,
    interrupt,
    scratch::{bytes, take},
};
use runecoral_model::{
    options::Options,
    tensor::{
        ElementType::{Float32, Int8, UInt8},
        Quantization,
    },
};

use super::rows::fold;
use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand, Run},
};

/// Top, left, bottom and right.
type Corners = [f32; 4];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Candidate {
    score: f32,
    anchor: u32,
    class: u32,
}

impl Candidate {
    /// The best comes first. Of equal scores, that is the lowest class, then the lowest anchor.
    fn rank(&self, other: &Candidate) -> std::cmp::Ordering {
        (other.score + 0.0)
            .total_cmp(&(self.score + 0.0))
            .then((self.class, self.anchor).cmp(&(other.class, other.anchor)))
    }
}

struct Decoder {
    cpu: Cpu,
    anchors: usize,
    /// The length of each box's encoding, of which only the first four numbers matter.
    encoding: usize,
    /// The scores of each box, which may start with one for the background.
    columns: usize,
    classes: usize,
    scales: [f32; 4],
    least_score: f32,
    most_overlap: f32,
    detections: usize,
    classes_per_detection: usize,
    /// With it, each class is suppressed on its own.
    detections_per_class: Option<usize>,
}

pub(super) fn post_process(node: &mut Node) -> OpResult<Kernel> {
    let (options, [boxes, scores, anchors]) = (
        Options::from_flexbuffer(node.custom_options())?,
        node.inputs()?,
    );
    for input in [boxes, scores, anchors] {
        Reals::scale_of(input)?;
    }
    let ([1, count, encoding @ (4..)], [1, scored, columns], [anchored, 4]) = (
        boxes.dimensions()?,
        scores.dimensions()?,
        anchors.dimensions()?,
    ) else {
        return Err(invalid!(
            "it takes the boxes and scores of one image and the anchors, not {boxes}, {scores} \
             and {anchors}"
        ));
    };
    ensure!(
        count == scored && count == anchored,
        "{boxes}, {scores} and {anchors} differ in the number of boxes"
    );
    let is_regular = options.get_or("use_regular_nms", false)?;
    let decoder = Decoder {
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
        least_score: options.get("nms_score_threshold")?,
        most_overlap: options.get("nms_iou_threshold")?,
        detections: options.get("max_detections")?,
        classes_per_detection: options.get("max_classes_per_detection")?,
        detections_per_class: is_regular.then_some(options.get_or("detections_per_class", 100)?),
    };
    let Decoder {
        classes,
        most_overlap,
        detections,
        classes_per_detection,
        ..
    } = decoder;
    ensure!(
        classes > 0 && matches!(columns.checked_sub(classes), Some(0 | 1)),
        "{scores} does not have {classes} classes"
    );
    ensure!(
        most_overlap > 0.0 && most_overlap <= 1.0,
        "its nms_iou_threshold, {most_overlap}, is not a fraction"
    );
    ensure!(
        classes_per_detection > 0,
        "its max_classes_per_detection is 0"
    );
    let slots = node.check_shape(&[detections, classes_per_detection])?;
    ensure!(node.output_count() == 4, "it should have four outputs");
    for (index, shape) in [&[1, slots, 4][..], &[1, slots], &[1, slots], &[1]]
        .into_iter()
        .enumerate()
    {
        node.output(index)?.of_type(Float32)?;
        node.set_output_shape(index, shape)?;
    }
    let parts = [
        bytes::<Candidate>(count),
        bytes::<Candidate>(decoder.best_len()),
        bytes::<Corners>(count),
    ];
    Ok(Kernel::new(move |run| decoder.run(run))
        .with_scratch(parts.into_iter().fold(0, usize::saturating_add)))
}

/// A tensor of floats or of codes.
#[derive(Clone, Copy)]
enum Reals<'a> {
    Floats(&'a [f32]),
    /// The bytes are in the order of their values once exclusive-ored with the second field.
    Codes(&'a [u8], u8, Quantization),
}

impl<'a> Reals<'a> {
    fn scale_of(operand: Operand) -> OpResult<Option<Quantization>> {
        let is_float = operand.of_types(&[Float32, UInt8, Int8])?.element_type() == Float32;
        (!is_float).then(|| operand.quantized()).transpose()
    }

    fn new(operand: Operand<'a>) -> OpResult<Reals<'a>> {
        let Some(Quantization { scale, zero_point }) = Reals::scale_of(operand)? else {
            return operand.values().map(Reals::Floats);
        };
        let flip = if operand.element_type() == Int8 {
            0x80
        } else {
            0
        };
        Ok(Reals::Codes(
            operand.bytes()?,
            flip,
            Quantization {
                scale,
                zero_point: zero_point + i32::from(flip),
            },
        ))
    }

    #[inline(always)]
    fn at(self, index: usize) -> f32 {
        self.largest(index, 1)
    }

    #[inline(always)]
    fn largest(self, start: usize, len: usize) -> f32 {
        match self {
            Reals::Floats(all) => fold(
                &all[start..][..len],
                f32::NEG_INFINITY,
                |value| value,
                |a, b| if b > a { b } else { a },
            ),
            Reals::Codes(all, flip, quantization) => {
                let row = &all[start..][..len];
                let largest = |codes: &[u8]| {
                    codes
                        .iter()
                        .fold(0, |largest: u8, code| largest.max(code ^ flip))
                };
                // Whole groups vectorise, so the last overlaps the one before.
                let code = match row.last_chunk::<32>() {
                    Some(last) => {
                        let mut lanes = last.map(|code| code ^ flip);
                        for group in row.as_chunks::<32>().0 {
                            lanes
                                .iter_mut()
                                .zip(group)
                                .for_each(|(lane, code)| *lane = (*lane).max(code ^ flip));
                        }
                        lanes.into_iter().fold(0, u8::max)
                    }
                    None => largest(row),
                };
                quantization.scale * (i32::from(code) - quantization.zero_point) as f32
            }
        }
    }
}

impl Decoder {
    fn best_len(&self) -> usize {
        self.classes
            .max(self.detections.saturating_add(self.anchors))
    }

    fn run(&self, run: &mut Run) -> OpResult {
        let [boxes, scores, anchors] =
            [0, 1, 2].map(|index| Reals::new(run.inputs.operand(index)?));
        let (boxes, scores, anchors, mut scratch) = (boxes?, scores?, anchors?, &mut *run.scratch);
        let (candidates, best) = (
            take(&mut scratch, self.anchors),
            take::<Candidate>(&mut scratch, self.best_len()),
        );
        let kept_corners = take(&mut scratch, self.anchors);
        let corners = |anchor: u32| self.corners(boxes, anchors, anchor as usize);
        let first_class = self.columns - self.classes;

        let [out_boxes, out_classes, out_scores, out_count] = run.outputs.split()?.map(|bytes| {
            bytes.fill(0);
            if bytes.is_empty() {
                &mut []
            } else {
                cast_slice_mut::<_, f32>(bytes)
            }
        });
        let mut store = |slot: usize, found: &Candidate| {
            out_boxes[4 * slot..][..4].copy_from_slice(&corners(found.anchor));
            (out_classes[slot], out_scores[slot]) = (found.class as f32, found.score);
        };
        let mut count = 0;
        if let Some(most) = self.detections_per_class {
            for class in 0..self.classes {
                run.session.check_interrupt()?;
                // Once the list is full, only what beats its last entry can matter.
                let last = best[..count]
                    .last()
                    .filter(|_| count == self.detections)
                    .map_or(f32::MIN, |last| last.score);
                let found = self.gather(scores, first_class + class, 1, last, candidates);
                let kept = self.suppress(found, most.min(self.detections), &corners, kept_corners);
                for candidate in kept {
                    best[count] = Candidate {
                        class: class as u32,
                        ..*candidate
                    };
                    count += 1;
                }
                best[..count].sort_unstable_by(Candidate::rank);
                count = count.min(self.detections);
            }
            best[..count]
                .iter()
                .enumerate()
                .for_each(|(slot, found)| store(slot, found));
        } else {
            let found = self.gather(scores, first_class, self.classes, f32::MIN, candidates);
            for &Candidate { anchor, .. } in
                self.suppress(found, self.detections, &corners, kept_corners)
            {
                let (classes, row) = (
                    &mut best[..self.classes],
                    anchor as usize * self.columns + first_class,
                );
                for (class, candidate) in classes.iter_mut().enumerate() {
                    *candidate = Candidate {
                        score: scores.at(row + class),
                        anchor,
                        class: class as u32,
                    };
                }
                let top = best_first(classes, self.classes_per_detection);
                classes[..top]
                    .iter()
                    .enumerate()
                    .for_each(|(place, found)| {
                        store(count * self.classes_per_detection + place, found)
                    });
                count += 1;
            }
        }
        out_count[0] = count as f32;
        Ok(())
    }

    /// The anchors whose best score among `len` columns from `first` reaches the threshold, and
    /// `floor`.
    fn gather<'c>(
        &self,
        scores: Reals,
        first: usize,
        len: usize,
        floor: f32,
        candidates: &'c mut [Candidate],
    ) -> &'c mut [Candidate] {
        let (mut count, least) = (0, self.least_score.max(floor));
        vectorize(
            self.cpu,
            #[inline(always)]
            || {
                for anchor in 0..self.anchors {
                    let score = scores.largest(anchor * self.columns + first, len);
                    candidates[count] = Candidate {
                        score,
                        anchor: anchor as u32,
                        class: 0,
                    };
                    count += usize::from(score >= least);
                }
            },
        );
        &mut candidates[..count]
    }

    /// The best candidates, up to `most`, that do not overlap a better one too much.
    fn suppress<'c>(
        &self,
        candidates: &'c mut [Candidate],
        most: usize,
        corners: &dyn Fn(u32) -> Corners,
        kept: &mut [Corners],
    ) -> &'c [Candidate] {
        let (mut count, mut sorted) = (0, 0);
        for next in 0..candidates.len() {
            if count == most || next % 64 == 63 && interrupt::is_requested() {
                break;
            }
            // Few candidates are ever looked at, so they are sorted in growing batches.
            if next == sorted {
                sorted += best_first(&mut candidates[sorted..], sorted.max(64));
            }
            let own = corners(candidates[next].anchor);
            if !kept[..count]
                .iter()
                .any(|&better| overlap(better, own) > self.most_overlap)
            {
                (kept[count], candidates[count]) = (own, candidates[next]);
                count += 1;
            }
        }
        &candidates[..count]
    }

    fn corners(&self, boxes: Reals, anchors: Reals, anchor: usize) -> Corners {
        let encoded = |index: usize| {
            f64::from(boxes.at(anchor * self.encoding + index)) / f64::from(self.scales[index])
        };
        let [[top, bottom], [left, right]] = [0, 1].map(|axis| {
            let [middle, size] =
                [axis, axis + 2].map(|index| f64::from(anchors.at(4 * anchor + index)));
            let (centre, half) = (
                (encoded(axis) * size + middle) as f32,
                (0.5 * encoded(axis + 2).exp() * size) as f32,
            );
            [centre - half, centre + half]
        });
        [top, left, bottom, right]
    }
}

/// Moves up to `count` of the best to the front, in order, and returns their number.
fn best_first(candidates: &mut [Candidate], count: usize) -> usize {
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, Candidate::rank);
    }
    let count = count.min(candidates.len());
    candidates[..count].sort_unstable_by(Candidate::rank);
    count
}

/// Intersection over union.
fn overlap(a: Corners, b: Corners) -> f32 {
    let [first, second] = [a, b].map(|[top, left, bottom, right]| (bottom - top) * (right - left));
    let shared =
        (a[2].min(b[2]) - a[0].max(b[0])).max(0.0) * (a[3].min(b[3]) - a[1].max(b[1])).max(0.0);
    if first <= 0.0 || second <= 0.0 {
        0.0
    } else {
        shared / (first + second - shared)
    }
}
