//! Sums, differences and products of two tensors.

mod linear;

use crate::isa::Cpu;
use crate::multiplier::Multiplier;
use crate::pool::ThreadPool;
use crate::quantized::microkernel::binary::{BinaryMethod, BinaryParams, GeneralFactor};
use crate::quantized::microkernel::rescale::general_factor;
use crate::quantized::microkernel::sets::KernelSet;
use crate::quantized::spec::{Output, QuantizedType};

/// Bits that the operands of a sum gain before they are brought to one scale.
const HEADROOM: u32 = 20;
/// Elements below which waking other threads costs more than it saves.
const PARALLEL_THRESHOLD: usize = 96 << 10;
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

impl Operation {
    /// What a sum multiplies its right operand by.
    fn sign(self) -> i32 {
        if self == Operation::Sub { -1 } else { 1 }
    }
}

/// An element-wise operation on two quantized tensors.
#[derive(Debug, Clone)]
pub struct Arithmetic {
    operation: Operation,
    types: [QuantizedType; 2],
    operand_factors: [Multiplier; 2],
    factor: Multiplier,
    output: Output,
    /// What one step of each operand adds to a sum.
    slopes: [f64; 2],
    fast: Option<(&'static KernelSet, BinaryParams)>,
}

impl Arithmetic {
    /// Takes the left and right operands' types, and the scales of both and of the output.
    pub fn new(
        cpu: Cpu,
        operation: Operation,
        types: [QuantizedType; 2],
        scales: [f32; 3],
        output: Output,
    ) -> Arithmetic {
        Arithmetic::on(KernelSet::of(cpu), operation, types, scales, output)
    }

    pub(super) fn on(
        kernels: Option<&'static KernelSet>,
        operation: Operation,
        types: [QuantizedType; 2],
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
        let slopes = [left / result, f64::from(operation.sign()) * right / result];
        let mut arithmetic = Arithmetic {
            operation,
            types,
            operand_factors,
            factor,
            output,
            slopes,
            fast: None,
        };
        let has_one_signedness = types[0].signed == types[1].signed;
        let has_usable_scales = operation == Operation::Mul || left.min(right) > 0.0;
        let are_regular = [types[0], types[1], output.ty]
            .iter()
            .all(|ty| ty.is_regular());
        let regular = has_one_signedness && has_usable_scales && are_regular;
        if let Some(kernels) = kernels.filter(|_| regular) {
            arithmetic.fast = Some((kernels, arithmetic.params(kernels)));
        }
        arithmetic
    }

    /// The definition, step by step.
    fn params(&self, kernels: &KernelSet) -> BinaryParams {
        let clamp = self.output.clamp();
        let vectors = &kernels.dense.vectors;
        let method = match self.operation {
            Operation::Mul if 255 * 255 < vectors.sum_bound(self.factor, &clamp) => {
                let mut factors = vec![0; vectors.factor_vectors * vectors.lanes];
                for lane in 0..vectors.lanes {
                    (vectors.write_factor)(self.factor, lane, &mut factors);
                }
                BinaryMethod::QuickProduct(factors)
            }
            Operation::Mul => BinaryMethod::Product(general_factor(self.factor)),
            Operation::Add | Operation::Sub => BinaryMethod::Sum {
                operands: self.operand_factors.map(operand_factor),
                sign: self.operation.sign(),
                result: general_factor(self.factor),
            },
        };
        BinaryParams {
            signed: self.types[0].signed,
            zero_points: self.types.map(|ty| ty.zero_point),
            method,
            clamp,
        }
    }

    /// Fills `output`. Each operand is as long as it, or is shorter and repeats: a scalar, or one
    /// row of many.
    pub fn run(&self, left: &[u8], right: &[u8], output: &mut [u8], pool: &ThreadPool) {
        if left.is_empty() || right.is_empty() {
            return;
        }
        let len = output.len();
        let mut left_pattern = None;
        let mut right_pattern = None;
        let left = lengthened(left, len, &mut left_pattern);
        let right = lengthened(right, len, &mut right_pattern);
        let part = |mut done: usize, mut output: &mut [u8]| {
            while !output.is_empty() {
                let left = &left[done % left.len()..];
                let right = &right[done % right.len()..];
                let len = output.len().min(left.len()).min(right.len());
                self.span(&left[..len], &right[..len], &mut output[..len]);
                done += len;
                output = &mut output[len..];
            }
        };
        if len < PARALLEL_THRESHOLD {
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
            // SAFETY: the kernel set proves its instructions, and `params` was made for it.
            Some((kernels, params)) => unsafe { (kernels.binary)(params, left, right, output) },
            None => {
                for (to, (&a, &b)) in output.iter_mut().zip(left.iter().zip(right)) {
                    *to = self.one(a, b);
                }
            }
        }
    }

    fn one(&self, left: u8, right: u8) -> u8 {
        let term = |side: usize, byte| {
            self.operand_factors[side].apply(self.types[side].centred(byte) << HEADROOM)
        };
        self.output.encode(
            self.factor.apply(match self.operation {
                Operation::Add => term(0, left).wrapping_add(term(1, right)),
                Operation::Sub => term(0, left).wrapping_sub(term(1, right)),
                Operation::Mul => self.types[0]
                    .centred(left)
                    .wrapping_mul(self.types[1].centred(right)),
            }),
        )
    }
}

/// The constants that rescale an operand of a sum, after giving it [`HEADROOM`].
fn operand_factor(multiplier: Multiplier) -> GeneralFactor {
    let mut factor = general_factor(multiplier);
    factor[0] += HEADROOM as i32;
    factor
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
    let repeats = len.min(PATTERN_LEN) / operand.len();
    let pattern = &mut pattern.insert([operand[0]; PATTERN_LEN])[..repeats * operand.len()];
    if operand.len() > 1 {
        for repeat in pattern.chunks_exact_mut(operand.len()) {
            repeat.copy_from_slice(operand);
        }
    }
    pattern
}
