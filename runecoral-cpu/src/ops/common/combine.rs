//! Functions of two elements that update a row of bytes in place, for any type of number.

use std::ops::Shl;

use bytemuck::Pod;
use half::{bf16, f16};
use runecoral_model::tensor::{Element, ElementType};

use super::bytes::{typed, typed_mut};
use crate::{error::OpResult, operator::Operand};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum BinaryOp {
    Add,
    Multiply,
    Minimum,
    Maximum,
    And,
    Or,
    ShiftLeft,
    /// Gives its second argument.
    Second,
}

/// Replaces each element of the first slice by a function of it and of that element of the second.
pub(crate) type Combine = fn(&mut [u8], &[u8]);

#[inline(always)]
fn pairwise<T: Pod>(left: &mut [u8], right: &[u8], function: impl Fn(T, T) -> T) {
    let left = typed_mut::<T>(left);
    let right = typed::<T>(right);
    for index in 0..left.len().min(right.len()) {
        left[index] = function(left[index], right[index]);
    }
}

impl BinaryOp {
    /// The loop for the type of `operand`.
    pub fn on(self, operand: Operand) -> OpResult<Combine> {
        use BinaryOp::*;
        use ElementType::*;
        if self == Second {
            return Ok(|left, right| left.copy_from_slice(right));
        }
        if let Minimum | Maximum = self
            && operand.element_type() != Bool
        {
            return with_type!(
                operand,
                T in [f32, f64, f16, bf16, i8, u8, i16, u16, i32, u32, i64, u64]
                    => Ok(self.extreme::<T>())
            );
        }
        // For the others, a sign makes no difference to an integer's bits.
        let combine = match operand.element_type().storage() {
            Bool => self.on_bools(),
            Int8 | UInt8 => self.on_unsigned::<u8>(),
            Int16 | UInt16 => self.on_unsigned::<u16>(),
            Int32 | UInt32 => self.on_unsigned::<u32>(),
            Int64 | UInt64 => self.on_unsigned::<u64>(),
            Float16 => self.arithmetic::<f16>(),
            BFloat16 => self.arithmetic::<bf16>(),
            Float32 => self.arithmetic::<f32>(),
            Float64 => self.arithmetic::<f64>(),
            _ => None,
        };
        combine.ok_or_else(|| unsupported!("the type of {operand}"))
    }

    fn extreme<T: Pod + PartialOrd>(self) -> Combine {
        match self {
            BinaryOp::Minimum => |l, r| pairwise(l, r, |a: T, b| if b < a { b } else { a }),
            _ => |l, r| pairwise(l, r, |a: T, b| if b > a { b } else { a }),
        }
    }

    fn arithmetic<T: Element>(self) -> Option<Combine> {
        match self {
            BinaryOp::Add => Some(|l, r| pairwise(l, r, T::plus)),
            BinaryOp::Multiply => Some(|l, r| pairwise(l, r, T::times)),
            _ => None,
        }
    }

    fn on_unsigned<T: Element + Into<u64> + Shl<usize, Output = T>>(self) -> Option<Combine> {
        match self {
            BinaryOp::And => Some(and_bytes),
            BinaryOp::Or => Some(or_bytes),
            BinaryOp::ShiftLeft => Some(|l, r| pairwise(l, r, shift_left::<T>)),
            _ => self.arithmetic::<T>(),
        }
    }

    fn on_bools(self) -> Option<Combine> {
        use BinaryOp::*;
        match self {
            Multiply | Minimum | And => {
                Some(|l, r| pairwise(l, r, |a: u8, b| (a != 0 && b != 0).into()))
            }
            Add | Maximum | Or => Some(|l, r| pairwise(l, r, |a: u8, b| (a != 0 || b != 0).into())),
            _ => None,
        }
    }
}

fn and_bytes(left: &mut [u8], right: &[u8]) {
    pairwise(left, right, |a: u8, b| a & b);
}

fn or_bytes(left: &mut [u8], right: &[u8]) {
    pairwise(left, right, |a: u8, b| a | b);
}

fn shift_left<T: Element + Into<u64> + Shl<usize, Output = T>>(value: T, count: T) -> T {
    let count: u64 = count.into();
    if count < 8 * size_of::<T>() as u64 {
        value << count as usize
    } else {
        T::ZERO
    }
}

/// Adds the product of each pair to its sum, as far as all three reach.
pub(crate) fn add_products(sums: &mut [f32], left: &[f32], right: &[f32]) {
    for ((sum, left), right) in sums.iter_mut().zip(left).zip(right) {
        *sum += left * right;
    }
}
