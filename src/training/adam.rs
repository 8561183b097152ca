//! Adam (Kingma and Ba, 2015), for weights that may be quantized.

use runecoral_model::tensor::{Distribution, Element, TensorInfo};

use super::linear::{add_scaled, times};

const MOMENTUM: f32 = 0.9;
const SQUARE_MOMENTUM: f32 = 0.999;

/// One tensor of weights, and what Adam remembers of its gradients.
pub struct Adam {
    /// Unrounded, so that small steps add up.
    pub values: Vec<f32>,
    /// For each weight, the root mean square of its filter. Converters fold batch normalization
    /// into the filters, which leaves them of very different sizes.
    sizes: Vec<f32>,
    means: Vec<f32>,
    squares: Vec<f32>,
    steps: i32,
}

impl Adam {
    /// Filters lie along the first axis, or in a depthwise layer along the last.
    pub fn new(info: &TensorInfo, mut values: Vec<f32>, is_depthwise: bool, seed: u64) -> Adam {
        let count = values.len();
        let axis = if is_depthwise {
            info.shape().last()
        } else {
            info.shape().first()
        };
        let filters = axis.copied().unwrap_or(1).max(1);
        let each = count / filters;
        let filter = |index: usize| {
            if is_depthwise {
                index % filters
            } else {
                index / each
            }
        };
        let mut powers = vec![0.0; filters];
        for (index, value) in values.iter().enumerate() {
            powers[filter(index)] += value * value / each as f32;
        }
        let sizes = (0..count)
            .map(|index| f32::sqrt(powers[filter(index)]))
            .collect();

        // From the middle of its step, no quantized weight would move for a long time. From
        // anywhere within it, the rounded weights follow the unrounded ones on average.
        if info.element_type().range().is_some() && info.element_type().size() == 1 {
            let mut steps = info.reals(&vec![1; count]);
            add_scaled(&mut steps, -1.0, &info.reals(&vec![0; count]));
            let mut places = vec![0.0; count];
            f32::fill_random(
                &mut places,
                Distribution::Uniform {
                    low: -0.49,
                    high: 0.49,
                },
                seed,
            );
            add_scaled(&mut values, 1.0, &times(&steps, &places));
        }
        Adam {
            values,
            sizes,
            means: vec![0.0; count],
            squares: vec![0.0; count],
            steps: 0,
        }
    }

    /// Moves each weight by up to about `rate` times the size of its filter.
    pub fn step(&mut self, gradient: &[f32], rate: f32) {
        self.steps += 1;
        let rate = rate * (1.0 - SQUARE_MOMENTUM.powi(self.steps)).sqrt()
            / (1.0 - MOMENTUM.powi(self.steps));
        let count = self.values.len();
        let (gradient, sizes) = (&gradient[..count], &self.sizes[..count]);
        let (means, squares) = (&mut self.means[..count], &mut self.squares[..count]);
        for index in 0..count {
            let slope = gradient[index];
            means[index] += (1.0 - MOMENTUM) * (slope - means[index]);
            squares[index] += (1.0 - SQUARE_MOMENTUM) * (slope * slope - squares[index]);
            self.values[index] -=
                rate * sizes[index] * means[index] / (squares[index].sqrt() + 1e-10);
        }
    }
}
