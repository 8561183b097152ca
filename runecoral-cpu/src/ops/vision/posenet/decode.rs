//! From heat maps and offsets to people, by the greedy method of PersonLab (arXiv:1803.08225).

use std::collections::BinaryHeap;

use bytemuck::{Pod, Zeroable};
use itertools::{iproduct, izip};
use runecoral_kernels::interrupt;

use super::field::{Field, Point, squared_distance};
use crate::ops::vision::ranked::Ranked;

pub(super) const KEYPOINTS: usize = 17;
pub(super) const LIMBS: usize = KEYPOINTS - 1;

/// The tree of COCO's keypoints from the nose outward, in the order of the network's channels.
#[rustfmt::skip]
const SKELETON: [[usize; 2]; LIMBS] = [
    [0, 1], [1, 3], [0, 2], [2, 4],
    [0, 5], [5, 7], [7, 9], [5, 11], [11, 13], [13, 15],
    [0, 6], [6, 8], [8, 10], [6, 12], [12, 14], [14, 16],
];

/// How often a keypoint that a limb leads to is corrected by the short offsets.
const REFINEMENTS: usize = 5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pose {
    pub points: [Point; KEYPOINTS],
    pub scores: [f32; KEYPOINTS],
    pub score: f32,
}

/// A keypoint that a pose may grow from.
#[derive(Clone, Copy)]
pub(super) struct Seed {
    keypoint: usize,
    point: Point,
}

pub(super) struct Decoder<'a> {
    /// The log-odds of each keypoint.
    pub heat: Field<'a>,
    /// The way to the nearest keypoint of each kind: all y, then all x.
    pub short_offsets: Field<'a>,
    /// The way along each limb: outward y, outward x, inward y, inward x.
    pub limb_offsets: Field<'a>,
    pub score_threshold: f32,
    /// Two keypoints of one kind within this distance are the same.
    pub radius: f32,
}

impl Decoder<'_> {
    /// Fills the start of `poses`, best first, and returns that part.
    pub fn decode<'p>(
        &self,
        seeds: &mut BinaryHeap<Ranked<Seed>>,
        poses: &'p mut [Pose],
    ) -> &'p mut [Pose] {
        self.find_seeds(seeds);
        let mut count = 0;
        while count < poses.len()
            && !interrupt::is_requested()
            && let Some(Ranked { item: seed, .. }) = seeds.pop()
        {
            if !self.is_taken(seed, &poses[..count]) {
                poses[count] = self.grow(seed);
                count += usize::from(poses[count].score >= self.score_threshold);
            }
        }

        // A keypoint adds nothing to the score of a pose if a better pose has it too.
        let best_first =
            |poses: &mut [Pose]| poses.sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
        best_first(&mut poses[..count]);
        for index in (0..count).take_while(|_| !interrupt::is_requested()) {
            let own = izip!(0.., poses[index].points, poses[index].scores).filter(
                |&(keypoint, point, _)| !self.is_taken(Seed { keypoint, point }, &poses[..index]),
            );
            poses[index].score = own.map(|(.., score)| score).sum::<f32>() / KEYPOINTS as f32;
        }
        best_first(&mut poses[..count]);
        let kept = poses[..count].partition_point(|pose| pose.score >= self.score_threshold);
        &mut poses[..kept]
    }

    /// The local maxima of the heat maps that are likely enough.
    fn find_seeds(&self, seeds: &mut BinaryHeap<Ranked<Seed>>) {
        let heat = &self.heat;
        let logit_threshold = -(1.0 / (self.score_threshold + 1e-6) - 1.0).ln();
        let near = |centre: usize, size: usize| centre.saturating_sub(1)..size.min(centre + 2);
        seeds.clear();
        let is_peak = |y, x, keypoint, score| {
            near(y, heat.height)
                .all(|y| near(x, heat.width).all(|x| heat.at(y, x, keypoint) <= score))
        };
        for (y, x) in iproduct!(0..heat.height, 0..heat.width) {
            for keypoint in 0..KEYPOINTS {
                let score = heat.at(y, x, keypoint);
                if score >= logit_threshold && is_peak(y, x, keypoint, score) {
                    let point = self.refine([y as f32, x as f32], keypoint, 1);
                    seeds.push(Ranked {
                        score,
                        item: Seed { keypoint, point },
                    });
                }
            }
        }
    }

    #[inline(never)]
    fn refine(&self, point: Point, keypoint: usize, times: usize) -> Point {
        self.short_offsets
            .follow(point, [keypoint, KEYPOINTS + keypoint], times)
    }

    #[inline(never)]
    fn is_taken(&self, seed: Seed, poses: &[Pose]) -> bool {
        poses.iter().any(|pose| {
            squared_distance(pose.points[seed.keypoint], seed.point) <= self.radius * self.radius
        })
    }

    /// In a tree there is one path from the seed to each keypoint: first inward to the nose, then
    /// outward.
    fn grow(&self, seed: Seed) -> Pose {
        let mut points = [None; KEYPOINTS];
        points[seed.keypoint] = Some(seed.point);
        let limbs = SKELETON.into_iter().enumerate();
        let inward = limbs
            .clone()
            .rev()
            .map(|(limb, [inner, outer])| (2 * LIMBS + limb, [outer, inner]));
        for (channel, [from, to]) in inward.chain(limbs) {
            if let Some(start) = points[from]
                && points[to].is_none()
            {
                let end = self
                    .limb_offsets
                    .follow(start, [channel, LIMBS + channel], 1);
                points[to] = Some(self.refine(end, to, REFINEMENTS));
            }
        }
        let points = points.map(Option::unwrap_or_default);
        let scores = std::array::from_fn(|keypoint| {
            1.0 / (1.0 + (-self.heat.sample(points[keypoint], keypoint)).exp())
        });
        Pose {
            points,
            scores,
            score: scores.iter().sum::<f32>() / KEYPOINTS as f32,
        }
    }
}
