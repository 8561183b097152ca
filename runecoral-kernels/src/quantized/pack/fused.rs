//! The search for float multiply-adds that requantize a channel exactly.
//!
//! After a ReLU, the results are a staircase of at most 255 steps. The two integer roundings are
//! one line through it, but many lines are, and nearly always one whose slope is an `f32`. An
//! offset in the bias turns a sum into a float of `2^23..2^24` for nothing. A fused multiply-add
//! rounds that to another such float, whose low bits are the result. The addend is then a whole
//! number, so the offset has to supply the fraction.
//!
//! Negative results lie on another line, since their halves round downward. So without a ReLU that
//! multiply-add stands for the first rounding only, and another does the second.

use std::ops::RangeInclusive;

use crate::multiplier::Multiplier;
use crate::quantized::spec::QuantizedType;
use crate::simd::int::SMALL_RESULT;

/// From here to twice as far, floats are whole numbers and so are their bits.
const WHOLE: i64 = 1 << 23;
/// Its low 16 bits are zero, and it is whole for `WHOLE / 2` either way.
const ORIGIN: i64 = WHOLE + WHOLE / 2;
/// The exponents whose arithmetic here fits 64 bits.
const EXPONENTS: RangeInclusive<i32> = -20..=8;
/// The last place of an `f32`, in a mantissa of 31 bits.
const ULP: i64 = 1 << 7;
/// A half, in a product with a mantissa.
const HALF: i64 = 1 << 30;

/// `x.mul_add(scale, addend)`
#[derive(Debug, Clone, Copy, Default)]
pub struct Line {
    pub scale: f32,
    pub addend: f32,
}

/// Takes `f32::from_bits(sum + offset)` through the `lines`, of which a ReLU needs only the first.
/// The low 16 bits, signed and saturated, are then the byte to store.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fused {
    pub offset: i32,
    pub lines: [Line; 2],
}

impl Line {
    const IDENTITY: Line = Line {
        scale: 1.0,
        addend: 0.0,
    };

    /// The line that divides the distance from an origin by `2^shift`, and that origin.
    ///
    /// Its scale is a little too large, so that halves round away from zero. The excess is a whole
    /// number at [`ORIGIN`], and too small to move any other value of under 22 bits.
    fn dividing(shift: i32, zero_point: i64) -> (Line, i64) {
        let (excess, origin, whole) = if shift <= 2 {
            (2 << shift, ORIGIN, (ORIGIN >> shift) + 3)
        } else {
            (2, ORIGIN - 3, ORIGIN >> shift)
        };
        let line = Line {
            scale: (WHOLE + excess) as f32 / (WHOLE << shift) as f32,
            addend: (ORIGIN + zero_point - whole) as f32,
        };
        (line, origin)
    }
}

impl Fused {
    /// The constants that give what `multiplier` does for all `sums`, if there are any. Results
    /// have the whole range of `ty`, whose zero point is regular.
    pub fn find(
        multiplier: Multiplier,
        sums: RangeInclusive<i64>,
        ty: QuantizedType,
    ) -> Option<Fused> {
        let zero_point = i64::from(ty.zero_point);
        let lift = i64::from(ty.unsigned_zero());
        let exponent = multiplier.exponent;
        let lowest = i32::try_from(*sums.start()).ok()?;
        let highest = i32::try_from(*sums.end()).ok()?;
        let reach = lowest.unsigned_abs().max(highest.unsigned_abs());
        // Sums that wrap as they are shifted left are no staircase.
        if reach.leading_zeros() as i32 <= exponent {
            return None;
        }
        let results = [lowest, highest].map(|sum| i64::from(multiplier.apply(sum)));
        let [first, last] = results.map(|result| result.clamp(-lift, 255 - lift));
        if first == last {
            return Fused::constant(first + zero_point, sums);
        }
        let fits_halves = results
            .iter()
            .all(|result| result.abs() < SMALL_RESULT.into());
        if !fits_halves || !EXPONENTS.contains(&exponent) {
            return None;
        }
        let staircase = Staircase {
            mantissa: multiplier.mantissa.into(),
            exponent,
            sums,
            results: first..=last,
            limits: -lift..=255 - lift,
        };
        let (unit, intercept, origin, second) = if lift == 0 || exponent >= 0 {
            let intercept = staircase.unit() - staircase.height(1);
            (
                staircase.unit(),
                intercept,
                ORIGIN + zero_point,
                Line::IDENTITY,
            )
        } else if exponent >= -13 || i64::from(reach) < WHOLE / 2 - 8 {
            let (line, origin) = Line::dividing(-exponent, zero_point);
            (2 * HALF, HALF, origin, line)
        } else {
            return None;
        };
        let nearest = (staircase.mantissa + ULP / 2) / ULP * ULP;
        let slopes = [nearest, nearest + ULP, nearest - ULP].into_iter();
        slopes.filter(|&slope| slope <= 2 * HALF).find_map(|slope| {
            let leeway = staircase.leeway(slope);
            let intercepts = intercept + leeway.start()..=intercept + leeway.end();
            let (offset, first) = round_down(&staircase.sums, slope, intercepts, unit, origin)?;
            Some(Fused {
                offset,
                lines: [first, second],
            })
        })
    }

