//! Elementwise kernels on quantized tensors. Their functions take and give integers from which the
//! zero point has been subtracted.

use num_traits::AsPrimitive;
use runecoral_kernels::float::functions::clamp;
use runecoral_model::tensor::ElementType::{Int8, Int16, UInt8};

use super::{
    activation::Activation,
    maps::{Storage, binary, one_to_one, unary},
};
use crate::{
    elementwise::Elementwise,
    error::OpResult,
    operator::{Kernel, Node, Operand},
};

/// Adds the output's zero point to a result, and clamps it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OutputRange {
    zero_point: i32,
    min: i32,
    max: i32,
}

impl OutputRange {
    #[inline(never)]
    pub fn new(output: Operand, activation: Activation) -> OpResult<OutputRange> {
        let zero_point = output.quantized()?.zero_point;
        let (min, max) = activation.quantized_bounds(output)?;
        Ok(OutputRange {
            zero_point,
            min,
            max,
        })
    }

    /// For the node's first output. It clamps only to the type.
    #[inline(never)]
    pub fn of(node: &Node) -> OpResult<OutputRange> {
        OutputRange::new(node.output(0)?, Activation::None)
    }

    #[inline(always)]
    pub fn apply<T: Copy + 'static>(self, result: i32) -> T
    where
        i32: AsPrimitive<T>,
    {
        clamp(result.saturating_add(self.zero_point), self.min, self.max).as_()
    }
}

#[inline(never)]
fn zero_point(node: &Node, input: usize) -> OpResult<i32> {
    Ok(node.input(input)?.quantized()?.zero_point)
}

/// A function whose output is as wide as its input. Only 16-bit tensors use `loops`.
pub(crate) fn quantized_unary(
    node: &mut Node,
    loops: impl Elementwise,
    function: impl Fn(i32) -> i32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    if node.input(0)?.element_type() != Int16 {
        return quantized_table(node, &function);
    }
    let output_range = OutputRange::of(node)?;
    let zero_point = zero_point(node, 0)?;
    unary(
        node,
        loops,
        #[inline(always)]
        move |value: i16| output_range.apply::<i16>(function(i32::from(value) - zero_point)),
    )
}

/// Tabulates a function of 8-bit tensors.
#[inline(never)]
pub(crate) fn quantized_table(node: &mut Node, function: &dyn Fn(i32) -> i32) -> OpResult<Kernel> {
    let output_range = OutputRange::of(node)?;
    let zero_point = zero_point(node, 0)?;
    byte_table(node, &|value| {
        output_range.apply(function(value - zero_point))
    })
}

/// Tabulates a function of 8-bit integers as they are stored, zero points included.
#[inline(never)]
pub(crate) fn byte_table(node: &mut Node, function: &dyn Fn(i32) -> u8) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    output.of_types(&[UInt8, Int8])?;
    let lowest: i32 = with_type!(input, T in [u8, i8] => Ok(T::MIN.into()))?;
    let mut table = [0; 256];
    for value in lowest..lowest + 256 {
        table[usize::from(value as u8)] = function(value);
    }
    Ok(Kernel::table(table))
}

/// A function of two tensors of the output's type.
pub(crate) fn quantized_binary<T: Storage + Into<i32>>(
    node: &mut Node,
    loops: impl Elementwise,
    output_range: OutputRange,
    function: impl Fn(i32, i32) -> i32 + Copy + Send + 'static,
) -> OpResult<Kernel>
where
    i32: AsPrimitive<T>,
{
    let left = zero_point(node, 0)?;
    let right = zero_point(node, 1)?;
    binary(
        node,
        loops,
        #[inline(always)]
        move |a: T, b: T| output_range.apply::<T>(function(a.into() - left, b.into() - right)),
    )
}

/// The [`scales`] in double precision, in which LiteRT derives its multipliers.
#[inline(never)]
pub(crate) fn wide_scales<const N: usize>(node: &Node) -> OpResult<([f64; N], f64)> {
    let (inputs, output) = scales(node)?;
    Ok((inputs.map(f64::from), output.into()))
}

/// The scales of the first `N` inputs and of the output.
#[inline(never)]
pub(crate) fn scales<const N: usize>(node: &Node) -> OpResult<([f32; N], f32)> {
    let mut scales = [0.0; N];
    for (index, scale) in scales.iter_mut().enumerate() {
        *scale = node.input(index)?.quantized()?.scale;
    }
    Ok((scales, node.output(0)?.quantized()?.scale))
}
