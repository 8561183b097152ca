//! What decides how a classifier is read.

use runecoral::{
    ElementType, GraphBuilder, InferenceContext, Model, ModelBuilder, TensorId, TensorSpec,
    ops::Options,
    tasks::{
        ChannelOrder, Classifier, Fit, Frame, Labels, Preprocessing, Reading, Scores, Settings,
        Task, TaskError,
    },
};
use runecoral_testing::fixtures::EDGETPU_OP;

use crate::{
    metadata,
    support::{
        assert_says, classes, give, giving, load, load_with, model, node, percent, picture,
        quantized, read, wide_frame,
    },
};

const SHAPE: [usize; 4] = [1, 8, 8, 3];

fn convolve(
    graph: &mut GraphBuilder,
    input: TensorId,
    weights: &[f32],
    activation: i32,
) -> TensorId {
    let count = weights.len() / 3;
    let filter = graph.constant(weights, &[count, 1, 1, 3]);
    let bias = graph.constant(&vec![0.0f32; count], &[count]);
    let options = Options::new().with("stride_w", 1).with("stride_h", 1);
    let options = options.with("fused_activation_function", activation);
    node(
        graph,
        "CONV_2D",
        &[input, filter, bias],
        &[1, 8, 8, count],
        options,
    )
}

fn pool(graph: &mut GraphBuilder, input: TensorId, shape: &[usize]) -> TensorId {
    let axes = graph.constant(&[1, 2], &[2]);
    node(graph, "MEAN", &[input, axes], shape, Options::new())
}

/// Three logits: the mean of each colour after `stem`, times `weight`.
fn network(
    input: TensorSpec,
    stem: impl FnOnce(&mut GraphBuilder, TensorId) -> TensorId,
    weight: f32,
) -> ModelBuilder {
    let mut graph = GraphBuilder::new();
    let input = graph.input(input);
    let prepared = stem(&mut graph, input);
    let identity = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0].map(|one| one * weight);
    let colours = convolve(&mut graph, prepared, &identity, 0);
    let logits = pool(&mut graph, colours, &[1, 3]);
    graph.output(logits);
    ModelBuilder::new(graph)
}

fn plain(weight: f32) -> ModelBuilder {
    network(picture(&SHAPE), |_, input| input, weight)
}

fn starting_with(operator: &str, operand: f32) -> ModelBuilder {
    let stem = |graph: &mut GraphBuilder, input| {
        let operand = graph.constant(&[operand], &[]);
        node(graph, operator, &[input, operand], &SHAPE, Options::new())
    };
    network(picture(&SHAPE), stem, 1.0)
}

fn resizing(input: TensorSpec) -> ModelBuilder {
    let stem = |graph: &mut GraphBuilder, input| {
        let size = graph.constant(&[8, 8], &[2]);
        node(
            graph,
            "RESIZE_BILINEAR",
            &[input, size],
            &SHAPE,
            Options::new(),
        )
    };
    network(input, stem, 1.0)
}

fn spanning(low: f32, high: f32) -> ModelBuilder {
    let scale = (high - low) / 255.0;
    let input = quantized(
        ElementType::UInt8,
        &SHAPE,
        scale,
        (-low / scale).round() as i32,
    );
    let stem = |graph: &mut GraphBuilder, input| {
        node(graph, "DEQUANTIZE", &[input], &SHAPE, Options::new())
    };
    network(input, stem, 1.0)
}

fn preprocessing(model: ModelBuilder) -> Preprocessing {
    Preprocessing::for_model(&read(model)).unwrap()
}

/// The first colour's mean and std, rounded.
fn range(model: ModelBuilder) -> [i32; 2] {
    let normalization = preprocessing(model).normalization;
    [normalization.mean[0], normalization.std[0]].map(|value| value.round() as i32)
}

fn best_for_red(context: InferenceContext, settings: Settings) -> (usize, i32) {
    let mut classifier = Classifier::new(context, settings).unwrap();
    let best = &classifier
        .classify(Frame::new(&[255, 0, 0], 1, 1, 3))
        .unwrap()[0];
    (best.index, percent(best.score))
}

#[test]
fn the_graph_shows_a_float_models_range() {
    assert_eq!(range(plain(1.0 / 255.0)), [0, 1]);
    assert_eq!(range(starting_with("MUL", 1.0 / 255.0)), [0, 1]);
    assert_eq!(range(starting_with("DIV", 127.5)), [0, 1]);
    assert_eq!(range(starting_with("ADD", -103.9)), [0, 1]);
    assert_eq!(range(resizing(picture(&SHAPE))), [0, 1]);
    assert_eq!(range(starting_with("SUB", 0.45)), [0, 255]);
    assert_eq!(range(starting_with("MUL", 255.0)), [0, 255]);
    // e / (e + 2)
    assert_eq!(
        best_for_red(load(plain(1.0 / 255.0)), Settings::new()),
        (0, 58)
    );
}

