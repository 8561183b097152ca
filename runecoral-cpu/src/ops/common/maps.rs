//! Kernels that apply a function to each element, or to each pair of two broadcast inputs.
//!
//! Only the innermost loop is compiled for each function and type. The checks and the walk around
//! it work on bytes, and are compiled once. Pass [`Plain`](crate::elementwise::Plain) loops for
//! what is rare: the vectorized ones are compiled for each instruction set too.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};
use runecoral_model::tensor::{Element, ElementType, TensorElement};

use super::{
    bytes::{fill, typed, typed_mut},
    shape::broadcast_shape,
};
use crate::{
    elementwise::{Block, Elementwise, Layout, Walk},
    error::OpResult,
    operator::{Kernel, Node, Operand},
};

/// 16-bit floats that are widened at once, on the stack.
const BATCH: usize = 64;

/// Short rows that count as one, and the length below which a row is short.
const PATTERN_ROWS: usize = 32;

/// Maps a whole input to the output.
type UnaryLoop = Box<dyn Fn(&[u8], &mut [u8]) + Send>;

/// Maps one block of two inputs to its part of the output.
type BinaryLoop = Box<dyn Fn(&Block<2>, &[u8], &[u8], &mut [u8]) + Send>;

/// What a tensor can be read and written as.
pub(crate) trait Storage: TensorElement + Pod + Send {}

impl<T: TensorElement + Pod + Send> Storage for T {}

/// Gives the only output the shape of the first input, and returns both.
#[inline(never)]
pub(crate) fn one_to_one<'a>(node: &mut Node<'a>) -> OpResult<[Operand<'a>; 2]> {
    ensure!(node.output_count() == 1, "it should have one output");
    let input = node.input(0)?;
    node.set_output_shape(0, input.shape())?;
    Ok([input, node.output(0)?])
}

/// Gives the only output the shape that the first `N` inputs broadcast to, and returns their
/// layouts in it.
#[inline(never)]
pub(crate) fn broadcast<const N: usize>(node: &mut Node) -> OpResult<[Layout; N]> {
    let layouts = broadcast_inputs(node, N)?;
    layouts
        .try_into()
        .map_err(|_| invalid!("it should have {N} inputs"))
}

#[inline(never)]
fn broadcast_inputs(node: &mut Node, count: usize) -> OpResult<Vec<Layout>> {
    ensure!(node.output_count() == 1, "it should have one output");
    let mut shape = Vec::new();
    for index in 0..count {
        shape = broadcast_shape(&shape, node.input(index)?.shape())?;
    }
    node.set_output_shape(0, &shape)?;
    let mut layouts = Vec::new();
    for index in 0..count {
        let own = Layout::contiguous(node.input(index)?.shape())?;
        layouts.push(own.broadcast_to(&shape)?);
    }
    Ok(layouts)
}

pub(crate) fn unary<T: Storage, U: Storage>(
    node: &mut Node,
    loops: impl Elementwise,
    function: impl Fn(T) -> U + Copy + Send + 'static,
) -> OpResult<Kernel> {
    unary_on_bytes(
        node,
        [T::ELEMENT_TYPE, U::ELEMENT_TYPE],
        unary_loop(loops, function),
    )
}

fn unary_loop<T: Pod, U: Pod>(
    loops: impl Elementwise,
    function: impl Fn(T) -> U + Copy + Send + 'static,
) -> UnaryLoop {
    Box::new(move |input, output| loops.map_slice(typed(input), typed_mut(output), function))
}

/// Checks that the input and the output are stored as `types`, and runs `map` on them.
#[inline(never)]
pub(crate) fn unary_on_bytes(
    node: &mut Node,
    types: [ElementType; 2],
    map: UnaryLoop,
) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    input.stored_as(types[0])?;
    output.stored_as(types[1])?;
    Ok(Kernel::new(move |run| {
        map(run.inputs.bytes(0)?, run.outputs.bytes(0)?);
        Ok(())
    }))
}

