//! Seeded random numbers.

use super::Precision;
use std::f64::consts::TAU;

/// What [`Element::fill_random`](super::Element::fill_random) draws from.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Distribution {
    /// Evenly from `low` up to `high`. Integers are rounded down, so each from `low` to `high - 1`
    /// is as likely.
    Uniform {
        /// The least value.
        low: f64,
        /// The end of the range.
        high: f64,
    },
    /// The bell curve. Integers are rounded to the nearest.
    Normal {
        /// Its centre.
        mean: f64,
        /// Its standard deviation.
        deviation: f64,
    },
    /// 1 or 0.
    Bernoulli {
        /// The chance of 1.
        probability: f64,
    },
}

impl Distribution {
    pub(super) fn draws(self, seed: u64, precision: Precision) -> impl Iterator<Item = f64> {
        Philox {
            key: seed,
            counter: 0,
        }
        .map(move |[a, b, c, d]| {
            let first = unit_interval(a, b);
            let second = unit_interval(c, d);
            let (value, round): (f64, fn(f64) -> f64) = match self {
                Distribution::Uniform { low, high } => {
                    (low * (1.0 - first) + high * first, f64::floor)
                }
                Distribution::Normal { mean, deviation } => (
                    mean + deviation * (-2.0 * (1.0 - first).ln()).sqrt() * (TAU * second).cos(),
                    f64::round,
                ),
                Distribution::Bernoulli { probability } => {
                    (f64::from(first < probability), f64::round)
                }
            };
            if precision == Precision::Integer {
                round(value)
            } else {
                value
            }
        })
    }
}

/// A number from 0 up to 1, made of the low 52 of 64 random bits.
pub fn unit_interval(high: u32, low: u32) -> f64 {
    f64::from_bits(1023 << 52 | u64::from(high & 0xF_FFFF) << 32 | u64::from(low)) - 1.0
}

/// The Philox 4×32-10 generator of Salmon and others, which TensorFlow's random operators are
/// defined by.
#[derive(Debug, Clone)]
pub struct Philox {
    /// The seed.
    pub key: u64,
    /// The number of the next block.
    pub counter: u128,
}

impl Philox {
    /// The next 128 random bits.
    pub fn block(&mut self) -> [u32; 4] {
        let mut words = [0, 32, 64, 96].map(|shift| (self.counter >> shift) as u32);
        let mut key = [self.key as u32, (self.key >> 32) as u32];
        for _ in 0..10 {
            let a = 0xD251_1F53 * u64::from(words[0]);
            let b = 0xCD9E_8D57 * u64::from(words[2]);
            words = [
                (b >> 32) as u32 ^ words[1] ^ key[0],
                b as u32,
                (a >> 32) as u32 ^ words[3] ^ key[1],
                a as u32,
            ];
            key = [
                key[0].wrapping_add(0x9E37_79B9),
                key[1].wrapping_add(0xBB67_AE85),
            ];
        }
        self.counter = self.counter.wrapping_add(1);
        words
    }
}

impl Iterator for Philox {
    type Item = [u32; 4];

    fn next(&mut self) -> Option<[u32; 4]> {
        Some(self.block())
    }
}
