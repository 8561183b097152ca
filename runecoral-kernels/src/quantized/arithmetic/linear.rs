//! The search for one multiply-add that gives a sum's defined result for all 65,536 pairs of bytes.
//!
//! There usually is one, and it is three times as quick as rounding six times.

use std::array::from_fn;

use crate::float::functions::clamp;
use crate::isa::Cpu;
use crate::quantized::arithmetic::{Arithmetic, Operation};
use crate::quantized::microkernel::binary::BinaryMethod;
use crate::simd::dispatch::vectorize;

impl Arithmetic {
    /// Spends some tens of microseconds looking for a quicker way to the same results.
    pub fn tuned(mut self, cpu: Cpu) -> Arithmetic {
        if self.fast.is_none() || self.operation == Operation::Mul {
            return self;
        }
        if let Some(linear) = self.find_linear(cpu)
            && let Some((_, params)) = &mut self.fast
        {
            params.method = linear;
        }
        self
    }

    /// Tries the factors that are nearest to the real slopes.
    fn find_linear(&self, cpu: Cpu) -> Option<BinaryMethod> {
        let sizes = self
            .types
            .map(|ty| f64::from(ty.unsigned_zero().max(!ty.unsigned_zero())));
        let reach = self.slopes[0].abs() * sizes[0] + self.slopes[1].abs() * sizes[1] + 4.0;
        let shift = (16..=24)
            .rev()
            .find(|&shift| reach < f64::from(1 << (31 - shift)))?;
        let nearest = self
            .slopes
            .map(|slope| (slope * f64::from(1 << shift)).round() as i32);

        let all: [u8; 256] = from_fn(|byte| byte as u8);
        let mut results = vec![[0; 256]; 256];
        for (results, left) in results.iter_mut().zip(all) {
            self.span(&[left; 256], &all, results);
        }
        for left in [0, 1, -1] {
            for right in [0, 1, -1] {
                let factors = [nearest[0] + left, nearest[1] + right];
                let Some(mut offset) = self.find_offset(cpu, &results, factors, shift) else {
                    continue;
                };
                for (ty, factor) in self.types.iter().zip(factors) {
                    offset = offset.wrapping_sub(ty.zero_point.wrapping_mul(factor));
                }
                return Some(BinaryMethod::Linear {
                    factors,
                    offset,
                    shift,
                });
            }
        }
        None
    }

    /// The least offset with which `factors` give all the `results`, for operands less their zero
    /// points.
    ///
    /// Each pair bounds the offset from below, unless its result is the lowest, and likewise from
    /// above.
    #[inline(never)]
    fn find_offset(
        &self,
        cpu: Cpu,
        results: &[[u8; 256]],
        factors: [i32; 2],
        shift: i32,
    ) -> Option<i32> {
        let terms = |side: usize| -> [i32; 256] {
            from_fn(|byte| self.types[side].centred(byte as u8) * factors[side])
        };
        let lefts = terms(0);
        let rights = &terms(1);
        let ty = self.output.ty;
        let flip = ty.flip();
        let zero = i32::from(ty.unsigned_zero());
        let (min, max) = self.output.bounds();
        let min = min - ty.zero_point;
        let max = max - ty.zero_point;
        let fraction = (1 << shift) - 1;
        let mut lowest = [0; 256];
        let mut highest = [fraction; 256];
        for (results, lefts) in results.chunks(16).zip(lefts.chunks(16)) {
            let lows = &mut lowest;
            let highs = &mut highest;
            vectorize(
                cpu,
                #[inline(always)]
                move || {
                    for (results, left) in results.iter().zip(lefts) {
                        for at in 0..256 {
                            let sum = left.wrapping_add(rights[at]);
                            let result = i32::from(results[at] ^ flip).wrapping_sub(zero);
                            let whole = clamp(result.wrapping_sub(sum >> shift), -2, 2);
                            let least = (whole << shift).wrapping_sub(sum & fraction);
                            // Masks, since conditions would not vectorise.
                            lows[at] = lows[at].max(least & (min.wrapping_sub(result) >> 31));
                            let slack = !(result.wrapping_sub(max) >> 31) & (4 << shift);
                            let most = least.wrapping_add(fraction).wrapping_add(slack);
                            highs[at] = highs[at].min(most);
                        }
                    }
                },
            );
            if lowest.iter().max() > highest.iter().min() {
                return None;
            }
        }
        lowest.into_iter().max()
    }
}
