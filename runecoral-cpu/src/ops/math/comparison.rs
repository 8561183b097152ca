//! Comparisons, logic and bit operations.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use half::{bf16, f16};
use runecoral_kernels::Multiplier;
use runecoral_model::tensor::{Bool, ElementType};

use crate::{
    elementwise::{Plain, walk},
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::maps::{binary, broadcast, holding, unary},
};

macro_rules! comparisons {
    ($($name:ident: $outcomes:pat,)*) => {$(
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            compare(node, Verdicts([Some(Less), Some(Equal), Some(Greater), None].map(|outcome| matches!(outcome, $outcomes))))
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

/// The answer for less, equal, greater and unordered.
#[derive(Clone, Copy)]
struct Verdicts([bool; 4]);

impl Verdicts {
    fn orders(self) -> bool {
        self.0[0] != self.0[2]
    }

    #[inline(always)]
    fn on<T: PartialOrd>(self, a: T, b: T) -> Bool {
        let (Verdicts([less, equal, greater, unordered]), [below, same, above]) =
            (self, [a < b, a == b, a > b]);
        (below & less | same & equal | above & greater | !(below | same | above) & unordered).into()
    }
}

fn compare(node: &mut Node, verdicts: Verdicts) -> OpResult<Kernel> {
    /// Bits that codes gain before they are brought to one scale.
    const HEADROOM: u32 = 8;
    let [left, right] = node.inputs()?;
    match left.element_type() {
        ElementType::String => strings(node, verdicts),
        ElementType::Bool => binary(node, Plain, move |a: Bool, b: Bool| {
            verdicts.on(bool::from(a), b.into())
        }),
        ElementType::Float32 => binary(
            node,
            node.elementwise(),
            #[inline(always)]
            move |a: f32, b| verdicts.on(a, b),
        ),
        // The reference orders 16-bit codes as they are, and rescales them only to test for
        // equality.
        own if left.is_quantized()
            && right.is_quantized()
            && (own != ElementType::Int16 || !verdicts.orders()) =>
        {
            let [left_code, right_code] =
                [left.quantized()?, right.quantized()?].map(|quantization| {
                    let factor = Multiplier::new(quantization.scale.into());
                    move |code: i32| factor.apply((code - quantization.zero_point) << HEADROOM)
                });
            with_type!(left, T in [u8, i8, i16] => {
                binary(node, Plain, move |a: T, b: T| verdicts.on(left_code(a.into()), right_code(b.into())))
            })
        }
        _ => {
            with_type!(left, T in [u8, i8, i16, i32, i64, f16, bf16] => binary(node, Plain, move |a: T, b: T| verdicts.on(a, b)))
        }
    }
}

fn strings(node: &mut Node, verdicts: Verdicts) -> OpResult<Kernel> {
    node.input(1)?
        .of_type(ElementType::String)
        .and(holding::<Bool>(node.output(0)?))?;
    let [left, right] = broadcast(node)?;
    Ok(Kernel::new(move |run| {
        let (lefts, rights) = (
            run.inputs.operand(0)?.strings()?,
            run.inputs.operand(1)?.strings()?,
        );
        let output = run.outputs.get::<Bool>(0)?;
        walk([&left, &right], &mut |block| {
            for (index, result) in output[block.span()].iter_mut().enumerate() {
                let at = |side| block.at(side, index / block.len, index % block.len);
                *result = verdicts.on::<Ordering>(lefts.get(at(0)).cmp(&rights.get(at(1))), Equal);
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
    with_type!(node.input(0)?, T in [u8, i8, u16, i16, u32, i32] => binary(node, Plain, |a: T, b: T| a ^ b))
}

pub(super) fn right_shift(node: &mut Node) -> OpResult<Kernel> {
    with_type!(node.input(0)?, T in [u8, i8, u16, i16, u32, i32] => {
        binary(node, Plain, |a: T, count: T| a >> count.clamp(0, T::BITS as T - 1))
    })
}