    /// Any finite float times zero will do.
    fn constant(result: i64, sums: RangeInclusive<i64>) -> Option<Fused> {
        let is_finite = sums.end() - sums.start() < i64::from(f32::MAX.to_bits()) - WHOLE;
        let line = Line {
            scale: 0.0,
            addend: (ORIGIN + result) as f32,
        };
        is_finite.then(|| Fused {
            offset: (WHOLE - sums.start()) as i32,
            lines: [line, Line::IDENTITY],
        })
    }
}

/// The `results` of some `sums`, within `limits`.
struct Staircase {
    mantissa: i64,
    exponent: i32,
    sums: RangeInclusive<i64>,
    results: RangeInclusive<i64>,
    limits: RangeInclusive<i64>,
}

impl Staircase {
    /// One step, in a product with the mantissa.
    fn unit(&self) -> i64 {
        1 << (31 - self.exponent)
    }

    /// The least product with the mantissa that gives `result`.
    fn height(&self, result: i64) -> i64 {
        let first_rounding = match (self.exponent < 0, result > 0) {
            (false, _) => 0,
            (true, true) => -HALF,
            (true, false) => HALF,
        };
        result * self.unit() - self.unit() / 2 + first_rounding
    }

    /// What may be added to products with `slope`, for each to lie strictly between the heights
    /// that its product with the mantissa does. On a height, a float might round either way.
    fn leeway(&self, slope: i64) -> RangeInclusive<i64> {
        let mantissa = self.mantissa;
        let (first, last) = self.results.clone().into_inner();
        // A step is `width` sums wide, or one more. Products fall behind the heights over the first
        // kind.
        let width = self.unit() / mantissa;
        let shortfall = self.unit() - width * mantissa;
        let drift = width * slope - self.unit();
        let mut least = i64::MAX;
        let mut most = i64::MIN;
        for steps in [first + 1..last.min(0) + 1, first.max(0) + 1..last + 1] {
            // How far the products of a step's first sum exceed its height.
            let height = self.height(steps.start);
            let sum = (height + mantissa - 1).div_euclid(mantissa);
            let mut with_mantissa = sum * mantissa - height;
            let mut with_slope = sum * slope - height;
            for _ in steps {
                least = least.min(with_slope);
                most = most.max(with_slope);
                with_mantissa -= shortfall;
                let wider = with_mantissa >> 63;
                with_mantissa += wider & mantissa;
                with_slope += drift + (wider & slope);
            }
        }
        if first > *self.limits.start() {
            least = least.min(self.sums.start() * slope - self.height(first));
        }
        if last < *self.limits.end() {
            most = most.max((self.sums.end() + 1) * slope - self.height(last + 1));
        }
        1 - least..=slope - most - 1
    }
}

/// The offset and the line that give `origin + (sum * slope + intercept) / unit`, rounded down, for
/// all `sums` and one of the `intercepts`.
fn round_down(
    sums: &RangeInclusive<i64>,
    slope: i64,
    intercepts: RangeInclusive<i64>,
    unit: i64,
    origin: i64,
) -> Option<(i32, Line)> {
    let (lowest, highest) = intercepts.into_inner();
    // Rounding to the nearest adds a half.
    let above_lowest = |shift: i64| shift * slope + unit / 2 - lowest;
    let least_shift = WHOLE - sums.start();
    let start = above_lowest(least_shift).rem_euclid(unit);
    let shift = least_shift + first_in_window(start, slope % unit, unit, highest - lowest)?;
    if shift + sums.end() >= 2 * WHOLE {
        return None;
    }
    let addend = origin - above_lowest(shift).div_euclid(unit);
    let line = Line {
        scale: slope as f32 / unit as f32,
        addend: addend as f32,
    };
    let offset = i64::from((WHOLE as f32).to_bits()) - WHOLE + shift;
    (line.addend as i64 == addend).then_some((offset as i32, line))
}

