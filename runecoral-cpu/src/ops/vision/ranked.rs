//! Candidates that are taken best first.

use std::{cmp::Ordering, collections::BinaryHeap};

use runecoral_model::memory::Lease;

use crate::{error::OpResult, operator::Node};

/// An item that is ordered by its score alone.
#[derive(Clone, Copy)]
pub(super) struct Ranked<T> {
    pub score: f32,
    pub item: T,
}

/// A queue with room for `count` candidates, which count against the memory limit.
pub(super) fn queue<T>(node: &Node, count: usize) -> OpResult<(BinaryHeap<Ranked<T>>, Lease)> {
    let lease = node.lease(count.saturating_mul(size_of::<Ranked<T>>()))?;
    Ok((BinaryHeap::with_capacity(count), lease))
}

impl<T> Ord for Ranked<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.score.total_cmp(&other.score)
    }
}

impl<T> PartialOrd for Ranked<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Ranked<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Ranked<T> {}
