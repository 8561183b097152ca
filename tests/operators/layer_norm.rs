//! Each converter's spelling of a layer normalisation becomes one step, and near misses stay right.

use std::collections::HashMap;

use runecoral::{GraphBuilder, Tensor, ops::Options};

use super::{assert_close, first_output, floats, load, waves};

const SHAPE: [usize; 3] = [2, 19, 19];
const LEN: usize = 19;
const EPSILON: f32 = 0.25;

/// Runs a `program` of lines such as `d SUB x m`, and gives its last tensor and its steps.
fn run(program: &str) -> (Vec<f32>, usize) {
    let mut graph = GraphBuilder::new();
    let mut last = graph.input(floats("x", &SHAPE));
    let mut names = HashMap::from([
        ("x", last),
        ("gain", graph.constant(&waves(LEN, 1), &[LEN])),
        ("bias", graph.constant(&waves(LEN, 2), &[1, 1, LEN])),
        ("by_row", graph.constant(&waves(LEN, 1), &[LEN, 1])),
        (
            "squares",
            graph.constant(
                &waves(LEN, 3).iter().map(|x| x * x).collect::<Vec<_>>(),
                &[LEN],
            ),
        ),
        ("epsilon", graph.constant(&[EPSILON], &[])),
        ("two", graph.constant(&[2.0f32], &[])),
        ("zeros", graph.constant(&[0.0f32; 2 * LEN], &[2 * LEN])),
        ("ones", graph.constant(&[1.0f32; 2 * LEN], &[2 * LEN])),
        (
            "image",
            graph.constant(&[1, 2 * LEN as i32, LEN as i32, 1], &[4]),
        ),
        ("to_columns", graph.constant(&[0, 2, 3, 1], &[4])),
        ("to_rows", graph.constant(&[0, 3, 1, 2], &[4])),
        ("leading", graph.constant(&[0, 1, 2], &[3])),
        ("last", graph.constant(&[-1], &[1])),
        ("middle", graph.constant(&[1], &[1])),
    ]);
    for line in program.split(';') {
        let words: Vec<_> = line.split_whitespace().collect();
        let inputs: Vec<_> = words[2..].iter().map(|name| names[name]).collect();
        let operator = words[1].trim_end_matches("_RELU");
        let options = match operator {
            "MEAN" => Options::new().with("keep_dims", true),
            _ if operator == words[1] => Options::new(),
            _ => Options::new().with("fused_activation_function", 1),
        };
        last = graph.apply(operator, &inputs, options);
        names.insert(words[0], last);
    }
    graph.output(last);
    let mut context = load(graph);
    let results = first_output(&mut context, &[Tensor::from_slice(&input(), &SHAPE)]);
    (results, context.profile().unwrap().len())
}

fn input() -> Vec<f32> {
    waves(SHAPE.iter().product(), 0)
        .iter()
        .map(|x| x + 0.5)
        .collect()
}

/// `finish` takes a normalized value, and the gain and the bias of its column, and its row's gain.
fn defined(centres: bool, finish: fn(f32, [f32; 3]) -> f32) -> Vec<f32> {
    let [gain, bias] = [1, 2].map(|seed| waves(LEN, seed));
    let mut results = Vec::new();
    for (index, row) in input().chunks(LEN).enumerate() {
        let mean = f32::from(centres) * row.iter().sum::<f32>() / LEN as f32;
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / LEN as f32;
        for (at, x) in row.iter().enumerate() {
            let normalized = (x - mean) / (variance + EPSILON).sqrt();
            results.push(finish(normalized, [gain[at], bias[at], gain[index % LEN]]));
        }
    }
    results
}

const MOMENTS: &str = "m MEAN x last; q SQUARED_DIFFERENCE x m; v MEAN q last";
const CORRECTION: &str = "d SUB x m; r MEAN d last; r SQUARE r; v SUB_RELU v r";
const FACTOR: &str = "v ADD v epsilon; s RSQRT v; s MUL s gain; y MUL x s";
const PLAIN: &str =
    "m MEAN x last; d SUB x m; q POW d two; v MEAN q last; v ADD epsilon v; s SQRT v; y DIV d s";

