//! Sums, differences and products of two tensors.

use std::array::from_fn;

use super::{
    Code, Output,
    kernels::Kernels,
    pairwise::{Formula, Method},
    rescale::{Clamp, general_factor, quick_reach},
};
use crate::{
    Cpu, Multiplier, ThreadPool,
    float::{functions::clamp, simd::vectorize},
};

/// Bits that the operands of a sum gain before they are brought to one scale.
const HEADROOM: u32 = 20;
/// Elements below which waking other threads costs more than it saves.
const WORTH_SHARING: usize = 96 << 10;
/// A short operand is repeated to about this length, so that the vector loop seldom restarts.
const PATTERN_LEN: usize = 1024;

/// What [`Arithmetic`] computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// `left + right`
    Add,
    /// `left - right`
    Sub,
    /// `left * right`
    Mul,
}

/// An element-wise operation on two quantized tensors.
#[derive(Debug, Clone)]
pub struct Arithmetic {
    operation: Operation,
    codes: [Code; 2],
    operand_factors: [Multiplier; 2],
    factor: Multiplier,
    output: Output,
    /// What one step of each operand adds to a sum.
    slopes: [f64; 2],
    fast: Option<(&'static Kernels, Formula)>,
}

impl Arithmetic {
    /// Takes the left and right operands' codes, and the scales of both and of the output.
    pub fn new(
        cpu: Cpu,
        operation: Operation,
        codes: [Code; 2],
        scales: [f32; 3],
        output: Output,
    ) -> Arithmetic {
        Arithmetic::on(Kernels::of(cpu), operation, codes, scales, output)
    }

    pub(super) fn on(
        kernels: Option<&'static Kernels>,
        operation: Operation,
        codes: [Code; 2],
        scales: [f32; 3],
        output: Output,
    ) -> Arithmetic {
        let [left, right, result] = scales.map(f64::from);
        let common = 2.0 * left.max(right);
        let factor = Multiplier::new(match operation {
            Operation::Mul => left * right / result,
            Operation::Add | Operation::Sub => common / (f64::from(1 << HEADROOM) * result),
        });
        let operand_factors = [left, right].map(|scale| Multiplier::new(scale / common));
        let slopes = [
            left / result,
            if operation == Operation::Sub {
                -right
            } else {
                right
            } / result,
        ];
        let mut arithmetic = Arithmetic {
            operation,
            codes,
            operand_factors,
            factor,
            output,
            slopes,
            fast: None,
        };
        let regular = codes[0].signed == codes[1].signed
            && (operation == Operation::Mul || left.min(right) > 0.0)
            && codes
                .iter()
                .chain([&output.code])
                .all(|code| code.is_regular());
        if let Some(kernels) = kernels.filter(|_| regular) {
            arithmetic.fast = Some((kernels, arithmetic.formula(kernels)));
        }
        arithmetic
    }

    /// Spends some tens of microseconds looking for a quicker way to the same results.
    pub fn tuned(mut self, cpu: Cpu) -> Arithmetic {
        let linear = (self.fast.is_some() && self.operation != Operation::Mul)
            .then(|| self.linear(cpu, self.slopes));
        if let (Some((_, formula)), Some(Some(linear))) = (&mut self.fast, linear) {
            formula.method = linear;
        }
        self
    }

    /// The definition, step by step.
    fn formula(&self, kernels: &Kernels) -> Formula {
        let (clamp, vectors) = (Clamp::new(self.output), &kernels.dense.vectors);
        let method = match self.operation {
            Operation::Mul if 255 * 255 < quick_reach(self.factor, vectors, &clamp) => {
                let mut factors = vec![0; vectors.factor_vectors * vectors.lanes];
                (0..vectors.lanes)
                    .for_each(|lane| (vectors.write_factor)(self.factor, lane, &mut factors));
                Method::QuickProduct(factors)
            }
            Operation::Mul => Method::Product(general_factor(self.factor)),
            Operation::Add | Operation::Sub => Method::Sum {
                operands: self
                    .operand_factors
                    .map(general_factor)
                    .map(|[left, a, b, c, d]| [left + HEADROOM as i32, a, b, c, d]),
                sign: if self.operation == Operation::Sub {
                    -1
                } else {
                    1
                },
                result: general_factor(self.factor),
            },
        };
        Formula {
            signed: self.codes[0].signed,
            zero_points: self.codes.map(|code| code.zero_point),
            method,
            clamp,
        }
    }

