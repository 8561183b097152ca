//! What lasts from one inference to the next, and resetting it.

use runecoral::TensorId;

use super::{
    bidirectional::{noise, one_way},
    *,
};

#[test]
fn recurrent_state_carries_on_until_it_is_reset() {
    let sequence = noise(12, 1);
    let whole = first_output::<f32>(
        &mut one_way(1, 4, 5),
        &[Tensor::from_slice(&sequence, &[1, 4, 3])],
    );
    let half = |context: &mut InferenceContext, index: usize| {
        first_output::<f32>(
            context,
            &[Tensor::from_slice(&sequence[6 * index..][..6], &[1, 2, 3])],
        )
    };
    let mut context = one_way(1, 2, 5);
    assert_eq!(half(&mut context, 0), whole[..10]);
    // A copy has a state of its own, and a refused call does not advance any.
    assert_eq!(half(&mut context.fresh_copy().unwrap(), 0), whole[..10]);
    context.run(&[vector(&[1i32])]).unwrap_err();
    assert_eq!(half(&mut context, 1), whole[10..]);
    context.reset_state().unwrap();
    assert_eq!(half(&mut context, 0), whole[..10]);
    // Another number of steps keeps the state.
    assert_eq!(
        first_output::<f32>(
            &mut context,
            &[Tensor::from_slice(&sequence[6..9], &[1, 1, 3])]
        ),
        whole[10..15]
    );
}

fn handle(graph: &mut GraphBuilder) -> TensorId {
    let handle = graph.tensor(TensorSpec::new("handle", ElementType::Resource, &[]));
    graph.operator(
        "VAR_HANDLE",
        &[],
        &[handle],
        Options::new().with("shared_name", "total"),
    );
    handle
}

fn read(graph: &mut GraphBuilder, handle: TensorId) -> TensorId {
    let value = graph.tensor(integers("total", &[1]));
    graph.operator("READ_VARIABLE", &[handle], &[value], Options::new());
    value
}

/// The signature `add` adds its input to a total that starts at 100, and `get` only reads that.
pub(super) fn accumulator() -> InferenceContext {
    let [mut add, mut get, mut setup] = [(); 3].map(|()| GraphBuilder::new());
    let inputs = [handle(&mut setup), setup.constant(&[100], &[1])];
    setup.operator("ASSIGN_VARIABLE", &inputs, &[], Options::new());

    add.operator(
        "CALL_ONCE",
        &[],
        &[],
        Options::new().with("init_subgraph_index", 2),
    );
    let variable = handle(&mut add);
    let step = add.input(integers("step", &[1]));
    let old = read(&mut add, variable);
    let new = add.apply("ADD", &[old, step], Options::new());
    add.operator("ASSIGN_VARIABLE", &[variable, new], &[], Options::new());
    add.output(new);

    let variable = handle(&mut get);
    let total = read(&mut get, variable);
    get.output(total);
    let model = ModelBuilder::new(add)
        .with_subgraph(get)
        .with_subgraph(setup)
        .with_signature("add", 0)
        .with_signature("get", 1);
    InferenceContext::builder()
        .load_bytes(&model.to_bytes().unwrap())
        .unwrap()
}

#[test]
fn signatures_share_variables_and_a_reset_runs_the_setup_again() {
    let mut context = accumulator();
    assert_eq!(
        [1, 2].map(|step| first_output::<i32>(&mut context, &[vector(&[step])])[0]),
        [101, 103]
    );
    context.select_signature("get").unwrap();
    assert_eq!(first_output::<i32>(&mut context, &[]), [103]);

    context.reset_state().unwrap();
    assert_mentions(
        context.invoke().unwrap_err(),
        &["READ_VARIABLE", "total", "not been assigned"],
    );
    context.select_signature("add").unwrap();
    assert_eq!(first_output::<i32>(&mut context, &[vector(&[5])]), [105]);
}

#[test]
fn seeded_random_numbers_move_on_and_start_again_after_a_reset() {
    let generator = |seed: i32| {
        load(single(
            "RANDOM_UNIFORM",
            &[integers("shape", &[1])],
            &[floats("y", &[])],
            Options::new().with("seed", seed),
        ))
    };
    let draw = |context: &mut InferenceContext, count: i32| {
        first_output::<f32>(context, &[vector(&[count])])
    };
    let mut context = generator(7);
    let in_parts = [draw(&mut context, 4), draw(&mut context, 8)].concat();
    context.reset_state().unwrap();
    assert_eq!(draw(&mut context, 12), in_parts);
    assert_ne!(draw(&mut generator(0), 8), draw(&mut generator(0), 8));
}
