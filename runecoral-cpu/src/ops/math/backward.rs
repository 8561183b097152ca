//! Backward rules. In those of one input, `x` is the input and `y` the output.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use runecoral_model::tensor::ElementType::{BFloat16, Float16, Float32, Float64};

use crate::{
    elementwise::backward,
    error::OpResult,
    operator::{Backward, Rule, Value},
    ops::common::{
        axis,
        backward::{flat, gradient_before_activation, unchanged},
    },
};

#[rustfmt::skip]
pub(in crate::ops) const RULES: &[Rule] = &[
    ("ABS", |call| call.pointwise(&|x, _| f32::from(x > 0.0) - f32::from(x < 0.0))),
    ("ADD", add),
    ("ADD_N", add_n),
    ("ATAN2", |call| call.pairwise(&|y, x| [x / (x * x + y * y), -y / (x * x + y * y)])),
    ("CAST", cast),
    ("CEIL", flat),
    ("COS", |call| call.pointwise(&|x, _| -x.sin())),
    ("CUMSUM", cumsum),
    ("DEQUANTIZE", unchanged),
    ("DIV", div),
    ("ELU", |call| call.pointwise(&|x, _| x.min(0.0).exp())),
    ("EXP", |call| call.pointwise(&|_, y| y)),
    ("FAKE_QUANT", fake_quant),
    ("FLOOR", flat),
    ("FLOOR_DIV", flat),
    ("FLOOR_MOD", |call| call.pairwise(&|a, b| [1.0, -(a / b).floor()])),
    ("GELU", gelu),
    ("HARD_SWISH", |call| call.pointwise(&|x, _| hard_swish_slope(x))),
    ("LEAKY_RELU", leaky_relu),
    ("LOG", |call| call.pointwise(&|x, _| backward::log(x, 1.0))),
    ("LOGISTIC", |call| call.pointwise(&|_, y| y * (1.0 - y))),
    ("MAXIMUM", |call| call.pairwise(&|a, b| [f32::from(a >= b), f32::from(a < b)])),
    ("MEAN", mean),
    ("MINIMUM", |call| call.pairwise(&|a, b| [f32::from(a <= b), f32::from(a > b)])),
    ("MUL", mul),
    ("NEG", |call| call.pointwise(&|_, _| -1.0)),
    ("POW", |call| call.pairwise(&pow_slopes)),
    ("PRELU", |call| call.pairwise(&|x, slope| if x >= 0.0 { [1.0, 0.0] } else { [slope, x] })),
    ("QUANTIZE", quantize),
    ("REDUCE_MAX", |call| extremum(call, "REDUCE_MAX")),
    ("REDUCE_MIN", |call| extremum(call, "REDUCE_MIN")),
    ("REDUCE_PROD", product),
    ("RELU", |call| clamped(call, 0.0, f32::INFINITY)),
    ("RELU6", |call| clamped(call, 0.0, 6.0)),
    ("RELU_0_TO_1", |call| clamped(call, 0.0, 1.0)),
    ("RELU_N1_TO_1", |call| clamped(call, -1.0, 1.0)),
    ("ROUND", flat),
    ("RSQRT", |call| call.pointwise(&|_, y| -0.5 * y * y * y)),
    ("SIGN", flat),
    ("SIN", |call| call.pointwise(&|x, _| x.cos())),
    ("SQRT", |call| call.pointwise(&|_, y| 0.5 / y)),
    ("SQUARE", |call| call.pointwise(&|x, _| 2.0 * x)),
    ("SQUARED_DIFFERENCE", |call| call.pairwise(&|a, b| [2.0 * (a - b), 2.0 * (b - a)])),
    ("SUB", sub),
    ("SUM", sum),
    ("TANH", |call| call.pointwise(&|_, y| 1.0 - y * y)),
];

fn add(call: &Backward) -> OpResult {
    let gradient = gradient_before_activation(call)?;
    for side in 0..2 {
        call.give(side, || gradient.sum_to(call.input_shape(side)));
    }
    Ok(())
}

fn sub(call: &Backward) -> OpResult {
    let gradient = gradient_before_activation(call)?;
    call.give(0, || gradient.sum_to(call.input_shape(0)));
    call.give(1, || gradient.sum_to(call.input_shape(1)) * -1.0);
    Ok(())
}

fn mul(call: &Backward) -> OpResult {
    let gradient = gradient_before_activation(call)?;
    for side in 0..2 {
        call.give(side, || {
            (gradient * call.input(1 - side)).sum_to(call.input_shape(side))
        });
    }
    Ok(())
}

fn div(call: &Backward) -> OpResult {
    let gradient = gradient_before_activation(call)?;
    call.pairwise_from(gradient, &|a, b| [1.0 / b, backward::reciprocal(b, a)])
}

fn add_n(call: &Backward) -> OpResult {
    for index in 0..call.node().input_count() {
        call.give(index, || call.gradient(0));
    }
    Ok(())
}

