//! The three forms of registration, and layers of registries.

use runecoral::{
    ElementType, Error, GraphBuilder, Tensor, TensorId, TensorSpec, f16,
    ops::{Kernel, Node, OpError, OpResult, Options, Registry},
};

use crate::{
    assert_mentions, first_output, floats, integers, load_with, quantized, single, vector,
};

fn one_to_one(operator: &str, spec: TensorSpec) -> GraphBuilder {
    single(
        operator,
        std::slice::from_ref(&spec),
        std::slice::from_ref(&spec),
        Options::new(),
    )
}

/// Adds each input to a total that it keeps, and gives that total `copies` times.
struct RunningTotal;

impl runecoral::ops::Operator for RunningTotal {
    fn prepare(&self, node: &mut Node) -> OpResult<Kernel> {
        node.input(0)?.of_type(ElementType::Int32)?;
        node.set_output_shape(
            0,
            &[Options::from_flexbuffer(node.custom_options())?.get("copies")?],
        )?;
        let mut total = 0;
        let kernel = Kernel::new(move |run| {
            total += run.inputs.get::<i32>(0)?.iter().sum::<i32>();
            run.outputs.get(0).map(|output| output.fill(total))
        });
        Ok(kernel.stateful())
    }
}

#[test]
fn a_full_operator_sets_shapes_and_keeps_state() {
    let registry = Registry::new("test", "").with_operator("RunningTotal", "i32", RunningTotal);
    let graph = single(
        "RunningTotal",
        &[integers("x", &[2])],
        &[integers("y", &[])],
        Options::new().with("copies", 3),
    );
    let mut context = load_with(registry, graph).unwrap();
    assert_eq!(
        first_output::<i32>(&mut context, &[vector(&[1, 2])]),
        [3; 3]
    );
    assert_eq!(
        first_output::<i32>(&mut context, &[vector(&[10, 20])]),
        [33; 3]
    );
    context.reset_state().unwrap();
    assert_eq!(
        first_output::<i32>(&mut context, &[vector(&[1, 1])]),
        [2; 3]
    );
}

#[test]
fn a_unary_closure_takes_floats_and_codes() {
    let cube = |graph| {
        load_with(
            Registry::new("test", "").with_unary("Cube", |x| x * x * x),
            graph,
        )
        .unwrap()
    };
    assert_eq!(
        first_output::<f32>(
            &mut cube(one_to_one("Cube", floats("x", &[2]))),
            &[vector(&[2.0f32, -0.5])]
        ),
        [8.0, -0.125]
    );

    let mut halves = cube(one_to_one(
        "Cube",
        TensorSpec::new("x", ElementType::Float16, &[1]),
    ));
    assert_eq!(
        first_output::<f16>(&mut halves, &[vector(&[f16::from_f32(3.0)])]),
        [f16::from_f32(27.0)]
    );

    // 2, -1 and 50, whose cube is beyond the output's range.
    let input = quantized(ElementType::UInt8, &[3], 0.5, 100);
    let output = quantized(ElementType::UInt8, &[3], 0.25, 10);
    let mut bytes = cube(single("Cube", &[input], &[output], Options::new()));
    assert_eq!(
        first_output::<u8>(&mut bytes, &[vector(&[104u8, 98, 200])]),
        [42, 6, 255]
    );

    let mut wide = cube(one_to_one(
        "Cube",
        quantized(ElementType::Int16, &[2], 0.01, 0),
    ));
    assert_eq!(
        first_output::<i16>(&mut wide, &[vector(&[300i16, -1000])]),
        [2700, i16::MIN]
    );
}

