//! Trains the last layers of a backbone, on the cached outputs of the layers before them.
//!
//! It starts from a trained last layer, since a random one would wreck the features.
//! Quantized layers run as they will when saved, so rounding loses nothing later.

use runecoral_model::memory::SharedBytes;

use super::{
    adam::Adam,
    embed::{Example, Table},
    error::{Result, TrainError, require},
    last_layer::{self, labels, shares},
    linear::{BLOCK, Linear, add_scaled, scale},
    random::{scramble, shuffled},
    report::Progress,
    score::load_tail,
    split::{FEWEST_TO_SPLIT, split},
};
use crate::{
    context::ContextBuilder,
    error::Error,
    gradients::{Differentiable, Recording, TensorRef},
    network::Network,
};

const BATCH: usize = 16;
/// As a part of each filter's size. It is halved after an epoch that brings nothing.
const LEARNING_RATE: f32 = 0.01;
/// It stops after so many such epochs in a row.
const PATIENCE: usize = 3;
const MOST_EPOCHS: usize = 30;
/// The part of the training photos that tells when to stop. The held-out ones stay unseen.
const VALIDATION: f32 = 0.15;

/// Which part of a backbone is trained.
pub struct FineTuning<'a> {
    builder: &'a ContextBuilder,
    /// The last tensor that stays as it is.
    pub start: usize,
    weights: Vec<TensorRef>,
    is_depthwise: Vec<bool>,
    seed: u64,
}

impl<'a> FineTuning<'a> {
    /// For the last `layers` of `network`, or for all if it has fewer.
    pub fn new(
        network: &Network,
        layers: usize,
        builder: &'a ContextBuilder,
        seed: u64,
    ) -> Result<Self> {
        require!(layers > 0, Setting, "fine-tuning needs at least one layer");
        let nodes = &network.graph.nodes;
        let mut tuning = FineTuning {
            builder,
            start: network.input(),
            weights: Vec::new(),
            is_depthwise: Vec::new(),
            seed,
        };
        let mut first = nodes.len();
        for (position, node) in nodes.iter().enumerate().rev() {
            let Some(weights) = network
                .weights(node)
                .filter(|_| tuning.weights.len() < layers)
            else {
                continue;
            };
            // Shared weights would change a layer whose outputs are cached.
            if !nodes[..position]
                .iter()
                .any(|earlier| network.weights(earlier) == Some(weights))
            {
                tuning.weights.push(TensorRef::main(weights));
                tuning
                    .is_depthwise
                    .push(&*node.operator == "DEPTHWISE_CONV_2D");
                first = position;
            }
        }
        require!(
            !tuning.weights.is_empty(),
            Model,
            "the model has no layer with weights before its last"
        );
        let is_before = |&cut: &usize| {
            network
                .position(cut)
                .is_none_or(|position| position < first)
        };
        tuning.start = network
            .cuts()
            .into_iter()
            .rfind(is_before)
            .unwrap_or(network.input());
        let trained = network
            .part(tuning.start, network.output())
            .differentiable(builder)?;
        for layer in trained.layers().iter().rev().take(nodes.len() - first) {
            let is_real = |output: &TensorRef| network.info(output.index).is_real();
            require!(
                layer.has_backward || !layer.outputs.iter().any(is_real),
                Model,
                "{} has no backward rule, so the layers before it cannot be fine-tuned",
                layer.operator
            );
        }
        Ok(tuning)
    }

    /// Gives `network` the weights of the best epoch. `features` are the values of
    /// [`start`](Self::start), and `examples` are in a seeded order.
    pub fn run(
        &self,
        network: &mut Network,
        features: &Table,
        examples: &[Example],
        classes: usize,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let [training, validation] = split(examples, classes, VALIDATION);
        require!(
            !validation.is_empty(),
            Data,
            "fine-tuning needs a class with {FEWEST_TO_SPLIT} different photos besides those that are \
             held out; with fewer, train the last layer or imprint"
        );
        let mut trainer = Trainer::new(self, network, features)?;
        let mut current = network.clone();
        let mut lowest = f32::INFINITY;
        let mut best_epoch = 0;
        let mut rate = LEARNING_RATE;
        for number in 0..=MOST_EPOCHS {
            let embeddings = features.through(&mut load_tail(
                self.builder,
                &current,
                self.start,
                features,
            )?)?;
            let head = last_layer::train(&embeddings, &training, classes, &mut |_| {});
            let loss = mean_loss(&head, &embeddings, &validation);
            progress(Progress::Epoch { number, loss });
            if loss < lowest {
                lowest = loss;
                best_epoch = number;
                *network = current.clone();
            } else {
                rate /= 2.0;
            }
            if number == best_epoch + PATIENCE || number == MOST_EPOCHS {
                break;
            }
            trainer.epoch(&head, &training, rate, scramble(self.seed, number as u64))?;
            for (weights, adam) in self.weights.iter().zip(&trainer.optimizers) {
                let tensor = &mut current.graph.tensors[weights.index];
                let bytes = SharedBytes::copy_of(&tensor.info.encode_reals(&adam.values));
                tensor.data = Some(bytes.map_err(Error::from)?);
            }
        }
        if best_epoch == 0 {
            log::warn!(
                "fine-tuning did no better on its validation photos, so only the last layer is new"
            );
        }
        Ok(())
    }
}