/// The least `count` for which `(start + count * step) % modulus` is at most `window`, unless it is
/// far beyond any use. `start` and `step` are below `modulus`.
///
/// It takes as many rounds as Euclid's algorithm: only the first value after each wrap can be in
/// the window, and those values are such a sequence too.
fn first_in_window(start: i64, step: i64, modulus: i64, window: i64) -> Option<i64> {
    if start <= window {
        return Some(0);
    }
    if step == 0 || window < 0 {
        return None;
    }
    // Mirrored, so that the next step is the remainder and not its complement.
    let mirrored = (window - start + modulus).rem_euclid(step);
    let wraps = 1 + first_in_window(mirrored, modulus % step, step, window)?;
    let distance = wraps.checked_mul(modulus)? - start;
    Some((distance - 1) / step + 1).filter(|&count| count < 1 << 31)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn result(fused: Fused, sum: i32, lift: u8) -> i32 {
        let lines = &fused.lines[..if lift == 0 { 1 } else { 2 }];
        let start = f32::from_bits(sum.wrapping_add(fused.offset) as u32);
        let end = (lines.iter()).fold(start, |x, line| x.mul_add(line.scale, line.addend));
        i32::from(end.to_bits() as i16).clamp(-128, 127) + 128
    }

    /// Whether a form is found. Both ways are monotonic, so they agree if they do at the ends and
    /// either side of each step.
    fn check(multiplier: Multiplier, lowest: i32, highest: i32, lift: u8) -> bool {
        let ty = QuantizedType {
            signed: true,
            zero_point: i32::from(lift) - 128,
        };
        let Some(fused) = Fused::find(multiplier, lowest.into()..=highest.into(), ty) else {
            return false;
        };
        let expected =
            |sum: i32| (multiplier.apply(sum).clamp(-255, 255) + i32::from(lift)).clamp(0, 255);
        let mut sums = vec![lowest, highest];
        for step in expected(lowest) + 1..=expected(highest) {
            let mut bounds = [lowest, highest];
            while bounds[1] - bounds[0] > 1 {
                let middle = bounds[0].midpoint(bounds[1]);
                bounds[usize::from(expected(middle) >= step)] = middle;
            }
            sums.extend(bounds);
        }
        for sum in sums {
            assert_eq!(result(fused, sum, lift), expected(sum), "{sum}, {fused:?}");
        }
        true
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(16 * ProptestConfig::default().cases))]

        #[test]
        fn what_is_found_is_exact(
            mantissa in prop_oneof![1i32 << 30.., i32::MAX - 200..],
            zeros in prop_oneof![Just(0), 0..31u32],
            exponent in -24..10,
            (centre, centre_shift) in (any::<i32>(), 0..32u32),
            (reach, reach_shift) in (0..1i32 << 23, 0..23u32),
            lift in prop_oneof![Just(0), Just(255), any::<u8>()],
        ) {
            let multiplier = Multiplier { mantissa: mantissa >> zeros << zeros, exponent };
            let centre: i32 = centre >> centre_shift;
            let reach = reach >> reach_shift;
            check(multiplier, centre.saturating_sub(reach), centre.saturating_add(reach), lift);
        }

        #[test]
        fn windows_are_found_as_by_counting(
            modulus in 1..200i64,
            start in 0..200i64,
            step in 0..200i64,
            window in -1..30i64,
        ) {
            let counted = (0..modulus).find(|count| (start + count * step) % modulus <= window);
            let found = first_in_window(start % modulus, step % modulus, modulus, window);
            prop_assert_eq!(found, counted);
        }
    }

    #[test]
    fn nearly_all_usual_factors_have_a_form() {
        for lift in [0, 100] {
            let factors = (0..1000).map(|index| Multiplier::new(0.002 * 1.006f64.powi(index)));
            let found = factors.filter(|&factor| check(factor, -35_000, 35_000, lift));
            assert!(found.count() > 970);
        }
    }
}
