//! Real compiled models on Google's own libedgetpu, with the virtual USB device below it.

use std::fs;

use itertools::Itertools;
use runecoral::{
    Backend, ContextBuilder, InferenceContext, Model, Tensor,
    device::{ClockSpeed, Pipeline},
};
use runecoral_npy as npy;
use runecoral_testing::{compare, fixtures::device_bytes, paths::shared};

use crate::{harness::Test, support::*};

const MOBILENET: &str = "mobilenet_v1_025";
const STATE_OVER_USB: &str = "USB_ENABLE_BULK_DESCRIPTORS_FROM_DEVICE";
const ZEROING_MALLOC: &str = "glibc.malloc.perturb=255:glibc.malloc.tcache_count=0";

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        test!(a_batch_gives_what_single_calls_give).on_release("16"),
        test!(the_lstm_keeps_its_state_until_it_is_reset).on_release("16"),
        // The virtual device hashes the padding after the state, which TensorFlow Lite leaves as
        // malloc gives it.
        test!(the_lstm_agrees_with_tensorflow_lite)
            .on_release("16")
            .with_tflite()
            .env(STATE_OVER_USB, "1")
            .env("GLIBC_TUNABLES", ZEROING_MALLOC),
        test!(the_lstm_says_what_it_needs_on_a_device_that_is_open_already).on_release("16"),
        test!(
            a_stick_that_is_away_for_eight_seconds_opens,
            COLD = 1,
            REENUMERATE_MS = 8000
        )
        .on_release("16"),
        test!(a_batch_falls_back_on_a_real_twin, UNPLUG_AFTER = 1).on_release("16"),
        test!(a_packed_file_runs_on_every_backend)
            .on_release("16")
            .with_tflite(),
        test!(
            the_pipeline_gives_what_its_segments_give_in_turn,
            DEVICES = 2
        )
        .on_release("16"),
    ];
    let older = ["13", "14.1", "15"].map(|release| (release, MOBILENET));
    for (release, case) in [MOBILENET, "split_concat", "movenet", "deeplab"]
        .map(|case| ("16", case))
        .into_iter()
        .chain(older)
    {
        for (variant, isolate) in [("in_process", false), ("isolated", true)] {
            let function =
                move || check_case(builder().backend(Backend::EdgeTpu).isolate(isolate), case);
            tests.push(
                Test::new(module_path!(), case, function)
                    .variant(release)
                    .variant(variant)
                    .on_release(release),
            );
        }
    }
    let on_tflite = || check_case(builder().backend(Backend::TfLite), MOBILENET);
    tests.push(
        Test::new(module_path!(), MOBILENET, on_tflite)
            .variant("16::tflite")
            .on_release("16")
            .with_tflite(),
    );
    tests
}

fn check_case(builder: ContextBuilder, name: &str) {
    let folder = shared("edgetpu/cases").join(name);
    let arrays = |stem: &str| {
        let files =
            (0..).map_while(|index| fs::read(folder.join(format!("{stem}_{index}.npy"))).ok());
        files
            .map(|file| npy::Array::parse(&file).unwrap())
            .collect_vec()
    };
    let case: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("case.json")).unwrap()).unwrap();
    let tolerance = compare::Tolerance {
        absolute: case["atol"].as_f64().unwrap(),
        relative: case["rtol"].as_f64().unwrap(),
    };
    let (inputs, expected) = (arrays("input"), arrays("expected"));
    let mut context = builder.load_file(folder.join("model.tflite")).unwrap();
    assert_eq!(
        (context.device().is_some(), context.outputs().count()),
        (true, expected.len())
    );
    for _ in 0..2 {
        context
            .run(&inputs.iter().map(npy::Array::tensor).collect_vec())
            .unwrap();
        for (index, expected) in expected.iter().enumerate() {
            compare::compare(
                &context.output(index).unwrap(),
                &expected.tensor(),
                tolerance,
            )
            .unwrap();
        }
    }
}