fn pow_slopes(base: f32, exponent: f32) -> [f32; 2] {
    let along_base = if exponent == 0.0 {
        0.0
    } else {
        exponent * base.powf(exponent - 1.0)
    };
    let along_exponent = if base > 0.0 {
        base.powf(exponent) * base.ln()
    } else {
        0.0
    };
    [along_base, along_exponent]
}

#[inline(never)]
fn clamped(call: &Backward, low: f32, high: f32) -> OpResult {
    call.pointwise(&|x, _| f32::from(low < x && x < high))
}

fn leaky_relu(call: &Backward) -> OpResult {
    let alpha = call.node().option("alpha")?;
    call.pointwise(&|x, _| if x > 0.0 { 1.0 } else { alpha })
}

fn hard_swish_slope(x: f32) -> f32 {
    if x.abs() < 3.0 {
        x / 3.0 + 0.5
    } else {
        f32::from(x > 0.0)
    }
}

fn gelu(call: &Backward) -> OpResult {
    /// The root of 2 over π.
    const GAIN: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    const CUBIC: f32 = 0.044_715;
    if call.node().option("approximate")? {
        return call.pointwise(&|x, _| {
            let gate = (GAIN * (x + CUBIC * x * x * x)).tanh();
            0.5 * (1.0 + gate + x * (1.0 - gate * gate) * GAIN * (1.0 + 3.0 * CUBIC * x * x))
        });
    }
    call.pointwise(&|x, _| {
        0.5 * (libm::erfcf(-x * FRAC_1_SQRT_2) + GAIN * x * (-0.5 * x * x).exp())
    })
}

/// A cast ignores quantization, so it reads a quantized input in units of its scale.
fn cast(call: &Backward) -> OpResult {
    let node = call.node();
    let input = node.input(0)?;
    let floats = [Float16, BFloat16, Float32, Float64];
    if node.output(0)?.element_type().range().is_some() {
        return flat(call);
    }
    node.output(0)?.of_types(&floats)?;
    match input.quantization() {
        Some(quantization) => call.give(0, || call.gradient(0) / quantization.scale),
        None => input.of_types(&floats).and_then(|_| unchanged(call))?,
    }
    Ok(())
}

/// Straight through the rounding, but not past the ends of the range.
fn quantize(call: &Backward) -> OpResult {
    let output = call.node().output(0)?;
    let Some((quantization, range)) = output.quantization().zip(output.element_type().range())
    else {
        return unchanged(call);
    };
    let margin = quantization.scale / 2.0;
    let low = quantization.dequantize(*range.start()) - margin;
    clamped(call, low, quantization.dequantize(*range.end()) + margin)
}

fn fake_quant(call: &Backward) -> OpResult {
    let node = call.node();
    let range = node.option::<f32>("min")?..=node.option("max")?;
    call.pointwise(&|x, _| f32::from(range.contains(&x)))
}

fn cumsum(call: &Backward) -> OpResult {
    let node = call.node();
    let is_reversed: bool = node.option("reverse")?;
    let options = node.options().clone().with("reverse", !is_reversed);
    call.give(0, || {
        call.gradient(0)
            .apply("CUMSUM", &[call.stored_input(1)], options)
    });
    Ok(())
}

/// The axes of a reduction, and the gradient of each result at all the elements that made it.
#[inline(never)]
fn spread<'a>(call: &'a Backward) -> OpResult<(Vec<usize>, Value<'a>)> {
    let shape = call.input_shape(0);
    let mut kept = shape.to_vec();
    let mut axes = Vec::new();
    for number in call
        .node()
        .input(1)?
        .integers()?
        .filter(|_| !shape.is_empty())
    {
        let axis = axis(number, shape.len())?;
        kept[axis] = 1;
        axes.push(axis);
    }
    Ok((axes, call.gradient(0).reshape(&kept).broadcast_to(shape)))
}

fn sum(call: &Backward) -> OpResult {
    let (_, gradient) = spread(call)?;
    call.give(0, || gradient);
    Ok(())
}

fn mean(call: &Backward) -> OpResult {
    let (_, gradient) = spread(call)?;
    let results: usize = call.output_shape(0).iter().product();
    let count = call.node().input(0)?.element_count() / results;
    call.give(0, || gradient / count as f32);
    Ok(())
}

/// Elements that tie share the gradient.
fn extremum(call: &Backward, operator: &str) -> OpResult {
    let (axes, gradient) = spread(call)?;
    let input = call.input(0);
    let is_chosen = input.zip(input.reduce(operator, &axes), &|x, y| f32::from(x == y));
    call.give(0, || gradient * is_chosen / is_chosen.reduce("SUM", &axes));
    Ok(())
}

/// Each slope is the product of the other elements, which zeros keep from being a quotient.
fn product(call: &Backward) -> OpResult {
    let (axes, gradient) = spread(call)?;
    let is_zero = call.input(0).map(&|x| f32::from(x == 0.0));
    let nonzero = call.input(0) + is_zero;
    let has_no_other_zero = is_zero.zip(is_zero.reduce("SUM", &axes), &|own, all| {
        f32::from(own == all)
    });
    call.give(0, || {
        gradient * nonzero.reduce("REDUCE_PROD", &axes) / nonzero * has_no_other_zero
    });
    Ok(())
}
