//! L-BFGS, which finds the minimum of a convex function without a learning rate.

use super::linear::{add_scaled, dot, scale};

const HISTORY: usize = 8;
const MOST_STEPS: usize = 200;
const MOST_HALVINGS: usize = 20;
/// It stops when the gradient has shrunk to this part of the first.
const TOLERANCE: f32 = 1e-3;
/// Armijo's: the part of the fall that the slope promises which a step must deliver.
const SUFFICIENT_FALL: f32 = 1e-4;

/// A function's value and gradient.
pub type Evaluation = (f32, Vec<f32>);

/// A step, how the gradient changed over it, and the product of the two.
struct Curvature {
    step: Vec<f32>,
    change: Vec<f32>,
    product: f32,
}

/// Descends from zero. `observe` gets the number of each step and the value after it.
pub fn minimize(
    length: usize,
    evaluate: &dyn Fn(&[f32]) -> Evaluation,
    observe: &mut dyn FnMut(usize, f32),
) -> Vec<f32> {
    let mut point = vec![0.0; length];
    let (mut value, mut gradient) = evaluate(&point);
    let goal = dot(&gradient, &gradient) * TOLERANCE * TOLERANCE;
    let mut history = Vec::new();
    for number in 1..=MOST_STEPS {
        if dot(&gradient, &gradient) <= goal {
            break;
        }
        let mut step = direction(&gradient, &history);
        let mut halvings = 0;
        let (next_value, next_gradient) = loop {
            let mut trial = point.clone();
            add_scaled(&mut trial, 1.0, &step);
            let found = evaluate(&trial);
            if found.0 < value + SUFFICIENT_FALL * dot(&gradient, &step) {
                point = trial;
                break found;
            }
            halvings += 1;
            if halvings == MOST_HALVINGS {
                return point;
            }
            scale(&mut step, 0.5);
        };
        let mut change = next_gradient.clone();
        add_scaled(&mut change, -1.0, &gradient);
        let product = dot(&step, &change);
        if product > 0.0 {
            history.push(Curvature {
                step,
                change,
                product,
            });
        }
        if history.len() > HISTORY {
            history.remove(0);
        }
        value = next_value;
        gradient = next_gradient;
        observe(number, value);
    }
    point
}

/// The two-loop recursion, which estimates Newton's step.
fn direction(gradient: &[f32], history: &[Curvature]) -> Vec<f32> {
    let mut direction = gradient.to_vec();
    let mut factors = [0.0; HISTORY];
    for (index, past) in history.iter().enumerate().rev() {
        factors[index] = dot(&past.step, &direction) / past.product;
        add_scaled(&mut direction, -factors[index], &past.change);
    }
    if let Some(last) = history.last() {
        scale(
            &mut direction,
            last.product / dot(&last.change, &last.change),
        );
    }
    for (past, factor) in history.iter().zip(factors) {
        let correction = dot(&past.change, &direction) / past.product;
        add_scaled(&mut direction, factor - correction, &past.step);
    }
    scale(&mut direction, -1.0);
    direction
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_finds_the_bottom_of_a_narrow_valley_in_few_steps() {
        let valley = |point: &[f32]| {
            let [x, y] = [point[0] - 3.0, point[1] + 2.0];
            (x * x + 30.0 * y * y, vec![2.0 * x, 60.0 * y])
        };
        let mut steps = 0;
        let found = super::minimize(2, &valley, &mut |number, _| steps = number);
        assert!(
            (found[0] - 3.0).abs() < 0.1 && (found[1] + 2.0).abs() < 0.01,
            "{found:?}"
        );
        assert!(steps < 20, "{steps}");
    }
}