#[test]
fn a_range_that_nothing_shows_is_refused_until_it_is_given() {
    for settings in [Settings::new(), Settings::new().std([255.0; 3])] {
        let refused = Classifier::new(load(plain(1.0)), settings);
        assert_says(refused, &["--mean 0 --std 255", "--mean 127.5 --std 127.5"]);
    }
    let told = Settings::new().mean([0.0; 3]).std([255.0; 3]);
    assert_eq!(best_for_red(load(plain(1.0)), told.clone()), (0, 58));
    assert_eq!(
        best_for_red(load(plain(1.0)), told.channel_order(ChannelOrder::Bgr)),
        (2, 58)
    );

    let decisions = Reading::explain(&read(plain(1.0)), &Settings::new());
    let choices: Vec<_> = decisions
        .iter()
        .map(|made| (made.subject, made.choice.as_deref()))
        .collect();
    assert_eq!(
        choices,
        [
            ("family", Some("classifier")),
            ("scores", Some("logits")),
            ("range", None)
        ]
    );
    assert_eq!(Task::of(&read(plain(1.0))), Some(Task::Classify));
}

#[test]
fn the_quantization_shows_the_range() {
    assert_eq!(range(spanning(0.0, 1.0)), [0, 255]);
    assert_eq!(range(spanning(0.0, 0.8)), [0, 255]);
    assert_eq!(range(spanning(0.0, 255.0)), [0, 1]);
    assert_eq!(range(spanning(-1.0, 0.992)), [128, 128]);
    assert_eq!(range(spanning(-1.42, 1.53)), [128, 128]);
    assert_eq!(range(spanning(-2.12, 2.64)), [124, 58]);
    assert_eq!(preprocessing(spanning(-2.12, 2.64)).fit, Fit::Crop);
    assert_eq!(
        preprocessing(spanning(-123.7, 151.1)).channel_order,
        ChannelOrder::Bgr
    );
    assert_says(
        Classifier::new(load(spanning(-7.0, 30.0)), Settings::new()),
        &["--mean"],
    );
}

#[test]
fn an_ultralytics_classifier_sees_the_centre_from_0_to_1() {
    let description = r#"{"task": "classify", "names": {"0": "red", "1": "green", "2": "blue"}}"#;
    let context = load_with(plain(1.0), "metadata.json", description);
    let mut classifier = Classifier::new(context, Settings::new()).unwrap();
    let [red, green] = [[255, 0, 0], [0, 255, 0]];
    let pixels = [red, red, green, red, red];
    let best = &classifier
        .classify(Frame::new(pixels.as_flattened(), 5, 1, 15))
        .unwrap()[0];
    assert_eq!(
        (best.label.as_deref(), percent(best.score)),
        (Some("green"), 58)
    );
}

#[test]
fn teachable_machine_is_known_by_its_layers() {
    // Its newer exports name only a bias so.
    for name in ["sequential_3/dense_Dense2/Softmax", "dense_Dense1/bias"] {
        let mut graph = GraphBuilder::new();
        let input = graph.input(picture(&[1, 224, 224, 3]));
        let pooled = pool(&mut graph, input, &[1, 3]);
        let scores = graph.tensor(TensorSpec::new(name, ElementType::Float32, &[1, 3]));
        graph.operator(
            "SOFTMAX",
            &[pooled],
            &[scores],
            Options::new().with("beta", 1.0f32),
        );
        graph.output(scores);
        let found = preprocessing(ModelBuilder::new(graph));
        assert_eq!(
            (found.fit, found.normalization.mean),
            (Fit::Crop, [127.5; 3])
        );
    }
}

#[test]
fn one_score_is_the_second_of_two_labels() {
    let labelled = |text| Settings::new().labels(Labels::parse(text).unwrap());
    assert_eq!(
        classes(giving(&[0.9f32], &[1, 1]), labelled("cat\ndog")),
        [(1, 90), (0, 10)]
    );
    assert_eq!(
        classes(giving(&[0.2f32], &[1, 1]), labelled("cat\ndog")),
        [(0, 80), (1, 20)]
    );
    assert_eq!(
        classes(giving(&[0.2f32], &[1, 1]), labelled("dog")),
        [(0, 20)]
    );
}

