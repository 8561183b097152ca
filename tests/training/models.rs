//! The models that can be retrained, and what the saved file holds.

use itertools::{Itertools, iproduct};
use runecoral::{
    Backend, ElementType, Fallback, GraphBuilder, Model, TensorSpec, Verdict,
    ops::Options,
    tasks::{ChannelOrder, Fit, Settings},
    training::Method,
};
use runecoral_testing::{
    fixtures::{self, EDGETPU_OP},
    learning::*,
};

use crate::support::*;

const NUMBERS: [Numbers; 4] = [
    Numbers::UInt8,
    Numbers::Int8,
    Numbers::Float,
    Numbers::Float16,
];

#[test]
fn every_kind_of_head_is_cut_off_in_every_type() {
    use End::*;
    let folder = colours(6);
    let ends = [
        Pooled,
        Normalized,
        DenseLogits,
        DenseSoftmax,
        TwoDense,
        ConvSoftmax,
        PooledConv,
        Cosines,
    ];
    for case @ (numbers, end, method) in
        iproduct!(NUMBERS, ends, [Method::LastLayer, Method::Imprint])
    {
        let model = network(numbers, end);
        let retrained = retraining().method(method).run(&model, &folder).unwrap();
        assert_eq!(retrained.embedding_length, WIDTH, "{case:?}");
        assert_eq!(retrained.accuracy(), Some(1.0), "{case:?}");
        assert_knows_colours(&retrained.model, case);
        let layers = retrained
            .model
            .operators()
            .filter(|name| matches!(*name, "CONV_2D" | "FULLY_CONNECTED"));
        assert_eq!(layers.count(), 3, "{case:?}");
        let [old, new] = [&model, &retrained.model].map(|model| model.outputs().next().unwrap());
        assert_eq!(new.element_type(), old.element_type(), "{case:?}");
        assert_eq!(new.shape(), [1, 3], "{case:?}");
    }
}

#[test]
fn float_weights_are_stored_in_8_bits() {
    let model = network(Numbers::Float, End::Pooled);
    let retrained = retraining().run(&model, colours(2)).unwrap().model;
    let stored = builder().load_differentiable(&retrained).unwrap();
    let infos = stored
        .weights()
        .into_iter()
        .map(|weights| stored.info(weights).unwrap());
    let bytes = infos.filter(|info| info.element_type() == ElementType::Int8);
    assert_eq!(
        bytes.map(|info| info.shape()).collect_vec(),
        [&[WIDTH, 3, 3, 8][..], &[3, WIDTH]]
    );
}

#[test]
fn a_fixed_batch_becomes_one_picture() {
    let model = network_for(4, Numbers::Int8, End::DenseSoftmax);
    for method in [Method::LastLayer, Method::FineTune(1)] {
        let retrained = retraining()
            .method(method)
            .run(&model, colours(6))
            .unwrap()
            .model;
        assert_eq!(
            retrained.inputs().next().unwrap().shape(),
            [1, SIDE, SIDE, 3]
        );
        assert_knows_colours(&retrained, method);
    }
}

#[test]
fn a_map_of_features_of_a_free_size_is_pooled() {
    let mut graph = GraphBuilder::new();
    let floats = |name, depth| {
        TensorSpec::new(name, ElementType::Float32, &[1, 1, 1, depth]).with_free_axes(&[1, 2])
    };
    let picture = graph.input(floats("picture", 3));
    let filter = graph.constant(&uniform(1, 3 * WIDTH, 1.0), &[WIDTH, 1, 1, 3]);
    let bias = graph.constant(&[0.0f32; WIDTH], &[WIDTH]);
    let map = graph.tensor(floats("map", WIDTH));
    let strides = Options::new().with("stride_w", 16).with("stride_h", 16);
    graph.operator("CONV_2D", &[picture, filter, bias], &[map], strides);
    graph.output(map);
    let model = fixtures::finish(graph);

    let folder = colours(4);
    assert_fails(retraining().run(&model, &folder), &["--size"]);
    let retrained = retraining()
        .settings(Settings::new().size(64, 48))
        .run(&model, &folder)
        .unwrap();
    assert_eq!(retrained.embedding_length, WIDTH);
    assert_eq!(
        classifier(&retrained.model).preprocessing().size(),
        [64, 48]
    );
    assert_knows_colours(&retrained.model, "a map");
}

