//! Telling a twin by its weights, and what becomes of one that disagrees.

use std::fs;

use runecoral::{
    Backend, ContextBuilder, ElementType, GraphBuilder, Limits, Model, TensorSpec, TwinSource,
    Verdict, device::Pool, ops::Options,
};
use runecoral_testing::{
    fixtures::{EDGETPU_OP, SHAPE, bytes, compiled, finish, frame, twin},
    pairs::*,
    paths::shared,
};

use crate::{harness::Test, support::*};

pub fn tests() -> Vec<Test> {
    vec![
        test!(the_verdict_goes_by_the_share_that_differs),
        test!(each_layout_of_the_compiler_matches),
        test!(a_dense_layer_on_a_picture_is_laid_out_as_a_convolution),
        test!(layers_that_stay_on_the_cpu_are_compared_too),
        test!(what_cannot_be_compared_is_unverified),
        test!(shared_weights_are_compared_once),
        test!(damage_to_either_file_never_panics),
        test!(corals_pairs_agree).with_shared(),
        test!(a_stale_twin_is_set_aside_and_the_device_still_runs),
        test!(a_stale_twin_never_answers, DEVICES = 0),
        test!(a_stale_packed_twin_gives_way_to_the_one_beside, DEVICES = 0),
        test!(a_named_stale_twin_is_an_error_that_names_the_override),
        test!(trust_is_packed_with_one_twin_only, DEVICES = 0),
    ]
}

#[track_caller]
fn verdict(compiled: &Model, twin: &Model) -> Verdict {
    let model = builder().twin(twin.clone()).resolve_twin(compiled);
    model.twin_checks()[0].verdict
}

fn warnings(phrase: &str) -> usize {
    let log = fs::read_to_string("output").unwrap();
    let is_wanted = |line: &&str| line.contains("WARN") && line.contains(phrase);
    log.lines().filter(is_wanted).count()
}

fn cpu_answer(builder: ContextBuilder, model: &Model) -> Vec<u8> {
    let mut context = builder.load(model).unwrap();
    assert_eq!(context.backend(), Backend::Cpu);
    try_infer(&mut context, &frame(100)).unwrap()
}

fn beside(compiled: &Model, twin: &Model) -> Model {
    fs::write("net_edgetpu.tflite", compiled.bytes()).unwrap();
    fs::write("net.tflite", twin.bytes()).unwrap();
    Model::from_file("net_edgetpu.tflite").unwrap()
}

/// As release 0.1.0 packed, which took any twin.
fn packed_unchecked(compiled: &Model, twin: &Model) -> Model {
    with_files(compiled, &[("runecoral_twin.tflite", twin.bytes())])
}

fn the_verdict_goes_by_the_share_that_differs() {
    // One changed weight loses its cell, which is a ninth of the matrix.
    for (cells_changed, expected) in [
        (0, Verdict::Match),
        (1, Verdict::Close),
        (4, Verdict::Close),
        (5, Verdict::Mismatch),
    ] {
        let mut matrix = noise(1, 144);
        for cell in 0..cells_changed {
            matrix[cell / 3 * 48 + cell % 3 * 4] ^= 1;
        }
        assert_eq!(verdict(&compiled_from(1), &dense(&matrix)), expected);
    }
    assert_eq!(verdict(&compiled_from(1), &trained(2)), Verdict::Mismatch);
}

fn each_layout_of_the_compiler_matches() {
    // 7 channels of 2 × 1 positions and depth 5: nothing is a multiple of 4.
    let weights = noise(1, 70);
    let shape = [7, 2, 1, 5];
    let convolution = |rows: &[u8], padding| cells(rows, 10, 5, padding);
    let whole = convolution(&weights, ZERO_POINT);
    let (first, rest) = weights.split_at(10);
    let cut = [first, rest].map(|part| convolution(part, ZERO_POINT));
    let signed: Vec<_> = weights.iter().map(|weight| weight ^ 0x80).collect();
    let signed_filter = TensorSpec::new("filter", ElementType::Int8, &shape);
    let by_position = weights.chunks(7).map(|row| cells(row, 1, 1, ZERO_POINT));
    let diagonals = by_position.flatten().collect();
    let bias = TensorSpec::new("bias", ElementType::Int32, &[7]);
    let words = [&weights[..28], &[0; 4]].concat();
    for (operator, spec, values, parameters) in [
        ("CONV_2D", filter(&shape), &weights[..], whole.clone()),
        ("CONV_2D", filter(&shape), &weights, cut.concat()),
        (
            "CONV_2D",
            filter(&shape),
            &weights,
            convolution(&weights, 0),
        ),
        ("CONV_2D", signed_filter, &signed, whole),
        (
            "DEPTHWISE_CONV_2D",
            filter(&[1, 2, 5, 7]),
            &weights,
            diagonals,
        ),
        ("CONV_2D", bias, &weights[..28], words),
    ] {
        let compiled = compiled_with(&parameters);
        let twin = |values| finish(layer(operator, Options::new(), &[(spec.clone(), values)]));
        assert_eq!(
            verdict(&compiled, &twin(values)),
            Verdict::Match,
            "{spec:?}"
        );
        let retrained = noise(2, values.len());
        assert_eq!(verdict(&compiled, &twin(&retrained)), Verdict::Mismatch);
    }
}

