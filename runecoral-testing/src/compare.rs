//! Compares an output with its expected value.

use bytemuck::Pod;
use num_traits::AsPrimitive;
use runecoral::{Complex, ElementType, Tensor, bf16, f16};

/// An element passes when `|got - expected| <= absolute + relative * |expected|`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

/// Says how `got` differs from `expected`, if it does.
pub fn compare(got: &Tensor, expected: &Tensor, tolerance: Tolerance) -> Result<(), String> {
    if got.descriptor() != expected.descriptor() {
        return Err(format!(
            "got{}, expected{}",
            got.descriptor(),
            expected.descriptor()
        ));
    }
    if got.buffer == expected.buffer {
        return Ok(());
    }
    if let (Ok(got), Ok(expected)) = (got.strings(), expected.strings()) {
        let show = |string: &[u8]| string.escape_ascii().to_string();
        let [got, expected] =
            [got, expected].map(|strings| strings.iter().map(show).collect::<Vec<_>>());
        return if got == expected {
            Ok(())
        } else {
            Err(format!("got {got:?}, expected {expected:?}"))
        };
    }

    // A 64-bit integer can differ and still give the same f64, so exact integers are compared as
    // bytes.
    let exact = is_integer(got.element_type) && tolerance == Tolerance::default();
    let size = got.element_type.size();
    let same_bytes = |index: usize| {
        got.buffer[index * size..][..size] == expected.buffer[index * size..][..size]
    };
    let ours = values(got);
    let theirs = values(expected);
    let error = |index: usize| (ours[index] - theirs[index]).norm();
    let close = |index: usize| {
        error(index) <= tolerance.absolute + tolerance.relative * theirs[index].norm()
    };
    let wrong: Vec<usize> = (0..ours.len())
        .filter(|&index| !same_bytes(index) && (exact || !close(index)))
        .collect();
    if wrong.is_empty() {
        return Ok(());
    }
    let worst = wrong.iter().map(|&index| error(index)).fold(0.0, f64::max);
    let mut report = format!(
        "{} of {} elements differ, by up to {worst:e} ({tolerance:?})",
        wrong.len(),
        ours.len()
    );
    let show = |value: Complex<f64>| {
        if value.im == 0.0 {
            value.re.to_string()
        } else {
            value.to_string()
        }
    };
    for &index in wrong.iter().take(6) {
        let at = position(index, &got.shape);
        let shape = &got.shape;
        report += &format!(
            "\n  {at:?} of {shape:?}: got {}, expected {}",
            show(ours[index]),
            show(theirs[index])
        );
    }
    Err(report)
}

pub fn is_integer(element_type: ElementType) -> bool {
    use ElementType::*;
    !matches!(
        element_type,
        Float16 | BFloat16 | Float32 | Float64 | Complex64 | Complex128
    )
}

fn position(mut index: usize, shape: &[i32]) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (place, &size) in position.iter_mut().zip(shape).rev() {
        *place = index % size as usize;
        index /= size as usize;
    }
    position
}

fn values(tensor: &Tensor) -> Vec<Complex<f64>> {
    fn reals<T: Pod + AsPrimitive<f64>>(bytes: &[u8]) -> Vec<Complex<f64>> {
        bytemuck::pod_collect_to_vec::<u8, T>(bytes)
            .iter()
            .map(|value| value.as_().into())
            .collect()
    }
    let paired = |parts: Vec<Complex<f64>>| {
        parts
            .chunks(2)
            .map(|pair| Complex::new(pair[0].re, pair[1].re))
            .collect()
    };
    let bytes = tensor.buffer;
    match tensor.element_type {
        ElementType::Int8 | ElementType::Int4 | ElementType::Int2 => reals::<i8>(bytes),
        ElementType::UInt8 | ElementType::UInt4 | ElementType::Bool => reals::<u8>(bytes),
        ElementType::Int16 => reals::<i16>(bytes),
        ElementType::UInt16 => reals::<u16>(bytes),
        ElementType::Int32 => reals::<i32>(bytes),
        ElementType::UInt32 => reals::<u32>(bytes),
        ElementType::Int64 => reals::<i64>(bytes),
        ElementType::UInt64 => reals::<u64>(bytes),
        ElementType::Float16 => reals::<f16>(bytes),
        ElementType::BFloat16 => reals::<bf16>(bytes),
        ElementType::Float32 => reals::<f32>(bytes),
        ElementType::Float64 => reals::<f64>(bytes),
        ElementType::Complex64 => paired(reals::<f32>(bytes)),
        ElementType::Complex128 => paired(reals::<f64>(bytes)),
        other => panic!("no case has outputs of type {other}"),
    }
}
