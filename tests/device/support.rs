//! Steps that many tests take.

use std::{
    fmt::{Debug, Display},
    fs,
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use runecoral::{
    Backend, ContextBuilder, InferError, InferenceContext, Tensor, device::DeviceEvent,
};
use runecoral_testing::fixtures::{SHAPE, device_answer, frame, twin_answer};

pub fn builder() -> ContextBuilder {
    InferenceContext::builder()
}

/// An isolating builder, and the events of its contexts.
pub fn watched() -> (ContextBuilder, Receiver<DeviceEvent>) {
    let (sender, events) = mpsc::channel();
    (
        builder()
            .isolate(true)
            .on_device_event(move |event| _ = sender.send(event.clone())),
        events,
    )
}

pub fn try_infer(context: &mut InferenceContext, input: &[u8]) -> Result<Vec<u8>, InferError> {
    context.run(&[Tensor::from_slice(
        input,
        &[input.len() / SHAPE[1], SHAPE[1]],
    )])?;
    Ok(context.output(0)?.buffer.to_vec())
}

/// Runs a frame, checks the answer against what the context says gave it, and returns that.
#[track_caller]
pub fn answered_by(context: &mut InferenceContext, number: u8) -> Backend {
    let (input, answer) = (frame(number), try_infer(context, &frame(number)).unwrap());
    assert_eq!(
        answer,
        if context.device().is_some() {
            device_answer(&input)
        } else {
            twin_answer(&input)
        }
    );
    context.backend()
}

#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T, impl Display>, phrases: &[&str]) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_secs(60),
            "it never happened"
        );
        thread::sleep(Duration::from_millis(10));
    }
}

/// The lines of the devices' log that hold `phrase`.
pub fn logged(phrase: &str) -> Vec<String> {
    fs::read_to_string("log")
        .unwrap_or_default()
        .lines()
        .filter(|line| line.contains(phrase))
        .map(str::to_owned)
        .collect()
}

/// The process that wrote a line of the log.
pub fn pid_of(line: &str) -> u32 {
    line.rsplit_once("pid=").unwrap().1.parse().unwrap()
}

/// For tests with the switch `PRESENT_FILE = "plugged"`.
pub fn plug(is_in: bool) {
    if is_in {
        fs::write("plugged", "")
    } else {
        fs::remove_file("plugged")
    }
    .unwrap();
}