fn a_dense_layer_on_a_picture_is_laid_out_as_a_convolution() {
    let matrix = noise(1, 144);
    let compiled = compiled_with(&cells(&matrix, 12, 3, ZERO_POINT));
    let mut graph = GraphBuilder::new();
    let mut value = graph.input(bytes("x", &SHAPE));
    for shape in [&[1, 2, 2, 3][..], &SHAPE] {
        let reshaped = graph.tensor(bytes("reshaped", shape));
        graph.operator("RESHAPE", &[value], &[reshaped], Options::new());
        value = reshaped;
    }
    let weights = graph.constant_as(filter(&[12, 12]), &matrix);
    let y = graph.tensor(bytes("y", &SHAPE));
    graph.operator("FULLY_CONNECTED", &[value, weights], &[y], Options::new());
    graph.output(y);
    assert_eq!(verdict(&compiled, &finish(graph)), Verdict::Match);
    assert_eq!(verdict(&compiled, &dense(&matrix)), Verdict::Mismatch);
}

/// Adds a dense layer whose result goes nowhere.
fn add_dense(graph: &mut GraphBuilder, weights: runecoral::TensorId) {
    let input = graph.constant(&[0u8], &[1]);
    let output = graph.tensor(bytes("unused", &SHAPE));
    graph.operator(
        "FULLY_CONNECTED",
        &[input, weights],
        &[output],
        Options::new(),
    );
}

fn layers_that_stay_on_the_cpu_are_compared_too() {
    let floats = TensorSpec::new("floats", ElementType::Float32, &[6, 6]);
    for spec in [filter(&[12, 12]), floats] {
        let mut graph = layer(EDGETPU_OP, package(&[]), &[]);
        let weights = graph.constant_bytes(spec.clone(), &noise(1, 144));
        add_dense(&mut graph, weights);
        let compiled = finish(graph);
        for (seed, expected) in [(1, Verdict::Match), (2, Verdict::Mismatch)] {
            let constants = [(spec.clone(), &noise(seed, 144)[..])];
            let twin = finish(layer("FULLY_CONNECTED", Options::new(), &constants));
            assert_eq!(verdict(&compiled, &twin), expected);
        }
    }
}

fn what_cannot_be_compared_is_unverified() {
    let floats = TensorSpec::new("floats", ElementType::Float32, &[12, 12]);
    let float_twin = finish(layer(
        "FULLY_CONNECTED",
        Options::new(),
        &[(floats, &[0; 576])],
    ));
    let mut limits = Limits::default();
    limits.tensor_bytes = 100;
    let cramped = Model::from_bytes_within(compiled_from(1).bytes(), limits).unwrap();
    for (compiled, twin) in [
        (compiled_from(1), float_twin),
        (compiled_from(1), twin()),
        (compiled("no package"), trained(1)),
        (cramped, trained(1)),
    ] {
        assert_eq!(verdict(&compiled, &twin), Verdict::Unverified);
    }
    assert_eq!(warnings("not verified"), 4);
    assert_eq!(verdict(&compiled_with(&[]), &twin()), Verdict::NoWeights);
}

/// Comparing them for each layer would be far over what the size of the files allows.
fn shared_weights_are_compared_once() {
    let matrix = noise(1, 1 << 14);
    let mut graph = layer("ABS", Options::new(), &[]);
    let weights = graph.constant_as(filter(&[128, 128]), &matrix);
    for _ in 0..1000 {
        add_dense(&mut graph, weights);
    }
    let compiled = compiled_with(&cells(&matrix, 128, 128, ZERO_POINT));
    assert_eq!(verdict(&compiled, &finish(graph)), Verdict::Match);
}

