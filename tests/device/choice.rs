//! Which device and which backend a context gets, and that it is never another in silence.

use std::{thread, time::Duration};

use itertools::Itertools;
use runecoral::{
    AccelerationBackend,
    Backend::{Cpu, EdgeTpu},
    InferenceContext, Tensor,
    device::Pool,
};
use runecoral_testing::fixtures::*;

use crate::{harness::Test, support::*};

pub fn tests() -> Vec<Test> {
    vec![
        test!(contexts_take_free_devices_first, DEVICES = 2),
        test!(contexts_that_load_at_once_take_a_device_each, DEVICES = 3),
        test!(a_device_for_an_uncompiled_model_gets_a_warning),
        test!(the_variable_can_pin_the_cpu).env("RUNECORAL_BACKEND", "cpu"),
        test!(the_variable_can_require_a_device, DEVICES = 0).env("RUNECORAL_BACKEND", "edgetpu"),
        test!(a_misspelt_variable_is_an_error).env("RUNECORAL_BACKEND", "coral"),
        test!(
            a_model_without_fallback_can_wait_for_a_device,
            PRESENT_FILE = "plugged"
        ),
        test!(a_wait_for_a_device_ends, DEVICES = 0),
        test!(the_cpu_answers_while_a_device_is_slow_to_open).env("STAND_IN_OPEN_FILE", "open"),
    ]
}

fn port(context: &InferenceContext) -> &str {
    context.device().unwrap().path.rsplit('/').next().unwrap()
}

fn contexts_take_free_devices_first() {
    let load = || builder().load(&packed("")).unwrap();
    let mut contexts = vec![load(), load(), load(), load()];
    let ports = contexts.iter().map(port).collect_vec();
    assert_eq!(ports, ["2-1", "2-2", "2-1", "2-2"]);
    assert_eq!(logged("awake").len(), 2);
    contexts.retain(|context| port(context) == "2-1");
    assert_eq!(port(&load()), "2-2");
}

fn contexts_that_load_at_once_take_a_device_each() {
    let load = || builder().load(&packed("")).unwrap();
    let threads = [(); 3].map(|()| thread::spawn(load));
    let contexts = threads.map(|thread| thread.join().unwrap());
    assert!(contexts.iter().map(port).all_unique());
}

fn a_device_for_an_uncompiled_model_gets_a_warning() {
    builder().load(&twin()).unwrap();
    assert!(!printed().contains("WARN"));
    let builder = builder().device("usb:0".parse().unwrap());
    assert_eq!(builder.load(&twin()).unwrap().backend(), Cpu);
    let warning = "not using the Edge TPU usb:0: the model is not compiled";
    assert!(printed().contains(warning));
}

fn the_variable_can_pin_the_cpu() {
    let model = packed("");
    assert_eq!(answered_by(&mut builder().load(&model).unwrap(), 0), Cpu);
    let all = AccelerationBackend::all();
    let context = InferenceContext::create_context(runecoral::mimetype(), model.bytes(), all);
    assert_eq!(context.unwrap().backend(), Cpu);
    assert_eq!(Pool::new(&builder(), &model).unwrap().devices(), []);
    assert!(logged("awake").is_empty());

    for builder in [builder().backend(EdgeTpu), builder().automatic_backend()] {
        assert_eq!(builder.load(&model).unwrap().backend(), EdgeTpu);
    }
}

fn the_variable_can_require_a_device() {
    assert_error(builder().load(&packed("")), &["no Edge TPU is attached"]);
    assert_error(Pool::new(&builder(), &packed("")), &["no Edge TPU"]);
    assert_error(builder().load(&twin()), &["not compiled"]);
}

fn a_misspelt_variable_is_an_error() {
    let phrases = ["RUNECORAL_BACKEND", "\"coral\"", "edgetpu"];
    assert_error(builder().load(&twin()), &phrases);
}

fn a_model_without_fallback_can_wait_for_a_device() {
    let patient = || builder().wait_for_device(Duration::MAX);
    let context = thread::spawn(move || patient().load(&compiled("")));
    let pool = thread::spawn(move || Pool::new(&patient(), &compiled("")));
    eventually(|| printed().matches("still unusable").count() >= 4);
    plug_in();
    let mut context = context.join().unwrap().unwrap();
    assert_eq!(answered_by(&mut context, 0), EdgeTpu);
    let mut pool = pool.join().unwrap().unwrap();
    let earlier = pool.push(&[Tensor::from_slice(&frame(0), &SHAPE)]);
    assert!(earlier.or(pool.pop()).unwrap().unwrap().device().is_some());
}

fn a_wait_for_a_device_ends() {
    let builder = builder().wait_for_device(Duration::from_millis(100));
    assert_error(builder.load(&compiled("")), &["no Edge TPU is attached"]);
    assert_eq!(builder.load(&packed("")).unwrap().backend(), Cpu);
}

fn the_cpu_answers_while_a_device_is_slow_to_open() {
    let mut context = builder().load(&packed("")).unwrap();
    assert_eq!(answered_by(&mut context, 0), Cpu);
    assert!(
        context
            .fallback_reason()
            .unwrap()
            .contains("had not opened")
    );
    std::fs::write("open", "").unwrap();
    eventually(|| answered_by(&mut context, 1) == EdgeTpu);
    assert_eq!(logged("awake").len(), 1);
}