#[test]
fn the_file_states_how_its_photos_were_prepared() {
    let settings = Settings::new()
        .mean([1.0, 2.0, 3.0])
        .std([90.0, 100.0, 110.0]);
    let settings = settings.fit(Fit::Crop).channel_order(ChannelOrder::Bgr);
    let model = network(Numbers::Float, End::DenseSoftmax);
    let folder = colours(2);
    let first = retraining()
        .settings(settings)
        .run(&model, &folder)
        .unwrap();
    let second = retraining().run(&first.model, &folder).unwrap();
    for retrained in [&first, &second] {
        let stated = classifier(&retrained.model).preprocessing().clone();
        assert_eq!(stated, first.preprocessing);
        assert_eq!(
            stated.to_string(),
            "crop to 16×16 BGR; mean 1,2,3, std 90,100,110"
        );
        let labels = retrained.model.embedded_file("labels.txt").unwrap();
        assert_eq!(labels.unwrap(), b"blue\ngreen\nred\n");
    }
}

#[test]
fn a_range_that_the_file_does_not_tell_is_found_from_the_photos() {
    // Only values above 100 get through, so the model is blind to any range but 0 to 255.
    let mut graph = GraphBuilder::new();
    let picture = graph.input(TensorSpec::new(
        "picture",
        ElementType::Float32,
        &[1, SIDE, SIDE, 3],
    ));
    let floor = graph.constant(&[100.0f32], &[1]);
    let bright = graph.apply("MAXIMUM", &[picture, floor], Options::new());
    let axes = graph.constant(&[1, 2], &[2]);
    let mean = graph.tensor(TensorSpec::new("mean", ElementType::Float32, &[1, 3]));
    graph.operator("MEAN", &[bright, axes], &[mean], Options::new());
    graph.output(mean);
    let retrained = retraining()
        .run(&fixtures::finish(graph), colours(5))
        .unwrap();
    assert_eq!(
        retrained.preprocessing.normalization.to_string(),
        "mean 0, std 1"
    );
    assert_knows_colours(&retrained.model, "0 to 255");
}

/// A model for a device that does all that `twin` does, with the twin packed into it.
fn compiled(twin: &Model) -> Model {
    let inputs = twin.inputs().map(TensorSpec::from).collect_vec();
    let outputs = twin.outputs().map(TensorSpec::from).collect_vec();
    Model::from_bytes(&fixtures::node("", &inputs, &outputs).pack(twin).unwrap()).unwrap()
}

#[test]
fn a_compiled_extractor_stays_compiled_and_its_twin_gets_the_head_too() {
    let folder = colours(5);
    let mut model = compiled(&extractor());
    // The second time, the head that is cut off is one behind the device.
    for _ in 0..2 {
        model = retraining().run(&model, &folder).unwrap().model;
        assert_eq!(
            model.operators().collect_vec(),
            [EDGETPU_OP, "FULLY_CONNECTED", "SOFTMAX"]
        );
        assert_ne!(model.twin_checks()[0].verdict, Verdict::Mismatch);
        assert_eq!(
            classifier(&model).context().fallback(),
            Some(Fallback::Twin)
        );
        assert_knows_colours(&model, "compiled");
        assert_knows_colours(&model.twin().unwrap().unwrap(), "its twin");
    }
}

#[test]
fn a_compiled_extractor_may_end_in_a_wide_dense_layer() {
    let retrained = retraining()
        .run(
            &compiled(&network(Numbers::UInt8, End::Projected)),
            colours(2),
        )
        .unwrap();
    assert!(retrained.model.is_compiled());
    assert_eq!(retrained.embedding_length, 4 * WIDTH);
    assert_knows_colours(&retrained.model, "projected");
}

#[test]
fn what_the_device_cannot_give_comes_from_the_twin() {
    let folder = colours(6);
    let whole = compiled(&network(Numbers::UInt8, End::ConvSoftmax));
    for (model, method) in [
        (&whole, Method::LastLayer),
        (&compiled(&extractor()), Method::FineTune(1)),
    ] {
        let retraining = retraining().method(method);
        let retrained = retraining.run(model, &folder).unwrap();
        assert!(!retrained.model.is_compiled());
        assert_knows_colours(&retrained.model, method);
        let demanding = retraining.builder(builder().backend(Backend::EdgeTpu));
        assert_fails(demanding.run(model, &folder), &["only be had on the CPU"]);
    }
}

