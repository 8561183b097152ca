//! A last layer that the caller trains step by step.

use runecoral_model::tensor::{Distribution, Element};

use super::{
    backbone::{Backbone, convert_output},
    error::{Result, require},
    head::{Form, LogitRange},
    linear::{Linear, add_scaled, dot},
};
use crate::{model::Model, tasks::best};

/// A dense layer and a softmax, trained by gradient descent on embeddings that the caller computes,
/// as in pycoral. [`Retraining`](super::Retraining) needs no learning rate, and starts from photos.
///
/// Embeddings are passed as rows, one after another, with a label for each.
///
/// ```
/// let mut layer = runecoral::training::SoftmaxRegression::new(2, 2, 0.01, 7)?;
/// let embeddings = [1.0, 0.0, 0.0, 1.0];
/// for _ in 0..20 {
///     layer.descend(&embeddings, &[0, 1], 0.5)?;
/// }
/// assert_eq!(layer.accuracy(&embeddings, &[0, 1])?, 1.0);
/// # Ok::<(), runecoral::training::TrainError>(())
/// ```
#[derive(Debug, Clone)]
pub struct SoftmaxRegression {
    layer: Linear,
    seen: LogitRange,
}

impl SoftmaxRegression {
    /// Starts from seeded normal weights with this standard `deviation`, and from biases of zero.
    pub fn new(embedding_length: usize, classes: usize, deviation: f32, seed: u64) -> Result<Self> {
        const MOST_WEIGHTS: usize = 1 << 28;
        require!(
            (1..=MOST_WEIGHTS).contains(&embedding_length.saturating_mul(classes)),
            Setting,
            "a layer has 1 to {MOST_WEIGHTS} weights, not {embedding_length} for each of {classes} classes"
        );
        require!(
            deviation.is_finite(),
            Setting,
            "the scale of the weights is not finite"
        );
        let mut layer = Linear::zeros(classes, embedding_length);
        let deviation = deviation.into();
        f32::fill_random(
            &mut layer.weights,
            Distribution::Normal {
                mean: 0.0,
                deviation,
            },
            seed,
        );
        let seen = LogitRange::default();
        Ok(SoftmaxRegression { layer, seen })
    }

    /// Takes one step down the mean cross-entropy of a batch, and returns that from before the
    /// step.
    pub fn descend(
        &mut self,
        embeddings: &[f32],
        labels: &[usize],
        learning_rate: f32,
    ) -> Result<f32> {
        self.check(embeddings, labels)?;
        let classes = self.layer.classes();
        let shares = vec![1.0 / labels.len() as f32; classes];
        let (loss, errors) = self.layer.loss(embeddings, labels, &shares);
        require!(
            loss.is_finite() && learning_rate.is_finite(),
            Data,
            "the loss is not finite: the embeddings are not, or the learning rate is too high"
        );
        let mut gradient = Linear::zeros(classes, self.layer.width());
        gradient.add_gradient(embeddings, &errors);
        add_scaled(&mut self.layer.weights, -learning_rate, &gradient.weights);
        add_scaled(&mut self.layer.bias, -learning_rate, &gradient.bias);
        self.seen.include(&self.layer.logits(embeddings), classes);
        Ok(loss as f32)
    }

    /// The part of the embeddings that get their labels, from 0 to 1.
    pub fn accuracy(&self, embeddings: &[f32], labels: &[usize]) -> Result<f32> {
        self.check(embeddings, labels)?;
        let logits = self.layer.logits(embeddings);
        let mut correct = 0;
        for (row, &label) in logits.chunks(self.layer.classes()).zip(labels) {
            correct += usize::from(best(row.iter().copied()).0 == label);
        }
        Ok(correct as f32 / labels.len() as f32)
    }

    /// The sum of the squares of the weights.
    pub fn squared_weights(&self) -> f32 {
        dot(&self.layer.weights, &self.layer.weights)
    }

    /// The `extractor` with this layer behind it, quantized for the logits seen in training. A
    /// compiled one stays compiled, and its twin is packed.
    pub fn append_to(&self, extractor: &Model) -> Result<Model> {
        let mut backbone = Backbone::whole(extractor)?;
        let output = backbone.network.info(backbone.network.output());
        let width = self.layer.width();
        require!(
            output.element_count() == width,
            Model,
            "the layer takes {width} numbers, but the extractor gives {output}"
        );
        require!(
            self.squared_weights().is_finite(),
            Data,
            "the weights are not finite"
        );
        backbone.edit(&convert_output)?;
        backbone.with_unnamed_classes(extractor, &self.layer, Form::Dense(self.seen))
    }

    fn check(&self, embeddings: &[f32], labels: &[usize]) -> Result<()> {
        let width = self.layer.width();
        let classes = self.layer.classes();
        require!(!labels.is_empty(), Data, "there are no examples");
        require!(
            labels.len().checked_mul(width) == Some(embeddings.len()),
            Data,
            "{} labels need as many embeddings of {width} numbers, but there are {} numbers",
            labels.len(),
            embeddings.len()
        );
        require!(
            labels.iter().all(|&label| label < classes),
            Data,
            "a label is not one of the {classes} classes"
        );
        Ok(())
    }
}