fn damage_to_either_file_never_panics() {
    log::set_max_level(log::LevelFilter::Off);
    let mut checked = 0;
    for side in 0..2 {
        let mut pair = [compiled_from(1), trained(1)];
        let original = pair[side].bytes().to_vec();
        for (at, value) in itertools::iproduct!(0..original.len(), [0, 1, 3, 0x80, 0xff]) {
            let mut damaged = original.clone();
            damaged[at] = value;
            if let Ok(model) = Model::from_bytes(&damaged) {
                pair[side] = model;
                let builder = builder().twin(pair[1].clone());
                checked += builder.resolve_twin(&pair[0]).twin_checks().len();
            }
        }
    }
    assert!(checked > 1000);
}

fn corals_pairs_agree() {
    let read = |name: String| Model::from_file(shared("coral").join(name)).unwrap();
    for (name, expected) in [
        ("deeplabv3_mnv2_dm05_pascal_quant", Verdict::Match),
        ("keras_lstm_mnist_ptq", Verdict::Match),
        ("mobilenet_v1_0.25_128_quant", Verdict::Match),
        ("mobilenet_v2_1.0_224_inat_bird_quant", Verdict::Close),
        ("movenet_single_pose_lightning_ptq", Verdict::Match),
        (
            "posenet_mobilenet_v1_075_353_481_16_quant_decoder",
            Verdict::Match,
        ),
    ] {
        let compiled = read(format!("{name}_edgetpu.tflite"));
        assert_eq!(compiled.twin_checks()[0].verdict, expected, "{name}");
    }
}

fn a_stale_twin_is_set_aside_and_the_device_still_runs() {
    let found = beside(&compiled_from(1), &trained(2));
    let packed = packed_unchecked(&compiled_from(1), &trained(2));
    for (model, place) in [(found, "net.tflite"), (packed, "packed into it")] {
        let builder = builder().isolate(true);
        let mut context = builder.load(&model).unwrap();
        assert_eq!(answered_by(&mut context, 1), Backend::EdgeTpu);
        Pool::new(&builder, &model).unwrap();
        assert_eq!(warnings(place), 1);
    }
    assert_eq!(warnings("set aside"), 2);
}

fn a_stale_twin_never_answers() {
    let model = beside(&compiled_from(1), &trained(2));
    // The error is for want of anything else to run: this program has no instructions.
    assert!(builder().load(&model).is_err());
    assert_error(model.twin(), &["net.tflite", "100.00%", "--trust-twin"]);
    let trusted = cpu_answer(builder().trust_twin(), &model);
    assert_eq!(trusted, cpu_answer(builder(), &trained(2)));
    assert_ne!(trusted, cpu_answer(builder(), &trained(1)));
}

fn a_stale_packed_twin_gives_way_to_the_one_beside() {
    let packed = packed_unchecked(&compiled_from(1), &trained(2));
    let model = beside(&packed, &trained(1));
    assert_eq!(
        cpu_answer(builder(), &model),
        cpu_answer(builder(), &trained(1))
    );
    let checks = model.twin_checks().iter();
    let found: Vec<_> = checks.map(|check| (check.source, check.verdict)).collect();
    let stale = (TwinSource::Packed, Verdict::Mismatch);
    assert_eq!(found, [stale, (TwinSource::Beside, Verdict::Match)]);
}

fn a_named_stale_twin_is_an_error_that_names_the_override() {
    let phrases = ["1 of its 1 weight tensors", "filter", "trust_twin"];
    let named = builder().twin(trained(2));
    assert_error(named.load(&compiled_from(1)), &phrases);
    assert_error(Pool::new(&named, &compiled_from(1)), &phrases);
    assert_error(compiled_from(1).pack(&trained(2)), &phrases);
    named.trust_twin().load(&compiled_from(1)).unwrap();

    let unfit = builder().twin(compiled("")).trust_twin();
    assert_error(
        unfit.load(&compiled_from(1)),
        &["compiled for the Edge TPU too"],
    );
}

fn trust_is_packed_with_one_twin_only() {
    let packed = compiled_from(1).pack_trusted(&trained(2)).unwrap();
    let packed = Model::from_bytes(&packed).unwrap();
    assert_eq!(
        cpu_answer(builder(), &packed),
        cpu_answer(builder(), &trained(2))
    );
    assert_eq!(warnings("is trusted: the one given"), 1);
    assert_eq!(warnings("is trusted: the one packed"), 1);

    assert_error(packed.pack(&trained(3)), &["--trust-twin"]);
    let repacked = packed.pack(&trained(1)).unwrap();
    assert_eq!(repacked, compiled_from(1).pack(&trained(1)).unwrap());

    let mark = packed.embedded_file("runecoral_twin.trusted").unwrap();
    let other = trained(3);
    let files = [
        ("runecoral_twin.trusted", &mark.unwrap()[..]),
        ("runecoral_twin.tflite", other.bytes()),
    ];
    assert_error(with_files(&compiled_from(1), &files).twin(), &["differ"]);
}