fn mean_loss(head: &Linear, embeddings: &Table, examples: &[Example]) -> f32 {
    let shares = shares(examples, head.classes());
    let mut loss = 0.0;
    for block in examples.chunks(BLOCK) {
        loss += head
            .loss(&embeddings.reals(block), &labels(block), &shares)
            .0;
    }
    loss as f32
}

/// The layers after the cached features, as they are being trained.
struct Trainer<'a> {
    tail: Differentiable,
    features: &'a Table,
    weights: &'a [TensorRef],
    optimizers: Vec<Adam>,
    /// The photos in one pass: a batch, or 1 if the layers take no more.
    rows: usize,
}

impl<'a> Trainer<'a> {
    fn new(tuning: &'a FineTuning, network: &Network, features: &'a Table) -> Result<Trainer<'a>> {
        let mut tail = network.after(tuning.start, features.info.shape())?;
        tail.free_batch()?;
        let mut trainer = Trainer {
            tail: tail.differentiable(tuning.builder)?,
            features,
            weights: &tuning.weights,
            optimizers: Vec::new(),
            rows: 1,
        };
        for (&weights, &is_depthwise) in tuning.weights.iter().zip(&tuning.is_depthwise) {
            let seed = scramble(tuning.seed, weights.index as u64);
            let values = trainer.tail.weight(weights)?;
            trainer.optimizers.push(Adam::new(
                trainer.tail.info(weights)?,
                values,
                is_depthwise,
                seed,
            ));
        }
        let example = Example {
            row: 0,
            class: 0,
            photo: 0,
            digest: 0,
        };
        let width = trainer.forward(&[example])?.1.len();
        if trainer
            .forward(&[example; BATCH])
            .is_ok_and(|(_, all)| all.len() == BATCH * width)
        {
            trainer.rows = BATCH;
        }
        Ok(trainer)
    }

    /// The pass, and the embeddings that it gave.
    fn forward(&self, examples: &[Example]) -> Result<(Recording, Vec<f32>)> {
        let mut bytes = Vec::new();
        for example in examples {
            bytes.extend_from_slice(self.features.row(example.row));
        }
        let mut info = self.features.info.clone();
        let mut shape = info.shape().to_vec();
        if let Some(batch) = shape.first_mut() {
            *batch *= examples.len();
        }
        info.set_shape(&shape)
            .map_err(|error| TrainError::Model(format!("{info}: {error}")))?;
        let recording = self.tail.forward(&[info.view(&bytes)], self.weights)?;
        let embeddings = recording.values(self.tail.outputs()[0])?;
        Ok((recording, embeddings))
    }

    #[inline(never)]
    fn epoch(&mut self, head: &Linear, examples: &[Example], rate: f32, seed: u64) -> Result<()> {
        let mut shares = shares(examples, head.classes());
        scale(&mut shares, examples.len() as f32 / BATCH as f32);
        for batch in shuffled(examples.len(), seed, &|position| position as u64).chunks(BATCH) {
            let batch: Vec<_> = batch.iter().map(|&position| examples[position]).collect();
            let mut sums: Vec<Vec<f32>> = Vec::new();
            for pass in batch.chunks(self.rows) {
                let (recording, embeddings) = self.forward(pass)?;
                let errors = head.loss(&embeddings, &labels(pass), &shares).1;
                let mut gradients = recording.backward(&[&head.backward(&errors)])?;
                for (gradient, sum) in gradients.iter_mut().zip(&sums) {
                    add_scaled(gradient, 1.0, sum);
                }
                sums = gradients;
            }
            for (index, adam) in self.optimizers.iter_mut().enumerate() {
                adam.step(&sums[index], rate);
                self.tail.set_weight(self.weights[index], &adam.values)?;
            }
        }
        Ok(())
    }
}
