//! Trying a lost device again, without holding up the application.

use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use crate::error::Error;

const FIRST_DELAY: Duration = Duration::from_millis(200);
/// The longest that a device that is plugged in again goes unnoticed.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// A device that works for this long is forgiven its earlier failures. It is also the longest first
/// delay.
const PROBATION: Duration = Duration::from_secs(60);

/// How long to leave a device alone. One that opens and soon fails again costs a deadline each
/// time, so it waits longer.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// The last first delay, and when the device came back after it.
    last: Option<(Duration, Instant)>,
}

impl Backoff {
    fn first_delay(&self) -> Duration {
        match self.last {
            Some((delay, returned)) if returned.elapsed() < PROBATION => (delay * 2).min(PROBATION),
            _ => FIRST_DELAY,
        }
    }
}

/// A thread that repeats an attempt until it succeeds or this is dropped.
pub(crate) struct Retry<T> {
    success: Receiver<T>,
    first_delay: Duration,
    _keep_trying: Sender<()>,
}

impl<T: Send + 'static> Retry<T> {
    pub fn start(
        backoff: &Backoff,
        attempt: impl Fn() -> Result<T, Error> + Send + 'static,
    ) -> Self {
        let (keep_trying, wanted) = mpsc::channel();
        let (report, success) = mpsc::channel();
        let first_delay = backoff.first_delay();
        let retry = move || {
            let mut delay = first_delay;
            while wanted.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
                match attempt() {
                    Ok(value) => return drop(report.send(value)),
                    Err(error) => log::debug!("the Edge TPU is still unusable: {error}"),
                }
                delay = (delay * 2).min(LONGEST_INTERVAL);
            }
        };
        if let Err(error) = thread::Builder::new()
            .name("runecoral-retry".into())
            .spawn(retry)
        {
            log::warn!(
                "the Edge TPU will not be tried again, since no thread can be started: {error}"
            );
        }
        Retry {
            success,
            first_delay,
            _keep_trying: keep_trying,
        }
    }

    /// What an attempt has made, if one has succeeded by now.
    pub fn poll(&self, backoff: &mut Backoff) -> Option<T> {
        let value = self.success.try_recv().ok()?;
        backoff.last = Some((self.first_delay, Instant::now()));
        Some(value)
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
            backoff.last = Some((delay, Instant::now()));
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
