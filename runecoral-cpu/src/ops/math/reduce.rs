//! Reductions over any axes.

use bytemuck::Pod;
use num_traits::AsPrimitive;
use runecoral_kernels::{Multiplier, scratch};
use runecoral_model::tensor::{
    Bool, Element, ElementType,
    ElementType::{Float32, Int8, UInt8},
};

use crate::{
    elementwise::{Block, Blocks, Elementwise, Layout, Plain, Walk},
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{OutputRange, axis, fill, scales, typed, typed_mut, wide_scales},
};

/// Combines one block of the input into the totals.
type Accumulate = Box<dyn Fn(&Block<2>, &[u8], &mut [u8]) + Send>;

/// Turns the totals into the output.
type Finalize = Box<dyn Fn(&[u8], &mut [u8]) + Send>;

/// The part of a reduction that is compiled for each type.
struct Reducer {
    identity: Vec<u8>,
    accumulate: Accumulate,
}

impl Reducer {
    /// Combines `T`s as `A`s.
    fn new<T: Pod, A: Pod + From<T> + Send>(
        loops: impl Elementwise,
        identity: A,
        combine: impl Fn(A, A) -> A + Copy + Send + 'static,
    ) -> Reducer {
        Reducer {
            identity: bytemuck::bytes_of(&identity).to_vec(),
            accumulate: Box::new(move |block, input, totals| {
                loops.reduce_block(
                    block,
                    typed::<T>(input),
                    typed_mut(totals),
                    identity,
                    combine,
                );
            }),
        }
    }
}

fn finalizer<A: Pod, T: Pod>(function: impl Fn(A) -> T + Copy + Send + 'static) -> Finalize {
    Box::new(move |totals, output| Plain.map_slice(typed(totals), typed_mut(output), function))
}

/// Where each element of the input goes.
struct Reduction {
    /// Over the input, and the places of the results.
    walk: Walk<2>,
    /// The number of elements that each result is made of.
    count: usize,
    results: usize,
}

impl Reduction {
    /// Checks that the output has the type of the input, and sets its shape.
    #[inline(never)]
    fn new(node: &mut Node) -> OpResult<Reduction> {
        let [input, listed] = node.inputs()?;
        node.output(0)?.stored_as(input.element_type().storage())?;
        let mut axes = Vec::new();
        // A scalar may be reduced over any axes.
        for number in listed.integers()?.filter(|_| input.rank() > 0) {
            axes.push(axis(number, input.rank()).map_err(|error| invalid!("{listed}: {error}"))?);
        }
        let keeps_dims: bool = node.option("keep_dims")?;
        let mut shape = Vec::new();
        let mut count = 1;
        for (axis, &size) in input.shape().iter().enumerate() {
            if !axes.contains(&axis) {
                shape.push(size);
                continue;
            }
            count *= size;
            if keeps_dims {
                shape.push(1);
            }
        }
        node.output_like(input, &shape)?;
        Ok(Reduction {
            walk: Walk::new([
                Layout::contiguous(input.shape())?,
                Layout::reducing(input.shape(), &axes)?,
            ]),
            count,
            results: shape.iter().product(),
        })
    }

    /// Without `finalize`, the totals are the output.
    #[inline(never)]
    fn kernel(self, reducer: Reducer, finalize: Option<Finalize>) -> Kernel {
        let totals_len = self.results.saturating_mul(reducer.identity.len());
        let scratch = if finalize.is_some() {
            scratch::bytes::<u8>(totals_len)
        } else {
            0
        };
        let kernel = Kernel::new(move |run| {
            let input = run.inputs.bytes(0)?;
            let output = run.outputs.bytes(0)?;
            let reduce = |totals: &mut [u8]| {
                fill(&reducer.identity, totals);
                self.walk
                    .run(&mut |block| (reducer.accumulate)(block, input, totals));
            };
            match &finalize {
                None => reduce(output),
                Some(finalize) => {
                    let totals = &mut run.scratch[..totals_len];
                    reduce(totals);
                    finalize(totals, output);
                }
            }
            Ok(())
        });
        kernel.with_scratch(scratch)
    }
}

/// For a reduction whose totals are its results.
#[inline(never)]
fn reduce(node: &mut Node, reducer: Reducer) -> OpResult<Kernel> {
    Ok(Reduction::new(node)?.kernel(reducer, None))
}

#[derive(Clone, Copy)]
enum Total {
    Sum,
    Mean,
}

impl Total {
    fn divisor(self, reduction: &Reduction) -> usize {
        match self {
            Total::Sum => 1,
            Total::Mean => reduction.count,
        }
    }
}

pub(super) fn sum(node: &mut Node) -> OpResult<Kernel> {
    total(node, Total::Sum)
}

pub(super) fn mean(node: &mut Node) -> OpResult<Kernel> {
    total(node, Total::Mean)
}

fn total(node: &mut Node, total: Total) -> OpResult<Kernel> {
    let input = node.input(0)?;
    if input.is_quantized() {
        return quantized_total(node, total);
    }
    if input.element_type() != Float32 {
        return integer_total(node, total);
    }
    let reduction = Reduction::new(node)?;
    let divisor = total.divisor(&reduction) as f32;
    let reducer = Reducer::new::<f32, f32>(node.elementwise(), 0.0, |a, b| a + b);
    Ok(reduction.kernel(reducer, Some(finalizer(move |sum: f32| sum / divisor))))
}

