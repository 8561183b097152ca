//! The backward passes of the four loops, and the backward functions to give them.
//!
//! Each pass writes a gradient for the elements that lie under an input's view, so it has the
//! length of their slice. An element that the view repeats gets the sum over its uses. Unlike the
//! loops themselves, these allocate.
//!
//! ```
//! use runecoral::ops::elementwise::{Layout, Plain, backward};
//!
//! // A row that was broadcast to two, and then went through a ReLU.
//! let rows = Layout::contiguous(&[3])?.broadcast_to(&[2, 3])?;
//! let mut gradient = [0.0; 3];
//! let of_results = [1.0, 2.0, 3.0, 10.0, 20.0, 30.0];
//! backward::map(Plain, rows.view(&[0.5, -0.5, 4.0])?, &of_results, &mut gradient, backward::relu)?;
//! assert_eq!(gradient, [11.0, 0.0, 33.0]);
//! # Ok::<(), runecoral::ops::OpError>(())
//! ```

use num_traits::Float;
use runecoral_model::tensor::Element;

use super::{Elementwise, Layout, View};
use crate::error::OpResult;

/// The gradient of `x`, from that of `max(x, 0)`.
pub fn relu<T: Float>(x: T, gradient: T) -> T {
    if x > T::zero() { gradient } else { T::zero() }
}

/// The gradient of `x`, from that of its natural logarithm.
pub fn log<T: Float>(x: T, gradient: T) -> T {
    gradient / x
}

/// The gradient of `x`, from that of `1 / x`.
pub fn reciprocal<T: Float>(x: T, gradient: T) -> T {
    -gradient / (x * x)
}

/// Adds `terms`, one for each position of `layout`, to the element of `sums` at that position.
pub fn sum_over<T: Element>(
    loops: impl Elementwise,
    layout: &Layout,
    terms: &[T],
    sums: &mut [T],
) -> OpResult {
    layout.check_count(terms.len())?;
    let all = Layout::contiguous(layout.shape())?;
    loops.reduce(all.view(terms)?, layout, sums, T::ZERO, T::plus)
}

/// The backward pass of [`map`](Elementwise::map). `function` takes an element and the gradient of
/// its result.
pub fn map<T: Element>(
    loops: impl Elementwise,
    input: View<T>,
    gradient: &[T],
    input_gradient: &mut [T],
    function: impl Fn(T, T) -> T + Copy,
) -> OpResult {
    input.layout.check_count(gradient.len())?;
    let results = Layout::contiguous(input.layout.shape())?;
    let mut terms = vec![T::ZERO; gradient.len()];
    loops.zip(input, results.view(gradient)?, &mut terms, function)?;
    sum_over(loops, input.layout, &terms, input_gradient)
}

/// The backward pass of [`zip`](Elementwise::zip). `function` takes a pair and the gradient of its
/// result, and gives the gradients of the pair.
pub fn zip<T: Element>(
    loops: impl Elementwise,
    [left, right]: [View<T>; 2],
    gradient: &[T],
    input_gradients: [&mut [T]; 2],
    function: impl Fn(T, T, T) -> [T; 2],
) -> OpResult {
    let mut pairs = vec![[T::ZERO; 2]; gradient.len()];
    loops.zip(left, right, &mut pairs, |left, right| [left, right])?;
    for (pair, &gradient) in pairs.iter_mut().zip(gradient) {
        *pair = function(pair[0], pair[1], gradient);
    }
    for (side, sums) in input_gradients.into_iter().enumerate() {
        let terms: Vec<T> = pairs.iter().map(|pair| pair[side]).collect();
        sum_over(loops, [left, right][side].layout, &terms, sums)?;
    }
    Ok(())
}

/// The backward pass of [`reduce`](Elementwise::reduce), which gave `results`. `function` takes an
/// element, the result that it went into, and the gradient of that: a sum passes the gradient on.
pub fn reduce<T: Element>(
    loops: impl Elementwise,
    input: View<T>,
    places: &Layout,
    results: &[T],
    gradient: &[T],
    input_gradient: &mut [T],
    function: impl Fn(T, T, T) -> T + Copy,
) -> OpResult {
    let mut outcomes = vec![[T::ZERO; 2]; places.count()];
    let pair = |result, gradient| [result, gradient];
    loops.zip(
        places.view(results)?,
        places.view(gradient)?,
        &mut outcomes,
        pair,
    )?;
    let all = Layout::contiguous(places.shape())?;
    let mut terms = vec![T::ZERO; outcomes.len()];
    let term = |element, [result, gradient]: [T; 2]| function(element, result, gradient);
    loops.zip(input, all.view(&outcomes)?, &mut terms, term)?;
    sum_over(loops, input.layout, &terms, input_gradient)
}

/// The backward pass of [`matmul`](Elementwise::matmul).
pub fn matmul<T: Element>(
    loops: impl Elementwise,
    [left, right]: [View<T>; 2],
    gradient: &[T],
    [left_gradient, right_gradient]: [&mut [T]; 2],
) -> OpResult {
    let transposed_left = transposed(left.layout)?;
    let transposed_right = transposed(right.layout)?;
    let mut shape = left.layout.shape().to_vec();
    shape.pop();
    shape.extend(right.layout.shape().last());
    let products = Layout::contiguous(&shape)?;
    products.check_count(gradient.len())?;
    let gradient = products.view(gradient)?;

    let mut terms = vec![T::ZERO; left.layout.count()];
    loops.matmul(gradient, transposed_right.view(right.elements)?, &mut terms)?;
    sum_over(loops, left.layout, &terms, left_gradient)?;
    terms.resize(right.layout.count(), T::ZERO);
    loops.matmul(transposed_left.view(left.elements)?, gradient, &mut terms)?;
    sum_over(loops, right.layout, &terms, right_gradient)
}

fn transposed(matrices: &Layout) -> OpResult<Layout> {
    let rank = matrices.shape().len();
    ensure!(rank >= 2, "{:?} should be a matrix", matrices.shape());
    let mut order: Vec<_> = (0..rank).collect();
    order.swap(rank - 2, rank - 1);
    matrices.permuted(&order)
}
