//! A dense layer in floats, and its cross-entropy.

use runecoral_kernels::{Cpu, ThreadPool, WeightOrder, float::DynamicMatMul};

use crate::tasks::{best, softmax};

/// So many embeddings are floats at a time.
pub const BLOCK: usize = 128;

/// From an embedding to a logit for each class. There is at least one of each.
#[derive(Debug, Clone)]
pub struct Linear {
    /// A row for each class.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Linear {
    #[inline(never)]
    pub fn zeros(classes: usize, width: usize) -> Linear {
        Linear {
            weights: vec![0.0; classes * width],
            bias: vec![0.0; classes],
        }
    }

    pub fn classes(&self) -> usize {
        self.bias.len()
    }

    pub fn width(&self) -> usize {
        self.weights.len() / self.classes()
    }

    /// A row of logits for each row of `embeddings`.
    #[inline(never)]
    pub fn logits(&self, embeddings: &[f32]) -> Vec<f32> {
        let mut logits = product(
            embeddings,
            &self.weights,
            self.width(),
            WeightOrder::ColumnMajor,
        );
        for row in logits.chunks_mut(self.classes()) {
            add_scaled(row, 1.0, &self.bias);
        }
        logits
    }

    /// Returns the cross-entropy, and its gradient with respect to the logits. An example counts as
    /// much as the entry of `shares` for its label.
    pub fn loss(&self, embeddings: &[f32], labels: &[usize], shares: &[f32]) -> (f64, Vec<f32>) {
        let mut errors = self.logits(embeddings);
        let mut loss = 0.0;
        for (row, &label) in errors.chunks_mut(self.classes()).zip(labels) {
            let (winner, highest) = best(row.iter().copied());
            let gap = highest - row[label];
            softmax(row);
            // Unlike the label's own, the winner's probability cannot underflow.
            loss += f64::from(shares[label] * (gap - row[winner].ln()));
            row[label] -= 1.0;
            scale(row, shares[label]);
        }
        (loss, errors)
    }

    /// Adds the gradient of a layer's parameters, from that of its logits.
    pub fn add_gradient(&mut self, embeddings: &[f32], errors: &[f32]) {
        let rows = errors.len() / self.classes();
        let mut by_class = vec![0.0; errors.len()];
        for (row, errors) in errors.chunks(self.classes()).enumerate() {
            add_scaled(&mut self.bias, 1.0, errors);
            for (class, &error) in errors.iter().enumerate() {
                by_class[class * rows + row] = error;
            }
        }
        let gradient = product(&by_class, embeddings, rows, WeightOrder::DepthMajor);
        add_scaled(&mut self.weights, 1.0, &gradient);
    }

    /// The gradient of the embeddings, from that of the logits.
    pub fn backward(&self, errors: &[f32]) -> Vec<f32> {
        product(
            errors,
            &self.weights,
            self.classes(),
            WeightOrder::DepthMajor,
        )
    }
}

/// `[rows, depth]` times a matrix of that depth, on the tuned kernels.
#[inline(never)]
fn product(left: &[f32], right: &[f32], depth: usize, order: WeightOrder) -> Vec<f32> {
    let columns = right.len() / depth;
    let kernel = DynamicMatMul::new(Cpu::best(), depth, columns, order);
    let mut result = vec![0.0; left.len() / depth * columns];
    let mut scratch = vec![0; kernel.scratch_len()];
    kernel.run(
        left,
        right,
        &mut result,
        &mut scratch,
        &ThreadPool::default(),
    );
    result
}

#[inline(never)]
pub fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

#[inline(never)]
pub fn scale(values: &mut [f32], factor: f32) {
    values.iter_mut().for_each(|value| *value *= factor);
}

#[inline(never)]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let products = left.iter().zip(right).map(|(a, b)| f64::from(a * b));
    products.sum::<f64>() as f32
}

#[inline(never)]
pub fn times(left: &[f32], right: &[f32]) -> Vec<f32> {
    left.iter().zip(right).map(|(a, b)| a * b).collect()
}

/// Scales `vector` to length 1 unless it is zero, and returns the length that it had.
#[inline(never)]
pub fn normalize(vector: &mut [f32]) -> f32 {
    let length = dot(vector, vector).sqrt();
    if length.is_normal() {
        scale(vector, 1.0 / length);
    }
    length
}
