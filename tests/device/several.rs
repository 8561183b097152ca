//! Pools and pipelines.

use std::{collections::HashSet, time::Duration};

use runecoral::{
    Backend, InferError, Model, Tensor,
    device::{Answer, DeviceEvent, Pipeline, Pool},
    tasks::{Class, ClassDecoder, Frame, Settings, TaskQueue},
};
use runecoral_testing::fixtures::*;

use crate::{harness::Test, support::*};

pub fn tests() -> Vec<Test> {
    vec![
        test!(
            a_pool_uses_every_device_and_answers_in_order,
            DEVICES = 4,
            LATENCY_MS = 5
        ),
        test!(
            a_pool_outlives_one_device,
            DEVICES = 3,
            LATENCY_MS = 5,
            FAULT_DEVICE = 1,
            UNPLUG_AFTER = 2
        )
        .variant("unplug"),
        test!(
            a_pool_outlives_one_device,
            DEVICES = 3,
            LATENCY_MS = 5,
            FAULT_DEVICE = 1,
            HANG_AFTER = 2
        )
        .variant("hang"),
        test!(
            a_pool_uses_the_twin_while_no_device_works,
            DEVICES = 2,
            PRESENT_FILE = "plugged"
        ),
        test!(
            a_pool_without_a_twin_fails_each_request_in_its_turn,
            DEVICES = 2,
            PRESENT_FILE = "plugged"
        ),
        test!(
            a_pool_starts_without_a_device_that_does_not_open,
            DEVICES = 2,
            FAULT_DEVICE = 0,
            DENY_OPEN = 1
        ),
        test!(a_pool_needs_a_device_or_a_twin, DEVICES = 0),
        test!(a_pool_refuses_what_it_cannot_do, DEVICES = 2),
        test!(a_pipeline_matches_tensors_by_name, DEVICES = 1).variant("on_one_device"),
        test!(a_pipeline_matches_tensors_by_name, DEVICES = 3).variant("on_three_devices"),
        test!(a_task_runs_on_a_pool_and_a_pipeline, DEVICES = 2),
        test!(segments_that_do_not_fit_are_refused),
        test!(
            a_pipeline_goes_on_after_a_segments_device_returns,
            DEVICES = 2,
            FAULT_DEVICE = 1,
            PRESENT_FILE = "plugged"
        ),
    ]
}

fn push(pool: &mut Pool, number: u8) -> Option<Result<Answer, InferError>> {
    pool.push(&[Tensor::from_slice(&frame(number), &SHAPE)])
}

/// Runs frames through the pool, checks each answer, and returns the paths of the devices that gave
/// them.
fn places(pool: &mut Pool, frames: u8) -> HashSet<String> {
    let mut answers: Vec<_> = (0..frames)
        .filter_map(|number| push(pool, number))
        .collect();
    assert_eq!(
        answers.len(),
        usize::from(frames).saturating_sub(pool.capacity()),
        "the queue is not bounded"
    );
    answers.extend(std::iter::from_fn(|| pool.pop()));
    assert_eq!(answers.len(), usize::from(frames));
    let check = |(number, answer): (u8, Answer)| {
        let expected = if answer.device().is_some() {
            device_answer
        } else {
            twin_answer
        };
        assert_eq!(answer.output(0).unwrap().buffer, expected(&frame(number)));
        answer
            .device()
            .map_or("cpu", |device| &device.path)
            .to_owned()
    };
    (0..frames)
        .zip(answers.into_iter().map(Result::unwrap))
        .map(check)
        .collect()
}

fn a_pool_uses_every_device_and_answers_in_order() {
    let mut pool = Pool::new(&builder(), &packed("")).unwrap();
    assert_eq!(
        places(&mut pool, 200),
        pool.devices()
            .iter()
            .map(|device| device.path.clone())
            .collect()
    );
    assert_eq!((pool.devices().len(), logged("inference").len()), (4, 200));
    assert!(pool.try_pop().is_none() && push(&mut pool, 0).is_none());
    eventually(|| pool.try_pop().is_some());

    assert!(push(&mut pool, 1).is_none());
    drop(pool);
    assert_eq!(logged("closed").len(), 4);
}

fn a_pool_outlives_one_device() {
    let (builder, events) = watched();
    let mut pool = Pool::new(&builder.timeout(Duration::from_secs(2)), &packed("")).unwrap();
    assert!(!places(&mut pool, 100).contains("cpu"));
    let Ok(DeviceEvent::Lost { device, .. }) = events.try_recv() else {
        panic!("no device was lost")
    };
    assert_eq!(device, pool.devices()[1]);
    assert!(matches!(events.recv(), Ok(DeviceEvent::Returned { .. })));
}

fn a_pool_uses_the_twin_while_no_device_works() {
    plug_in();
    let mut pool = Pool::new(&builder(), &packed("")).unwrap();
    unplug();
    assert_eq!(places(&mut pool, 20), ["cpu".to_owned()].into());
    plug_in();
    eventually(|| {
        places(&mut pool, 20)
            == pool
                .devices()
                .iter()
                .map(|device| device.path.clone())
                .collect()
    });
}

fn a_pool_without_a_twin_fails_each_request_in_its_turn() {
    plug_in();
    let mut pool = Pool::new(&builder(), &compiled("")).unwrap();
    unplug();
    assert!((0..3).all(|number| push(&mut pool, number).is_none()));
    (0..3).for_each(|_| assert_error(pool.pop().unwrap(), &["unplugged"]));
    assert!(pool.pop().is_none());
}

fn a_pool_starts_without_a_device_that_does_not_open() {
    let mut pool = Pool::new(&builder(), &compiled("")).unwrap();
    assert_eq!(
        places(&mut pool, 10),
        ["/sys/bus/usb/devices/2-2".to_owned()].into()
    );
}

