//! The overlap of boxes, and greedy non-maximum suppression, hard or soft. Nothing here allocates.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

/// An axis-aligned box. It is empty unless `top < bottom` and `left < right`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Rectangle {
    /// The smaller y.
    pub top: f32,
    /// The smaller x.
    pub left: f32,
    /// The larger y.
    pub bottom: f32,
    /// The larger x.
    pub right: f32,
}

impl Rectangle {
    /// From any two opposite corners, each as y and then x.
    #[inline]
    pub fn from_corners([y, x, other_y, other_x]: [f32; 4]) -> Rectangle {
        Rectangle {
            top: y.min(other_y),
            left: x.min(other_x),
            bottom: y.max(other_y),
            right: x.max(other_x),
        }
    }

    /// Zero for an empty box.
    #[inline]
    pub fn area(self) -> f32 {
        (self.bottom - self.top).max(0.0) * (self.right - self.left).max(0.0)
    }

    /// The area that both boxes cover, over the area that either covers. Zero if one is empty.
    #[inline]
    pub fn intersection_over_union(self, other: Rectangle) -> f32 {
        let intersection = Rectangle {
            top: self.top.max(other.top),
            left: self.left.max(other.left),
            bottom: self.bottom.min(other.bottom),
            right: self.right.min(other.right),
        };
        let shared = intersection.area();
        if shared > 0.0 {
            shared / (self.area() + other.area() - shared)
        } else {
            0.0
        }
    }
}

/// A box that may be selected.
#[derive(Debug, Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Candidate {
    /// Where it is.
    pub rectangle: Rectangle,
    /// Its confidence.
    pub score: f32,
    /// The caller's number for it.
    pub index: u32,
    /// Only boxes of one class suppress each other.
    pub class: u32,
    /// How many of the selected boxes it has been compared with. It starts at zero.
    pub compared: u32,
}

/// A source of candidates, best first. It decides how ties break.
///
/// Any iterator over sorted candidates is one, which is enough for hard suppression.
pub trait Candidates {
    /// Takes the best that is left.
    fn pop(&mut self) -> Option<Candidate>;

    /// Offers back each candidate that was not suppressed, with its new score. Soft suppression
    /// selects one whose score has changed only if it is popped again.
    fn requeue(&mut self, _candidate: Candidate) {}
}

impl<I: Iterator<Item = Candidate>> Candidates for I {
    fn pop(&mut self) -> Option<Candidate> {
        self.next()
    }
}

/// The intersection over union with a selected box that suppresses a candidate.
#[derive(Debug, Clone, Copy)]
pub enum IouThreshold {
    /// More than this, as in TensorFlow Lite's SSD post-processing and in Ultralytics.
    Above(f32),
    /// This or more, as in `NON_MAX_SUPPRESSION_V4` and `V5`.
    AtLeast(f32),
}

impl IouThreshold {
    #[inline]
    fn suppresses(self, iou: f32) -> bool {
        match self {
            IouThreshold::Above(threshold) => iou > threshold,
            IouThreshold::AtLeast(threshold) => iou.partial_cmp(&threshold) != Some(Ordering::Less),
        }
    }
}

/// Soft-NMS, by Bodla and others: each overlap multiplies a score by `exp(-iou² / (2 sigma))`.
#[derive(Debug, Clone, Copy)]
pub struct SoftNms {
    /// Above zero.
    pub sigma: f32,
    /// A candidate is dropped once its score is no higher.
    pub score_threshold: f32,
}

/// Greedy non-maximum suppression.
#[derive(Debug, Clone, Copy)]
pub struct Suppression {
    /// The overlap that drops a candidate.
    pub iou_threshold: IouThreshold,
    /// With it, a smaller overlap lowers the candidate's score.
    pub soft: Option<SoftNms>,
}

impl Suppression {
    /// Hard suppression of boxes that overlap a better one by more than `iou`.
    pub fn above(iou: f32) -> Suppression {
        Suppression {
            iou_threshold: IouThreshold::Above(iou),
            soft: None,
        }
    }

