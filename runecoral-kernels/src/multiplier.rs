//! Rescaling integers by a real factor, as `docs/numerics.md` defines it.

/// A non-negative real factor as `mantissa * 2^(exponent - 31)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Multiplier {
    /// In `2^30..2^31` when made by [`Multiplier::new`], or zero for a factor too small to matter.
    pub mantissa: i32,
    /// From -31 to 31; positive values shift left.
    pub exponent: i32,
}

impl Multiplier {
    /// The nearest multiplier to `real`. Factors of `2^31` and more saturate; negative ones and NaN
    /// give zero.
    pub fn new(real: f64) -> Multiplier {
        const ZERO: Multiplier = Multiplier {
            mantissa: 0,
            exponent: 0,
        };
        if real.is_nan() || real <= 0.0 {
            return ZERO;
        }
        let significand = real.to_bits() & ((1 << 52) - 1) | 1 << 52;
        let rounded = (significand + (1 << 21)) >> 22;
        let carry = rounded >> 31;
        match (real.to_bits() >> 52) as i32 - 1022 + carry as i32 {
            ..-31 => ZERO,
            32.. => Multiplier {
                mantissa: i32::MAX,
                exponent: 31,
            },
            exponent => Multiplier {
                mantissa: (rounded >> carry) as i32,
                exponent,
            },
        }
    }

    /// Rounds twice: halves upward after the multiply, then away from zero after the shift.
    #[inline]
    pub fn apply(self, value: i32) -> i32 {
        let lifted = value.wrapping_shl(self.exponent.max(0) as u32);
        shift_right_rounded(
            doubling_high_product(lifted, self.mantissa),
            (-self.exponent).max(0) as u32,
        )
    }

    /// Rounds once, with the mantissa cut to 16 bits so that a 48-bit sum cannot overflow.
    #[inline]
    pub fn apply_short(self, value: i64) -> i32 {
        let mantissa = ((i64::from(self.mantissa) + (1 << 15)) >> 16).min(32767);
        let shift = (15 - self.exponent).max(1);
        (value.wrapping_mul(mantissa).wrapping_add(1 << (shift - 1)) >> shift) as i32
    }
}

/// `a * b / 2^31`, halves upward, saturating: the product of two Q0.31 numbers.
#[inline]
pub fn doubling_high_product(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b) + (1 << 30)) >> 31).min(i32::MAX.into()) as i32
}

/// `value / 2^count`, halves away from zero.
#[inline]
pub fn shift_right_rounded(value: i32, count: u32) -> i32 {
    let count = count.min(62);
    let nudge = (1i64 << count >> 1) - i64::from(value < 0 && count > 0);
    ((i64::from(value) + nudge) >> count) as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_a_factor() {
        assert_eq!(
            Multiplier::new(0.75),
            Multiplier {
                mantissa: 3 << 29,
                exponent: 0
            }
        );
        assert_eq!(
            Multiplier::new(1.0 - 1e-12),
            Multiplier {
                mantissa: 1 << 30,
                exponent: 1
            }
        );
        assert_eq!(Multiplier::new(1e-12).apply(i32::MAX), 0);
    }

    #[test]
    fn the_two_steps_break_ties_differently() {
        assert_eq!([-3, 3].map(|x| Multiplier::new(0.5).apply(x)), [-1, 2]);
        assert_eq!([-6, 6].map(|x| Multiplier::new(0.25).apply(x)), [-2, 2]);
        assert_eq!(
            [-6, 6].map(|x| Multiplier::new(0.25).apply_short(x)),
            [-1, 2]
        );
    }
}
