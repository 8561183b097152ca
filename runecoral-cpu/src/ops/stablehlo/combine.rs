//! The functions of two elements that StableHLO applies directly, to windows and to updates.

use half::{bf16, f16};
use runecoral_model::tensor::{Element, ElementType};

use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Function {
    Add,
    Multiply,
    Minimum,
    Maximum,
    And,
    Or,
    ShiftLeft,
    Second,
}

/// Replaces each element of the first slice by a function of it and of that element of the second.
pub(super) type Combine = fn(&mut [u8], &[u8]);

fn pairwise<T: Element>(left: &mut [u8], right: &[u8], function: impl Fn(T, T) -> T) {
    let (left, right): (&mut [T], &[T]) =
        (bytemuck::cast_slice_mut(left), bytemuck::cast_slice(right));
    left.iter_mut()
        .zip(right)
        .for_each(|(left, &right)| *left = function(*left, right));
}

impl Function {
    /// What the subgraph in the option `name` computes. It must be one operator, or give its second
    /// input.
    pub fn of_subgraph(node: &Node, name: &str) -> OpResult<Function> {
        let graph = node.subgraph(node.option(name)?)?;
        let only = match &graph.nodes[..] {
            [] => return Ok(Function::Second),
            [only] => only
                .operator
                .trim_start_matches("STABLEHLO_")
                .trim_start_matches("LOGICAL_"),
            _ => return Err(unsupported!("a computation of more than one operator")),
        };
        Ok(match only {
            "ADD" => Function::Add,
            "MUL" | "MULTIPLY" => Function::Multiply,
            "MINIMUM" => Function::Minimum,
            "MAXIMUM" => Function::Maximum,
            "AND" => Function::And,
            "OR" => Function::Or,
            other => return Err(unsupported!("the computation {other:?}")),
        })
    }

    pub fn on(self, operand: Operand) -> OpResult<Combine> {
        use Function::*;
        let is_bool = operand.element_type() == ElementType::Bool;
        match self {
            Second => Ok(|left, right| left.copy_from_slice(right)),
            Multiply | Minimum | And if is_bool => {
                Ok(|l, r| pairwise(l, r, |a: u8, b| (a != 0 && b != 0).into()))
            }
            Add | Maximum | Or if is_bool => {
                Ok(|l, r| pairwise(l, r, |a: u8, b| (a != 0 || b != 0).into()))
            }
            And | Or | ShiftLeft => {
                with_type!(operand, T in [i8, u8, i16, u16, i32, u32, i64, u64] => Ok(match self {
                    And => |l, r| l.iter_mut().zip(r).for_each(|(a, b)| *a &= b),
                    Or => |l, r| l.iter_mut().zip(r).for_each(|(a, b)| *a |= b),
                    _ => |l, r| pairwise(l, r, |a: T, b| a.unbounded_shl(u32::try_from(i128::from(b)).unwrap_or(u32::MAX))),
                }))
            }
            _ => {
                with_type!(operand, T in [f32, f64, f16, bf16, i8, u8, i16, u16, i32, u32, i64, u64] => Ok(match self {
                    Add => |l, r| pairwise(l, r, T::plus),
                    Multiply => |l, r| pairwise(l, r, T::times),
                    Minimum => |l, r| pairwise(l, r, |a: T, b| if b < a { b } else { a }),
                    _ => |l, r| pairwise(l, r, |a: T, b| if b > a { b } else { a }),
                }))
            }
        }
    }
}

pub(super) fn binary(node: &mut Node, function: Function) -> OpResult<Kernel> {
    let [left, right] = node.inputs()?;
    let combine = function.on(left)?;
    ensure!(
        right.of_type(left.element_type())?.shape() == left.shape(),
        "{left} and {right} differ in shape"
    );
    node.output_like(left, left.shape())?;
    Ok(Kernel::new(move |run| {
        run.outputs.set_bytes(0, run.inputs.bytes(0)?)?;
        combine(run.outputs.bytes(0)?, run.inputs.bytes(1)?);
        Ok(())
    }))
}