#[test]
fn classes_are_added_to_a_result_that_was_compiled_afterwards() {
    let first = retraining().run(&extractor(), colours(2)).unwrap().model;
    let later = tempfile::tempdir().unwrap();
    write_class(&later.path().join("white"), [230; 3], 1);
    let added = retraining()
        .method(Method::AddClasses)
        .run(&compiled(&first), later)
        .unwrap()
        .model;
    assert_knows_colours(&added, "the old classes");
    assert_eq!(label(&added, [230; 3]), "white");
}

#[test]
fn other_models_are_refused_with_the_reason() {
    let folder = colours(2);
    let picture = fixtures::bytes("x", &[1, SIDE, SIDE, 3]);
    let mirror = fixtures::reverser(picture.clone(), fixtures::bytes("y", &[1, SIDE, SIDE, 3]));
    assert_fails(
        retraining().run(&mirror, &folder),
        &["neither a classifier nor an embedding extractor"],
    );
    assert_fails(
        retraining().run(&fixtures::twin(), &folder),
        &["does not take one picture"],
    );
    let alone = fixtures::node("", &[picture], &[fixtures::bytes("y", &[1, WIDTH])]);
    let fine_tuning = retraining().method(Method::FineTune(2));
    assert_fails(fine_tuning.run(&alone, &folder), &["only through its twin"]);
}

#[test]
fn a_damaged_model_is_an_error_or_a_result_and_never_a_panic() {
    let folder = colours(5);
    let mut outcomes = [0, 0];
    let methods = [Method::LastLayer, Method::AddClasses, Method::FineTune(2)];
    for (numbers, end) in [
        (Numbers::Int8, End::Cosines),
        (Numbers::Float16, End::TwoDense),
    ] {
        let sound = network(numbers, end);
        for (seed, method) in (0..120).zip(methods.iter().cycle()) {
            let mut bytes = sound.bytes().to_vec();
            let [place, value] = uniform(seed, 2, 0.5)[..] else {
                unreachable!()
            };
            // The tables are at the end, behind the weights.
            let place = bytes.len() - 1 - ((place + 0.5) * 2500.0) as usize / 4 * 4 - 3;
            bytes[place] = (value.abs() * 12.0) as u8;
            if let Ok(model) = Model::from_bytes(&bytes) {
                outcomes[usize::from(retraining().method(*method).run(&model, &folder).is_ok())] +=
                    1;
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 10), "{outcomes:?}");
}

/// Constants are saved dense, and LiteRT refuses a `DENSIFY` of one that is.
#[test]
fn a_sparse_classifier_loses_its_head_and_reads_its_weights_directly() {
    let floats = |name, shape: &[usize]| TensorSpec::new(name, ElementType::Float32, shape);
    let mut graph = GraphBuilder::new();
    let picture = graph.input(floats("picture", &[1, SIDE, SIDE, 3]));
    let mut last = picture;
    for [rows, columns] in [[WIDTH, SIDE * SIDE * 3], [OLD_CLASSES, WIDTH]] {
        let sparse = graph.constant(&uniform(1, rows * columns, 0.1), &[rows, columns]);
        let dense = graph.tensor(floats("dense", &[rows, columns]));
        graph.operator("DENSIFY", &[sparse], &[dense], Options::new());
        let sums = graph.tensor(floats("sums", &[1, rows]));
        graph.operator("FULLY_CONNECTED", &[last, dense], &[sums], Options::new());
        last = sums;
    }
    graph.output(last);
    let model = fixtures::finish(graph);

    for method in [Method::LastLayer, Method::FineTune(1)] {
        let retrained = retraining()
            .method(method)
            .settings(Settings::new().mean([128.0; 3]).std([128.0; 3]))
            .run(&model, colours(6))
            .unwrap();
        assert_eq!(retrained.embedding_length, WIDTH);
        let layer = ["DEQUANTIZE", "FULLY_CONNECTED"];
        assert_eq!(
            retrained.model.operators().sorted().dedup().collect_vec(),
            [&layer[..], &["SOFTMAX"]].concat()
        );
        assert_knows_colours(&retrained.model, method);
    }
}
