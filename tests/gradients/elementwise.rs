//! The backward passes of map, zip, reduce and matmul.

use runecoral::ops::elementwise::{Elementwise, Layout, Plain, backward};

use super::*;
use crate::differences::{Tally, dot};

/// A view that repeats some axes of its elements to reach `shape`, and the number of elements.
fn broadcast(shape: &[usize], seed: u64) -> (Layout, usize) {
    let draws = noise(shape.len(), seed);
    let narrow = |(&size, draw): (&usize, f32)| if draw < 0.0 { 1 } else { size };
    let own: Vec<_> = shape.iter().zip(draws).map(narrow).collect();
    let layout = Layout::contiguous(&own).unwrap().broadcast_to(shape);
    (layout.unwrap(), own.iter().product())
}

fn positive(count: usize, seed: u64) -> Vec<f32> {
    uniform(count, [0.6, 2.0], seed)
}

/// Compares all of `gradient` with the slopes of `results` times `seed`, around `values`.
#[track_caller]
fn compare(
    tally: &mut Tally,
    values: &[f32],
    gradient: &[f32],
    seed: &[f32],
    results: impl Fn(&[f32], &mut [f32]),
) {
    for (element, &slope) in gradient.iter().enumerate() {
        let loss = |offset| {
            let mut moved = values.to_vec();
            moved[element] += offset;
            let mut output = vec![0.0; seed.len()];
            results(&moved, &mut output);
            dot(&output, seed)
        };
        tally.compare(slope, loss).unwrap();
    }
}

const SHAPE: [usize; 3] = [2, 3, 4];
const COUNT: usize = 24;

#[test]
fn map_with_relu_log_and_reciprocal() {
    type Pair = (fn(f32) -> f32, fn(f32, f32) -> f32, f64);
    let functions: [Pair; 3] = [
        (|x| x.max(0.0), backward::relu, -2.0),
        (f32::ln, backward::log, 0.6),
        (f32::recip, backward::reciprocal, 0.6),
    ];
    for (function, back, least) in functions {
        let mut tally = Tally::default();
        for number in 0..16 {
            let (layout, count) = broadcast(&SHAPE, number);
            let values = uniform(count, [least, 2.0], 100 + number);
            let seed = noise(COUNT, 200 + number);
            let mut gradient = vec![f32::NAN; count];
            let view = layout.view(&values).unwrap();
            backward::map(Plain, view, &seed, &mut gradient, back).unwrap();
            compare(&mut tally, &values, &gradient, &seed, |moved, output| {
                let view = layout.view(moved).unwrap();
                Plain.map(view, output, function).unwrap();
            });
        }
        tally.check(false).unwrap();
    }
}

#[test]
fn zip_sums_over_the_broadcast_axes_of_each_side() {
    let mut tally = Tally::default();
    for number in 0..16 {
        let (left, left_count) = broadcast(&SHAPE, number);
        let (right, right_count) = broadcast(&SHAPE, 50 + number);
        let values = positive(left_count + right_count, 100 + number);
        let seed = noise(COUNT, 200 + number);
        let (a, b) = values.split_at(left_count);
        let views = [left.view(a).unwrap(), right.view(b).unwrap()];
        let mut gradient = vec![f32::NAN; values.len()];
        let back = |a, b, gradient| [gradient / b, backward::reciprocal(b, a * gradient)];
        let sides = gradient.split_at_mut(left_count).into();
        backward::zip(Plain, views, &seed, sides, back).unwrap();
        compare(&mut tally, &values, &gradient, &seed, |moved, output| {
            let (a, b) = moved.split_at(left_count);
            let [a, b] = [left.view(a).unwrap(), right.view(b).unwrap()];
            Plain.zip(a, b, output, |a, b| a / b).unwrap();
        });
    }
    tally.check(false).unwrap();
}

#[test]
fn reduce_with_a_product() {
    let mut tally = Tally::default();
    for number in 0..16 {
        let (layout, count) = broadcast(&SHAPE, number);
        let (places, result_count) = broadcast(&SHAPE, 50 + number);
        let values = uniform(count, [0.8, 1.2], 100 + number);
        let seed = noise(result_count, 200 + number);
        let multiply = |values: &[f32], output: &mut [f32]| {
            let view = layout.view(values).unwrap();
            let outcome = Plain.reduce(view, &places, output, 1.0, |a, b| a * b);
            outcome.unwrap();
        };
        let mut results = vec![0.0; result_count];
        multiply(&values, &mut results);
        let mut gradient = vec![f32::NAN; count];
        let view = layout.view(&values).unwrap();
        let back = |element, product, gradient| gradient * product / element;
        backward::reduce(Plain, view, &places, &results, &seed, &mut gradient, back).unwrap();
        compare(&mut tally, &values, &gradient, &seed, multiply);
    }
    tally.check(false).unwrap();
}

#[test]
fn matmul_of_broadcast_batches() {
    let mut tally = Tally::default();
    for number in 0..16 {
        let (left, left_count) = broadcast(&[2, 3, 4], number);
        let (right, right_count) = broadcast(&[2, 4, 5], 50 + number);
        let values = noise(left_count + right_count, 100 + number);
        let seed = noise(2 * 3 * 5, 200 + number);
        let (a, b) = values.split_at(left_count);
        let views = [left.view(a).unwrap(), right.view(b).unwrap()];
        let mut gradient = vec![f32::NAN; values.len()];
        let sides = gradient.split_at_mut(left_count).into();
        backward::matmul(Plain, views, &seed, sides).unwrap();
        compare(&mut tally, &values, &gradient, &seed, |moved, output| {
            let (a, b) = moved.split_at(left_count);
            let [a, b] = [left.view(a).unwrap(), right.view(b).unwrap()];
            Plain.matmul(a, b, output).unwrap();
        });
    }
    tally.check(false).unwrap();
}

#[test]
fn slices_and_shapes_that_do_not_fit_are_errors() {
    let values = [1.0f32; 6];
    let layouts = [&[2, 3][..], &[3, 2], &[6]].map(|shape| Layout::contiguous(shape).unwrap());
    let [wide, tall, flat] = layouts.each_ref().map(|own| own.view(&values).unwrap());
    let [a, b] = &mut [[0.0; 6]; 2];
    let both = |_, _, gradient| [gradient; 2];
    let same = |_, _, gradient| gradient;
    let outcomes = [
        backward::map(Plain, wide, &values[1..], a, backward::relu),
        backward::map(Plain, wide, &values, &mut a[1..], backward::relu),
        backward::zip(Plain, [wide, tall], &values, [a, b], both),
        backward::zip(Plain, [wide, wide], &values[1..], [a, b], both),
        backward::reduce(Plain, wide, &layouts[1], &values, &values, a, same),
        backward::reduce(Plain, wide, &layouts[0], &values[1..], &values, a, same),
        backward::matmul(Plain, [wide, wide], &values, [a, b]),
        backward::matmul(Plain, [wide, tall], &values, [a, b]),
        backward::matmul(Plain, [flat, tall], &values, [a, b]),
    ];
    assert_eq!(outcomes.map(|outcome| outcome.is_err()), [true; 9]);
}
