//! What a picture shows.

use super::decoder::{Decoder, OutputTensors, Shared};
use crate::tasks::{
    error::TaskError,
    families::family::{ClassHead, Head},
    numbers::{sigmoid, softmax},
    picture::geometry::Placement,
    reading::Reading,
    results::Class,
    settings::Scores,
    task::Task,
};

const DEFAULT_TOP_K: usize = 3;

/// The [`Decoder`] of a [`Classifier`](crate::tasks::Classifier).
#[derive(Debug)]
pub struct ClassDecoder {
    shared: Shared,
    head: ClassHead,
    /// One more than the model's numbers if its only one stands for the second of two labels.
    classes: usize,
    results: Vec<Class>,
}

impl Decoder for ClassDecoder {
    type Results = [Class];

    const TASK: Task = Task::Classify;

    fn new(reading: &Reading) -> Result<ClassDecoder, TaskError> {
        let (Head::Classes(head), Some(classes)) = (reading.head.clone(), reading.classes) else {
            return Err(reading.wrong_task(Self::TASK));
        };
        Ok(ClassDecoder {
            shared: Shared::new(reading),
            head,
            classes,
            results: Vec::new(),
        })
    }

    fn decode(&mut self, outputs: &dyn OutputTensors, _: Placement) -> Result<&[Class], TaskError> {
        self.shared.load(outputs)?;
        let scores = &mut self.shared.reals[0];
        to_probabilities(&self.head, scores);
        if let (&[second], 2) = (&scores[..], self.classes) {
            scores.insert(0, 1.0 - second);
        }

        let selection = self.shared.selection;
        let results = &mut self.results;
        results.clear();
        results.reserve(scores.len());
        let classes = (0..)
            .zip(scores)
            .map(|(index, score)| Class::new(index, None, score.clamp(0.0, 1.0)));
        results.extend(classes.filter(|class| class.score >= selection.threshold));
        results.sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(a.index.cmp(&b.index)));
        results.truncate(selection.top_k.unwrap_or(DEFAULT_TOP_K));
        for class in results.iter_mut() {
            class.label = self.shared.labels.shared(class.index);
        }
        Ok(results)
    }

    fn set_threshold(&mut self, score: f32) -> Result<(), TaskError> {
        self.shared.set_threshold(score)
    }
}

fn to_probabilities(head: &ClassHead, scores: &mut [f32]) {
    match (head, scores) {
        (ClassHead::Plain(Scores::Probabilities), _) => {}
        (ClassHead::Plain(Scores::Logits), [only]) => *only = sigmoid(*only),
        (ClassHead::Plain(Scores::Logits), logits) => softmax(logits),
        (ClassHead::Calibrated(calibration), scores) => {
            for (class, score) in scores.iter_mut().enumerate() {
                *score = calibration.apply(class, *score);
            }
        }
    }
}
