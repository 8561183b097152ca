//! The logistic function and the hyperbolic tangent in the 16-bit fixed point that defines the
//! integer LSTMs.
//!
//! Results have 15 fraction bits. Both functions are symmetric, so a table holds one for each
//! magnitude of the input.

use std::sync::OnceLock;

use runecoral_kernels::shift_right_rounded;

const ONE: i32 = i16::MAX as i32;

/// The most integer bits that an input of [`ActivationTable::tanh`] can have.
pub(super) const MAX_INTEGER_BITS: u32 = 6;

/// The integer bits of a gate's sum.
pub(super) const GATE_BITS: u32 = 3;

#[derive(Clone, Copy)]
pub(super) struct ActivationTable {
    by_magnitude: &'static [i16],
    /// The sum of the results for `x` and `-x`.
    mirror: i16,
}

impl ActivationTable {
    pub fn logistic() -> ActivationTable {
        static TABLE: OnceLock<Vec<i16>> = OnceLock::new();
        let function = |x| saturate(doubled_inverse(exp_of_negative(x, GATE_BITS)) << 1);
        ActivationTable {
            by_magnitude: TABLE.get_or_init(|| tabulate(1 << 14, &function)),
            mirror: i16::MAX,
        }
    }

    pub fn tanh(integer_bits: u32) -> ActivationTable {
        static TABLES: [OnceLock<Vec<i16>>; MAX_INTEGER_BITS as usize + 1] =
            [const { OnceLock::new() }; _];
        let function =
            |x| saturate((doubled_inverse(exp_of_negative(x, integer_bits + 1)) - (1 << 13)) << 2);
        ActivationTable {
            by_magnitude: TABLES[integer_bits as usize].get_or_init(|| tabulate(0, &function)),
            mirror: 0,
        }
    }

    #[inline(always)]
    pub fn at(self, x: i16) -> i16 {
        let result = self.by_magnitude[usize::from(x.unsigned_abs())];
        if x < 0 {
            self.mirror.wrapping_sub(result)
        } else {
            result
        }
    }

    pub fn apply(self, values: &mut [i16]) {
        for value in values.iter_mut() {
            *value = self.at(*value);
        }
    }
}

fn tabulate(at_zero: i16, of_negative: &dyn Fn(i32) -> i16) -> Vec<i16> {
    [at_zero]
        .into_iter()
        .chain((1..=1 << 15).map(|magnitude| of_negative(-magnitude)))
        .collect()
}

#[inline(always)]
pub(super) fn saturate(value: i32) -> i16 {
    value.clamp(i16::MIN.into(), i16::MAX.into()) as i16
}

/// The product of a number and one with 15 fraction bits, halves upward.
#[inline(always)]
pub(super) fn times(a: i32, b: i32) -> i32 {
    ((a * b + (1 << 14)) >> 15).min(ONE)
}

/// `e^x` for a negative `x` with `integer_bits`.
fn exp_of_negative(x: i32, integer_bits: u32) -> i32 {
    /// `e^(-1/8)`, then `e^-(2^n)` for `n` from -2 to 4.
    const POWERS: [i32; 8] = [28918, 25520, 19875, 12055, 4435, 600, 11, 0];
    const THIRD: i32 = 10923;
    let quarter_bit = 13 - integer_bits;
    if x < -128 << quarter_bit {
        return 0;
    }
    // A polynomial about -1/8 for the part within a quarter, and a factor for each further bit.
    let rest = (x & ((1 << quarter_bit) - 1)) - (1 << quarter_bit);
    let t = (rest << integer_bits) + (1 << 12);
    let square = times(t, t);
    let cubic = shift_right_rounded(times(square, square), 2) + times(square, t);
    let tail = shift_right_rounded(times(cubic, THIRD) + square, 1);
    let near = (POWERS[0] + times(POWERS[0], t + tail)).min(ONE);
    let quarters = (rest - x) >> quarter_bit;
    (0..7)
        .filter(|bit| quarters >> bit & 1 == 1)
        .fold(near, |result, bit| times(result, POWERS[bit + 1]))
}

/// `2 / (1 + x)` with 13 fraction bits, by three Newton steps, for `x` from 0 to 1.
fn doubled_inverse(x: i32) -> i32 {
    let half = (x + ONE + 1) / 2;
    let first = 23130 + times(half, -15420);
    (0..3).fold(first, |guess, _| {
        guess + (times(guess, (1 << 13) - times(half, guess)) << 2)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_near_the_real_functions() {
        let check = |table: ActivationTable, integer_bits: u32, real: fn(f64) -> f64| {
            for x in (i16::MIN..=i16::MAX).step_by(7) {
                let expected = real(f64::from(x) / f64::from(1 << (15 - integer_bits))) * 32768.0;
                assert!(
                    (f64::from(table.at(x)) - expected).abs() < 16.0,
                    "{x} with {integer_bits} integer bits"
                );
            }
        };
        check(ActivationTable::logistic(), GATE_BITS, |x| {
            1.0 / (1.0 + (-x).exp())
        });
        for bits in 0..=MAX_INTEGER_BITS {
            check(ActivationTable::tanh(bits), bits, f64::tanh);
        }
    }
}
