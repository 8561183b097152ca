//! Picks the boxes that are results.

use std::cmp::Ordering;

use runecoral_cpu::boxes::{Candidate, Rectangle, Suppression};

use super::decoder::Shared;
use crate::tasks::{
    families::family::{BoxHead, Overlaps},
    picture::geometry::Placement,
};

const DEFAULT_TOP_K: usize = 100;

#[derive(Debug, Default)]
pub struct Selector {
    candidates: Vec<Candidate>,
    selected: Vec<Candidate>,
}

impl Selector {
    /// The best boxes, best first, in fractions of the input and clipped to the frame.
    pub fn select(
        &mut self,
        head: &dyn BoxHead,
        shared: &Shared,
        placement: Placement,
    ) -> &[Candidate] {
        let selection = shared.selection;
        let candidates = &mut self.candidates;
        candidates.clear();
        head.candidates(&shared.reals, selection.threshold, candidates);
        candidates.retain_mut(|candidate| {
            candidate.rectangle = placement.clip_rectangle(candidate.rectangle);
            candidate.score = candidate.score.min(1.0);
            candidate.rectangle.area() > 0.0
        });
        candidates.sort_unstable_by(best_first);

        // Sized by the capacity, so that it grows only in a frame where the candidates have.
        let most = selection.top_k.unwrap_or(DEFAULT_TOP_K);
        self.selected
            .resize(most.min(candidates.capacity()), Candidate::default());
        if head.overlaps() == Overlaps::Kept {
            return &candidates[..most.min(candidates.len())];
        }
        let suppression = Suppression::above(selection.overlap);
        let count = suppression
            .select(candidates.iter().copied(), &mut self.selected)
            .len();
        let selected = &mut self.selected[..count];
        if head.overlaps() == Overlaps::Averaged {
            for best in selected.iter_mut() {
                best.rectangle = take_average(best.rectangle, candidates, selection.overlap);
            }
        }
        selected
    }

    /// The most boxes that it has room to select.
    pub fn capacity(&self) -> usize {
        self.selected.len()
    }
}

/// Quantized scores often tie. The larger box then wins, on every platform.
fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    let rank =
        |Candidate {
             score, rectangle, ..
         }: &Candidate| { (*score, rectangle.area(), rectangle.left, rectangle.top) };
    let by_rank = rank(b).partial_cmp(&rank(a)).unwrap_or(Ordering::Equal);
    by_rank.then(a.index.cmp(&b.index))
}

/// Removes the candidates that overlap `best`, and averages them by score.
fn take_average(best: Rectangle, candidates: &mut Vec<Candidate>, overlap: f32) -> Rectangle {
    let mut sums = [0.0; 4];
    let mut total = 0.0;
    candidates.retain(|candidate| {
        let is_same = candidate.rectangle.intersection_over_union(best) > overlap;
        if is_same {
            let sides: [f32; 4] = bytemuck::cast(candidate.rectangle);
            sums = std::array::from_fn(|side| sums[side] + candidate.score * sides[side]);
            total += candidate.score;
        }
        !is_same
    });
    if total > 0.0 {
        bytemuck::cast(sums.map(|sum: f32| sum / total))
    } else {
        best
    }
}
