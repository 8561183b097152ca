//! What reaches the model's input.

use bytemuck::Pod;
use runecoral::{
    Backend, ElementType, GraphBuilder, InferenceContext, Model, ModelBuilder, Quantization,
    TensorElement, TensorSpec,
    ops::Options,
    tasks::{Classifier, Fit, Frame, Labels, Preprocessing, Settings, TaskError, open_photo},
};
use runecoral_testing::{
    fixtures::{EDGETPU_OP, bytes},
    heap::assert_reuses_buffers,
    pairs,
};

use crate::{
    metadata::normalizing as metadata,
    support::{give, giving, load, model, picture, wide_frame},
};

/// Red, green, blue and white, in two rows with a byte of padding between them.
const PIXELS: [u8; 13] = [255, 0, 0, 0, 255, 0, 99, 0, 0, 255, 255, 255, 255];
const RGB: [u8; 12] = [255, 0, 0, 0, 255, 0, 0, 0, 255, 255, 255, 255];
const SHAPE: [usize; 4] = [1, 2, 2, 3];

fn classifier(input: TensorSpec) -> ModelBuilder {
    model(input, |graph| give(graph, &[1.0f32, 0.0], &[1, 2]))
}

fn input_for<T: TensorElement + Pod>(
    frame: Frame,
    model: ModelBuilder,
    settings: Settings,
) -> Vec<T> {
    let mut classifier = Classifier::new(load(model), settings).unwrap();
    classifier.classify(frame).unwrap();
    classifier
        .into_context()
        .input_mut(0)
        .unwrap()
        .as_tensor()
        .to_vec()
        .unwrap()
}

fn input<T: TensorElement + Pod>(model: ModelBuilder, settings: Settings) -> Vec<T> {
    input_for(Frame::new(&PIXELS, 2, 2, 7), model, settings)
}

fn quantized(element_type: ElementType, scale: f32, zero_point: i32) -> ModelBuilder {
    classifier(
        TensorSpec::new("picture", element_type, &SHAPE)
            .with_quantization(Quantization { scale, zero_point }),
    )
}

#[test]
fn each_input_type_has_its_convention() {
    assert_eq!(
        input::<u8>(quantized(ElementType::UInt8, 0.017, 114), Settings::new()),
        RGB
    );
    assert_eq!(
        input::<i8>(quantized(ElementType::Int8, 0.017, -14), Settings::new()),
        RGB.map(|value| (value ^ 128) as i8)
    );
    assert_eq!(
        input::<f32>(classifier(picture(&SHAPE)), Settings::new()),
        RGB.map(|value| f32::from(value) / 127.5 - 1.0)
    );
}

#[test]
fn channels_may_come_first_or_be_grey() {
    let bytes = |shape| {
        input::<u8>(
            classifier(TensorSpec::new("picture", ElementType::UInt8, shape)),
            Settings::new(),
        )
    };
    assert_eq!(
        bytes(&[1, 3, 2, 2]),
        [255, 0, 0, 255, 0, 255, 0, 255, 0, 0, 255, 255]
    );
    for shape in [&[1, 2, 2, 1][..], &[1, 1, 2, 2], &[1, 2, 2]] {
        assert_eq!(bytes(shape), [77, 149, 29, 255]);
    }
}

#[test]
fn metadata_comes_before_quantization_and_settings_before_metadata() {
    let stated = |model: ModelBuilder| {
        model.with_metadata("TFLITE_METADATA", &metadata(&[0.0, 51.0, 255.0], &[255.0]))
    };
    assert_eq!(
        input::<f32>(stated(classifier(picture(&SHAPE))), Settings::new())[..3],
        [1.0, -0.2, -1.0]
    );
    let int8 = || stated(quantized(ElementType::Int8, 0.01, 5));
    assert_eq!(input::<i8>(int8(), Settings::new())[..3], [105, -15, -95]);
    assert_eq!(
        input::<i8>(int8(), Settings::new().mean([0.0; 3]))[..3],
        [105, 5, 5]
    );
    assert_eq!(
        input::<i8>(int8(), Settings::new().std([510.0; 3]))[..3],
        [55, -5, -45]
    );
}

/// A classifier of 12 classes that is one node, with a matrix unless it is compiled.
fn one_node(operator: &str, options: Options, matrix: Option<&[u8]>) -> ModelBuilder {
    let mut graph = GraphBuilder::new();
    let mut inputs = vec![graph.input(bytes("picture", &SHAPE))];
    inputs.extend(matrix.map(|matrix| graph.constant_as(pairs::filter(&[12, 12]), matrix)));
    let scores = graph.tensor(bytes("scores", &[1, 12]));
    graph.operator(operator, &inputs, &[scores], options);
    graph.output(scores);
    ModelBuilder::new(graph)
}

