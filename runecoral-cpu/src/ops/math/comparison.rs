//! Comparisons, logic and bit operations.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use half::{bf16, f16};
use runecoral_kernels::Multiplier;
use runecoral_model::tensor::{Bool, ElementType};

use crate::{
    elementwise::{Plain, walk},
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{binary, binary_on_bytes, broadcast, unary},
};

macro_rules! comparisons {
    ($($name:ident: $outcomes:pat,)*) => {$(
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            let holds = |outcome| matches!(outcome, $outcomes);
            let comparison = Comparison {
                less: holds(Some(Less)),
                equal: holds(Some(Equal)),
                greater: holds(Some(Greater)),
                unordered: holds(None),
            };
            compare(node, comparison)
        }
    )*};
}

comparisons! {
    equal: Some(Equal),
    not_equal: Some(Less | Greater) | None,
    less: Some(Less),
    less_equal: Some(Less | Equal),
    greater: Some(Greater),
    greater_equal: Some(Greater | Equal),
}

/// The answer for each way in which two values can relate.
#[derive(Clone, Copy)]
struct Comparison {
    less: bool,
    equal: bool,
    greater: bool,
    unordered: bool,
}

impl Comparison {
    fn is_ordering(self) -> bool {
        self.less != self.greater
    }

    #[inline(always)]
    fn on<T: PartialOrd>(self, a: T, b: T) -> Bool {
        let less = a < b;
        let equal = a == b;
        let greater = a > b;
        let unordered = !(less | equal | greater);
        let holds = less & self.less | equal & self.equal | greater & self.greater;
        (holds | unordered & self.unordered).into()
    }
}

fn compare(node: &mut Node, comparison: Comparison) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    // The reference orders 16-bit values as they are, and rescales them only to test for equality.
    let ignores_scales = left.element_type() == ElementType::Int16 && comparison.is_ordering();
    if left.is_quantized() && right.is_quantized() && !ignores_scales {
        return quantized(node, comparison);
    }
    match left.element_type() {
        ElementType::String => strings(node, comparison),
        ElementType::Bool => binary(node, Plain, move |a: Bool, b: Bool| {
            comparison.on(bool::from(a), b.into())
        }),
        ElementType::Float32 => binary(
            node,
            node.elementwise(),
            #[inline(always)]
            move |a: f32, b| comparison.on(a, b),
        ),
        _ => with_type!(left, T in [u8, i8, i16, i32, i64, f16, bf16] => {
            binary(node, Plain, move |a: T, b: T| comparison.on(a, b))
        }),
    }
}

fn quantized(node: &mut Node, comparison: Comparison) -> OpResult<Kernel> {
    /// Bits that values gain before they are brought to one scale.
    const HEADROOM: u32 = 8;
    let rescaler = |input: Operand| -> OpResult<_> {
        let quantization = input.quantized()?;
        let factor = Multiplier::new(quantization.scale.into());
        Ok(move |value: i32| factor.apply((value - quantization.zero_point) << HEADROOM))
    };
    let left = rescaler(node.input(0)?)?;
    let right = rescaler(node.input(1)?)?;
    with_type!(node.input(0)?, T in [u8, i8, i16] => {
        binary(node, Plain, move |a: T, b: T| comparison.on(left(a.into()), right(b.into())))
    })
}

fn strings(node: &mut Node, comparison: Comparison) -> OpResult<Kernel> {
    node.input(1)?.of_type(ElementType::String)?;
    node.output(0)?.of_type(ElementType::Bool)?;
    let [left, right] = broadcast(node)?;
    Ok(Kernel::new(move |run| {
        let lefts = run.inputs.operand(0)?.strings()?;
        let rights = run.inputs.operand(1)?.strings()?;
        let output = run.outputs.get::<Bool>(0)?;
        walk([&left, &right], &mut |block| {
            for (index, result) in output[block.span()].iter_mut().enumerate() {
                let at = |operand| block.at(operand, index / block.len, index % block.len);
                *result =
                    comparison.on::<Ordering>(lefts.get(at(0)).cmp(&rights.get(at(1))), Equal);
            }
        });
        Ok(())
    }))
}

pub(super) fn logical_and(node: &mut Node) -> OpResult<Kernel> {
    binary(node, Plain, |a: Bool, b: Bool| {
        Bool::from(a.into() && b.into())
    })
}

pub(super) fn logical_or(node: &mut Node) -> OpResult<Kernel> {
    binary(node, Plain, |a: Bool, b: Bool| {
        Bool::from(a.into() || b.into())
    })
}

pub(super) fn logical_not(node: &mut Node) -> OpResult<Kernel> {
    unary(node, Plain, |a: Bool| Bool::from(!bool::from(a)))
}

pub(super) fn bitwise_xor(node: &mut Node) -> OpResult<Kernel> {
    use ElementType::*;
    let input = node.input(0)?;
    let types = [input.element_type().storage(); 3];
    match types[0] {
        UInt8 | Int8 => binary_on_bytes(node, types, Plain, |a: u8, b: u8| a ^ b),
        UInt16 | Int16 => binary_on_bytes(node, types, Plain, |a: u16, b: u16| a ^ b),
        UInt32 | Int32 => binary_on_bytes(node, types, Plain, |a: u32, b: u32| a ^ b),
        _ => Err(unsupported!("the type of {input}")),
    }
}

pub(super) fn right_shift(node: &mut Node) -> OpResult<Kernel> {
    with_type!(node.input(0)?, T in [u8, i8, u16, i16, u32, i32] => {
        binary(node, Plain, |a: T, count: T| a >> count.clamp(0, T::BITS as T - 1))
    })
}
