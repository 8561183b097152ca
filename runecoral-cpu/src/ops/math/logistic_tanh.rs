//! The logistic function and the hyperbolic tangent.

use runecoral_kernels::float::functions::Function;
use runecoral_model::tensor::ElementType;

use super::functions::{Tabulated, real_function};
use crate::{
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::unary,
};

pub(super) fn logistic(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        ElementType::Int16 => {
            let table = LogisticTable::new(node)?;
            unary(node, node.elementwise(), move |value| table.logistic(value))
        }
        _ => real_function(
            node,
            Tabulated::new(|x| 1.0 / (1.0 + (-x).exp())),
            Function::Logistic,
        ),
    }
}

pub(super) fn tanh(node: &mut Node) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        ElementType::Int16 => {
            let table = LogisticTable::new(node)?;
            unary(node, node.elementwise(), move |value| table.tanh(value))
        }
        _ => real_function(node, Tabulated::new(f32::tanh), Function::Tanh),
    }
}

/// The entries of the reference's table that are one above the rounded curve.
const RAISED: [u8; 44] = [
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41,
    43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
];

/// Both functions in 16-bit fixed point, from one table of the logistic function at steps of 1/24.
#[derive(Clone, Copy)]
struct LogisticTable {
    table: [i32; 256],
    gain: i32,
    shift: u32,
}

impl LogisticTable {
    fn new(node: &Node) -> OpResult<LogisticTable> {
        let input = node.input(0)?;
        let mut gain = f64::from(input.quantized()?.scale) * 3.0 * 4096.0;
        let mut shift = 0;
        ensure!(gain <= 65535.0, "the scale of {input} is too coarse");
        while gain <= 32767.0 / 2.0 && shift < 30 {
            gain *= 2.0;
            shift += 1;
        }
        let entry = |index: usize| {
            (65536.0 / (1.0 + (index as f64 / -24.0).exp())).round() as i32
                + i32::from(RAISED.contains(&(index as u8)))
        };
        Ok(LogisticTable {
            table: std::array::from_fn(entry),
            gain: gain as i32,
            shift,
        })
    }

    /// Whether the input is negative, and the curve at its magnitude with `bits` more bits, unless
    /// that is off the table.
    #[inline(always)]
    fn at(&self, value: i16, bits: u32) -> (bool, Option<i32>) {
        let position =
            (i32::from(value) * self.gain).wrapping_add(1 << self.shift >> 1) >> self.shift;
        let index = position.unsigned_abs() >> bits;
        let beyond = position.wrapping_abs() & ((1 << bits) - 1);
        let entry = index.min(254) as usize;
        let low = self.table[entry];
        let high = self.table[entry + 1];
        (
            position < 0,
            (index < 255).then_some((low << bits) + beyond * (high - low)),
        )
    }

    #[inline(always)]
    fn logistic(&self, value: i16) -> i16 {
        let (is_negative, height) = self.at(value, 9);
        let height = height.unwrap_or(32767 << 10);
        let rounded = if is_negative {
            (1 << 25) - height + 511
        } else {
            height + 512
        };
        (rounded >> 10) as i16
    }

    #[inline(always)]
    fn tanh(&self, value: i16) -> i16 {
        let (is_negative, height) = self.at(value, 8);
        let height = height.unwrap_or(65535 << 8);
        let rounded = if is_negative {
            (1 << 23) - height + 127
        } else {
            height - (1 << 23) + 128
        };
        (rounded >> 8) as i16
    }
}