fn a_pool_needs_a_device_or_a_twin() {
    assert_error(
        Pool::new(&builder(), &compiled("")),
        &["no Edge TPU is attached", "runecoral pack"],
    );
    assert_error(
        Pool::new(&builder().backend(Backend::EdgeTpu), &packed("")),
        &["no Edge TPU is attached"],
    );
    assert_eq!(
        places(&mut Pool::new(&builder(), &packed("")).unwrap(), 10),
        ["cpu".to_owned()].into()
    );
}

fn a_pool_refuses_what_it_cannot_do() {
    assert_error(Pool::new(&builder(), &compiled("stateful")), &["state"]);
    let mut pool = Pool::new(&builder(), &compiled("")).unwrap();
    assert!(
        push(&mut pool, 0)
            .or(pool.push(&[Tensor::from_slice(&[0u8], &[1])]))
            .or(pool.push(&[]))
            .is_none()
    );
    assert!(pool.pop().unwrap().is_ok());
    assert_error(pool.pop().unwrap(), &["input 0 should be x: u8[1,12]"]);
    assert_error(pool.pop().unwrap(), &["wrong number of inputs"]);

    let mut pool = Pool::new(&builder(), &compiled("broken")).unwrap();
    assert!(push(&mut pool, 0).is_none());
    assert_error(pool.pop().unwrap(), &["The program is broken"]);
}

fn segment(inputs: &[&str], outputs: &[&str]) -> Model {
    let specs = |names: &[&str]| {
        names
            .iter()
            .map(|name| bytes(name, &SHAPE))
            .collect::<Vec<_>>()
    };
    node("", &specs(inputs), &specs(outputs))
}

fn a_pipeline_matches_tensors_by_name() {
    let segments = [
        segment(&["x"], &["a", "b", "early"]),
        segment(&["b"], &["c"]),
        segment(&["c", "x", "a"], &["y"]),
    ];
    let mut pipeline = Pipeline::new(&builder(), &segments).unwrap();
    let mut answers: Vec<_> = (0..30)
        .filter_map(|n| pipeline.push(&[Tensor::from_slice(&frame(n), &SHAPE)]))
        .collect();
    assert_eq!(answers.len(), 30 - pipeline.capacity());
    answers.extend(std::iter::from_fn(|| pipeline.pop()));
    assert_eq!(answers.len(), 30);
    for (x, answer) in (0..)
        .map(frame)
        .zip(answers.into_iter().map(Result::unwrap))
    {
        let first = device_bytes(&[&x], 36);
        let y = device_bytes(&[&device_answer(&first[12..24]), &x, &first[..12]], 12);
        let outputs: Vec<_> = answer
            .outputs()
            .map(|(info, tensor)| (info.name(), tensor.buffer))
            .collect();
        assert_eq!(
            outputs,
            [("y".into(), &y[..]), ("early".into(), &first[24..])]
        );
    }
    assert_eq!(
        logged("awake").len(),
        runecoral::device::list().unwrap().len()
    );
}

fn segments_that_do_not_fit_are_refused() {
    let (first, second) = (segment(&["x"], &["a"]), segment(&["a"], &["y"]));
    assert_error(Pipeline::new(&builder(), &[]), &["there are none"]);
    assert_error(
        Pipeline::new(&builder(), &[second, first.clone()]),
        &["segment 1 takes x: u8[1,12], which no segment"],
    );
    let wider = node("", &[bytes("a", &[1, 13])], &[bytes("y", &SHAPE)]);
    assert_error(
        Pipeline::new(&builder(), &[first, wider]),
        &["takes a: u8[1,13], and gets a: u8[1,12]"],
    );
}

fn a_pipeline_goes_on_after_a_segments_device_returns() {
    plug_in();
    let mut pipeline = Pipeline::new(
        &builder(),
        &[segment(&["x"], &["a"]), segment(&["a"], &["y"])],
    )
    .unwrap();
    let mut run = || {
        pipeline
            .push(&[Tensor::from_slice(&frame(0), &SHAPE)])
            .or_else(|| pipeline.pop())
            .unwrap()
    };
    unplug();
    assert_error(run(), &["unplugged"]);
    plug_in();
    eventually(|| {
        run().is_ok_and(|answer| {
            answer.output(0).unwrap().buffer == device_answer(&device_answer(&frame(0)))
        })
    });
}

fn a_task_runs_on_a_pool_and_a_pipeline() {
    let first = node("", &[bytes("x", &[1, 2, 2, 3])], &[bytes("a", &SHAPE)]);
    let segments = [first.clone(), segment(&["a"], &["y"])];
    let settings = || Settings::new().top_k(SHAPE[1]);
    let pool = TaskQueue::<ClassDecoder>::on_pool(&builder(), &first, settings());
    let pipeline = TaskQueue::on_pipeline(&builder(), &segments, settings());
    let codes = |classes: &[Class]| {
        let mut codes = vec![0; SHAPE[1]];
        for class in classes {
            codes[class.index] = (class.score * 256.0) as u8;
        }
        codes
    };
    for (queue, passes) in [(pool, 1), (pipeline, 2)] {
        let mut queue = queue.unwrap();
        let mut answers = Vec::new();
        for number in 0..20 {
            let earlier = queue.push(Frame::new(&frame(number), 2, 2, 6));
            answers.extend(earlier.map(|classes| codes(classes.unwrap())));
        }
        while let Some(classes) = queue.pop() {
            answers.push(codes(classes.unwrap()));
        }
        let expected = |number| (0..passes).fold(frame(number), |input, _| device_answer(&input));
        assert_eq!(answers, (0..20).map(expected).collect::<Vec<_>>());
    }
    assert_eq!(logged("inference").len(), 60);
}
