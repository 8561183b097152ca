//! Time allowed for a wait, which passes only while this process runs.

use std::time::{Duration, Instant};

const LONGEST_STEP: Duration = Duration::from_millis(100);
const SHORTEST_STEP: Duration = Duration::from_millis(1);

/// No clock stands still for a process that is stopped or frozen. So a wait is made in steps, and
/// one that overruns counts only for as long as it was meant to be.
#[derive(Debug)]
pub(super) struct Countdown {
    left: Duration,
    step: Duration,
}

impl Countdown {
    pub fn new(time: Duration) -> Self {
        Self {
            left: time,
            step: (time / 4).clamp(SHORTEST_STEP, LONGEST_STEP),
        }
    }

    pub fn left(&self) -> Duration {
        self.left
    }

    pub fn is_over(&self) -> bool {
        self.left.is_zero()
    }

    /// Calls `wait` with the longest that it may take.
    pub fn step<R>(&mut self, wait: impl FnOnce(Duration) -> R) -> R {
        let step = self.step.min(self.left);
        let started = Instant::now();
        let outcome = wait(step);
        self.left -= started.elapsed().min(step);
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_that_overruns_counts_as_one_step() {
        let mut countdown = Countdown::new(Duration::from_millis(8));
        countdown.step(|_| std::thread::sleep(Duration::from_millis(20)));
        assert_eq!(countdown.left(), Duration::from_millis(6));
    }
}
