//! Devices that fail under a context with the default settings.

use std::{
    process::{self, Command},
    thread,
    time::Duration,
};

use runecoral::{
    Backend::{Cpu, EdgeTpu},
    GraphBuilder, InferError, Model, Tensor,
    device::{DeviceError, DeviceEvent},
    ops::Options,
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
        test!(a_batch_passes_operators_that_take_one_item),
        test!(a_batch_falls_back, UNPLUG_AFTER = 2),
        test!(each_item_of_a_batch_has_the_whole_deadline, LATENCY_MS = 20),
        test!(
            a_stopped_application_keeps_its_device_and_state,
            LATENCY_MS = 200
        ),
        test!(
            a_timeout_covers_the_wait_for_another_context,
            HANG_AFTER = 0
        ),
        test!(
            a_learned_timeout_covers_the_turn_of_another_context,
            HANG_AFTER = 1
        ),
        test!(a_call_that_gives_up_harms_no_other, LATENCY_MS = 300),
        test!(
            state_survives_while_nothing_else_answers,
            PRESENT_FILE = "plugged"
        ),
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
    let mut context = builder().load(&packed("")).unwrap();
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
        plug_in();
        eventually(|| answered_by(&mut context, 1) == EdgeTpu);
        unplug();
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
    plug_in();
    let (builder, events) = watched();
    let mut context = builder.load(&compiled("")).unwrap();
    unplug();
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
    plug_in();
    eventually(|| try_infer(&mut context, &frame(1)) == Ok(device_answer(&frame(1))));
}

fn a_required_device_is_not_replaced_by_the_twin() {
    let mut context = builder().backend(EdgeTpu).load(&packed("")).unwrap();
    assert_error(
        try_infer(&mut context, &frame(0)),
        &["unplugged or stopped working", "SIGABRT"],
    );
}

fn inputs_and_their_shapes_survive_each_switch() {
    plug_in();
    let mut context = builder().load(&packed("")).unwrap();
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
    unplug();
    assert_eq!(
        invoke(),
        [twin_answer(&frames[0]), twin_answer(&frames[1])].concat()
    );
    plug_in();
    eventually(|| invoke() == [device_answer(&frames[0]), device_answer(&frames[1])].concat());
}

fn a_stateful_model_reports_that_its_state_was_reset() {
    plug_in();
    let (builder, events) = watched();
    let mut context = builder.load(&packed("stateful")).unwrap();
    let first = try_infer(&mut context, &frame(0)).unwrap();
    assert_ne!(try_infer(&mut context, &frame(0)).unwrap(), first);
    unplug();
    assert_eq!(answered_by(&mut context, 0), Cpu);
    plug_in();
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
    plug_in();
    let mut contexts = [builder(), builder().isolate(true), in_process()]
        .map(|builder| builder.load(&packed("")).unwrap());
    unplug();
    assert_eq!(
        contexts.each_mut().map(|context| answered_by(context, 0)),
        [Cpu; 3]
    );
    plug_in();
    eventually(|| contexts.each_mut().map(|context| answered_by(context, 1)) == [EdgeTpu; 3]);
    assert_eq!(logged("awake").len(), 2);
}

/// As most real models do, its twin has the batch size in a constant.
fn packed_for_one_item() -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input(bytes("x", &SHAPE));
    let shape = graph.constant(&[1, 12], &[2]);
    let axis = graph.constant(&[1], &[1]);
    let row = graph.apply("RESHAPE", &[x, shape], Options::new());
    let y = graph.tensor(bytes("y", &SHAPE));
    graph.operator("REVERSE_V2", &[row, axis], &[y], Options::new());
    graph.output(y);
    Model::from_bytes(&compiled("").pack(&finish(graph)).unwrap()).unwrap()
}

fn each_frame(count: u8, work: fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    (0..count).flat_map(|number| work(&frame(number))).collect()
}

fn a_batch_passes_operators_that_take_one_item() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(bytes("x", &SHAPE));
    let mapped = graph.tensor(bytes("mapped", &SHAPE));
    graph.operator(EDGETPU_OP, &[x], &[mapped], program(""));
    let shape = graph.constant(&[1, 12], &[2]);
    let y = graph.tensor(bytes("y", &SHAPE));
    graph.operator("RESHAPE", &[mapped, shape], &[y], Options::new());
    graph.output(y);
    let mut context = builder().load(&finish(graph)).unwrap();
    let answer = try_infer(&mut context, &each_frame(3, <[u8]>::to_vec));
    assert_eq!(answer.unwrap(), each_frame(3, device_answer));
}