fn coral(name: &str) -> Model {
    Model::from_file(shared(&format!("coral/{name}.tflite"))).unwrap()
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

fn outputs(context: &mut InferenceContext, inputs: &[Tensor]) -> Vec<Vec<u8>> {
    context.run(inputs).unwrap();
    (0..context.outputs().count())
        .map(|index| context.output(index).unwrap().buffer.to_vec())
        .collect()
}

fn a_batch_gives_what_single_calls_give() {
    let mut context = builder()
        .clock_speed(ClockSpeed::Medium)
        .load(&coral("mobilenet_v1_0.25_128_quant_edgetpu"))
        .unwrap();
    let images = pattern(3 * 128 * 128 * 3);
    let expected = images
        .chunks(128 * 128 * 3)
        .flat_map(|image| device_bytes(&[image], 1001))
        .collect_vec();
    assert_eq!(
        outputs(
            &mut context,
            &[Tensor::from_slice(&images, &[3, 128, 128, 3])]
        ),
        [expected]
    );
    assert!(!logged("clock_mhz=125").is_empty());
}

fn a_stick_that_is_away_for_eight_seconds_opens() {
    let builder = builder().device("usb:0".parse().unwrap());
    let context = builder.load(&coral("split_concat_edgetpu")).unwrap();
    assert_eq!(context.backend(), Backend::EdgeTpu);
    assert_eq!(logged("reenumerating").len(), 1);
}

fn a_batch_falls_back_on_a_real_twin() {
    let load = |name| builder().load(&coral(name)).unwrap();
    let mut context = load("mobilenet_v1_0.25_128_quant_edgetpu");
    let mut twin = load("mobilenet_v1_0.25_128_quant");
    let images = pattern(3 * 128 * 128 * 3);
    let mut expected = Vec::new();
    for image in images.chunks(128 * 128 * 3) {
        let image = Tensor::from_slice(image, &[1, 128, 128, 3]);
        expected.extend(outputs(&mut twin, &[image]).concat());
    }
    let batch = Tensor::from_slice(&images, &[3, 128, 128, 3]);
    assert_eq!(context.backend(), Backend::EdgeTpu);
    assert_eq!(outputs(&mut context, &[batch]), [expected]);
}

/// The answers to one digit three times over, before and after a reset.
fn lstm_answers(builder: ContextBuilder) -> [[Vec<Vec<u8>>; 3]; 2] {
    let mut context = builder
        .load(&coral("keras_lstm_mnist_ptq_edgetpu"))
        .unwrap();
    [(); 2].map(|()| {
        let answers = [(); 3].map(|()| {
            outputs(
                &mut context,
                &[Tensor::from_slice(&pattern(784), &[1, 28, 28])],
            )
        });
        context.reset_state().unwrap();
        answers
    })
}

fn the_lstm_keeps_its_state_until_it_is_reset() {
    let [before, after] = lstm_answers(builder().backend(Backend::EdgeTpu));
    assert!(before.iter().all_unique());
    assert_eq!(before, after);
}

fn the_lstm_agrees_with_tensorflow_lite() {
    let ours = lstm_answers(in_process().backend(Backend::EdgeTpu));
    assert_eq!(
        lstm_answers(builder().backend(Backend::EdgeTpu).isolate(true)),
        ours
    );

    assert_eq!(lstm_answers(builder().backend(Backend::TfLite)), ours);
}

fn the_lstm_says_what_it_needs_on_a_device_that_is_open_already() {
    let _open = builder().load(&coral("split_concat_edgetpu")).unwrap();
    let mut context = builder()
        .backend(Backend::EdgeTpu)
        .load(&coral("keras_lstm_mnist_ptq_edgetpu"))
        .unwrap();
    assert_error(context.invoke(), &[STATE_OVER_USB]);
}

fn a_packed_file_runs_on_every_backend() {
    let (compiled, twin) = (
        coral("mobilenet_v1_0.25_128_quant_edgetpu"),
        coral("mobilenet_v1_0.25_128_quant"),
    );
    let packed = Model::from_bytes(&compiled.pack(&twin).unwrap()).unwrap();
    assert_eq!(
        packed.embedded_file("imagenet_labels.txt"),
        compiled.embedded_file("imagenet_labels.txt")
    );
    let image = pattern(128 * 128 * 3);
    let run = |backend, model| {
        outputs(
            &mut builder().backend(backend).load(model).unwrap(),
            &[Tensor::from_slice(&image, &[1, 128, 128, 3])],
        )
    };
    assert_eq!(
        run(Backend::EdgeTpu, &packed),
        [device_bytes(&[&image], 1001)]
    );
    assert_eq!(
        run(Backend::TfLite, &packed),
        [device_bytes(&[&image], 1001)]
    );
    assert_eq!(run(Backend::Cpu, &packed), run(Backend::Cpu, &twin));
}

fn the_pipeline_gives_what_its_segments_give_in_turn() {
    let segments = [0, 1].map(|number| {
        coral(&format!(
            "ssd_mobilenet_v1_coco_quant_postprocess_segment_{number}_of_2_edgetpu"
        ))
    });
    let mut pipeline = Pipeline::new(&builder().isolate(true), &segments).unwrap();
    let [mut first, mut second] = segments
        .each_ref()
        .map(|model| builder().load(model).unwrap());
    let images = pattern(3 * 300 * 300 * 3);
    let images = images
        .chunks(300 * 300 * 3)
        .map(|image| [Tensor::from_slice(image, &[1, 300, 300, 3])])
        .collect_vec();
    assert!(images.iter().all(|image| pipeline.push(image).is_none()));
    let in_turn = images.iter().map(|image| {
        first.run(image).unwrap();
        let by_name = |info: &runecoral::TensorInfo| {
            first
                .output(first.output_index(&info.name()).unwrap())
                .unwrap()
        };
        outputs(
            &mut second,
            &segments[1].inputs().map(by_name).collect_vec(),
        )
    });
    let in_turn = in_turn.collect_vec();
    assert!(in_turn.iter().all_unique());
    for expected in in_turn {
        let answer = pipeline.pop().unwrap().unwrap();
        assert_eq!(
            answer
                .outputs()
                .map(|(_, tensor)| tensor.buffer)
                .collect_vec(),
            expected
        );
        assert_eq!(answer.device().unwrap().path, "/sys/bus/usb/devices/2-2");
    }
}