    /// Selects candidates until they run out or `selected` is full, and returns them best first.
    pub fn select<'a>(
        &self,
        mut candidates: impl Candidates,
        selected: &'a mut [Candidate],
    ) -> &'a [Candidate] {
        let mut count = 0;
        while count < selected.len()
            && let Some(candidate) = candidates.pop()
        {
            let rivals = &selected[count.min(candidate.compared as usize)..count];
            let Some(score) = self.score_among(&candidate, rivals) else {
                continue;
            };
            candidates.requeue(Candidate {
                score,
                compared: count as u32,
                ..candidate
            });
            let is_still_best = score.total_cmp(&candidate.score).is_eq();
            if is_still_best {
                selected[count] = candidate;
                count += 1;
            }
        }
        &selected[..count]
    }

    /// The score that `rivals` leave to `candidate`, unless they suppress it.
    fn score_among(&self, candidate: &Candidate, rivals: &[Candidate]) -> Option<f32> {
        let mut score = candidate.score;
        // The latest comes first, as in LiteRT: the order decides how the product rounds.
        for rival in rivals.iter().rev() {
            if rival.class != candidate.class {
                continue;
            }
            let iou = candidate.rectangle.intersection_over_union(rival.rectangle);
            if self.iou_threshold.suppresses(iou) {
                return None;
            }
            if let Some(soft) = self.soft {
                score *= (-0.5 / soft.sigma * iou * iou).exp();
                if score.is_nan() || score <= soft.score_threshold {
                    return None;
                }
            }
        }
        Some(score)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A box of height 1 from `left` to `right`.
    fn strip(left: f32, right: f32) -> Rectangle {
        Rectangle::from_corners([0.0, left, 1.0, right])
    }

    fn candidates(boxes: &[(Rectangle, f32)]) -> Vec<Candidate> {
        let candidate = |(index, &(rectangle, score))| Candidate {
            rectangle,
            score,
            index,
            ..Candidate::default()
        };
        (0..).zip(boxes).map(candidate).collect()
    }

    fn indices(suppression: Suppression, sorted: &[Candidate], limit: usize) -> Vec<u32> {
        let mut room = vec![Candidate::default(); limit];
        let selected = suppression.select(sorted.iter().copied(), &mut room);
        selected.iter().map(|found| found.index).collect()
    }

    #[test]
    fn overlap_runs_from_zero_to_one() {
        let own = strip(0.0, 2.0);
        assert_eq!(own.intersection_over_union(own), 1.0);
        assert_eq!(own.intersection_over_union(strip(1.0, 4.0)), 0.25);
        assert_eq!(own.intersection_over_union(strip(2.0, 3.0)), 0.0);
        let line = strip(1.0, 1.0);
        assert_eq!(line.intersection_over_union(line), 0.0);
    }

    #[test]
    fn a_flipped_box_is_empty_until_its_corners_are_sorted() {
        let corners = [1.0, 2.0, 0.0, 0.0];
        let flipped: Rectangle = bytemuck::cast(corners);
        assert_eq!(flipped.area(), 0.0);
        assert_eq!(flipped.intersection_over_union(strip(0.0, 2.0)), 0.0);
        assert_eq!(Rectangle::from_corners(corners), strip(0.0, 2.0));
    }

    #[test]
    fn the_two_thresholds_differ_at_equality() {
        let sorted = candidates(&[(strip(0.0, 2.0), 0.9), (strip(0.0, 1.0), 0.8)]);
        let at_least = Suppression {
            iou_threshold: IouThreshold::AtLeast(0.5),
            soft: None,
        };
        assert_eq!(indices(Suppression::above(0.5), &sorted, 2), [0, 1]);
        assert_eq!(indices(at_least, &sorted, 2), [0]);
    }

    #[test]
    fn only_selected_boxes_of_the_same_class_suppress() {
        let chain = [0.0, 1.0, 2.0].map(|left| (strip(left, left + 3.0), 0.5));
        let mut sorted = candidates(&chain);
        let suppression = Suppression::above(0.4);
        assert_eq!(indices(suppression, &sorted, 3), [0, 2]);
        sorted[1].class = 1;
        assert_eq!(indices(suppression, &sorted, 3), [0, 1, 2]);
        assert_eq!(indices(suppression, &sorted, 2), [0, 1]);
        assert!(indices(suppression, &sorted, 0).is_empty());
    }

    /// Takes back only what has not been selected.
    struct Queue {
        waiting: Vec<Candidate>,
        last_score: f32,
    }

    impl Candidates for Queue {
        fn pop(&mut self) -> Option<Candidate> {
            self.waiting.sort_by(|a, b| a.score.total_cmp(&b.score));
            let best = self.waiting.pop()?;
            self.last_score = best.score;
            Some(best)
        }

        fn requeue(&mut self, candidate: Candidate) {
            if candidate.score != self.last_score {
                self.waiting.push(candidate);
            }
        }
    }

    #[test]
    fn soft_suppression_lowers_each_score_once_and_reorders() {
        let queue = Queue {
            waiting: candidates(&[
                (strip(0.0, 2.0), 0.9),
                (strip(0.0, 1.0), 0.8),
                (strip(5.0, 6.0), 0.7),
                (strip(1.0, 2.0), 0.55),
            ]),
            last_score: 0.0,
        };
        let suppression = Suppression {
            iou_threshold: IouThreshold::AtLeast(1.0),
            soft: Some(SoftNms {
                sigma: 0.5,
                score_threshold: 0.5,
            }),
        };
        let mut room = [Candidate::default(); 4];
        let selected = suppression.select(queue, &mut room).iter();
        let results: Vec<_> = selected.map(|found| (found.index, found.score)).collect();
        assert_eq!(results, [(0, 0.9), (2, 0.7), (1, 0.8 * (-0.25f32).exp())]);
    }
}