#[test]
fn a_binary_closure_broadcasts_floats_and_codes() {
    let hypot = |inputs: &[TensorSpec], output| {
        let registry = Registry::new("test", "").with_binary("Hypot", f32::hypot);
        load_with(registry, single("Hypot", inputs, &[output], Options::new())).unwrap()
    };
    let mut real = hypot(&[floats("a", &[2, 1]), floats("b", &[2])], floats("c", &[]));
    let results = first_output::<f32>(
        &mut real,
        &[
            Tensor::from_slice(&[0.0f32, 12.0], &[2, 1]),
            vector(&[5.0f32, 9.0]),
        ],
    );
    assert_eq!(
        (results, real.output_info(0).unwrap().shape()),
        (vec![5.0, 9.0, 13.0, 15.0], &[2, 2][..])
    );

    let codes = |shape, scale, zero_point| quantized(ElementType::Int8, shape, scale, zero_point);
    let mut coded = hypot(
        &[codes(&[2, 1], 2.0, -5), codes(&[2], 0.5, 1)],
        codes(&[], 0.25, -20),
    );
    let results = first_output::<i8>(
        &mut coded,
        &[Tensor::from_slice(&[-5i8, 1], &[2, 1]), vector(&[11i8, 19])],
    );
    assert_eq!(results, [0, 16, 32, 40]);
}

/// The sum of the squares along the axes that the second input lists.
fn energy(_: &Node, graph: &mut GraphBuilder, inputs: &[TensorId]) -> OpResult<Vec<TensorId>> {
    let squares = graph.apply("SQUARE", &inputs[..1], Options::new());
    Ok(vec![graph.apply(
        "SUM",
        &[squares, inputs[1]],
        Options::new(),
    )])
}

#[test]
fn a_fragment_follows_constants_and_new_shapes() {
    let mut graph = GraphBuilder::new();
    let inputs = [
        graph.input(floats("x", &[2, 2])),
        graph.constant(&[1], &[1]),
    ];
    let result = graph.apply("Energy", &inputs, Options::new());
    graph.output(result);
    let mut context = load_with(
        Registry::builtin().with_fragment("Energy", "f32", energy),
        graph,
    )
    .unwrap();
    assert_eq!(context.output_info(0).unwrap().shape(), [2]);
    let values = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
    assert_eq!(
        first_output::<f32>(&mut context, &[Tensor::from_slice(&values[..4], &[2, 2])]),
        [5.0, 25.0]
    );
    assert_eq!(
        first_output::<f32>(&mut context, &[Tensor::from_slice(&values, &[3, 2])]),
        [5.0, 25.0, 61.0]
    );
}

#[test]
fn a_fragment_has_shapes_that_depend_on_data() {
    let graph = single(
        "Energy",
        &[floats("x", &[1, 2]), integers("axes", &[1])],
        &[floats("y", &[1])],
        Options::new(),
    );
    let mut context = load_with(
        Registry::builtin().with_fragment("Energy", "f32", energy),
        graph,
    )
    .unwrap();
    let x = Tensor::from_slice(&[1.0f32, 2.0], &[1, 2]);
    assert_eq!(
        first_output::<f32>(&mut context, &[x.clone(), vector(&[0])]),
        [1.0, 4.0]
    );
    assert_mentions(
        context.run(&[x.clone(), vector(&[2])]).unwrap_err(),
        &["Energy", "SUM", "axes"],
    );
    assert_eq!(first_output::<f32>(&mut context, &[x, vector(&[1])]), [5.0]);
}

#[test]
fn a_fragment_keeps_the_state_of_its_operators() {
    let registry = Registry::new("test", "").with_operator("RunningTotal", "i32", RunningTotal);
    let registry = registry.with_fragment("Tally", "i32", |_, graph, inputs| {
        Ok(vec![graph.apply(
            "RunningTotal",
            inputs,
            Options::new().with("copies", 1),
        )])
    });
    let mut context = load_with(registry, one_to_one("Tally", integers("x", &[1]))).unwrap();
    assert_eq!(
        [0, 1].map(|_| first_output::<i32>(&mut context, &[vector(&[4])])[0]),
        [4, 8]
    );
    context.reset_state().unwrap();
    assert_eq!(first_output::<i32>(&mut context, &[vector(&[4])]), [4]);
}

