//! Kernels that apply a function to each element, or to each pair of two broadcast inputs.

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::AsPrimitive;
use runecoral_kernels::float::functions::clamp;
use runecoral_model::tensor::{Element, ElementType, TensorElement};

use super::broadcast_shape;
use crate::{
    elementwise::{Elementwise, Layout, Plain},
    error::OpResult,
    operator::{Kernel, Node, Operand},
};

/// What a tensor can be read and written as.
pub(crate) trait Value: TensorElement + Pod + Send {}

impl<T: TensorElement + Pod + Send> Value for T {}

/// Checks that an operand holds `T`s.
pub(crate) fn holding<T: TensorElement>(operand: Operand) -> OpResult<Operand> {
    match operand.element_type().storage() == T::ELEMENT_TYPE {
        true => Ok(operand),
        false => operand.of_type(T::ELEMENT_TYPE),
    }
}

/// Gives the only output the shape of the first input, and returns both.
pub(crate) fn one_to_one<'a>(node: &mut Node<'a>) -> OpResult<[Operand<'a>; 2]> {
    ensure!(node.output_count() == 1, "it should have one output");
    node.set_output_shape(0, node.input(0)?.shape())?;
    Ok([node.input(0)?, node.output(0)?])
}

/// Gives the only output the shape that the first `N` inputs broadcast to, and returns their
/// layouts in it.
pub(crate) fn broadcast<const N: usize>(node: &mut Node) -> OpResult<[Layout; N]> {
    ensure!(node.output_count() == 1, "it should have one output");
    let inputs = node.inputs::<N>()?;
    let shape = inputs.iter().try_fold(Vec::new(), |shape, input| {
        broadcast_shape(&shape, input.shape())
    })?;
    node.set_output_shape(0, &shape)?;
    let layouts = inputs
        .iter()
        .map(|input| Layout::contiguous(input.shape())?.broadcast_to(&shape));
    layouts
        .collect::<OpResult<Vec<_>>>()?
        .try_into()
        .map_err(|_| invalid!("it should have {N} inputs"))
}

pub(crate) fn unary<T: Value, U: Value>(
    node: &mut Node,
    loops: impl Elementwise,
    function: impl Fn(T) -> U + Copy + Send + 'static,
) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    let layout = Layout::contiguous(&[holding::<T>(input)
        .and(holding::<U>(output))
        .map(|_| input.element_count())?])?;
    Ok(Kernel::new(move |run| {
        loops.map(
            layout.view(run.inputs.get(0)?)?,
            run.outputs.get(0)?,
            function,
        )
    }))
}

pub(crate) fn binary<A: Value, B: Value, U: Value>(
    node: &mut Node,
    loops: impl Elementwise,
    function: impl Fn(A, B) -> U + Copy + Send + 'static,
) -> OpResult<Kernel> {
    holding::<A>(node.input(0)?)
        .and(holding::<B>(node.input(1)?))
        .and(holding::<U>(node.output(0)?))?;
    let [left, right] = broadcast(node)?;
    Ok(Kernel::new(move |run| {
        let (left, right) = (
            left.view(run.inputs.get(0)?)?,
            right.view(run.inputs.get(1)?)?,
        );
        loops.zip(left, right, run.outputs.get(0)?, function)
    }))
}

/// A function of floats, which the 16-bit ones go through in `f32`.
pub(crate) fn float_unary(
    node: &mut Node,
    function: impl Fn(f32) -> f32 + Send + Copy + 'static,
) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        ElementType::Float32 => unary(node, node.elementwise(), function),
        _ => half_unary(node, Box::new(function)),
    }
}

fn half_unary(node: &mut Node, function: Box<dyn Fn(f32) -> f32 + Send>) -> OpResult<Kernel> {
    let [input, _] = one_to_one(node)?;
    with_type!(input, T in [f16, bf16] => holding::<T>(node.output(0)?).map(|_| Kernel::new(move |run| {
        let pairs = run.outputs.get::<T>(0)?.iter_mut().zip(run.inputs.get::<T>(0)?);
        pairs.for_each(|(result, x)| *result = function(x.to_f32()).convert());
        Ok(())
    })))
}

