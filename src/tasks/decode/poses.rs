//! Where people's joints are.

use std::sync::Arc;

use super::{
    decoder::{Decoder, OutputTensors, Shared},
    select::Selector,
};
use crate::tasks::{
    error::TaskError,
    families::family::{Head, PoseHead},
    picture::geometry::Placement,
    reading::Reading,
    results::Pose,
    task::Task,
};

/// The [`Decoder`] of a [`PoseEstimator`](crate::tasks::PoseEstimator).
#[derive(Debug)]
pub struct PoseDecoder {
    shared: Shared,
    head: Arc<dyn PoseHead>,
    selector: Selector,
    results: Vec<Pose>,
}

impl Decoder for PoseDecoder {
    type Results = [Pose];

    const TASK: Task = Task::Pose;

    fn new(reading: &Reading) -> Result<PoseDecoder, TaskError> {
        let Head::Poses(head) = reading.head.clone() else {
            return Err(reading.wrong_task(Self::TASK));
        };
        Ok(PoseDecoder {
            shared: Shared::new(reading),
            head,
            selector: Selector::default(),
            results: Vec::new(),
        })
    }

    fn decode(
        &mut self,
        outputs: &dyn OutputTensors,
        placement: Placement,
    ) -> Result<&[Pose], TaskError> {
        self.shared.load(outputs)?;
        self.results.clear();
        let in_frame =
            |[x, y, score]: [f32; 3]| [placement.to_frame(0, x), placement.to_frame(1, y), score];
        for found in self.selector.select(&*self.head, &self.shared, placement) {
            let points = self.head.points(&self.shared.reals, found.index as usize);
            self.results
                .push(Pose::new(found.score, points.map(in_frame)));
        }
        // A later frame with more people must not allocate.
        self.results
            .reserve(self.selector.capacity() - self.results.len());
        Ok(&self.results)
    }

    fn set_threshold(&mut self, score: f32) -> Result<(), TaskError> {
        self.shared.set_threshold(score)
    }
}