pub(crate) fn binary<A: Storage, B: Storage, U: Storage>(
    node: &mut Node,
    loops: impl Elementwise,
    function: impl Fn(A, B) -> U + Copy + Send + 'static,
) -> OpResult<Kernel> {
    let types = [A::ELEMENT_TYPE, B::ELEMENT_TYPE, U::ELEMENT_TYPE];
    binary_on_bytes(node, types, loops, function)
}

/// Checks that the two inputs and the output are stored as `types`. `function` sees their bits, so
/// that one loop can serve several types.
pub(crate) fn binary_on_bytes<A: Pod, B: Pod, U: Pod>(
    node: &mut Node,
    types: [ElementType; 3],
    loops: impl Elementwise,
    function: impl Fn(A, B) -> U + Copy + Send + 'static,
) -> OpResult<Kernel> {
    binary_kernel(node, types, binary_loop(loops, function))
}

fn binary_loop<A: Pod, B: Pod, U: Pod>(
    loops: impl Elementwise,
    function: impl Fn(A, B) -> U + Copy + Send + 'static,
) -> BinaryLoop {
    Box::new(move |block, left, right, output| {
        loops.zip_broadcast(
            block,
            typed(left),
            typed(right),
            typed_mut(output),
            function,
        );
    })
}

#[inline(never)]
fn binary_kernel(node: &mut Node, types: [ElementType; 3], zip: BinaryLoop) -> OpResult<Kernel> {
    node.input(0)?.stored_as(types[0])?;
    node.input(1)?.stored_as(types[1])?;
    node.output(0)?.stored_as(types[2])?;
    let sizes = types.map(ElementType::size);
    let size = sizes[2];
    let walk = Walk::new(broadcast::<2>(node)?);
    Ok(Kernel::new(move |run| {
        let left = run.inputs.bytes(0)?;
        let right = run.inputs.bytes(1)?;
        let output = run.outputs.bytes(0)?;
        walk.run(&mut |block| {
            let span = block.span();
            let results = &mut output[span.start * size..span.end * size];
            match repeated_short_row(block).filter(|&side| sizes[side] <= size_of::<u32>()) {
                Some(side) => zip_by_pattern(&zip, block, side, sizes, [left, right], results),
                None => zip(block, left, right, results),
            }
        });
        Ok(())
    }))
}

/// The operand that is one row, too short for vectors, beside many contiguous rows of the other.
/// An image's three channels meet their means so.
fn repeated_short_row(block: &Block<2>) -> Option<usize> {
    let is_narrow = block.len < PATTERN_ROWS && block.rows >= 2 * PATTERN_ROWS;
    let side = [[0, block.len as isize], [block.len as isize, 0]];
    let side = side.iter().position(|steps| *steps == block.row_steps);
    side.filter(|_| is_narrow && block.steps == [1, 1])
}

/// Repeats the row of the operand `side`, whose elements have at most four bytes, so that many rows
/// count as one.
#[inline(never)]
fn zip_by_pattern(
    zip: &BinaryLoop,
    block: &Block<2>,
    side: usize,
    sizes: [usize; 3],
    inputs: [&[u8]; 2],
    results: &mut [u8],
) {
    let row = &inputs[side][block.starts[side] * sizes[side]..][..block.len * sizes[side]];
    let mut aligned = [0u32; PATTERN_ROWS * PATTERN_ROWS];
    let pattern = &mut cast_slice_mut(&mut aligned)[..PATTERN_ROWS * row.len()];
    fill(row, pattern);
    let mut inputs = [inputs[1 - side]; 2];
    inputs[side] = pattern;
    let mut merged = Block::contiguous(block.len * PATTERN_ROWS);
    merged.rows = block.rows / PATTERN_ROWS;
    merged.starts[1 - side] = block.starts[1 - side];
    merged.row_steps[1 - side] = merged.len as isize;
    let done = merged.rows * merged.len;
    let (whole, rest) = results.split_at_mut(done * sizes[2]);
    zip(&merged, inputs[0], inputs[1], whole);
    if !rest.is_empty() {
        let mut last = Block::contiguous(rest.len() / sizes[2]);
        last.starts[1 - side] = block.starts[1 - side] + done;
        zip(&last, inputs[0], inputs[1], rest);
    }
}