const KERAS_2: &str = "t RESHAPE x image; t TRANSPOSE t to_columns; m MEAN t leading; \
    q SQUARED_DIFFERENCE t m; v MEAN q leading; v ADD v epsilon; s RSQRT v; y MUL t s; o MUL m s; \
    o SUB zeros o; y ADD y o; y TRANSPOSE y to_rows";

#[test]
fn a_batch_normalisation_between_transposes_is_one_step() {
    let (results, steps) = run(KERAS_2);
    assert_close(&results, &defined(true, |y, _| y), KERAS_2);
    assert_eq!(steps, 1);
}

#[test]
fn every_spelling_is_one_step() {
    let affine = defined(true, |y, [gain, bias, _]| y * gain + bias);
    for program in [
        format!("{MOMENTS}; {FACTOR}; o MUL m s; o SUB bias o; y ADD y o"),
        format!("{MOMENTS}; {CORRECTION}; {FACTOR}; o MUL s m; o SUB bias o; y ADD o y"),
        format!("{MOMENTS}; {FACTOR}; n NEG m; o MUL n s; o ADD o bias; y ADD y o"),
        format!("{MOMENTS}; {FACTOR}; o MUL m s; y SUB y o; y ADD y bias"),
        format!("{PLAIN}; y MUL gain y; y ADD y bias"),
    ] {
        let (results, steps) = run(&program);
        assert_close(&results, &affine, &program);
        assert_eq!(steps, 1, "{program}");
    }
}

#[test]
fn the_mean_the_gain_and_the_bias_may_be_missing() {
    let root_mean_square = "q MUL x x; v MEAN q last; v ADD v epsilon; s RSQRT v; y MUL x s";
    for (program, expected) in [
        (PLAIN.into(), defined(true, |y, _| y)),
        (
            format!("{PLAIN}; y MUL y two"),
            defined(true, |y, _| 2.0 * y),
        ),
        (
            format!("{root_mean_square}; y MUL y gain"),
            defined(false, |y, [gain, ..]| y * gain),
        ),
    ] {
        let (results, steps) = run(&program);
        assert_close(&results, &expected, &program);
        assert_eq!(steps, 1, "{program}");
    }
}

#[test]
fn what_follows_it_stays_a_step_of_its_own() {
    for (ending, expected) in [
        (
            "y MUL y by_row",
            defined(true, |y, [.., by_row]| y * by_row),
        ),
        (
            "y ADD_RELU y bias",
            defined(true, |y, [_, bias, _]| (y + bias).max(0.0)),
        ),
        (
            "y ADD y bias; y MUL y gain",
            defined(true, |y, [gain, bias, _]| (y + bias) * gain),
        ),
        ("y SUB bias y", defined(true, |y, [_, bias, _]| bias - y)),
    ] {
        let (results, steps) = run(&format!("{PLAIN}; {ending}"));
        assert_close(&results, &expected, ending);
        assert_eq!(steps, 2, "{ending}");
    }
}

#[test]
fn other_formulas_keep_their_results() {
    for program in [
        KERAS_2.replace("zeros", "ones"),
        KERAS_2.replace("s RSQRT v", "s RSQRT v; s MUL s two"),
        KERAS_2.replace("leading", "last"),
        KERAS_2.replace("to_rows", "to_columns"),
        PLAIN.replace("x last", "x middle"),
        PLAIN.replace("q last", "q middle"),
        PLAIN.replace("SUB x m", "SUB m x"),
        PLAIN.replace("DIV d s", "DIV x s"),
        PLAIN.replace("POW d two", "SQUARE x"),
        PLAIN.replace("epsilon", "squares"),
        format!("{MOMENTS}; {FACTOR}; o MUL m s; y ADD y o"),
        format!("{MOMENTS}; {FACTOR}; s RSQRT v; o MUL m s; y SUB y o"),
    ] {
        // No pattern reaches across two negations.
        let negated_twice = |line: &str| {
            let name = line.split_whitespace().next().unwrap();
            format!("{line}; {name} NEG {name}; {name} NEG {name}")
        };
        let lines: Vec<_> = program.split(';').map(negated_twice).collect();
        let (expected, steps) = run(&lines.join(";"));
        assert_eq!(steps, 3 * lines.len() - program.matches("RESHAPE").count());
        assert_close(&run(&program).0, &expected, &program);
    }
}