#[test]
fn a_compiled_model_is_described_by_a_twin_that_agrees() {
    let read = |model: ModelBuilder| Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
    let stating = |model: ModelBuilder, mean| {
        read(model.with_metadata("TFLITE_METADATA", &metadata(&[mean], &[255.0])))
    };
    let labelled = |model: &Model, labels: &str| {
        pairs::with_files(model, &[("labels.txt", labels.repeat(12).as_bytes())])
    };
    let twin = |seed| {
        let dense = one_node(
            "FULLY_CONNECTED",
            Options::new(),
            Some(&pairs::noise(seed, 144)),
        );
        labelled(&stating(dense, 1.0), "twin\n")
    };
    let cells = pairs::cells(&pairs::noise(1, 144), 12, 12, pairs::ZERO_POINT);
    let compiled = || one_node(EDGETPU_OP, pairs::package(&cells), None);
    let bare = read(compiled());
    let packed = Model::from_bytes(&bare.pack(&twin(1)).unwrap()).unwrap();
    let given = |twin, model: &Model| InferenceContext::builder().twin(twin).resolve_twin(model);
    let convention = Preprocessing::for_model(&bare).unwrap().normalization.mean[0];
    assert_ne!(convention, 1.0);
    for (model, mean, label) in [
        (given(twin(1), &bare), 1.0, Some("twin")),
        (packed, 1.0, Some("twin")),
        (given(twin(1), &labelled(&bare, "own\n")), 1.0, Some("own")),
        (given(twin(1), &stating(compiled(), 2.0)), 2.0, Some("twin")),
        (given(twin(2), &bare), convention, None),
    ] {
        let preprocessing = Preprocessing::for_model(&model).unwrap();
        assert_eq!(preprocessing.normalization.mean, [mean; 3]);
        let labels = Labels::from_model(&model).unwrap();
        assert_eq!(labels.as_ref().and_then(|labels| labels.get(0)), label);
    }

    let builder = InferenceContext::builder().backend(Backend::Cpu);
    let context = builder.twin(twin(1)).load(&bare).unwrap();
    let mut classifier = Classifier::new(context, Settings::new()).unwrap();
    let classes = classifier.classify(wide_frame()).unwrap();
    assert_eq!(classes[0].label.as_deref(), Some("twin"));
}

#[test]
fn damaged_or_saturating_metadata_is_passed_over() {
    for bytes in [
        metadata(&[0.0], &[1.0]),
        metadata(&[0.0], &[0.0]),
        metadata(&[1.0, 2.0], &[]),
        vec![0xFF; 9],
        metadata(&[255.0], &[127.5]),
    ] {
        let model = quantized(ElementType::UInt8, 1.0 / 128.0, 128)
            .with_metadata("TFLITE_METADATA", &bytes);
        assert_eq!(input::<u8>(model, Settings::new()), RGB);
    }
}

#[test]
fn a_letterbox_centres_the_frame_and_leaves_no_trace_of_the_last() {
    let context = load(classifier(TensorSpec::new(
        "picture",
        ElementType::UInt8,
        &[1, 4, 4, 1],
    )));
    let mut classifier = Classifier::new(context, Settings::new().fit(Fit::Letterbox)).unwrap();
    classifier.classify(Frame::new(&[255; 6], 1, 2, 3)).unwrap();
    classifier.classify(wide_frame()).unwrap();
    assert_eq!(
        classifier.into_context().input_mut(0).unwrap().buffer,
        [[0; 4], [200; 4], [200; 4], [0; 4]].as_flattened()
    );
}

#[test]
fn frames_of_extreme_shapes_fill_the_input() {
    let pixels = vec![90; 3 * 5000];
    for [width, height] in [[1, 1], [5000, 1], [1, 5000]] {
        let model = classifier(TensorSpec::new(
            "picture",
            ElementType::UInt8,
            &[1, 9, 9, 3],
        ));
        assert_eq!(
            input_for::<u8>(
                Frame::new(&pixels, width, height, 3 * width),
                model,
                Settings::new()
            ),
            [90; 243]
        );
    }
}

#[test]
fn impossible_frames_and_settings_are_refused() {
    let context = || giving(&[1.0f32, 0.0], &[1, 2]);
    let mut classifier = Classifier::new(context(), Settings::new()).unwrap();
    for ([width, height, stride], cause) in [
        ([0, 2, 7], "empty"),
        ([2, 2, 5], "stride is 5"),
        ([2, 2, 8], "needs 14 bytes"),
        ([usize::MAX; 3], "but has 13"),
    ] {
        let message = classifier
            .classify(Frame::new(&PIXELS, width, height, stride))
            .unwrap_err()
            .to_string();
        assert!(message.contains(cause), "{message}");
    }
    for settings in [
        Settings::new().threshold(f32::NAN),
        Settings::new().overlap(2.0),
        Settings::new().std([0.0; 3]),
    ] {
        assert!(matches!(
            Classifier::new(context(), settings),
            Err(TaskError::Setting(_))
        ));
    }
}

#[test]
fn a_real_network_allocates_nothing_after_the_first_frame() {
    let asset = |name| format!("{}/runecoral-cli/assets/{name}", env!("CARGO_MANIFEST_DIR"));
    let context = InferenceContext::builder()
        .load_file(asset("digits.tflite"))
        .unwrap();
    let mut classifier = Classifier::new(context, Settings::new()).unwrap();
    let photo = open_photo(asset("digit.png")).unwrap();
    assert_reuses_buffers(|| {
        assert_eq!(
            classifier.classify(&photo).unwrap()[0].label.as_deref(),
            Some("3")
        )
    });
}