    /// Looks near the real `slopes` for one multiply-add that gives the defined result for all
    /// 65,536 pairs of bytes. There usually is one, and it is three times as quick as rounding
    /// six times.
    fn linear(&self, cpu: Cpu, slopes: [f64; 2]) -> Option<Method> {
        let values = self
            .codes
            .map(|code| from_fn::<i32, 256, _>(|byte| code.centred(byte as u8)));
        let sizes = self
            .codes
            .map(|code| f64::from(code.unsigned_zero().max(!code.unsigned_zero())));
        let reach = slopes[0].abs() * sizes[0] + slopes[1].abs() * sizes[1] + 4.0;
        let shift = (16..=24)
            .rev()
            .find(|&shift| reach < f64::from(1 << (31 - shift)))?;
        let nearest = slopes.map(|slope| (slope * f64::from(1 << shift)).round() as i32);

        let (mut results, all) = (
            vec![[0; 256]; 256],
            from_fn::<u8, 256, _>(|byte| byte as u8),
        );
        results
            .iter_mut()
            .zip(all)
            .for_each(|(results, left)| self.span(&[left; 256], &all, results));
        let (code, (min, max)) = (self.output.code, self.output.bounds());
        let (flip, zero) = (code.flip(), i32::from(code.unsigned_zero()));
        let (min, max) = (min - code.zero_point, max - code.zero_point);
        let fraction = (1 << shift) - 1;
        // Each pair bounds the offset from below, unless its result is the lowest, and likewise
        // from above.
        let offset = |factors: [i32; 2]| {
            let (mut lowest, mut highest) = ([0; 256], [fraction; 256]);
            let rights = values[1].map(|right| right * factors[1]);
            for (results, lefts) in results.chunks(16).zip(values[0].chunks(16)) {
                let (lows, highs, rights) = (&mut lowest, &mut highest, &rights);
                vectorize(
                    cpu,
                    #[inline(always)]
                    move || {
                        for (results, left) in results.iter().zip(lefts) {
                            let left = left * factors[0];
                            for at in 0..256 {
                                let (sum, result) = (
                                    left.wrapping_add(rights[at]),
                                    i32::from(results[at] ^ flip).wrapping_sub(zero),
                                );
                                let whole = clamp(result.wrapping_sub(sum >> shift), -2, 2);
                                let least = (whole << shift).wrapping_sub(sum & fraction);
                                // Masks, since conditions would not vectorise.
                                lows[at] = lows[at].max(least & (min.wrapping_sub(result) >> 31));
                                let slack = !(result.wrapping_sub(max) >> 31) & (4 << shift);
                                highs[at] =
                                    highs[at].min(least.wrapping_add(fraction).wrapping_add(slack));
                            }
                        }
                    },
                );
                if lowest.iter().max() > highest.iter().min() {
                    return None;
                }
            }
            lowest.into_iter().max()
        };
        let nudges = [0, 1, -1]
            .into_iter()
            .flat_map(|left| [0, 1, -1].map(|right| [left, right]));
        nudges
            .map(|[left, right]| [nearest[0] + left, nearest[1] + right])
            .find_map(|factors| {
                let zeros =
                    [0, 1].map(|side| self.codes[side].zero_point.wrapping_mul(factors[side]));
                Some(Method::Linear {
                    factors,
                    offset: offset(factors)?
                        .wrapping_sub(zeros[0])
                        .wrapping_sub(zeros[1]),
                    shift,
                })
            })
    }

    /// Fills `output`. Each operand is as long as it, or is shorter and repeats: a scalar, or one
    /// row of many.
    pub fn run(&self, left: &[u8], right: &[u8], output: &mut [u8], pool: &ThreadPool) {
        if left.is_empty() || right.is_empty() {
            return;
        }
        let len = output.len();
        let (mut left_pattern, mut right_pattern) = (None, None);
        let (left, right) = (
            lengthened(left, len, &mut left_pattern),
            lengthened(right, len, &mut right_pattern),
        );
        let part = |mut done: usize, mut output: &mut [u8]| {
            while !output.is_empty() {
                let (left, right) = (&left[done % left.len()..], &right[done % right.len()..]);
                let len = output.len().min(left.len()).min(right.len());
                self.span(&left[..len], &right[..len], &mut output[..len]);
                (done, output) = (done + len, &mut output[len..]);
            }
        };
        if len < WORTH_SHARING {
            return part(0, output);
        }
        let share = len.div_ceil(pool.threads()).next_multiple_of(64);
        pool.for_each(
            output.chunks_mut(share).enumerate(),
            &mut [],
            |(index, output), _| part(index * share, output),
        );
    }

    /// Fills `output` from operands of its length.
    fn span(&self, left: &[u8], right: &[u8], output: &mut [u8]) {
        match &self.fast {
            // SAFETY: the table's instructions were detected, and the formula was made for it.
            Some((kernels, formula)) => unsafe { (kernels.pairwise)(formula, left, right, output) },
            None => output
                .iter_mut()
                .zip(left.iter().zip(right))
                .for_each(|(to, (&a, &b))| *to = self.one(a, b)),
        }
    }

    fn one(&self, left: u8, right: u8) -> u8 {
        let term = |side: usize, byte| {
            self.operand_factors[side].apply(self.codes[side].centred(byte) << HEADROOM)
        };
        self.output.encode(
            self.factor.apply(match self.operation {
                Operation::Add => term(0, left).wrapping_add(term(1, right)),
                Operation::Sub => term(0, left).wrapping_sub(term(1, right)),
                Operation::Mul => self.codes[0]
                    .centred(left)
                    .wrapping_mul(self.codes[1].centred(right)),
            }),
        )
    }
}

/// `operand`, or whole repeats of it in `pattern` if it is short and the output of `len` is not.
fn lengthened<'a>(
    operand: &'a [u8],
    len: usize,
    pattern: &'a mut Option<[u8; PATTERN_LEN]>,
) -> &'a [u8] {
    if operand.len() >= len.min(PATTERN_LEN / 2) {
        return operand;
    }
    let pattern = &mut pattern.insert([operand[0]; PATTERN_LEN])
        [..len.min(PATTERN_LEN) / operand.len() * operand.len()];
    if operand.len() > 1 {
        pattern
            .chunks_exact_mut(operand.len())
            .for_each(|repeat| repeat.copy_from_slice(operand));
    }
    pattern
}
