//! Changes of type that ignore quantization.

use bytemuck::{cast_slice, cast_slice_mut};
use half::{bf16, f16};
use num_complex::Complex;
use runecoral_model::tensor::{
    Bool, Element, ElementType,
    ElementType::{Float32, Int8, Int32, Int64, UInt8},
    Number, Sealed,
};

use crate::{
    elementwise::Plain,
    error::OpResult,
    operator::{Kernel, Node},
    ops::common::maps::{one_to_one, unary},
};

/// Elements that are converted at once.
const BATCH: usize = 64;

type Read = fn(&[u8], &mut [Number]);
type Write = fn(&[Number], &mut [u8]);

pub(super) fn cast(node: &mut Node) -> OpResult<Kernel> {
    let ([input, output], loops) = (one_to_one(node)?, node.elementwise());
    let (from, to) = (
        input.element_type().storage(),
        output.element_type().storage(),
    );
    // Types narrower than a byte saturate.
    let narrow = output
        .element_type()
        .range()
        .filter(|_| to != output.element_type())
        .map(|range| range.into_inner());
    match (from, to) {
        (UInt8, Float32) => return unary(node, loops, |x: u8| f32::from(x)),
        (Int8, Float32) => return unary(node, loops, |x: i8| f32::from(x)),
        (Int32, Float32) => return unary(node, loops, |x: i32| x as f32),
        (Float32, Int32) => return unary(node, loops, |x: f32| x as i32),
        (Int64, Int32) => return unary(node, loops, |x: i64| x as i32),
        (Int64, UInt8) => return unary(node, loops, |x: i64| x as u8),
        (Int32, Int64) => return unary(node, loops, |x: i32| i64::from(x)),
        _ => {}
    }
    let ((read, _), (_, write)) = access(from)
        .zip(access(to))
        .ok_or_else(|| unsupported!("a cast from {input} to {output}"))?;
    if from == to && narrow.is_none() {
        return Ok(Kernel::identity());
    }
    // Two steps keep this to two functions for each type, in place of one for each pair.
    Ok(Kernel::new(move |run| {
        let mut numbers = [Number::Integer(0); BATCH];
        let batches = run
            .inputs
            .bytes(0)?
            .chunks(BATCH * from.size())
            .zip(run.outputs.bytes(0)?.chunks_mut(BATCH * to.size()));
        for (values, results) in batches {
            read(values, &mut numbers);
            if let Some((low, high)) = narrow {
                numbers = numbers.map(|number| i32::nearest(number).clamp(low, high).number());
            }
            write(&numbers, results);
        }
        Ok(())
    }))
}

fn access(element_type: ElementType) -> Option<(Read, Write)> {
    fn by<T: bytemuck::Pod>(numbers: &[Number], bytes: &mut [u8], convert: impl Fn(Number) -> T) {
        cast_slice_mut(bytes)
            .iter_mut()
            .zip(numbers)
            .for_each(|(result, &number)| *result = convert(number));
    }
    fn read<T: Element>(bytes: &[u8], numbers: &mut [Number]) {
        numbers
            .iter_mut()
            .zip(cast_slice::<_, T>(bytes))
            .for_each(|(number, value)| *number = value.number());
    }
    macro_rules! types {
        ([$($integer:ty),*], [$($float:ty),*]) => {
            match element_type {
                // As in C, an integer that does not fit keeps its low bits.
                $(<$integer as runecoral_model::tensor::TensorElement>::ELEMENT_TYPE => Some((read::<$integer>, |numbers, bytes| {
                    by(numbers, bytes, |number| match number {
                        Number::Integer(whole) => whole as $integer,
                        real => <$integer>::nearest(real),
                    })
                })),)*
                $(<$float as runecoral_model::tensor::TensorElement>::ELEMENT_TYPE => {
                    Some((read::<$float>, |numbers, bytes| by(numbers, bytes, <$float>::nearest)))
                })*
                ElementType::Bool => Some((
                    |bytes, numbers| numbers.iter_mut().zip(bytes).for_each(|(number, &byte)| *number = byte.min(1).number()),
                    |numbers, bytes| by(numbers, bytes, |number| Bool::from(f64::nearest(number) != 0.0)),
                )),
                _ => None,
            }
        };
    }
    types!([u8, i8, u16, i16, u32, i32, u64, i64], [f16, bf16, f32, f64, Complex<f32>, Complex<f64>])
}

macro_rules! complex_parts {
    ($($name:ident: $z:ident => $part:expr),*) => {$(
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            with_type!(node.input(0)?, T in [Complex<f32>, Complex<f64>] => unary(node, Plain, |$z: T| $part))
        }
    )*};
}

complex_parts!(real: z => z.re, imag: z => z.im, complex_abs: z => z.norm());
