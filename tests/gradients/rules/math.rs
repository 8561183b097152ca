//! Elementwise functions, conversions and reductions.

use runecoral::{ElementType, Quantization, TensorId, TensorSpec, ops::Options};

use crate::case::{Case, Recipe};

const ANY: [f64; 2] = [-2.0, 2.0];
const POSITIVE: [f64; 2] = [0.6, 2.5];

#[rustfmt::skip]
pub const RECIPES: &[Recipe] = &[
    ("ABS", unary),
    ("ADD", |case| arithmetic(case, ANY)),
    ("ADD_N", add_n),
    ("ATAN2", atan2),
    ("CAST", cast),
    ("CEIL", flat),
    ("COS", unary),
    ("CUMSUM", cumsum),
    ("DEQUANTIZE", requantized),
    ("DIV", |case| arithmetic(case, POSITIVE)),
    ("ELU", unary),
    ("EXP", unary),
    ("FAKE_QUANT", fake_quant),
    ("FLOOR", flat),
    ("FLOOR_DIV", |case| { case.is_flat = true; pair(case, [ANY, POSITIVE], Options::new()) }),
    ("FLOOR_MOD", |case| pair(case, [ANY, POSITIVE], Options::new())),
    ("GELU", gelu),
    ("HARD_SWISH", |case| single(case, [-4.0, 4.0], Options::new())),
    ("LEAKY_RELU", |case| single(case, ANY, Options::new().with("alpha", 0.3))),
    ("LOG", positive),
    ("LOGISTIC", unary),
    ("MAXIMUM", binary),
    ("MEAN", |case| reduction(case, ANY)),
    ("MINIMUM", binary),
    ("MUL", |case| arithmetic(case, ANY)),
    ("NEG", unary),
    ("POW", |case| pair(case, [POSITIVE, ANY], Options::new())),
    ("PRELU", binary),
    ("QUANTIZE", requantized),
    ("REDUCE_MAX", |case| reduction(case, ANY)),
    ("REDUCE_MIN", |case| reduction(case, ANY)),
    ("REDUCE_PROD", product),
    ("RELU", unary),
    ("RELU6", |case| single(case, [-3.0, 9.0], Options::new())),
    ("RELU_0_TO_1", unary),
    ("RELU_N1_TO_1", unary),
    ("ROUND", flat),
    ("RSQRT", positive),
    ("SIGN", flat),
    ("SIN", unary),
    ("SQRT", positive),
    ("SQUARE", unary),
    ("SQUARED_DIFFERENCE", binary),
    ("SUB", |case| arithmetic(case, ANY)),
    ("SUM", |case| reduction(case, ANY)),
    ("TANH", unary),
];

fn single(case: &mut Case, bounds: [f64; 2], options: Options) {
    let shape = case.shape(0..=3);
    let input = case.within(&shape, bounds);
    case.finish(&[input], options);
}

pub fn unary(case: &mut Case) {
    single(case, ANY, Options::new());
}

fn positive(case: &mut Case) {
    single(case, POSITIVE, Options::new());
}

pub fn flat(case: &mut Case) {
    case.is_flat = true;
    unary(case);
}

fn gelu(case: &mut Case) {
    let options = Options::new().with("approximate", case.flag());
    single(case, [-3.0, 3.0], options);
}

/// Two inputs that broadcast, or one input twice.
fn pair(case: &mut Case, bounds: [[f64; 2]; 2], options: Options) {
    let shape = case.shape(0..=4);
    let mut inputs = bounds.map(|bounds| {
        let own = case.narrowed(&shape);
        case.within(&own, bounds)
    });
    if bounds[0] == bounds[1] && case.size(0..=7) == 0 {
        inputs[1] = inputs[0];
    }
    case.finish(&inputs, options);
}

pub fn binary(case: &mut Case) {
    pair(case, [ANY, ANY], Options::new());
}

fn arithmetic(case: &mut Case, right: [f64; 2]) {
    let options = case.activation();
    pair(case, [ANY, right], options);
}

fn atan2(case: &mut Case) {
    let shape = case.shape(0..=3);
    let inputs = [case.within(&shape, POSITIVE), case.within(&shape, ANY)];
    case.finish(&inputs, Options::new());
}

fn add_n(case: &mut Case) {
    let shape = case.shape(0..=3);
    let inputs: Vec<_> = (0..case.size(2..=4)).map(|_| case.real(&shape)).collect();
    case.finish(&inputs, Options::new());
}

/// Converts `input` to `spec` with the first operator, and back with the second.
fn round_trip(case: &mut Case, input: TensorId, spec: TensorSpec, operators: [&str; 2]) {
    let converted = [case.graph.tensor(spec)];
    let output = case.results(1);
    let graph = &mut case.graph;
    graph.operator(operators[0], &[input], &converted, Options::new());
    graph.operator(operators[1], &converted, &output, Options::new());
}

fn cast(case: &mut Case) {
    let shape = case.shape(0..=3);
    let input = case.real(&shape);
    let spec = TensorSpec::new("wide", ElementType::Float64, &[]);
    round_trip(case, input, spec, ["CAST", "CAST"]);
}

/// The range is from -1 to 1. Its steps divide those of the differences, so rounding cancels.
fn requantized(case: &mut Case) {
    let shape = case.shape(0..=3);
    let input = case.within(&shape, [-1.5, 1.5]);
    let spec = TensorSpec::new("codes", ElementType::Int16, &[]).with_quantization(Quantization {
        scale: 1.0 / 32768.0,
        zero_point: 0,
    });
    round_trip(case, input, spec, ["QUANTIZE", "DEQUANTIZE"]);
}

/// With the steps of [`requantized`].
fn fake_quant(case: &mut Case) {
    let options = Options::new()
        .with("min", -1.0)
        .with("max", 32767.0 / 32768.0)
        .with("num_bits", 16);
    single(case, [-1.5, 1.5], options);
}

/// An axis of `shape`, counted from either end.
pub fn any_axis(case: &mut Case, shape: &[usize]) -> (usize, i32) {
    let axis = case.size(0..=shape.len() - 1);
    let turn = case.size(0..=1) * shape.len();
    (axis, axis as i32 - turn as i32)
}

fn cumsum(case: &mut Case) {
    let shape = case.shape(1..=3);
    let (_, axis) = any_axis(case, &shape);
    let inputs = [case.real(&shape), case.graph.constant(&[axis], &[])];
    let options = Options::new()
        .with("exclusive", case.flag())
        .with("reverse", case.flag());
    case.finish(&inputs, options);
}

/// Axes may repeat, and there may be none.
fn reduce(case: &mut Case, input: TensorId, shape: &[usize]) {
    let count = case.size(0..=shape.len());
    let axes: Vec<_> = (0..count).map(|_| any_axis(case, shape).1).collect();
    let axes = case.graph.constant(&axes, &[count]);
    let options = Options::new().with("keep_dims", case.flag());
    case.finish(&[input, axes], options);
}

fn reduction(case: &mut Case, bounds: [f64; 2]) {
    let shape = case.shape(1..=4);
    let input = case.within(&shape, bounds);
    reduce(case, input, &shape);
}

/// Some factors are zero.
fn product(case: &mut Case) {
    let shape = case.shape(1..=3);
    let mut values = case.values(&shape, [-1.5, 1.5]);
    for value in values.iter_mut().filter(|value| value.abs() < 0.3) {
        *value = 0.0;
    }
    let input = case.tensor_of(&shape, values);
    reduce(case, input, &shape);
}
