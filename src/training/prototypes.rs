//! Weight imprinting (Qi, Brown and Lowe, 2018): a class's weights are the direction of the sum of
//! its embeddings.

use super::{
    embed::{Example, Table},
    linear::{Linear, add_scaled, dot, normalize, scale},
};
use crate::{model::Model, network::Network, tasks::best};

/// The metadata buffer with the sums, as little-endian floats. Stored files depend on it.
pub const BUFFER: &str = "runecoral_prototypes";
/// The logit by which a class's own prototype beats the next class, on average.
const TYPICAL_MARGIN: f32 = 10.0;
/// So many classes are enough to find that average.
const MOST_PROBES: usize = 32;

/// For each class, the sum of its embeddings of length 1. No photo is needed to add to it later.
#[derive(Debug, Clone)]
pub struct Prototypes {
    pub width: usize,
    pub sums: Vec<f32>,
    /// For each of the first classes, whether the model came with it, so that no sum is known.
    pub is_original: Vec<bool>,
}

impl Prototypes {
    pub fn new(width: usize) -> Prototypes {
        Prototypes {
            width,
            sums: Vec::new(),
            is_original: Vec::new(),
        }
    }

    /// Those that `model` was saved with, or else the weights of a head that compares directions.
    pub fn of(model: &Model, network: &Network) -> Option<Prototypes> {
        let head = network.head()?;
        let weights = network.weights(head)?;
        let info = network.info(weights);
        let classes = network.info(network.output()).element_count();
        if info.shape().first() != Some(&classes) || info.element_count() == 0 {
            return None;
        }
        let mut found = Prototypes::new(info.element_count() / classes);
        if let Some(bytes) = model.buffer(BUFFER) {
            found.sums = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&word| f32::from_le_bytes(word))
                .collect();
        } else if network.comes_from(head.input(0)?, "L2_NORMALIZATION") {
            found.sums = network.reals(weights);
            found.is_original = vec![true; classes];
            found.restore_lengths(model.description());
        }
        let is_whole = found.sums.len() == info.element_count();
        (is_whole && dot(&found.sums, &found.sums).is_finite()).then_some(found)
    }

    /// pycoral records an imprinted class as a line with its number and the length of its sum.
    fn restore_lengths(&mut self, description: &str) {
        for line in description.lines() {
            if let Some((class, length)) = line.split_once(' ')
                && let (Ok(class), Ok(length)) = (class.parse::<usize>(), length.parse())
                && let Some(sum) = self.sums.chunks_mut(self.width).nth(class)
            {
                scale(sum, length);
                self.is_original[class] = false;
            }
        }
    }

    pub fn classes(&self) -> usize {
        self.sums.len() / self.width
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let words: Vec<u32> = self.sums.iter().map(|sum| sum.to_bits().to_le()).collect();
        bytemuck::cast_slice(&words).to_vec()
    }

    #[inline(never)]
    pub fn add(&mut self, class: usize, embedding: &[f32]) {
        let end = (class + 1) * self.width;
        self.sums.resize(self.sums.len().max(end), 0.0);
        add_scaled(&mut self.sums[end - self.width..end], 1.0, embedding);
    }

    /// Adds each example, and returns the mean length of their embeddings.
    pub fn add_all(&mut self, table: &Table, examples: &[Example]) -> f32 {
        let mut lengths = 0.0;
        for &example in examples {
            let mut embedding = table.reals(&[example]);
            lengths += normalize(&mut embedding);
            self.add(example.class, &embedding);
        }
        lengths / examples.len() as f32
    }

    /// The layer that gives the cosine with each class, and the length of each sum.
    #[inline(never)]
    pub fn cosines(&self) -> (Linear, Vec<f32>) {
        let mut layer = Linear {
            weights: self.sums.clone(),
            bias: vec![0.0; self.classes()],
        };
        let lengths = layer
            .weights
            .chunks_mut(self.width)
            .map(normalize)
            .collect();
        (layer, lengths)
    }

    /// What makes logits of cosines. The closer the classes are, the more it takes.
    pub fn gain(&self) -> f32 {
        let layer = self.cosines().0;
        let probes = self.classes().min(MOST_PROBES);
        let mut cosines = layer.logits(&layer.weights[..probes * self.width]);
        let mut margins = 0.0;
        for (class, row) in cosines.chunks_mut(self.classes()).enumerate() {
            row[class] = -1.0;
            margins += 1.0 - best(row.iter().copied()).1;
        }
        TYPICAL_MARGIN / (margins / probes as f32).max(1e-4)
    }

    /// The layer that picks the nearest class in direction, for embeddings of about this `length`.
    pub fn layer(&self, length: f32) -> Linear {
        let mut layer = self.cosines().0;
        // A softmax ignores what all classes share, and 8 bits are better spent on the rest.
        let mut shared = vec![0.0; self.width];
        for row in layer.weights.chunks(self.width) {
            add_scaled(&mut shared, 1.0 / self.classes() as f32, row);
        }
        for row in layer.weights.chunks_mut(self.width) {
            add_scaled(row, -1.0, &shared);
        }
        scale(&mut layer.weights, self.gain() / length.max(1e-10));
        layer
    }
}
