//! Operators that work on each row of the last axis alone.

use runecoral_kernels::simd::vectorize;

use crate::{
    error::OpResult,
    operator::{Kernel, Node, Operand},
    ops::common::{Storage, typed, typed_mut, unary_on_bytes},
};

/// Running totals that a fold keeps side by side.
const LANES: usize = 16;

/// A kernel that fills each row of the output from that row of the input, with vector instructions.
pub(super) fn by_row<T: Storage, U: Storage>(
    node: &mut Node,
    compute: impl Fn(&[T], &mut [U]) + Copy + Send + 'static,
) -> OpResult<Kernel> {
    let cpu = node.cpu();
    let len = row_len(node.input(0)?)?;
    let map = move |input: &[u8], output: &mut [u8]| {
        let input = typed(input);
        let output = typed_mut(output);
        vectorize(
            cpu,
            #[inline(always)]
            move || each_row(len, input, output, compute),
        );
    };
    unary_on_bytes(node, [T::ELEMENT_TYPE, U::ELEMENT_TYPE], Box::new(map))
}

/// Like [`by_row`] but compiled once, for what is rare or gains little from vector instructions.
pub(super) fn by_row_plain<T: Storage, U: Storage>(
    node: &mut Node,
    compute: impl Fn(&[T], &mut [U]) + Copy + Send + 'static,
) -> OpResult<Kernel> {
    let len = row_len(node.input(0)?)?;
    let map = move |input: &[u8], output: &mut [u8]| {
        each_row(len, typed(input), typed_mut(output), compute)
    };
    unary_on_bytes(node, [T::ELEMENT_TYPE, U::ELEMENT_TYPE], Box::new(map))
}

#[inline(never)]
pub(super) fn row_len(input: Operand) -> OpResult<usize> {
    let len = input.shape().last().copied();
    len.ok_or_else(|| invalid!("{input} should have a dimension"))
}

#[inline(always)]
fn each_row<T, U>(len: usize, input: &[T], output: &mut [U], compute: impl Fn(&[T], &mut [U])) {
    for row in 0..input.len() / len {
        compute(&input[row * len..][..len], &mut output[row * len..][..len]);
    }
}

/// Combines what `term` makes of each value, in an order that vectorises.
#[inline(always)]
pub(super) fn fold(
    values: &[f32],
    identity: f32,
    term: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (groups, rest) = values.as_chunks::<LANES>();
    let mut totals = [identity; LANES];
    for group in groups {
        for lane in 0..LANES {
            totals[lane] = combine(totals[lane], term(group[lane]));
        }
    }
    for &half in &[8, 4, 2, 1] {
        for lane in 0..half {
            totals[lane] = combine(totals[lane], totals[lane + half]);
        }
    }
    rest.iter()
        .fold(totals[0], |total, &value| combine(total, term(value)))
}