#[test]
fn a_fixed_batch_answers_with_the_row_of_the_photo() {
    let mut graph = GraphBuilder::new();
    let input = graph.input(picture(&[4, 8, 8, 3]));
    let logits = pool(&mut graph, input, &[4, 3]);
    graph.output(logits);
    let told = Settings::new().mean([0.0; 3]).std([255.0; 3]);
    assert_eq!(best_for_red(load(ModelBuilder::new(graph)), told), (0, 58));
}

#[test]
fn a_free_size_comes_from_the_settings_the_metadata_or_the_graph() {
    let input = || picture(&[1, 1, 1, 3]).with_free_axes(&[1, 2]);
    let free = || model(input(), |graph| give(graph, &[1.0f32, 0.0], &[1, 2]));
    let shape = |model, settings| {
        let classifier = Classifier::new(load(model), settings)?;
        Ok::<_, TaskError>(classifier.context().input_info(0)?.shape().to_vec())
    };
    assert_says(shape(free(), Settings::new()), &["--size", "224x224"]);
    assert_eq!(
        shape(free(), Settings::new().size(6, 4)).unwrap(),
        [1, 4, 6, 3]
    );
    let stated = free().with_metadata("TFLITE_METADATA", &metadata::of_size(10, 12));
    assert_eq!(shape(stated, Settings::new()).unwrap(), [1, 12, 10, 3]);
    assert_eq!(shape(resizing(input()), Settings::new()).unwrap(), SHAPE);
    assert_says(
        shape(plain(1.0), Settings::new().size(6, 4)),
        &["is not free"],
    );
    assert_says(
        shape(free(), Settings::new().size(usize::MAX, 4)),
        &["8192"],
    );
}

#[test]
fn the_metadatas_calibration_is_applied() {
    let calibrated = |transformation, curves| {
        let scores = model(picture(&SHAPE), |graph| {
            give(graph, &[0.5f32, 0.2, 0.1, 0.2], &[1, 4])
        });
        let stated = metadata::calibrating(transformation, 0.05, "curves.txt");
        load_with(
            scores.with_metadata("TFLITE_METADATA", &stated),
            "curves.txt",
            curves,
        )
    };
    let curves = "0.8,1,0\n\n1,1,0,0.15\n1,2,0\n";
    let all = || Settings::new().top_k(4);
    assert_eq!(
        classes(calibrated(0, curves), all()),
        [(3, 60), (0, 50), (1, 5), (2, 5)]
    );
    assert_eq!(
        classes(calibrated(1, curves), all()),
        [(0, 27), (1, 5), (2, 5), (3, 4)]
    );
    assert_eq!(
        classes(calibrated(2, curves), all()),
        [(0, 40), (3, 6), (1, 5), (2, 5)]
    );
    assert_eq!(Labels::from_model(calibrated(0, curves).model()), Ok(None));
    assert_says(
        Classifier::new(calibrated(0, "1,2"), all()),
        &["line 1", "--scores"],
    );
    let without = Settings::new().scores(Scores::Probabilities);
    assert_eq!(classes(calibrated(0, "1,2"), without)[0], (0, 50));
}

fn compiled(operator: &str, output: TensorSpec) -> Model {
    let mut graph = GraphBuilder::new();
    let input = graph.input(quantized(ElementType::UInt8, &SHAPE, 1.0 / 255.0, 0));
    let output = graph.tensor(output);
    graph.operator(operator, &[input], &[output], Options::new());
    graph.output(output);
    read(ModelBuilder::new(graph))
}

#[test]
fn the_outputs_quantization_speaks_for_a_compiled_graph() {
    let scores = |output| {
        let reading = Reading::new(
            Task::Classify,
            &compiled(EDGETPU_OP, output),
            &Settings::new(),
        );
        reading.map(|reading| reading.decisions()[1].choice.clone().unwrap())
    };
    let bytes =
        |count, scale, zero_point| quantized(ElementType::UInt8, &[1, count], scale, zero_point);
    assert_eq!(scores(bytes(5, 1.0 / 256.0, 0)).unwrap(), "probabilities");
    assert_eq!(scores(bytes(5, 0.1, 100)).unwrap(), "logits");
    assert_says(scores(picture(&[1, 5])), &["--scores"]);
    assert_says(
        scores(bytes(1024, 6.0 / 255.0, 0)),
        &["embedding extractor"],
    );
}