fn integer_total(node: &mut Node, total: Total) -> OpResult<Kernel> {
    fn loops<T: Pod>(divisor: i64) -> (Reducer, Finalize)
    where
        i64: From<T> + AsPrimitive<T>,
    {
        let reducer = Reducer::new::<T, i64>(Plain, 0, i64::wrapping_add);
        (
            reducer,
            finalizer::<i64, T>(move |sum| (sum / divisor).as_()),
        )
    }
    let input = node.input(0)?;
    let loops = with_type!(input, T in [u8, i8, i16, i32, i64] => Ok(loops::<T> as fn(_) -> _))?;
    let reduction = Reduction::new(node)?;
    let (reducer, finalize) = loops(total.divisor(&reduction).max(1) as i64);
    Ok(reduction.kernel(reducer, Some(finalize)))
}

fn quantized_total(node: &mut Node, total: Total) -> OpResult<Kernel> {
    let input = node.input(0)?;
    let loops = node.elementwise();
    let ([from], to) = wide_scales(node)?;
    let output_range = OutputRange::of(node)?;
    let reduction = Reduction::new(node)?;
    let zero_points = input
        .quantized()?
        .zero_point
        .wrapping_mul(reduction.count as i32);
    let factor = divided(Multiplier::new(from / to), total.divisor(&reduction).max(1));
    let rescale = move |sum: i32| factor.apply(sum.wrapping_sub(zero_points));
    let reducer = with_type!(input, T in [u8, i8, i16] => {
        Ok(Reducer::new::<T, i32>(loops, 0, i32::wrapping_add))
    })?;
    let finalize = match input.element_type().size() {
        1 => finalizer(move |sum| output_range.apply::<u8>(rescale(sum))),
        _ => finalizer(move |sum| output_range.apply::<i16>(rescale(sum))),
    };
    Ok(reduction.kernel(reducer, Some(finalize)))
}

/// The mantissa is not normalized again.
fn divided(factor: Multiplier, count: usize) -> Multiplier {
    let lift = (count.ilog2() as i32).min(31 + factor.exponent);
    Multiplier {
        mantissa: ((i64::from(factor.mantissa) << lift) / count as i64) as i32,
        exponent: factor.exponent - lift,
    }
}

pub(super) fn product(node: &mut Node) -> OpResult<Kernel> {
    let input = node.input(0)?;
    if input.is_quantized() {
        return quantized_product(node);
    }
    if input.element_type() == ElementType::Bool {
        return all(node);
    }
    let reducer = with_type!(input, T in [f32, u8, i8, i16, i32, i64] => {
        Ok(Reducer::new::<T, T>(Plain, T::ONE, T::times))
    })?;
    reduce(node, reducer)
}

/// Each step is rescaled by a root of the whole factor, which keeps the running product in range.
fn quantized_product(node: &mut Node) -> OpResult<Kernel> {
    /// The running product before the first element.
    const NONE: i64 = i64::MIN;
    let input = node.input(0)?;
    let reduction = Reduction::new(node)?;
    let ([from], to) = scales(node)?;
    let output_range = OutputRange::of(node)?;
    let root = f64::from(to).powf(1.0 / reduction.count as f64);
    let factor = Multiplier::new(f64::from(from) / root);
    let zero_point = i64::from(input.quantized()?.zero_point);
    let step = move |total: i64, value: i64| match total {
        NONE => value - zero_point,
        _ => factor.apply_short(total * (value - zero_point)).into(),
    };
    let rescale = move |total: i64| match total {
        NONE => (1.0 / to).round() as i32,
        _ => factor.apply_short(total),
    };
    let reducer = with_type!(input, T in [u8, i8, i16] => {
        Ok(Reducer::new::<T, i64>(Plain, NONE, step))
    })?;
    let finalize = match input.element_type().size() {
        1 => finalizer(move |total| output_range.apply::<u8>(rescale(total))),
        _ => finalizer(move |total| output_range.apply::<i16>(rescale(total))),
    };
    Ok(reduction.kernel(reducer, Some(finalize)))
}

macro_rules! extremes {
    ($($name:ident: $beats:tt, $worst:ident, $of_bools:ident;)*) => {$(
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            fn best<T: PartialOrd>(a: T, b: T) -> T {
                if b $beats a { b } else { a }
            }
            let input = node.input(0)?;
            let reducer = match input.element_type() {
                ElementType::Bool => return $of_bools(node),
                Float32 | UInt8 | Int8 => with_type!(input, T in [f32, u8, i8] => {
                    Ok(Reducer::new::<T, T>(node.elementwise(), T::$worst, best))
                }),
                _ => with_type!(input, T in [i16, i32, i64] => {
                    Ok(Reducer::new::<T, T>(Plain, T::$worst, best))
                }),
            };
            reduce(node, reducer?)
        }
    )*};
}

extremes! {
    max: >, MIN, any;
    min: <, MAX, all;
}

pub(super) fn any(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(ElementType::Bool)?;
    let or = |a: Bool, b: Bool| Bool::from(a.into() || b.into());
    reduce(node, Reducer::new::<Bool, Bool>(Plain, false.into(), or))
}

pub(super) fn all(node: &mut Node) -> OpResult<Kernel> {
    node.input(0)?.of_type(ElementType::Bool)?;
    let and = |a: Bool, b: Bool| Bool::from(a.into() && b.into());
    reduce(node, Reducer::new::<Bool, Bool>(Plain, true.into(), and))
}