fn a_batch_falls_back() {
    let mut context = builder().load(&packed_for_one_item()).unwrap();
    // The device fails at the third item.
    let answer = try_infer(&mut context, &each_frame(3, <[u8]>::to_vec));
    assert_eq!(answer.unwrap(), each_frame(3, twin_answer));
    assert_eq!(context.output_info(0).unwrap().shape(), [3, 12]);

    let mut context = builder().backend(Cpu).load(&packed_for_one_item()).unwrap();
    for count in [4, 1, 2] {
        let answer = try_infer(&mut context, &each_frame(count, <[u8]>::to_vec));
        assert_eq!(answer.unwrap(), each_frame(count, twin_answer));
    }
    assert_error(context.resize_inputs(&[&[100_000_000, 12]]), &["too large"]);
    assert!(!context.profile().unwrap().is_empty());
    assert_eq!(
        context.output(0).unwrap().buffer,
        each_frame(2, twin_answer)
    );
}

fn each_item_of_a_batch_has_the_whole_deadline() {
    let mut context = builder().timeout(DEADLINE).load(&packed("")).unwrap();
    let answer = try_infer(&mut context, &each_frame(110, <[u8]>::to_vec));
    assert_eq!(answer.unwrap(), each_frame(110, device_answer));
}

/// Stops this process for longer than the deadline, and its worker too, as a suspend does.
fn a_stopped_application_keeps_its_device_and_state() {
    let (builder, events) = watched();
    let mut lstm = Stateful::load(&builder.timeout(DEADLINE));
    let pids = format!("{} {}", process::id(), pid_of(&logged("awake")[0]));
    let script = format!("sleep 0.1; kill -STOP {pids}; sleep 2.2; kill -CONT {pids}");
    let mut shell = Command::new("sh").args(["-c", &script]).spawn().unwrap();
    while shell.try_wait().unwrap().is_none() {
        lstm.step(0);
    }
    lstm.step(1);
    assert_eq!(events.try_iter().count(), 0);
}

fn a_timeout_covers_the_wait_for_another_context() {
    let timeout = Duration::from_millis(100);
    let hasty = builder().timeout(timeout);
    let mut with_twin = hasty.load(&packed("")).unwrap();
    let mut without_twin = hasty.load(&compiled("")).unwrap();
    let mut holder = builder().timeout(FOR_EVER).load(&compiled("")).unwrap();
    thread::spawn(move || holder.invoke());
    eventually(|| !logged("hung").is_empty());

    assert_eq!(answered_by(&mut with_twin, 0), Cpu);
    let busy = DeviceError::Busy(timeout);
    assert_eq!(with_twin.fallback_reason(), Some(&*busy.to_string()));
    let batch = [frame(0), frame(1)].concat();
    assert_eq!(try_infer(&mut without_twin, &batch), Err(busy.into()));
    without_twin.reset_state().unwrap();
    drop(without_twin);
    assert!(is_running(pid_of(&logged("hung")[0])));
}

fn a_learned_timeout_covers_the_turn_of_another_context() {
    let patient = builder().timeout(FOR_EVER);
    let mut learner = patient.clone().learn_timeout().load(&packed("")).unwrap();
    assert_eq!(learner.backend(), EdgeTpu);
    let mut holder = patient.load(&compiled("")).unwrap();
    thread::spawn(move || holder.invoke());
    eventually(|| !logged("hung").is_empty());
    assert_eq!(answered_by(&mut learner, 0), Cpu);
}

/// With more contexts than the timeout has room for, calls give up in the queue or on the device.
fn a_call_that_gives_up_harms_no_other() {
    let builder = builder().timeout(Duration::from_secs(1));
    let lstms = [(); 5].map(|()| Stateful::load(&builder));
    let run = |mut lstm: Stateful| {
        let outcomes = (0..2).map(|number| lstm.try_step(number));
        outcomes.filter_map(Result::err).collect::<Vec<_>>()
    };
    let threads = lstms.map(|lstm| thread::spawn(move || run(lstm)));
    let errors = threads.map(|thread| thread.join().unwrap()).concat();
    assert!(!errors.is_empty());
    for error in errors {
        assert!(matches!(error, InferError::Device(DeviceError::Busy(_))));
    }
}

fn state_survives_while_nothing_else_answers() {
    plug_in();
    let (builder, events) = watched();
    let mut lstm = Stateful::load(&builder);
    lstm.step(0);
    assert!(lstm.context.resize_inputs(&[&[2, 12]]).is_err());
    drop(lstm.context.fresh_copy().unwrap());
    lstm.step(1);
    unplug();
    assert!(lstm.try_step(2).is_err());
    plug_in();
    eventually(|| lstm.try_step(2).is_ok());
    let events: Vec<_> = events.try_iter().map(|event| event.to_string()).collect();
    assert_eq!(events.len(), 2);
    assert!(!events.concat().contains("reset"));

    unplug();
    assert!(lstm.try_step(3).is_err());
    lstm.context.reset_state().unwrap();
    lstm.state.fill(0);
    plug_in();
    eventually(|| lstm.try_step(3).is_ok());
}
