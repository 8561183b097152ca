//! A model's own program stands in for the device, and is what the doctor holds the device to.

use runecoral::{
    Backend, ElementType, Fallback, GraphBuilder, Model, Tensor, TensorInfo, TensorSpec,
    device::{DeviceEvent, Pipeline, Pool},
    doctor::{self, ProblemKind},
    ops::Options,
    tasks::{
        Classifier, Settings,
        image::imageops::{self, FilterType},
        open_photo,
    },
};
use runecoral_testing::{
    chip::samples::halving,
    fixtures::{device_bytes, finish},
    paths::shared,
};

use crate::{harness::Test, support::*};

pub fn tests() -> Vec<Test> {
    vec![
        test!(the_program_answers_without_a_device, DEVICES = 0),
        test!(the_program_answers_the_call_in_progress, UNPLUG_AFTER = 1),
        test!(a_twin_that_cannot_run_gives_way_to_the_program, DEVICES = 0),
        test!(a_pool_falls_back_on_the_program, PRESENT_FILE = "plugged"),
        test!(the_doctor_prints_what_a_bug_report_needs),
        test!(an_unplug_loses_no_frame_of_a_real_model, UNPLUG_AFTER = 2).on_release("16"),
        test!(real_segments_find_the_cat, DEVICES = 0).with_shared(),
        test!(the_real_lstm_keeps_its_state, DEVICES = 0).with_shared(),
    ]
}

fn halver() -> Model {
    halving(ElementType::UInt8, "x", "y", 16).model()
}

const ROW: [u8; 16] = [84; 16];
const HALVES: [u8; 16] = [42; 16];

fn row() -> [Tensor<'static>; 1] {
    [Tensor::from_slice(&ROW, &[1, 16])]
}

fn the_program_answers_without_a_device() {
    let mut context = builder().load(&halver()).unwrap();
    context.run(&row()).unwrap();
    assert_eq!(context.output(0).unwrap().buffer, HALVES);
    assert_eq!(context.fallback(), Some(Fallback::Program));
    assert_eq!(context.fallback_reason(), Some("no Edge TPU is attached"));
}

fn the_program_answers_the_call_in_progress() {
    let (builder, events) = watched();
    let mut context = builder.load(&halver()).unwrap();
    let mut answer = || {
        context.run(&row()).unwrap();
        let output = context.output(0).unwrap().buffer.to_vec();
        (output, context.fallback())
    };
    let from_device = (device_bytes(&[&ROW], 16), None);
    assert_eq!(answer(), from_device);
    assert_eq!(answer(), (HALVES.to_vec(), Some(Fallback::Program)));
    let event = events.try_recv().unwrap();
    assert!(matches!(event, DeviceEvent::Lost { fell_back, .. } if fell_back));
    eventually(|| answer() == from_device);
}

fn a_twin_that_cannot_run_gives_way_to_the_program() {
    let compiled = halver();
    let like = |info: &TensorInfo| {
        let spec = TensorSpec::new(&info.name(), info.element_type(), info.shape());
        spec.with_quantization(info.quantization().unwrap())
    };
    let mut graph = GraphBuilder::new();
    let x = graph.input(like(compiled.inputs().next().unwrap()));
    let y = graph.tensor(like(compiled.outputs().next().unwrap()));
    graph.operator("Mystery", &[x], &[y], Options::new());
    graph.output(y);
    let twin = finish(graph);

    let packed = compiled.pack(&twin).unwrap();
    let mut context = builder().load_bytes(&packed).unwrap();
    context.run(&row()).unwrap();
    assert_eq!(context.output(0).unwrap().buffer, HALVES);
    assert!(printed().contains("the twin cannot run"));
    assert_error(builder().twin(twin).load(&compiled), &["Mystery"]);
}

fn a_pool_falls_back_on_the_program() {
    plug_in();
    let mut pool = Pool::new(&builder(), &halver()).unwrap();
    let mut answer = || {
        assert!(pool.push(&row()).is_none());
        let answer = pool.pop().unwrap().unwrap();
        answer.output(0).unwrap().buffer.to_vec()
    };
    assert_eq!(answer(), device_bytes(&[&ROW], 16));
    unplug();
    assert_eq!(answer(), HALVES);
}

/// The stand-in answers with a hash, so it never agrees.
fn the_doctor_prints_what_a_bug_report_needs() {
    let mut report = doctor::examine();
    doctor::try_devices(&mut report, &builder(), Some(&halver())).unwrap();
    assert_eq!(report.problems[0].kind, ProblemKind::WrongAnswer);
    for phrase in [
        "the same program",
        "values differ by up to",
        "digest",
        "report a bug",
    ] {
        assert!(report.to_string().contains(phrase), "{report}");
    }
}

fn an_unplug_loses_no_frame_of_a_real_model() {
    let compiled = std::fs::read(shared("coral/mobilenet_v1_0.25_128_quant_edgetpu.tflite"));
    let context = builder().load_bytes(&compiled.unwrap()).unwrap();
    assert_eq!(context.backend(), Backend::EdgeTpu);
    let mut classifier = Classifier::new(context, Settings::new().top_k(3)).unwrap();
    let cat = open_photo(shared("coral/cat.bmp")).unwrap();
    for _ in 0..2 {
        classifier.classify(&cat).unwrap();
    }
    let classes = classifier.classify(&cat).unwrap();
    assert!(
        classes.iter().any(|class| class.index == 283),
        "{classes:?}"
    );
}

fn real_segments_find_the_cat() {
    const CAT: f32 = 16.0;
    let segments = [0, 1].map(|number| {
        let name = format!("ssd_mobilenet_v1_coco_quant_postprocess_segment_{number}_of_2");
        Model::from_file(shared(&format!("coral/{name}_edgetpu.tflite"))).unwrap()
    });
    let mut pipeline = Pipeline::new(&builder(), &segments).unwrap();
    let photo = open_photo(shared("coral/cat.bmp")).unwrap();
    let pixels = imageops::resize(&photo, 300, 300, FilterType::Lanczos3).into_raw();
    let frame = Tensor::from_slice(&pixels, &[1, 300, 300, 3]);
    assert!(pipeline.push(&[frame]).is_none());
    let answer = pipeline.pop().unwrap().unwrap();
    let best = |output| answer.output(output).unwrap().as_slice::<f32>().unwrap()[0];
    assert_eq!(best(1), CAT);
    assert!(best(2) > 0.7, "{}", best(2));
}

fn the_real_lstm_keeps_its_state() {
    let path = shared("coral/keras_lstm_mnist_ptq_edgetpu.tflite");
    let mut context = builder().no_twin().load_file(path).unwrap();
    let digit = device_bytes(&[&[1]], 28 * 28);
    let [first, after_reset] = [(); 2].map(|()| {
        context.reset_state().unwrap();
        [(); 2].map(|()| {
            let input = Tensor::from_slice(&digit, &[1, 28, 28]);
            context.run(&[input]).unwrap();
            context.output(0).unwrap().buffer.to_vec()
        })
    });
    assert_ne!(first[0], first[1]);
    assert_eq!(first, after_reset);
}
