//! Trying a device until it opens, without holding up the application.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use runecoral_edgetpu::error::DeviceError;
use runecoral_sys::fork::{self, ProcessLocal};

use super::background;
use crate::error::Error;

const FIRST_DELAY: Duration = Duration::from_millis(200);
/// The longest that a device that is plugged in goes unnoticed.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// A device that works for this long is forgiven its earlier failures. It is also the longest
/// delay of all.
const PROBATION: Duration = Duration::from_secs(60);

/// How long to leave a device alone. One that opens and soon fails again costs a deadline each
/// time, so it waits longer.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// The last first delay, and when the device came back after it.
    last: Option<(Duration, Instant)>,
}

impl Backoff {
    pub fn first_delay(&self) -> Duration {
        match self.last {
            Some((delay, returned)) if returned.elapsed() < PROBATION => (delay * 2).min(PROBATION),
            _ => FIRST_DELAY,
        }
    }

    /// Notes that the device is back.
    pub fn note_return(&mut self) {
        self.last = Some((self.first_delay(), Instant::now()));
    }
}

/// When a [`Retry`] makes its attempts.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Schedule {
    /// After this delay, and then at intervals that double.
    After(Duration),
    /// At once. A caller waits, so for this long attempts are frequent and failures go unreported.
    NowAndFor(Duration),
}

/// A thread that repeats an attempt until it succeeds, fails for another reason than the device, or
/// this is dropped. In a forked child nothing ever comes of it.
pub(crate) struct Retry<T>(ProcessLocal<Ends<T>>);

struct Ends<T> {
    outcomes: Receiver<Result<T, Error>>,
    _keep_trying: Sender<()>,
}

impl<T: Send + 'static> Retry<T> {
    pub fn start(
        schedule: Schedule,
        attempt: impl FnMut() -> Result<T, Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (keep_trying, wanted) = mpsc::channel();
        let (report, outcomes) = mpsc::channel();
        let work = move || repeat(schedule, attempt, &wanted, &report);
        background::spawn("runecoral-retry", work)?;
        Ok(Retry(ProcessLocal::new(Ends {
            outcomes,
            _keep_trying: keep_trying,
        })))
    }

    /// The latest success or new kind of failure, if there has been one since the last look.
    pub fn poll(&self) -> Option<Result<T, Error>> {
        self.0.get()?.outcomes.try_iter().last()
    }

    /// The next success or new kind of failure, if it comes within `time`.
    pub fn wait(&self, time: Duration) -> Option<Result<T, Error>> {
        match self.0.get()?.outcomes.recv_timeout(time) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(background::panicked())),
        }
    }
}

fn repeat<T>(
    schedule: Schedule,
    mut attempt: impl FnMut() -> Result<T, Error>,
    wanted: &Receiver<()>,
    report: &Sender<Result<T, Error>>,
) {
    let (mut delay, eager_time) = match schedule {
        Schedule::After(delay) => (delay, Duration::ZERO),
        Schedule::NowAndFor(time) => (Duration::ZERO, time),
    };
    let started = Instant::now();
    let mut reported = None;
    while wanted.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
        let cause = match attempt() {
            Err(Error::Device(cause)) => cause,
            outcome => return drop(report.send(outcome)),
        };
        fork::without_fork(|| log::debug!("the Edge TPU is still unusable: {cause}"));
        if started.elapsed() < eager_time && !matches!(cause, DeviceError::Isolation(_)) {
            delay = FIRST_DELAY;
            continue;
        }
        delay = (delay * 2).clamp(FIRST_DELAY, longest_interval(&cause));
        if reported.as_ref() != Some(&cause) {
            let _ = report.send(Err(cause.clone().into()));
            reported = Some(cause);
        }
    }
}

/// An attempt that starts a process, or opens a device in vain, is made less often than a look.
fn longest_interval(cause: &DeviceError) -> Duration {
    match cause {
        DeviceError::NoDevice { .. }
        | DeviceError::Library(_)
        | DeviceError::Unusable(_)
        | DeviceError::Busy(_) => LONGEST_INTERVAL,
        _ => PROBATION,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_keeps_failing_waits_twice_as_long_each_time_up_to_a_minute() {
        let mut backoff = Backoff::default();
        let delays = std::iter::repeat_with(|| {
            let delay = backoff.first_delay();
            backoff.note_return();
            delay.as_millis()
        });
        assert_eq!(
            delays.take(11).collect::<Vec<_>>(),
            [
                200, 400, 800, 1600, 3200, 6400, 12800, 25600, 51200, 60000, 60000
            ]
        );
    }
}
