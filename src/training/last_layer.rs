//! Trains a new last layer: a softmax regression with a penalty on large weights.

use super::{
    embed::{Example, Table},
    lbfgs::{Evaluation, minimize},
    linear::{BLOCK, Linear, add_scaled, dot, scale, times},
    report::Progress,
    split::counts,
};

/// The variance of the prior on each weight, for embeddings whose total variance is about 1.
const PRIOR_VARIANCE: f32 = 15.0;

/// What each example of a class counts for, so that all classes count alike and the sum is 1.
#[inline(never)]
pub fn shares(examples: &[Example], classes: usize) -> Vec<f32> {
    let counts = counts(examples, classes);
    let present = counts.iter().filter(|&&count| count > 0).count();
    let share = |&count: &usize| 1.0 / (present * count).max(1) as f32;
    counts.iter().map(share).collect()
}

#[inline(never)]
pub fn labels(examples: &[Example]) -> Vec<usize> {
    examples.iter().map(|example| example.class).collect()
}

pub fn train(
    table: &Table,
    examples: &[Example],
    classes: usize,
    progress: &mut dyn FnMut(Progress),
) -> Linear {
    let problem = Problem::new(table, examples, classes);
    let best = minimize(
        classes * (table.width() + 1),
        &|parameters| problem.evaluate(parameters),
        &mut |number, loss| progress(Progress::Step { number, loss }),
    );
    problem.layer(&best)
}

/// Its parameters are weights for standardized embeddings, and then biases. So one penalty suits
/// every network.
struct Problem<'a> {
    table: &'a Table,
    examples: &'a [Example],
    shares: Vec<f32>,
    means: Vec<f32>,
    /// What each centred feature is multiplied by.
    gains: Vec<f32>,
}

impl<'a> Problem<'a> {
    fn new(table: &'a Table, examples: &'a [Example], classes: usize) -> Problem<'a> {
        let width = table.width();
        let share = 1.0 / examples.len() as f32;
        let mut means = vec![0.0; width];
        for &example in examples {
            add_scaled(&mut means, share, &table.reals(&[example]));
        }
        let mut gains = vec![0.0; width];
        for &example in examples {
            let mut deviations = table.reals(&[example]);
            add_scaled(&mut deviations, -1.0, &means);
            add_scaled(&mut gains, share, &times(&deviations, &deviations));
        }
        // Half of each variance is the mean of all, so that the noise of a nearly constant feature
        // stays small. The floor is above the rounding of the means.
        let total = gains
            .iter()
            .sum::<f32>()
            .max(1e-8 * dot(&means, &means))
            .max(1e-20);
        for gain in &mut gains {
            *gain = 1.0 / f32::midpoint(*gain * width as f32, total).sqrt();
        }
        Problem {
            table,
            examples,
            shares: shares(examples, classes),
            means,
            gains,
        }
    }

    /// The layer that does the same to embeddings as they are.
    fn layer(&self, parameters: &[f32]) -> Linear {
        let (weights, bias) = parameters.split_at(parameters.len() - self.shares.len());
        let mut layer = Linear {
            weights: Vec::with_capacity(weights.len()),
            bias: bias.to_vec(),
        };
        for (row, bias) in weights.chunks(self.gains.len()).zip(&mut layer.bias) {
            let row = times(row, &self.gains);
            *bias -= dot(&row, &self.means);
            layer.weights.extend_from_slice(&row);
        }
        layer
    }

    fn evaluate(&self, parameters: &[f32]) -> Evaluation {
        let layer = self.layer(parameters);
        let mut sums = Linear::zeros(layer.classes(), layer.width());
        let mut loss = 0.0;
        for block in self.examples.chunks(BLOCK) {
            let embeddings = self.table.reals(block);
            let (part, errors) = layer.loss(&embeddings, &labels(block), &self.shares);
            sums.add_gradient(&embeddings, &errors);
            loss += part;
        }
        let weights = &parameters[..layer.weights.len()];
        let penalty = 1.0 / (PRIOR_VARIANCE * self.examples.len() as f32);
        let mut gradient = weights.to_vec();
        scale(&mut gradient, penalty);
        let rows = gradient.chunks_mut(layer.width()).zip(&sums.bias);
        for ((row, &bias), sums) in rows.zip(sums.weights.chunks_mut(layer.width())) {
            add_scaled(sums, -bias, &self.means);
            add_scaled(row, 1.0, &times(sums, &self.gains));
        }
        gradient.extend_from_slice(&sums.bias);
        (
            loss as f32 + penalty / 2.0 * dot(weights, weights),
            gradient,
        )
    }
}
