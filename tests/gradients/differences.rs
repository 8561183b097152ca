//! Finite differences, as the judge of a gradient.

const STEP: f32 = 1.0 / 128.0;
/// Of the slope plus 1. Rounding to `f32` accounts for about a tenth of it.
const TOLERANCE: f64 = 2e-3;

/// What became of the slopes that were compared.
#[derive(Debug, Default, Clone, Copy)]
pub struct Tally {
    pub agreed: usize,
    /// Those among the agreed that are well away from zero.
    pub steep: usize,
    /// Those with a kink or a jump so near that differences say nothing.
    pub skipped: usize,
}

impl Tally {
    /// Compares `slope` with that of `loss` at an offset of zero.
    pub fn compare(&mut self, slope: f32, mut loss: impl FnMut(f32) -> f64) -> Result<(), String> {
        let [a, b, c, d, e] = [-2.0, -1.0, 0.0, 1.0, 2.0].map(|steps| loss(steps * STEP));
        let step = f64::from(STEP);
        let estimate = (a - 8.0 * b + 8.0 * d - e) / (12.0 * step);
        let tolerance = TOLERANCE * (1.0 + estimate.abs());
        // These vanish where the loss is smooth. They do not depend on `slope`.
        let third = e - 2.0 * d + 2.0 * b - a;
        let fourth = e - 4.0 * d + 6.0 * c - 4.0 * b + a;
        if third.abs().max(fourth.abs()) / step > tolerance {
            self.skipped += 1;
            return Ok(());
        }
        let agrees = (f64::from(slope) - estimate).abs() <= tolerance;
        if !agrees {
            return Err(format!("the gradient is {slope}, but the slope {estimate}"));
        }
        self.agreed += 1;
        self.steep += usize::from(estimate.abs() > 10.0 * TOLERANCE);
        Ok(())
    }

    /// Fails if the comparisons showed too little.
    pub fn check(self, is_flat: bool) -> Result<(), String> {
        let has_enough = self.agreed > 3 * self.skipped;
        let is_as_steep_as_expected = if is_flat {
            self.steep == 0
        } else {
            10 * self.steep > self.agreed
        };
        if has_enough && is_as_steep_as_expected {
            return Ok(());
        }
        Err(format!("the comparisons show too little: {self:?}"))
    }
}

pub fn dot(left: &[f32], right: &[f32]) -> f64 {
    assert_eq!(left.len(), right.len());
    let pairs = left.iter().zip(right);
    pairs.map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

#[test]
fn a_wrong_slope_fails_and_a_kink_is_skipped() {
    let mut tally = Tally::default();
    let sine = |offset| f64::from(1.0 + offset).sin();
    tally.compare(1f32.cos(), sine).unwrap();
    tally.compare(1.01 * 1f32.cos(), sine).unwrap_err();
    for kink in [0.0, 0.004, 0.012] {
        let ramp = |offset: f32| f64::from((offset - kink).max(0.0));
        tally.compare(9.0, ramp).unwrap();
    }
    assert_eq!([tally.agreed, tally.skipped], [1, 3]);
    tally.check(false).unwrap_err();
}