/// A function of two floats, which the 16-bit ones go through in `f32`.
pub(crate) fn float_binary(
    node: &mut Node,
    function: impl Fn(f32, f32) -> f32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    match node.input(0)?.element_type() {
        ElementType::Float32 => binary(node, node.elementwise(), function),
        _ => half_binary(node, Box::new(function)),
    }
}

fn half_binary(node: &mut Node, function: Box<dyn Fn(f32, f32) -> f32 + Send>) -> OpResult<Kernel> {
    with_type!(node.input(0)?, T in [f16, bf16] => {
        holding::<T>(node.input(1)?).and(holding::<T>(node.output(0)?))?;
        let [left, right] = broadcast(node)?;
        Ok(Kernel::new(move |run| {
            let (left, right) = (left.view(run.inputs.get::<T>(0)?)?, right.view(run.inputs.get::<T>(1)?)?);
            Plain.zip(left, right, run.outputs.get::<T>(0)?, |a, b| function(a.to_f32(), b.to_f32()).convert())
        }))
    })
}

/// How a result without its zero point is stored.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Encoder {
    zero_point: i32,
    bounds: (i32, i32),
}

impl Encoder {
    pub fn new(output: Operand, activation: super::Activation) -> OpResult<Encoder> {
        Ok(Encoder {
            zero_point: output.quantized()?.zero_point,
            bounds: activation.code_bounds(output)?,
        })
    }

    /// Clamps only to the type.
    pub fn of(output: Operand) -> OpResult<Encoder> {
        Encoder::new(output, super::Activation::None)
    }

    #[inline(always)]
    pub fn encode<T: Copy + 'static>(self, centred: i32) -> T
    where
        i32: AsPrimitive<T>,
    {
        clamp(
            centred.saturating_add(self.zero_point),
            self.bounds.0,
            self.bounds.1,
        )
        .as_()
    }
}

/// A function from quantized codes to codes of the same width, both without their zero points.
pub(crate) fn code_unary(
    node: &mut Node,
    encoder: Encoder,
    function: impl Fn(i32) -> i32 + Copy + Send + 'static,
) -> OpResult<Kernel> {
    let zero_point = node.input(0)?.quantized()?.zero_point;
    match node.input(0)?.element_type() {
        ElementType::Int16 => unary(node, node.elementwise(), move |code: i16| {
            encoder.encode::<i16>(function(i32::from(code) - zero_point))
        }),
        _ => byte_table(node, &|code| encoder.encode(function(code - zero_point))),
    }
}

/// Tabulates a function of 8-bit integers.
pub(crate) fn byte_table(node: &mut Node, function: &dyn Fn(i32) -> u8) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    output.of_types(&[ElementType::UInt8, ElementType::Int8])?;
    with_type!(input, T in [u8, i8] => Ok(Kernel::table(std::array::from_fn(|byte| function((byte as T).into())))))
}

/// A function of two quantized codes of the output's type, all without their zero points.
pub(crate) fn code_binary<T: Value + Into<i32>>(
    node: &mut Node,
    loops: impl Elementwise,
    encoder: Encoder,
    function: impl Fn(i32, i32) -> i32 + Copy + Send + 'static,
) -> OpResult<Kernel>
where
    i32: AsPrimitive<T>,
{
    let [left, right] = [
        node.input(0)?.quantized()?.zero_point,
        node.input(1)?.quantized()?.zero_point,
    ];
    binary(
        node,
        loops,
        #[inline(always)]
        move |a: T, b: T| encoder.encode::<T>(function(a.into() - left, b.into() - right)),
    )
}

/// The [`scales`] in double precision, in which LiteRT derives its multipliers.
pub(crate) fn wide_scales<const N: usize>(node: &Node) -> OpResult<([f64; N], f64)> {
    scales(node).map(|(inputs, output)| (inputs.map(f64::from), output.into()))
}

/// The scales of the first `N` inputs and of the output.
pub(crate) fn scales<const N: usize>(node: &Node) -> OpResult<([f32; N], f32)> {
    let mut scales = [0.0; N];
    for (scale, input) in scales.iter_mut().zip(node.inputs::<N>()?) {
        *scale = input.quantized()?.scale;
    }
    Ok((scales, node.output(0)?.quantized()?.scale))
}
