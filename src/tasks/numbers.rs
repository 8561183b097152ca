//! Arithmetic on the elements of tensors.

use bytemuck::Pod;
use half::{bf16, f16};
use num_traits::AsPrimitive;
use runecoral_model::tensor::{ElementType, Quantization, TensorInfo};

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

pub fn softmax(logits: &mut [f32]) {
    let (_, largest) = best(logits.iter().copied());
    for logit in logits.iter_mut() {
        *logit = (*logit - largest).exp();
    }
    let total: f32 = logits.iter().sum();
    logits.iter_mut().for_each(|odds| *odds /= total);
}

/// The position and value of the first maximum.
pub fn best(values: impl Iterator<Item = f32>) -> (usize, f32) {
    let better = |best: (usize, f32), next: (usize, f32)| if next.1 > best.1 { next } else { best };
    values.enumerate().fold((0, f32::NEG_INFINITY), better)
}

/// The lowest and the highest real number of a quantized tensor.
pub fn quantized_span(tensor: &TensorInfo) -> Option<[f32; 2]> {
    let codes = tensor.quantization()?;
    let ends = match tensor.element_type() {
        ElementType::UInt8 => [0, 255],
        ElementType::Int8 => [-128, 127],
        ElementType::Int16 => [-32768, 32767],
        _ => return None,
    };
    Some(ends.map(|code: i32| codes.dequantize(code)))
}

/// Appends the real value of each element, or nothing if they are not numbers.
pub fn dequantize(
    element_type: ElementType,
    bytes: &[u8],
    quantization: Option<Quantization>,
    reals: &mut Vec<f32>,
) {
    fn extend<T: Pod + AsPrimitive<f32>>(bytes: &[u8], codes: Quantization, reals: &mut Vec<f32>) {
        let elements = bytes.chunks_exact(size_of::<T>());
        let values = elements.map(bytemuck::pod_read_unaligned::<T>);
        reals.extend(values.map(|value| (value.as_() - codes.zero_point as f32) * codes.scale));
    }
    let extend = match element_type {
        ElementType::UInt8 | ElementType::Bool => extend::<u8>,
        ElementType::Int8 => extend::<i8>,
        ElementType::Int16 => extend::<i16>,
        ElementType::Int32 => extend::<i32>,
        ElementType::Int64 => extend::<i64>,
        ElementType::Float16 => extend::<f16>,
        ElementType::BFloat16 => extend::<bf16>,
        ElementType::Float32 => extend::<f32>,
        ElementType::Float64 => extend::<f64>,
        _ => return,
    };
    let unquantized = Quantization {
        scale: 1.0,
        zero_point: 0,
    };
    extend(bytes, quantization.unwrap_or(unquantized), reals);
}
