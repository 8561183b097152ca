//! Devices that fail under an isolated context.

use std::{env, fs, process::Command, time::Duration};

use runecoral::{
    Backend::{Cpu, EdgeTpu},
    InferError, Tensor,
    device::{DeviceError, DeviceEvent},
};
use runecoral_testing::fixtures::*;

use crate::{harness::Test, support::*};

/// Long enough for a device that works, even on a busy machine.
const DEADLINE: Duration = Duration::from_secs(2);

pub fn tests() -> Vec<Test> {
    vec![
        test!(the_twin_answers_the_call_in_progress, UNPLUG_AFTER = 3).variant("unplug"),
        test!(the_twin_answers_the_call_in_progress, STALL_AFTER = 3).variant("stall"),
        test!(the_twin_answers_the_call_in_progress, HANG_AFTER = 3).variant("hang"),
        test!(a_denied_open_leaves_the_twin, DENY_OPEN = 1),
        test!(
            a_device_is_used_whenever_it_is_plugged_in,
            PRESENT_FILE = "plugged"
        ),
        test!(
            without_a_twin_calls_fail_until_the_device_returns,
            PRESENT_FILE = "plugged"
        ),
        test!(
            a_required_device_is_not_replaced_by_the_twin,
            UNPLUG_AFTER = 0
        ),
        test!(
            inputs_and_their_shapes_survive_each_switch,
            PRESENT_FILE = "plugged"
        ),
        test!(
            a_stateful_model_reports_that_its_state_was_reset,
            PRESENT_FILE = "plugged"
        ),
        test!(
            contexts_that_share_a_device_all_recover,
            PRESENT_FILE = "plugged"
        ),
        test!(a_hung_worker_dies_with_its_parent, HANG_AFTER = 0),
    ]
}

fn the_twin_answers_the_call_in_progress() {
    let (builder, events) = watched();
    let mut context = builder.timeout(DEADLINE).load(&packed("")).unwrap();
    assert_eq!(
        [0, 1, 2, 3].map(|number| answered_by(&mut context, number)),
        [EdgeTpu, EdgeTpu, EdgeTpu, Cpu]
    );
    let Ok(DeviceEvent::Lost {
        cause,
        fell_back: true,
        state_was_reset: false,
        ..
    }) = events.try_recv()
    else {
        panic!("the loss was not reported")
    };
    assert_eq!(
        cause == DeviceError::TimedOut(DEADLINE),
        !logged("hung").is_empty(),
        "{cause}"
    );
    assert_eq!(context.fallback_reason(), Some(&*cause.to_string()));
    assert!(!is_running(pid_of(&logged("inference")[0])));

    // A new worker has a new virtual device.
    eventually(|| answered_by(&mut context, 4) == EdgeTpu);
    assert!(matches!(
        events.try_recv(),
        Ok(DeviceEvent::Returned {
            state_was_reset: false,
            ..
        })
    ));
    assert_eq!(context.fallback_reason(), None);
}

fn a_denied_open_leaves_the_twin() {
    let mut context = builder().isolate(true).load(&packed("")).unwrap();
    assert!(
        context
            .fallback_reason()
            .unwrap()
            .contains("could not open")
    );
    eventually(|| answered_by(&mut context, 0) == Cpu && logged("retrying").len() > 1);
}

fn a_device_is_used_whenever_it_is_plugged_in() {
    let (builder, events) = watched();
    let mut context = builder.load(&packed("")).unwrap();
    assert_eq!(answered_by(&mut context, 0), Cpu);
    for _ in 0..2 {
        plug(true);
        eventually(|| answered_by(&mut context, 1) == EdgeTpu);
        plug(false);
        // This is a device that is unplugged while idle.
        eventually(|| !is_running(pid_of(logged("inference").last().unwrap())));
        assert_eq!(answered_by(&mut context, 2), Cpu);
    }
    let losses: Vec<_> = events
        .try_iter()
        .map(|event| matches!(event, DeviceEvent::Lost { .. }))
        .collect();
    assert_eq!(losses, [false, true, false, true]);
}

