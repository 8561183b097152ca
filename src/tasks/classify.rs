//! What a picture shows.

use std::sync::Arc;

use super::{
    Frame, Settings, Task, TaskError, best,
    head::{Head, Outline, are_logits},
    pipeline::{Pipeline, accessors},
    sigmoid,
};
use crate::context::InferenceContext;

/// One answer of a [`Classifier`].
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Class {
    /// The position among the model's classes.
    pub index: usize,
    /// The name, if the labels have one.
    pub label: Option<Arc<str>>,
    /// The probability, from 0 to 1.
    pub score: f32,
}

/// Names what a picture shows, with a model whose one output has a probability or a logit for each
/// class.
///
/// ```no_run
/// use runecoral::{InferenceContext, tasks};
///
/// let context = InferenceContext::builder().load_file("mobilenet_edgetpu.tflite")?;
/// let mut classifier = tasks::Classifier::new(context, tasks::Settings::new().top_k(5))?;
/// for class in classifier.classify(&tasks::open_photo("parrot.jpg")?)? {
///     println!("{:.2} {}", class.score, class.label.as_deref().unwrap_or("no name"));
/// }
/// # Ok::<(), tasks::TaskError>(())
/// ```
#[derive(Debug)]
pub struct Classifier {
    pipeline: Pipeline,
    head: ScoresHead,
    results: Vec<Class>,
}

impl Classifier {
    /// Fails if the model is not a classifier, naming the task that it fits.
    pub fn new(context: InferenceContext, settings: Settings) -> Result<Classifier, TaskError> {
        let pick = |head| {
            if let Head::Scores(head) = head {
                Some(head)
            } else {
                None
            }
        };
        let (pipeline, head) = Pipeline::new(context, settings, Task::Classify, pick)?;
        Ok(Classifier {
            pipeline,
            head,
            results: Vec::new(),
        })
    }

    /// The likeliest classes, best first.
    pub fn classify<'a>(&mut self, frame: impl Into<Frame<'a>>) -> Result<&[Class], TaskError> {
        self.pipeline.run(frame.into())?;
        let Pipeline {
            outputs,
            selection,
            labels,
            ..
        } = &mut self.pipeline;
        let scores = &mut outputs[0];
        if are_logits(self.head.logits, scores) {
            to_probabilities(scores);
        }
        self.results.clear();
        self.results.reserve(scores.len());
        let classes = scores.iter().enumerate().map(|(index, score)| Class {
            index,
            label: None,
            score: score.clamp(0.0, 1.0),
        });
        self.results
            .extend(classes.filter(|class| class.score >= selection.threshold));
        self.results
            .sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then(a.index.cmp(&b.index)));
        self.results.truncate(selection.top_k);
        self.results
            .iter_mut()
            .for_each(|class| class.label = labels.shared(class.index));
        Ok(&self.results)
    }

    accessors!();
}

#[derive(Debug, Clone, Copy)]
pub(super) struct ScoresHead {
    pub classes: usize,
    logits: Option<bool>,
}

impl ScoresHead {
    pub fn recognise(outline: &Outline) -> Option<ScoresHead> {
        let output = outline.only_output()?;
        let classes = *output.shape().iter().max()?;
        let is_index = outline
            .source(0)
            .is_some_and(|(node, _)| &*node.operator == "ARG_MAX");
        (classes == output.element_count() && !is_index).then(|| ScoresHead {
            classes,
            logits: outline.gives_logits(),
        })
    }
}

fn to_probabilities(logits: &mut [f32]) {
    if let [only] = logits {
        *only = sigmoid(*only);
        return;
    }
    let (_, largest) = best(logits.iter().copied());
    logits
        .iter_mut()
        .for_each(|logit| *logit = (*logit - largest).exp());
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|odds| *odds /= total);
}
