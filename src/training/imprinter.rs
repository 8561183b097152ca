//! Imprinting from embeddings, in pycoral's format.

use std::fmt::{self, Write};

use super::{
    backbone::{Backbone, Cut},
    error::{Result, TrainError, require},
    head::Form,
    linear::dot,
    prototypes::Prototypes,
};
use crate::{model::Model, network::Network};

/// Teaches a model classes from embeddings that the caller computes, as pycoral's
/// `ImprintingEngine` does. Either can go on from the other's files.
///
/// The model's last layer must read the result of an `L2_NORMALIZATION`.
/// [`Method::Imprint`](super::Method::Imprint) takes any classifier.
pub struct Imprinter {
    original: Model,
    backbone: Backbone,
    prototypes: Prototypes,
    /// What the model multiplies its cosines by.
    gain: Option<f32>,
}

impl Imprinter {
    /// Starts with the classes of `model`.
    pub fn new(model: &Model) -> Result<Imprinter> {
        let mut backbone = Backbone::whole(model)?;
        let network = &backbone.network;
        let embedding = network.head().and_then(|head| head.input(0));
        let is_normalized = embedding.is_some_and(|id| network.comes_from(id, "L2_NORMALIZATION"));
        let Some(prototypes) = Prototypes::of(model, network).filter(|_| is_normalized) else {
            return Err(TrainError::Model(
                "its last layer does not follow an L2_NORMALIZATION on the CPU; `runecoral retrain \
                 --method imprint` takes any classifier"
                    .into(),
            ));
        };
        let gain = last_factor(network);
        backbone.cut_head(Cut::LastLayer)?;
        Ok(Imprinter {
            original: model.clone(),
            backbone,
            prototypes,
            gain,
        })
    }

    /// Drops all classes.
    pub fn clear(&mut self) {
        self.prototypes = Prototypes::new(self.prototypes.width);
    }

    /// The numbers in an embedding.
    pub fn embedding_length(&self) -> usize {
        self.prototypes.width
    }

    /// The number of classes so far.
    pub fn classes(&self) -> usize {
        self.prototypes.classes()
    }

    /// The model that gives embeddings of length 1.
    pub fn extractor(&self) -> Result<Model> {
        self.backbone.to_model(&[])
    }

    /// Adds an embedding to a class that was imprinted, or to a new one with the next number.
    pub fn add(&mut self, embedding: &[f32], class: usize) -> Result<()> {
        let width = self.prototypes.width;
        let next = self.classes();
        require!(
            embedding.len() == width,
            Data,
            "an embedding has {width} numbers, not {}",
            embedding.len()
        );
        require!(
            dot(embedding, embedding) < 1e20,
            Data,
            "the embedding is not finite"
        );
        require!(
            class <= next,
            Data,
            "the class index {class} is too large: the next new class is {next}"
        );
        require!(
            self.prototypes.is_original.get(class) != Some(&true),
            Data,
            "class {class} came with the base model, and only imprinted classes can change"
        );
        self.prototypes.add(class, embedding);
        Ok(())
    }

    /// The classifier, compiled if the original is. It fails while there is no class.
    pub fn to_model(&self) -> Result<Model> {
        require!(self.classes() > 0, Data, "the model is not trained");
        let (layer, lengths) = self.prototypes.cosines();
        let mut description = String::new();
        for (class, length) in lengths.iter().enumerate() {
            if self.prototypes.is_original.get(class) != Some(&true) {
                _ = writeln!(description, "{class} {length:.6}");
            }
        }
        let gain = self.gain.unwrap_or_else(|| self.prototypes.gain());
        let mut backbone = self.backbone.clone();
        backbone.edit(&|network| {
            network.rest.description.clone_from(&description);
            Ok(())
        })?;
        backbone.with_unnamed_classes(&self.original, &layer, Form::Cosines(gain))
    }
}

/// The constant of the `MUL` that follows the head.
fn last_factor(network: &Network) -> Option<f32> {
    let head = network.position(network.head()?.outputs[0])?;
    let node = network.graph.nodes[head..]
        .iter()
        .find(|node| &*node.operator == "MUL")?;
    let factors = network.reals(node.present_inputs().find_map(|id| network.stored(id))?);
    factors
        .first()
        .copied()
        .filter(|factor| (1e-3..1e6).contains(factor))
}

impl fmt::Debug for Imprinter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Imprinter")
            .field("classes", &self.classes())
            .finish_non_exhaustive()
    }
}
