//! A deadline that follows how long a program takes on a device.

use std::time::Duration;

/// The usual time is the longest of so many inferences.
const REMEMBERED: usize = 8;
const FACTOR: u32 = 3;
/// Covers a busy machine's scheduler, which does not scale with the model.
const LEAST_MARGIN: Duration = Duration::from_millis(50);

/// The times of the last inferences that succeeded, without their waits for other contexts.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct UsualTime([Duration; REMEMBERED]);

impl UsualTime {
    pub fn note(&mut self, taken: Duration) {
        self.0.rotate_right(1);
        self.0[0] = taken;
    }

    /// `None` before the first inference.
    pub fn deadline(&self) -> Option<Duration> {
        let usual = self.0.into_iter().max().filter(|time| !time.is_zero())?;
        Some((usual * FACTOR).max(usual + LEAST_MARGIN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deadline_follows_the_slowest_recent_inference() {
        let mut usual = UsualTime::default();
        assert_eq!(usual.deadline(), None);
        let mut after = |milliseconds| {
            usual.note(Duration::from_millis(milliseconds));
            usual.deadline().unwrap().as_millis()
        };
        assert_eq!([10, 100].map(&mut after), [60, 300]);
        assert_eq!([40; 8].map(after), [300, 300, 300, 300, 300, 300, 300, 120]);
    }
}