#[test]
fn a_wrong_fragment_fails_the_load() {
    type Build = fn(&Node, &mut GraphBuilder, &[TensorId]) -> OpResult<Vec<TensorId>>;
    let cases: [(Build, &[&str]); 6] = [
        (|_, _, _| Ok(vec![]), &["0 outputs"]),
        (
            |_, graph, _| Ok(vec![graph.constant(&[1], &[1])]),
            &["type", "i32[1]"],
        ),
        (
            |_, graph, x| Ok(vec![graph.apply("Missing", x, Options::new())]),
            &["Missing", "not supported"],
        ),
        (
            |_, graph, x| Ok(vec![graph.apply("ABS", x, Options::new().with("sign", 1))]),
            &["no option sign"],
        ),
        (
            |_, graph, x| {
                Ok(vec![graph.apply(
                    "RESHAPE",
                    x,
                    Options::new().with("new_shape", vec![3i64]),
                )])
            },
            &["[3]"],
        ),
        (
            |_, graph, x| Ok(vec![graph.apply("Broken", x, Options::new())]),
            &["subgraph_depth"],
        ),
    ];
    for (build, words) in cases {
        let registry = Registry::builtin().with_fragment("Broken", "f32", build);
        assert_mentions(
            load_with(registry, one_to_one("Broken", floats("x", &[2]))).unwrap_err(),
            &[&["Broken"], words].concat(),
        );
    }
}

#[test]
fn later_layers_override_earlier_ones() {
    let mine = Registry::new("com.example", "A leaky RELU.")
        .with_alias("mine")
        .with_unary("RELU", |x| x.max(x / 2.0));
    let registry = Registry::builtin().with_layer(mine.clone());
    assert_eq!(registry.get("RELU").unwrap().registry(), "com.example");
    assert_eq!(
        registry.get("RESHAPE").unwrap().registry(),
        "runecoral.array"
    );
    assert_eq!(
        registry.layer("mine").unwrap().documentation(),
        "A leaky RELU."
    );
    assert_eq!(
        registry
            .layer("runecoral.math")
            .unwrap()
            .aliases()
            .collect::<Vec<_>>(),
        ["math"]
    );

    let relu = |registry| {
        let mut context = load_with(registry, one_to_one("RELU", floats("x", &[2]))).unwrap();
        first_output::<f32>(&mut context, &[vector(&[-2.0f32, 3.0])])
    };
    assert_eq!(relu(registry), [-1.0, 3.0]);
    assert_eq!(relu(mine.with_layer(Registry::math())), [0.0, 3.0]);
    assert_eq!(relu(Registry::builtin()), [0.0, 3.0]);
}

#[test]
fn one_error_lists_every_unsupported_operator() {
    let chain = |operators: &[&str]| {
        let mut graph = GraphBuilder::new();
        let x = graph.input(floats("x", &[2]));
        let y = operators
            .iter()
            .fold(x, |x, operator| graph.apply(operator, &[x], Options::new()));
        graph.output(y);
        load_with(Registry::math(), graph).unwrap_err()
    };
    let error = chain(&["Zeta", "ABS", "SQUEEZE", "Zeta", "Alpha"]);
    assert_eq!(
        error,
        Error::UnsupportedOperators(["Alpha", "SQUEEZE", "Zeta"].map(String::from).into())
    );
    assert!(!error.to_string().contains("TensorFlow"));
    assert_mentions(
        chain(&["FlexErf", "Alpha"]),
        &["Alpha, FlexErf", "need TensorFlow itself"],
    );
}

#[test]
fn an_unsupported_option_is_refused_by_name() {
    let options = Options::new().with("mode", 7);
    let graph = single(
        "MIRROR_PAD",
        &[floats("x", &[2]), integers("margins", &[1, 2])],
        &[floats("y", &[2])],
        options,
    );
    let Err(Error::Operator(failure)) = load_with(Registry::array(), graph) else {
        panic!("it should be refused")
    };
    assert_eq!(
        (&*failure.operator, failure.cause),
        ("MIRROR_PAD", OpError::Unsupported("mode 7".into()))
    );
}

#[test]
fn a_panic_in_an_operator_is_an_error() {
    let registry = Registry::new("test", "").with_unary("Root", |x| {
        if x < 0.0 {
            panic!("negative")
        } else {
            x.sqrt()
        }
    });
    let mut context = load_with(registry, one_to_one("Root", floats("x", &[1]))).unwrap();
    assert_mentions(
        context.run(&[vector(&[-1.0f32])]).unwrap_err(),
        &["Root", "negative"],
    );
    assert_eq!(
        first_output::<f32>(&mut context, &[vector(&[9.0f32])]),
        [3.0]
    );
}
