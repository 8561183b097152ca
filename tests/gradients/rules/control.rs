//! Loops, branches and resource variables.

use runecoral::{Bool, ElementType, GraphBuilder, TensorId, TensorSpec, ops::Options};

use crate::{
    case::{Case, Recipe},
    floats,
};

pub const RECIPES: &[Recipe] = &[
    ("ASSIGN_VARIABLE", variable),
    ("CALL_ONCE", variable),
    ("IF", if_else),
    ("READ_VARIABLE", variable),
    ("STABLEHLO_CASE", switch),
    ("STABLEHLO_COMPOSITE", composite),
    ("WHILE", recurrent_loop),
];

const SHAPE: [usize; 2] = [2, 3];

fn weight(case: &mut Case, graph: &mut GraphBuilder, shape: &[usize]) -> TensorId {
    graph.constant(&case.values(shape, [-1.0, 1.0]), shape)
}

/// Adds a subgraph that applies `function` to its input times a weight of its own.
fn branch(case: &mut Case, function: &str) {
    let mut graph = GraphBuilder::new();
    let input = graph.input(floats("argument", &SHAPE));
    let gains = weight(case, &mut graph, &SHAPE[1..]);
    let product = graph.apply("MUL", &[input, gains], Options::new());
    let result = graph.apply(function, &[product], Options::new());
    graph.output(result);
    case.subgraphs.push(graph);
}

fn choose(case: &mut Case, selector: TensorId, options: Options) {
    branch(case, "SIN");
    branch(case, "EXP");
    let input = case.real(&SHAPE);
    case.finish(&[selector, input], options);
}

fn if_else(case: &mut Case) {
    let condition = Bool::from(case.flag());
    let condition = case.graph.constant(&[condition], &[]);
    let options = Options::new()
        .with("then_subgraph_index", 1)
        .with("else_subgraph_index", 2);
    choose(case, condition, options);
}

fn switch(case: &mut Case) {
    let index = case.size(0..=3) as i32 - 1;
    let index = case.graph.constant(&[index], &[]);
    let options = Options::new().with("branch_subgraph_indices", vec![1i64, 2]);
    choose(case, index, options);
}

/// Two calls share the subgraph's weight.
fn composite(case: &mut Case) {
    branch(case, "TANH");
    let options = Options::new().with("decomposition_subgraph_index", 1);
    let input = case.real(&SHAPE);
    let once = case.graph.apply(case.operator, &[input], options.clone());
    case.finish(&[once], options);
}

/// An RNN as Keras exports one: the loop carries a counter, the state, the outputs so far and the
/// sequence.
fn recurrent_loop(case: &mut Case) {
    let steps = case.size(1..=4);
    let [batch, units] = SHAPE;
    let sequence = [steps, batch, units];
    let carried = [
        TensorSpec::new("step", ElementType::Int32, &[]),
        floats("state", &SHAPE),
        floats("outputs", &sequence),
        floats("sequence", &sequence),
    ];

    let mut condition = GraphBuilder::new();
    let [step, ..] = carried.clone().map(|spec| condition.input(spec));
    let end = condition.constant(&[case.size(0..=2 * steps).min(steps) as i32], &[]);
    let goes_on = condition.tensor(TensorSpec::new("goes_on", ElementType::Bool, &[]));
    condition.operator("LESS", &[step, end], &[goes_on], Options::new());
    condition.output(goes_on);

    let mut body = GraphBuilder::new();
    let [step, state, outputs, inputs] = carried.clone().map(|spec| body.input(spec));
    let [zero, one] = [0, 1].map(|number| body.constant(&[number], &[]));
    let recurrent = weight(case, &mut body, &[units, units]);
    let bias = weight(case, &mut body, &[units]);
    let sums = body.apply("FULLY_CONNECTED", &[state, recurrent, bias], Options::new());
    let input = body.apply("GATHER", &[inputs, step], Options::new());
    let sums = body.apply("ADD", &[sums, input], Options::new());
    let state = body.apply("TANH", &[sums], Options::new());
    let row = body.apply("EXPAND_DIMS", &[state, zero], Options::new());
    let three = Options::new().with("values_count", 3);
    let start = body.apply("PACK", &[step, zero, zero], three);
    let update = [outputs, row, start];
    let outputs = body.apply("DYNAMIC_UPDATE_SLICE", &update, Options::new());
    let step = body.apply("ADD", &[step, one], Options::new());
    for result in [step, state, outputs, inputs] {
        body.output(result);
    }
    case.subgraphs = vec![condition, body];

    let first = [
        case.graph.constant(&[0], &[]),
        case.real(&SHAPE),
        case.real(&sequence),
        case.real(&sequence),
    ];
    let last = carried.map(|spec| case.graph.tensor(spec));
    let options = Options::new()
        .with("cond_subgraph_index", 1)
        .with("body_subgraph_index", 2);
    case.graph.operator("WHILE", &first, &last, options);
    case.graph.output(last[1]);
    case.graph.output(last[2]);
}

fn handle(graph: &mut GraphBuilder) -> TensorId {
    let handle = graph.tensor(TensorSpec::new("handle", ElementType::Resource, &[]));
    let options = Options::new().with("shared_name", "gains");
    graph.operator("VAR_HANDLE", &[], &[handle], options);
    handle
}

/// A variable that starts as a weight, and is multiplied by the input twice.
fn variable(case: &mut Case) {
    let mut setup = GraphBuilder::new();
    let arguments = [handle(&mut setup), weight(case, &mut setup, &SHAPE)];
    setup.operator("ASSIGN_VARIABLE", &arguments, &[], Options::new());
    case.subgraphs.push(setup);

    let input = case.real(&SHAPE);
    let graph = &mut case.graph;
    let handle = handle(graph);
    for _ in 0..2 {
        let options = Options::new().with("init_subgraph_index", 1);
        graph.operator("CALL_ONCE", &[], &[], options);
        let value = graph.tensor(floats("value", &SHAPE));
        graph.operator("READ_VARIABLE", &[handle], &[value], Options::new());
        let product = graph.apply("MUL", &[value, input], Options::new());
        graph.operator("ASSIGN_VARIABLE", &[handle, product], &[], Options::new());
        graph.output(product);
    }
}