/// A function of floats, which the 16-bit ones go through in `f32`.
pub(crate) fn float_unary(
    node: &mut Node,
    function: impl Fn(f32) -> f32 + Send + Copy + 'static,
) -> OpResult<Kernel> {
    float_unary_with(node, node.elementwise(), function)
}

/// Like [`float_unary`], with a choice of loops.
pub(crate) fn float_unary_with(
    node: &mut Node,
    loops: impl Elementwise,
    function: impl Fn(f32) -> f32 + Send + Copy + 'static,
) -> OpResult<Kernel> {
    float_unary_kernel(node, unary_loop(loops, function))
}

/// Like [`float_unary`], for a loop over `f32`.
#[inline(never)]
pub(crate) fn float_unary_kernel(node: &mut Node, map: UnaryLoop) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let types = [input.element_type(); 2];
    if input.element_type() == ElementType::Float32 {
        return unary_on_bytes(node, types, map);
    }
    let half = Half::of(input)?;
    let widened = move |input: &[u8], output: &mut [u8]| {
        let mut values = [0.0; BATCH];
        let mut results = [0.0; BATCH];
        for (index, output) in typed_mut::<u16>(output).chunks_mut(BATCH).enumerate() {
            let input = &typed::<u16>(input)[index * BATCH..][..output.len()];
            for (at, &bits) in input.iter().enumerate() {
                values[at] = (half.widen)(bits);
            }
            map(
                cast_slice(&values),
                cast_slice_mut(&mut results[..output.len()]),
            );
            half.store(&results, output);
        }
    };
    unary_on_bytes(node, types, Box::new(widened))
}

/// A function of two floats, which the 16-bit ones go through in `f32`.
pub(crate) fn float_binary(
    node: &mut Node,
    function: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    float_binary_with(node, node.elementwise(), function)
}

/// Like [`float_binary`], with a choice of loops.
pub(crate) fn float_binary_with(
    node: &mut Node,
    loops: impl Elementwise,
    function: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    float_binary_kernel(node, binary_loop(loops, function))
}

#[inline(never)]
fn float_binary_kernel(node: &mut Node, zip: BinaryLoop) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let types = [input.element_type(); 3];
    if input.element_type() == ElementType::Float32 {
        return binary_kernel(node, types, zip);
    }
    let half = Half::of(input)?;
    let widened = move |block: &Block<2>, left: &[u8], right: &[u8], output: &mut [u8]| {
        let inputs = [typed::<u16>(left), typed(right)];
        let mut values = [[0.0; BATCH]; 2];
        let mut results = [0.0; BATCH];
        let mut row = 0;
        let mut column = 0;
        for output in typed_mut::<u16>(output).chunks_mut(BATCH) {
            let [left, right] = &mut values;
            for at in 0..output.len() {
                left[at] = (half.widen)(inputs[0][block.at(0, row, column)]);
                right[at] = (half.widen)(inputs[1][block.at(1, row, column)]);
                column += 1;
                if column == block.len {
                    row += 1;
                    column = 0;
                }
            }
            let batch = Block::contiguous(output.len());
            zip(
                &batch,
                cast_slice(left),
                cast_slice(right),
                cast_slice_mut(&mut results),
            );
            half.store(&results, output);
        }
    };
    binary_kernel(node, types, Box::new(widened))
}

/// Converts the bits of one of the 16-bit float types.
#[derive(Clone, Copy)]
struct Half {
    widen: fn(u16) -> f32,
    narrow: fn(f32) -> u16,
}

impl Half {
    fn of(operand: Operand) -> OpResult<Half> {
        with_type!(operand, T in [f16, bf16] => Ok(Half {
            widen: |bits| T::from_bits(bits).to_f32(),
            narrow: |value| value.convert::<T>().to_bits(),
        }))
    }

    fn store(self, values: &[f32], output: &mut [u16]) {
        for (at, bits) in output.iter_mut().enumerate() {
            *bits = (self.narrow)(values[at]);
        }
    }
}
