//! How long a device has for one inference.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

/// The usual time is the longest of so many inferences.
const REMEMBERED: usize = 8;
const FACTOR: u32 = 3;
/// Covers a busy machine's scheduler, which does not scale with the model.
const LEAST_MARGIN: Duration = Duration::from_millis(50);

/// Whether a program has run on this device before. The first run also sends the weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Warmth {
    Cold,
    Warm,
}

/// The deadline of one context's inferences. Clones share what they learn.
#[derive(Debug, Clone)]
pub struct Deadline {
    longest: Option<Duration>,
    /// By the position of the program, if it learns.
    histories: Option<Arc<Mutex<Vec<History>>>>,
}

#[derive(Debug, Clone, Default)]
struct History {
    cold: Option<Duration>,
    warm: [Duration; REMEMBERED],
}

impl Deadline {
    /// `None` is the worker's default.
    pub fn fixed(time: Option<Duration>) -> Deadline {
        Deadline {
            longest: time,
            histories: None,
        }
    }

    /// One that follows the usual time of each program, up to `longest`.
    pub fn learned(longest: Option<Duration>) -> Deadline {
        Deadline {
            longest,
            histories: Some(Arc::default()),
        }
    }

    fn histories(&self) -> Option<MutexGuard<'_, Vec<History>>> {
        let histories = self.histories.as_ref()?.lock();
        Some(histories.unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn time(&self, program: usize, warmth: Warmth) -> Option<Duration> {
        let learned = self.histories().and_then(|histories| {
            let history = histories.get(program)?;
            let warm = history
                .warm
                .into_iter()
                .max()
                .filter(|time| !time.is_zero());
            let usual = match warmth {
                Warmth::Cold => history.cold.max(warm),
                Warmth::Warm => warm.or(history.cold),
            }?;
            Some(
                usual
                    .saturating_mul(FACTOR)
                    .max(usual.saturating_add(LEAST_MARGIN)),
            )
        });
        learned.into_iter().chain(self.longest).min()
    }

    /// An inference that timed out counts too, so a device that has only become slower is given
    /// longer when it returns.
    pub(crate) fn note(&self, program: usize, warmth: Warmth, taken: Duration) {
        let Some(mut histories) = self.histories() else {
            return;
        };
        if histories.len() <= program {
            histories.resize(program + 1, History::default());
        }
        let history = &mut histories[program];
        match warmth {
            Warmth::Cold => history.cold = Some(taken),
            Warmth::Warm => {
                history.warm.rotate_right(1);
                history.warm[0] = taken;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Warmth::*, *};

    const fn ms(time: u64) -> Option<Duration> {
        Some(Duration::from_millis(time))
    }

    #[test]
    fn a_learned_deadline_follows_the_slowest_recent_inference() {
        let deadline = Deadline::learned(ms(1000));
        let note = |warmth, time| {
            deadline
                .clone()
                .note(0, warmth, Duration::from_millis(time))
        };
        assert_eq!(deadline.time(0, Cold), ms(1000));
        note(Cold, 100);
        assert_eq!(deadline.time(0, Warm), ms(300));
        note(Warm, 10);
        assert_eq!(deadline.time(0, Warm), ms(60));
        assert_eq!(deadline.time(0, Cold), ms(300));
        assert_eq!(deadline.time(1, Warm), ms(1000));
        note(Warm, 400);
        assert_eq!(deadline.time(0, Warm), ms(1000));
        (0..REMEMBERED).for_each(|_| note(Warm, 40));
        assert_eq!(deadline.time(0, Warm), ms(120));
    }

    #[test]
    fn a_fixed_deadline_learns_nothing() {
        let deadline = Deadline::fixed(None);
        deadline.note(0, Warm, Duration::from_millis(1));
        assert_eq!(deadline.time(0, Warm), None);
    }
}
