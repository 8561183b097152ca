//! Backward rules.

use super::normalize::MIN_NORM;
use crate::{
    error::OpResult,
    operator::{Backward, Rule, Value},
    ops::common::{
        Activation, Taps,
        backward::{gradient_before_activation, moved},
        sliding_window,
    },
};

#[rustfmt::skip]
pub(in crate::ops) const RULES: &[Rule] = &[
    ("AVERAGE_POOL_2D", average_pool),
    ("L2_NORMALIZATION", l2_normalization),
    ("L2_POOL_2D", l2_pool),
    ("LOCAL_RESPONSE_NORMALIZATION", local_response),
    ("LOG_SOFTMAX", log_softmax),
    ("MAX_POOL_2D", max_pool),
    ("RESIZE_BILINEAR", bilinear),
    ("RESIZE_NEAREST_NEIGHBOR", moved),
    ("SOFTMAX", softmax),
];

struct Pool<'a> {
    call: &'a Backward<'a>,
    taps: Taps,
    channels: usize,
    /// Before the activation.
    gradient: Value<'a>,
}

impl<'a> Pool<'a> {
    #[inline(never)]
    fn of(call: &'a Backward<'a>) -> OpResult<Pool<'a>> {
        let node = call.node();
        let [images, height, width, channels] = node.input(0)?.dimensions()?;
        let kernel = [node.option("filter_height")?, node.option("filter_width")?];
        // A pool's results lie within its input's range, so only an activation clamps them.
        let gradient = match Activation::of(&node)? {
            Activation::None => call.gradient(0),
            _ => gradient_before_activation(call)?,
        };
        Ok(Pool {
            call,
            taps: Taps::of_window(images, sliding_window(&node, [height, width], kernel)?),
            channels,
            gradient,
        })
    }

    /// Shares each of `totals` evenly among the input pixels of its window.
    fn share(&self, totals: Value) -> OpResult<Value<'a>> {
        let channels = self.channels;
        let totals = &*totals.floats()?;
        let mut counts = vec![0.0f32; self.taps.outputs()];
        self.taps.for_each(&mut |span| {
            for (output, _) in span {
                counts[output] += 1.0;
            }
        });
        Ok(self.call.computed(self.call.input_shape(0), &mut |sums| {
            self.taps.for_each(&mut |span| {
                for (output, input) in span {
                    let share = 1.0 / counts[output];
                    let totals = &totals[output * channels..][..channels];
                    for (sum, total) in sums[input * channels..].iter_mut().zip(totals) {
                        *sum += total * share;
                    }
                }
            });
        }))
    }
}

fn average_pool(call: &Backward) -> OpResult {
    let pool = Pool::of(call)?;
    let gradient = pool.share(pool.gradient)?;
    call.give(0, || gradient);
    Ok(())
}

fn l2_pool(call: &Backward) -> OpResult {
    let pool = Pool::of(call)?;
    let divide = |gradient, root| if root == 0.0 { 0.0 } else { gradient / root };
    let shares = pool.share(pool.gradient.zip(call.output(0), &divide))?;
    call.give(0, || shares * call.input(0));
    Ok(())
}

/// The first of the largest elements takes the gradient.
fn max_pool(call: &Backward) -> OpResult {
    let Pool {
        taps,
        channels,
        gradient,
        ..
    } = Pool::of(call)?;
    let node = call.node();
    let input = call.input(0);
    // The kernel copies integers, which stand for other numbers in an output of another scale.
    let largest = if node.input(0)?.quantization() == node.output(0)?.quantization() {
        call.output(0)
    } else {
        input.apply("MAX_POOL_2D", &[], node.options().clone())
    };
    let values = &*input.floats()?;
    let largest = &*largest.floats()?;
    let mut unclaimed = gradient.floats()?.to_vec();
    let gradient = call.computed(call.input_shape(0), &mut |sums| {
        taps.for_each(&mut |span| {
            for (output, input) in span {
                for (to, from) in
                    (input * channels..).zip(output * channels..(output + 1) * channels)
                {
                    if values[to] == largest[from] {
                        sums[to] += std::mem::take(&mut unclaimed[from]);
                    }
                }
            }
        });
    });
    call.give(0, || gradient);
    Ok(())
}

/// Sums over the last axis, which is kept.
fn row_sums(value: Value) -> Value {
    value.reduce("SUM", &[value.shape().len().saturating_sub(1)])
}

fn softmax(call: &Backward) -> OpResult {
    let beta: f32 = call.node().option("beta")?;
    // A quantized output is too coarse: most of it is zero.
    let options = call.node().options().clone();
    let output = call.input(0).apply("SOFTMAX", &[], options);
    let gradient = call.gradient(0);
    call.give(0, || {
        output * (gradient - row_sums(gradient * output)) * beta
    });
    Ok(())
}

fn log_softmax(call: &Backward) -> OpResult {
    let gradient = call.gradient(0);
    call.give(0, || {
        gradient - call.output(0).with("EXP", &[]) * row_sums(gradient)
    });
    Ok(())
}

fn l2_normalization(call: &Backward) -> OpResult {
    call.through(&|| {
        let input = call.input(0);
        let squares = row_sums(input * input).with_scalar("MAXIMUM", MIN_NORM * MIN_NORM);
        Ok(vec![input * squares.with("RSQRT", &[])])
    })
}

fn local_response(call: &Backward) -> OpResult {
    let node = call.node();
    let radius: usize = node.option("radius")?;
    let bias: f32 = node.option("bias")?;
    let alpha: f32 = node.option("alpha")?;
    let beta: f32 = node.option("beta")?;
    let channels = call.input_shape(0).last().copied().unwrap_or(1);
    let rows = node.input(0)?.element_count() / channels;
    let band = square_matrix(call, channels, &|row, column| {
        row.abs_diff(column) <= radius
    });
    call.through(&|| {
        let input = call.input(0).reshape(&[rows, channels]);
        let base = (input * input).matmul(band) * alpha + bias;
        Ok(vec![input * base.with_scalar("POW", -beta)])
    })
}

/// Resizing is a matrix product along each axis, and resizing an identity gives its matrix.
fn bilinear(call: &Backward) -> OpResult {
    let node = call.node();
    let [images, height, width, channels] = node.input(0)?.dimensions()?;
    let [_, new_height, new_width, _] = *call.output_shape(0) else {
        return Err(invalid!("its output should have four dimensions"));
    };
    let matrix = |from: usize, to: usize| {
        square_matrix(call, from, &|row, column| row == column)
            .reshape(&[1, from, 1, from])
            .apply(
                "RESIZE_BILINEAR",
                &[call.tape.sizes(&[to, 1])],
                node.options().clone(),
            )
            .reshape(&[to, from])
    };
    let gradient = call
        .gradient(0)
        .reshape(&[images, new_height, new_width * channels]);
    let by_rows = matrix(height, new_height).transposed_matmul(gradient);
    let by_rows = by_rows.reshape(&[images * height, new_width, channels]);
    call.give(0, || matrix(width, new_width).transposed_matmul(by_rows));
    Ok(())
}

fn square_matrix<'a>(
    call: &'a Backward,
    size: usize,
    is_one: &dyn Fn(usize, usize) -> bool,
) -> Value<'a> {
    call.computed(&[size, size], &mut |elements| {
        for (index, element) in elements.iter_mut().enumerate() {
            *element = is_one(index / size, index % size).into();
        }
    })
}
