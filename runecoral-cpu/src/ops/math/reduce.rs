//! Reductions over any axes.

use itertools::Itertools;
use num_traits::AsPrimitive;
use runecoral_kernels::{
    Multiplier,
    scratch::{bytes, take},
};
use runecoral_model::tensor::{
    Bool, Element, ElementType,
    ElementType::{Float32, Int8, UInt8},
};

use crate::{
    elementwise::{Elementwise, Layout, Plain},
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::{
        axis,
        maps::{Encoder, Value, holding, scales},
    },
};

/// Where each element of the input goes.
struct Reduction {
    input: Layout,
    places: Layout,
    /// The number of elements that each result is made of.
    count: usize,
    results: usize,
}

impl Reduction {
    fn new<T: Value>(node: &mut Node) -> OpResult<Reduction> {
        let [input, axes] = node.inputs()?;
        holding::<T>(input).and(holding::<T>(node.output(0)?))?;
        let position =
            |number| axis(number, input.rank()).map_err(|error| invalid!("{axes}: {error}"));
        // A scalar may be reduced over any axes.
        let axes: Vec<_> = axes
            .integers()?
            .filter(|_| input.rank() > 0)
            .map(position)
            .try_collect()?;
        let keeps = node.option::<bool>("keep_dims")?;
        let sizes = input.shape().iter().enumerate();
        let shape = sizes.clone().filter_map(|(axis, &size)| {
            if axes.contains(&axis) {
                keeps.then_some(1)
            } else {
                Some(size)
            }
        });
        let shape = shape.collect_vec();
        node.output_like(input, &shape)?;
        let count = sizes
            .filter(|(axis, _)| axes.contains(axis))
            .map(|(_, size)| size)
            .product();
        let places = Layout::reducing(input.shape(), &axes)?;
        Ok(Reduction {
            input: Layout::contiguous(input.shape())?,
            places,
            count,
            results: shape.iter().product(),
        })
    }

    /// Combines elements as `A`s, and stores what `finish` makes of each total.
    fn kernel<T: Value, A: bytemuck::Pod + From<T> + Send>(
        self,
        loops: impl Elementwise,
        identity: A,
        combine: impl Fn(A, A) -> A + Copy + Send + 'static,
        finish: impl Fn(A) -> T + Send + 'static,
    ) -> OpResult<Kernel> {
        let scratch = bytes::<A>(self.results);
        let kernel = Kernel::new(move |run| {
            let totals = take::<A>(&mut &mut *run.scratch, self.results);
            loops.reduce(
                self.input.view(run.inputs.get::<T>(0)?)?,
                &self.places,
                totals,
                identity,
                combine,
            )?;
            run.outputs
                .get(0)?
                .iter_mut()
                .zip(totals)
                .for_each(|(result, total)| *result = finish(*total));
            Ok(())
        });
        Ok(kernel.with_scratch(scratch))
    }
}

pub(super) fn sum(node: &mut Node) -> OpResult<Kernel> {
    total(node, false)
}

pub(super) fn mean(node: &mut Node) -> OpResult<Kernel> {
    total(node, true)
}

fn total(node: &mut Node, divides: bool) -> OpResult<Kernel> {
    let (input, loops) = (node.input(0)?, node.elementwise());
    if input.element_type() == Float32 {
        let reduction = Reduction::new::<f32>(node)?;
        let divisor = if divides { reduction.count as f32 } else { 1.0 };
        return reduction.kernel(loops, 0.0, |a: f32, b| a + b, move |sum| sum / divisor);
    }
    if !input.is_quantized() {
        return with_type!(input, T in [u8, i8, i16, i32, i64] => {
            let reduction = Reduction::new::<T>(node)?;
            let divisor = if divides { reduction.count.max(1) as i64 } else { 1 };
            reduction.kernel(Plain, 0, i64::wrapping_add, move |sum| AsPrimitive::<T>::as_(sum / divisor))
        });
    }
    let (([from], to), encoder) = (scales(node)?, Encoder::of(node.output(0)?)?);
    with_type!(input, T in [u8, i8, i16] => {
        let reduction = Reduction::new::<T>(node)?;
        let zeros = input.quantized()?.zero_point.wrapping_mul(reduction.count as i32);
        let factor = divided(Multiplier::new(f64::from(from) / f64::from(to)), if divides { reduction.count.max(1) } else { 1 });
        reduction.kernel(loops, 0, i32::wrapping_add, move |sum| encoder.encode::<T>(factor.apply(sum.wrapping_sub(zeros))))
    })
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
    match input.is_quantized() {
        true => with_type!(input, T in [u8, i8, i16] => quantized_product::<T>(node)),
        false if input.element_type() == ElementType::Bool => all(node),
        false => {
            with_type!(input, T in [f32, u8, i8, i16, i32, i64] => Reduction::new::<T>(node)?.kernel(Plain, T::ONE, T::times, |total| total))
        }
    }
}

/// Each step is rescaled by a root of the whole factor, which keeps the running product in range.
fn quantized_product<T: Value + Into<i64>>(node: &mut Node) -> OpResult<Kernel>
where
    i32: AsPrimitive<T>,
{
    /// A running product, or none yet.
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(transparent)]
    struct Running(i64);
    const NONE: i64 = i64::MIN;
    impl<T: Value + Into<i64>> From<T> for Running {
        fn from(code: T) -> Running {
            Running(code.into())
        }
    }

    let (reduction, ([from], to), encoder) = (
        Reduction::new::<T>(node)?,
        scales(node)?,
        Encoder::of(node.output(0)?)?,
    );
    let factor =
        Multiplier::new(f64::from(from) / f64::from(to).powf(1.0 / reduction.count as f64));
    let zero_point = i64::from(node.input(0)?.quantized()?.zero_point);
    let step = move |Running(total), Running(code)| match total {
        NONE => Running(code - zero_point),
        _ => Running(factor.apply_short(total * (code - zero_point)).into()),
    };
    reduction.kernel(Plain, Running(NONE), step, move |Running(total)| {
        encoder.encode::<T>(if total == NONE {
            (1.0 / to).round() as i32
        } else {
            factor.apply_short(total)
        })
    })
}

macro_rules! extremes {
    ($($name:ident: $beats:tt, $worst:ident, $of_flags:ident;)*) => {$(
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            let (input, loops) = (node.input(0)?, node.elementwise());
            match input.element_type() {
                ElementType::Bool => $of_flags(node),
                Float32 | UInt8 | Int8 => with_type!(input, T in [f32, u8, i8] => {
                    Reduction::new::<T>(node)?.kernel(loops, T::$worst, |a, b| if b $beats a { b } else { a }, |best| best)
                }),
                _ => with_type!(input, T in [i16, i32, i64] => {
                    Reduction::new::<T>(node)?.kernel(Plain, T::$worst, |a, b| if b $beats a { b } else { a }, |best| best)
                }),
            }
        }
    )*};
}

extremes! {
    max: >, MIN, any;
    min: <, MAX, all;
}

pub(super) fn any(node: &mut Node) -> OpResult<Kernel> {
    Reduction::new::<Bool>(node)?.kernel(
        Plain,
        Bool::from(false),
        |a, b| Bool::from(a.into() || b.into()),
        |any| any,
    )
}

pub(super) fn all(node: &mut Node) -> OpResult<Kernel> {
    Reduction::new::<Bool>(node)?.kernel(
        Plain,
        Bool::from(true),
        |a, b| Bool::from(a.into() && b.into()),
        |all| all,
    )
}