fn without_a_twin_calls_fail_until_the_device_returns() {
    plug(true);
    let (builder, events) = watched();
    let mut context = builder.load(&compiled("")).unwrap();
    plug(false);
    for _ in 0..3 {
        assert!(matches!(
            try_infer(&mut context, &frame(0)),
            Err(InferError::Device(DeviceError::Lost(_)))
        ));
    }
    assert!(matches!(
        events.try_iter().collect::<Vec<_>>()[..],
        [DeviceEvent::Lost {
            fell_back: false,
            ..
        }]
    ));
    context.reset_state().unwrap();
    plug(true);
    eventually(|| try_infer(&mut context, &frame(1)) == Ok(device_answer(&frame(1))));
}

fn a_required_device_is_not_replaced_by_the_twin() {
    let mut context = builder()
        .isolate(true)
        .backend(EdgeTpu)
        .load(&packed(""))
        .unwrap();
    assert_error(
        try_infer(&mut context, &frame(0)),
        &["unplugged or stopped working", "SIGABRT"],
    );
}

fn inputs_and_their_shapes_survive_each_switch() {
    plug(true);
    let mut context = builder().isolate(true).load(&packed("")).unwrap();
    let frames = [frame(1), frame(2)];
    context.resize_inputs(&[&[2, 12]]).unwrap();
    context
        .set_input(0, &Tensor::from_slice(&frames.concat(), &[2, 12]))
        .unwrap();
    let mut invoke = || {
        context
            .invoke()
            .map(|()| context.output(0).unwrap().buffer.to_vec())
            .unwrap()
    };
    plug(false);
    assert_eq!(
        invoke(),
        [twin_answer(&frames[0]), twin_answer(&frames[1])].concat()
    );
    plug(true);
    eventually(|| invoke() == [device_answer(&frames[0]), device_answer(&frames[1])].concat());
}

fn a_stateful_model_reports_that_its_state_was_reset() {
    plug(true);
    let (builder, events) = watched();
    let mut context = builder.load(&packed("stateful")).unwrap();
    let first = try_infer(&mut context, &frame(0)).unwrap();
    assert_ne!(try_infer(&mut context, &frame(0)).unwrap(), first);
    plug(false);
    assert_eq!(answered_by(&mut context, 0), Cpu);
    plug(true);
    eventually(|| try_infer(&mut context, &frame(0)).is_ok() && context.backend() == EdgeTpu);
    assert_eq!(context.output(0).unwrap().buffer, first);
    let events: Vec<_> = events.try_iter().collect();
    use DeviceEvent::*;
    assert!(matches!(
        events[..],
        [
            Lost {
                state_was_reset: true,
                ..
            },
            Returned {
                state_was_reset: true,
                ..
            }
        ]
    ));
}

fn contexts_that_share_a_device_all_recover() {
    plug(true);
    let mut contexts =
        [true, true, false].map(|isolate| builder().isolate(isolate).load(&packed("")).unwrap());
    plug(false);
    assert_eq!(
        contexts.each_mut().map(|context| answered_by(context, 0)),
        [Cpu; 3]
    );
    plug(true);
    eventually(|| contexts.each_mut().map(|context| answered_by(context, 1)) == [EdgeTpu; 3]);
    assert_eq!(logged("awake").len(), 2);
}

fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !status.contains("zombie"))
}

fn a_hung_worker_dies_with_its_parent() {
    if env::var_os("IS_THE_PARENT").is_some() {
        let mut context = builder()
            .isolate(true)
            .timeout(Duration::from_secs(100))
            .load(&compiled(""))
            .unwrap();
        return context.invoke().unwrap();
    }
    let mut parent = Command::new(env::current_exe().unwrap())
        .env("IS_THE_PARENT", "1")
        .spawn()
        .unwrap();
    eventually(|| !logged("hung").is_empty());
    let worker = pid_of(&logged("hung")[0]);
    assert!(worker != parent.id() && is_running(worker));
    parent.kill().and_then(|()| parent.wait()).unwrap();
    eventually(|| !is_running(worker));
}
