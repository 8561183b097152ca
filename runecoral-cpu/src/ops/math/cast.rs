//! Changes of type that ignore quantization.

use half::{bf16, f16};
use num_complex::Complex;
use num_traits::AsPrimitive;
use runecoral_model::tensor::{Element, ElementType, ElementType::*, Number, Sealed};

use crate::{
    elementwise::{Blocks, Plain},
    error::OpResult,
    operator::{Fusable, Kernel, Node},
    ops::common::{one_to_one, typed, typed_mut, unary},
};

/// Elements that are converted at once.
const BATCH: usize = 64;

/// Converts one type to and from [`Number`]s.
struct Converter {
    read: fn(&[u8], &mut [Number]),
    write: fn(&[Number], &mut [u8]),
}

pub(super) fn cast(node: &mut Node) -> OpResult<Kernel> {
    let [input, output] = one_to_one(node)?;
    let loops = node.elementwise();
    let from = input.element_type().storage();
    let to = output.element_type().storage();
    // Types narrower than a byte saturate.
    let narrow = output
        .element_type()
        .range()
        .filter(|_| to != output.element_type())
        .map(|range| range.into_inner());
    match (from, to) {
        (UInt8, Float32) => {
            let kernel = unary(node, loops, |x: u8| f32::from(x))?;
            return Ok(kernel.fusable_as(Some(Fusable::ByteToFloat(f32::from))));
        }
        (Int8, Float32) => {
            let kernel = unary(node, loops, |x: i8| f32::from(x))?;
            return Ok(kernel.fusable_as(Some(Fusable::ByteToFloat(|x| f32::from(x as i8)))));
        }
        (Int32, Float32) => return unary(node, loops, |x: i32| x as f32),
        (Float32, Int32) => return unary(node, loops, |x: f32| x as i32),
        (Int64, Int32) => return unary(node, Plain, |x: i64| x as i32),
        (Int64, UInt8) => return unary(node, Plain, |x: i64| x as u8),
        (Int32, Int64) => return unary(node, Plain, |x: i32| i64::from(x)),
        _ => {}
    }
    let refusal = || unsupported!("a cast from {input} to {output}");
    let read = converter(from).ok_or_else(refusal)?.read;
    let write = converter(to).ok_or_else(refusal)?.write;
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
                for number in &mut numbers {
                    *number = i32::nearest(*number).clamp(low, high).number();
                }
            }
            write(&numbers, results);
        }
        Ok(())
    }))
}

fn converter(element_type: ElementType) -> Option<Converter> {
    Some(match element_type {
        UInt8 => Converter::integer::<u8>(),
        Int8 => Converter::integer::<i8>(),
        UInt16 => Converter::integer::<u16>(),
        Int16 => Converter::integer::<i16>(),
        UInt32 => Converter::integer::<u32>(),
        Int32 => Converter::integer::<i32>(),
        UInt64 => Converter::integer::<u64>(),
        Int64 => Converter::integer::<i64>(),
        Float16 => Converter::float::<f16>(),
        BFloat16 => Converter::float::<bf16>(),
        Float32 => Converter::float::<f32>(),
        Float64 => Converter::float::<f64>(),
        Complex64 => Converter::float::<Complex<f32>>(),
        Complex128 => Converter::float::<Complex<f64>>(),
        Bool => Converter {
            read: |bytes, numbers| Plain.map_slice(bytes, numbers, |byte| byte.min(1).number()),
            write: |numbers, bytes| {
                Plain.map_slice(numbers, bytes, |number| {
                    u8::from(f64::nearest(number) != 0.0)
                })
            },
        },
        _ => return None,
    })
}

impl Converter {
    fn float<T: Element>() -> Converter {
        Converter {
            read: read::<T>,
            write: |numbers, bytes| Plain.map_slice(numbers, typed_mut(bytes), T::nearest),
        }
    }

    fn integer<T: Element>() -> Converter
    where
        i128: AsPrimitive<T>,
    {
        Converter {
            read: read::<T>,
            write: |numbers, bytes| {
                Plain.map_slice(numbers, typed_mut(bytes), |number| match number {
                    // As in C, an integer that does not fit keeps its low bits.
                    Number::Integer(whole) => whole.as_(),
                    real => T::nearest(real),
                });
            },
        }
    }
}

fn read<T: Element>(bytes: &[u8], numbers: &mut [Number]) {
    Plain.map_slice(typed(bytes), numbers, T::number);
}

macro_rules! complex_parts {
    ($($name:ident: $z:ident => $part:expr),*) => {$(
        pub(super) fn $name(node: &mut Node) -> OpResult<Kernel> {
            with_type!(node.input(0)?, T in [Complex<f32>, Complex<f64>] => {
                unary(node, Plain, |$z: T| $part)
            })
        }
    )*};
}

complex_parts!(real: z => z.re, imag: z => z.im, wide_complex_abs: z => z.norm());

pub(super) fn complex_abs(node: &mut Node) -> OpResult<Kernel> {
    if node.input(0)?.element_type() != ElementType::Complex64 {
        return wide_complex_abs(node);
    }
    // The squares cannot overflow in double precision, which is far quicker than `hypot`.
    unary(node, Plain, |z: Complex<f32>| {
        let size = (f64::from(z.re).powi(2) + f64::from(z.im).powi(2)).sqrt();
        if z.re.is_infinite() | z.im.is_infinite() {
            f32::INFINITY
        } else {
            size as f32
        }
    })
}
