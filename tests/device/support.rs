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
use runecoral_testing::fixtures::{
    SHAPE, compiled, device_answer, device_bytes, frame, twin_answer,
};

/// Longer than any test.
pub const FOR_EVER: Duration = Duration::from_secs(1000);

pub fn builder() -> ContextBuilder {
    InferenceContext::builder()
}

pub fn in_process() -> ContextBuilder {
    builder().isolate(false)
}

/// A builder, and the events of its contexts.
pub fn watched() -> (ContextBuilder, Receiver<DeviceEvent>) {
    let (sender, events) = mpsc::channel();
    (
        builder().on_device_event(move |event| _ = sender.send(event.clone())),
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
    let input = frame(number);
    let answer = try_infer(context, &input).unwrap();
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
pub fn plug_in() {
    fs::write("plugged", "").unwrap();
}

pub fn unplug() {
    fs::remove_file("plugged").unwrap();
}

/// What this test has logged and printed.
pub fn printed() -> String {
    fs::read_to_string("output").unwrap()
}

pub fn is_running(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("zombie"))
}

#[cfg(target_os = "linux")]
pub fn signal(pid: u32, signal: i32) {
    // SAFETY: the process is one that this test started.
    assert_eq!(unsafe { libc::kill(pid.cast_signed(), signal) }, 0);
}

/// A model with state and no twin, and the state that it should have.
pub struct Stateful {
    pub context: InferenceContext,
    pub state: Vec<u8>,
}

impl Stateful {
    pub fn load(builder: &ContextBuilder) -> Stateful {
        Stateful {
            context: builder.load(&compiled("stateful")).unwrap(),
            state: vec![0; 8],
        }
    }

    /// Runs a frame and checks the answer.
    #[track_caller]
    pub fn try_step(&mut self, number: u8) -> Result<(), InferError> {
        let answer = try_infer(&mut self.context, &frame(number))?;
        let mut expected = device_bytes(&[&frame(number), &self.state], 20);
        self.state = expected.split_off(12);
        assert_eq!(answer, expected);
        Ok(())
    }

    #[track_caller]
    pub fn step(&mut self, number: u8) {
        self.try_step(number).unwrap();
    }
}
