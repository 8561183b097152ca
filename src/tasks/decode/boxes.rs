//! Where things are in a picture.

use std::sync::Arc;

use super::{
    decoder::{Decoder, OutputTensors, Shared},
    select::Selector,
};
use crate::tasks::{
    error::TaskError,
    families::family::{BoxHead, Head},
    picture::geometry::Placement,
    reading::Reading,
    results::Detection,
    task::Task,
};

/// The [`Decoder`] of a [`Detector`](crate::tasks::Detector).
#[derive(Debug)]
pub struct BoxDecoder {
    shared: Shared,
    head: Arc<dyn BoxHead>,
    selector: Selector,
    results: Vec<Detection>,
}

impl Decoder for BoxDecoder {
    type Results = [Detection];

    const TASK: Task = Task::Detect;

    fn new(reading: &Reading) -> Result<BoxDecoder, TaskError> {
        let head: Arc<dyn BoxHead> = match reading.head.clone() {
            Head::Boxes(head) => head,
            Head::Instances(head) => head,
            _ => return Err(reading.wrong_task(Self::TASK)),
        };
        Ok(BoxDecoder {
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
    ) -> Result<&[Detection], TaskError> {
        self.shared.load(outputs)?;
        self.results.clear();
        for found in self.selector.select(&*self.head, &self.shared, placement) {
            self.results.push(Detection {
                index: found.class as usize,
                label: self.shared.labels.shared(found.class as usize),
                score: found.score,
                bounds: placement.bounds(found.rectangle),
            });
        }
        // A later frame with more objects must not allocate.
        self.results
            .reserve(self.selector.capacity() - self.results.len());
        Ok(&self.results)
    }

    fn set_threshold(&mut self, score: f32) -> Result<(), TaskError> {
        self.shared.set_threshold(score)
    }
}
