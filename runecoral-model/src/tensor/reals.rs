//! The real numbers that a tensor's elements stand for.

use bytemuck::pod_read_unaligned;
use half::{bf16, f16};

use super::{ElementType::*, Quantization, TensorInfo};

impl TensorInfo {
    /// Whether it holds floats of any width.
    #[doc(hidden)]
    pub fn is_float(&self) -> bool {
        matches!(self.element_type, Float16 | BFloat16 | Float32 | Float64)
    }

    /// Whether it holds floats, or integers that stand for them.
    #[doc(hidden)]
    pub fn is_real(&self) -> bool {
        match self.element_type.storage() {
            UInt8 | Int8 | Int16 | Int32 | Int64 => {
                self.blocks.is_some() || self.channels.iter().any(|channel| channel.scale > 0.0)
            }
            _ => self.is_float(),
        }
    }

    /// Makes symmetrically quantized `u8` elements the `i8` that they really are.
    #[doc(hidden)]
    pub fn reinterpret_as_signed(&mut self) {
        if self.is_real() && self.channels.iter().all(|own| own.zero_point == 0) {
            self.element_type = Int8;
        }
    }

    /// Writes the real number of each element in `bytes` to `reals`.
    #[doc(hidden)]
    pub fn read_reals(&self, bytes: &[u8], reals: &mut [f32]) {
        let storage = self.element_type.storage();
        match storage {
            Float32 => bytemuck::cast_slice_mut(reals).copy_from_slice(bytes),
            UInt8 | Int8 => {
                let sign = if storage == Int8 { 0x80 } else { 0 };
                for (real, &byte) in reals.iter_mut().zip(bytes) {
                    *real = f32::from(byte ^ sign) - f32::from(sign);
                }
            }
            _ => {
                let elements = bytes.chunks_exact(storage.size().max(1));
                for (real, element) in reals.iter_mut().zip(elements) {
                    *real = match storage {
                        Float16 => pod_read_unaligned::<f16>(element).to_f32(),
                        BFloat16 => pod_read_unaligned::<bf16>(element).to_f32(),
                        Float64 => pod_read_unaligned::<f64>(element) as f32,
                        Int16 => pod_read_unaligned::<i16>(element).into(),
                        Int32 => pod_read_unaligned::<i32>(element) as f32,
                        Int64 => pod_read_unaligned::<i64>(element) as f32,
                        _ => f32::NAN,
                    };
                }
            }
        }
        self.for_each_scale(reals, &|quantization, run| {
            for real in run {
                *real = (*real - quantization.zero_point as f32) * quantization.scale;
            }
        });
    }

    /// The real number of each element in `bytes`.
    #[doc(hidden)]
    pub fn reals(&self, bytes: &[u8]) -> Vec<f32> {
        let mut reals = vec![0.0; self.element_count()];
        self.read_reals(bytes, &mut reals);
        reals
    }

    /// The bytes of the elements that are nearest to `reals`.
    #[doc(hidden)]
    pub fn encode_reals(&self, reals: &[f32]) -> Vec<u8> {
        let mut numbers = reals.to_vec();
        let range = self.element_type.range();
        let mut low = range.as_ref().map_or(f32::MIN, |own| *own.start() as f32);
        let high = range.map_or(f32::MAX, |own| *own.end() as f32);
        // TensorFlow Lite's symmetric weights leave out -128, which some of its kernels rely on.
        if self.element_type == Int8 && self.channels.iter().all(|own| own.zero_point == 0) {
            low += 1.0;
        }
        self.for_each_scale(&mut numbers, &|quantization, run| {
            for number in run {
                let steps = *number / quantization.scale + quantization.zero_point as f32;
                *number = steps.max(low).min(high) + 0.5f32.copysign(steps);
            }
        });
        // Each cast drops the fraction, which finishes the rounding.
        let mut bytes = Vec::with_capacity(self.byte_length());
        match self.element_type.storage() {
            UInt8 | Int8 => bytes.extend(numbers.iter().map(|&number| number as i32 as u8)),
            Float32 => bytes.extend_from_slice(bytemuck::cast_slice(&numbers)),
            storage => {
                for number in numbers {
                    match storage {
                        Float16 => bytes.extend_from_slice(&f16::from_f32(number).to_ne_bytes()),
                        BFloat16 => bytes.extend_from_slice(&bf16::from_f32(number).to_ne_bytes()),
                        Float64 => bytes.extend_from_slice(&f64::from(number).to_ne_bytes()),
                        Int16 => bytes.extend_from_slice(&(number as i16).to_ne_bytes()),
                        Int32 => bytes.extend_from_slice(&(number as i32).to_ne_bytes()),
                        _ => bytes.extend_from_slice(&(number as i64).to_ne_bytes()),
                    }
                }
            }
        }
        bytes
    }

    /// Calls `convert` on each run of `values` that share a quantization. Floats have none.
    fn for_each_scale(&self, values: &mut [f32], convert: &dyn Fn(Quantization, &mut [f32])) {
        if self.is_float() {
            return;
        }
        if let Some(blocks) = &self.blocks {
            for (run, &scale) in values.chunks_mut(blocks.size.max(1)).zip(&*blocks.scales) {
                let zero_point = 0;
                convert(Quantization { scale, zero_point }, run);
            }
            return;
        }
        let length = match self.channels.len() {
            0 | 1 => values.len(),
            _ => self.shape().iter().skip(self.quantized_axis + 1).product(),
        };
        let runs = values.chunks_mut(length.max(1));
        for (run, &quantization) in runs.zip(self.channels.iter().cycle()) {
            convert(quantization, run);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reals_round_to_each_channels_steps_and_saturate() {
        let mut info = TensorInfo::new(b"w", Int8, &[2, 3]).unwrap();
        let zero_point = 0;
        info.channels = [0.5, 2.0]
            .map(|scale| Quantization { scale, zero_point })
            .into();
        let bytes = info.encode_reals(&[0.8, -0.8, -500.0, 0.8, -3.1, 500.0]);
        assert_eq!(info.reals(&bytes), [1.0, -1.0, -63.5, 0.0, -4.0, 254.0]);
    }

    #[test]
    fn every_type_of_float_comes_back() {
        for element_type in [Float16, BFloat16, Float32, Float64] {
            let info = TensorInfo::new(b"w", element_type, &[2]).unwrap();
            assert_eq!(info.reals(&info.encode_reals(&[1.5, -0.25])), [1.5, -0.25]);
        }
    }
}