#[test]
fn an_embedding_extractor_is_named() {
    let extractor = |count: usize, activation, last: Option<&str>| {
        let mut graph = GraphBuilder::new();
        let input = graph.input(picture(&SHAPE));
        let features = convolve(&mut graph, input, &vec![0.001; 3 * count], activation);
        let pooled = pool(&mut graph, features, &[1, count]);
        let output = last.map_or(pooled, |last| graph.apply(last, &[pooled], Options::new()));
        graph.output(output);
        load(ModelBuilder::new(graph))
    };
    const RELU6: i32 = 3;
    for context in [
        extractor(512, RELU6, None),
        extractor(16, 0, Some("L2_NORMALIZATION")),
    ] {
        assert_says(
            Classifier::new(context, Settings::new()),
            &["embedding extractor"],
        );
    }
    let as_classes = Settings::new().scores(Scores::Logits);
    for (context, settings) in [
        (extractor(512, 0, None), Settings::new()),
        (extractor(512, RELU6, None), as_classes),
    ] {
        let mut classifier = Classifier::new(context, settings).unwrap();
        let score = classifier.classify(wide_frame()).unwrap()[0].score;
        assert_eq!((1.0 / score).round(), 512.0);
    }
}

#[test]
fn an_audio_model_is_named() {
    let taking = |input| model(input, |graph| give(graph, &[1.0f32, 0.0], &[1, 2]));
    for audio in [
        taking(picture(&[1, 15_600])),
        taking(picture(&[1, 96, 64])),
        taking(quantized(ElementType::Int8, &[1, 49, 10, 1], 0.58, 83)),
        taking(picture(&SHAPE)).with_metadata("TFLITE_METADATA", &metadata::of_audio()),
    ] {
        assert_says(Classifier::new(load(audio), Settings::new()), &["audio"]);
    }
    let oblong_picture = taking(quantized(
        ElementType::Int8,
        &[1, 49, 10, 1],
        1.0 / 255.0,
        -128,
    ));
    assert_eq!(classes(load(oblong_picture), Settings::new())[0], (0, 100));
}

#[test]
fn an_ethos_u_model_is_named() {
    let mut graph = GraphBuilder::new();
    let input = graph.input(picture(&SHAPE));
    let scratch = graph.tensor(TensorSpec::new("scratch", ElementType::UInt8, &[64]));
    let scores = node(
        &mut graph,
        "ethos-u",
        &[scratch, input],
        &[1, 2],
        Options::new(),
    );
    graph.output(scores);
    let loaded = InferenceContext::builder().load(&read(ModelBuilder::new(graph)));
    assert_says(loaded, &["Ethos-U", "before Vela"]);
}

#[test]
fn names_sizes_and_spans_tell_other_numbers_from_logits() {
    let reading = |side, last, output: TensorSpec, settings: &Settings| {
        let mut graph = GraphBuilder::new();
        let input = graph.input(quantized(
            ElementType::UInt8,
            &[1, side, side, 3],
            1.0 / 255.0,
            0,
        ));
        let output = graph.tensor(output);
        graph.operator(last, &[input], &[output], Options::new());
        graph.output(output);
        Reading::new(Task::Classify, &read(ModelBuilder::new(graph)), settings)
    };
    let named = |name, count| TensorSpec::new(name, ElementType::Float32, &[1, count]);
    let one = |zero_point| quantized(ElementType::UInt8, &[1, 1], 0.45, zero_point);
    const DENSE: &str = "FULLY_CONNECTED";
    for (side, last, output, kind) in [
        (
            8,
            DENSE,
            named("net/Bottleneck_BatchNorm/add_1", 64),
            "embedding",
        ),
        (8, DENSE, named("image_embeds", 64), "embedding"),
        (112, DENSE, named("Identity", 192), "embedding"),
        (8, DENSE, named("steering_angle", 1), "regression"),
        (8, "TANH", named("Identity", 2), "regression"),
        (8, EDGETPU_OP, one(0), "regression"),
    ] {
        assert_says(
            reading(side, last, output.clone(), &Settings::new()),
            &[kind, "--scores"],
        );
        assert!(reading(side, last, output, &Settings::new().scores(Scores::Logits)).is_ok());
    }
    for (side, last, output) in [
        (8, DENSE, named("feature_net/dense/BiasAdd", 128)),
        (8, DENSE, named("triangle", 1)),
        (112, "SOFTMAX", named("Identity", 128)),
        (8, EDGETPU_OP, one(120)),
    ] {
        assert!(reading(side, last, output, &Settings::new()).is_ok());
    }
}
