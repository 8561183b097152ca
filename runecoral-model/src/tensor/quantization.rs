//! How integers stand for real numbers.

use num_traits::{AsPrimitive, PrimInt};

/// The quantized value `q` stands for the real number `scale * (q - zero_point)`.
///
/// ```
/// let quantization = runecoral::Quantization { scale: 0.5, zero_point: 10 };
/// assert_eq!(quantization.quantize::<u8>(2.0), 14);
/// assert_eq!(quantization.dequantize(14u8), 2.0);
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quantization {
    /// The real distance between neighbouring quantized values.
    pub scale: f32,
    /// The quantized value of zero.
    pub zero_point: i32,
}

impl Quantization {
    /// The nearest quantized value that `T` holds, halves away from zero. NaN gives the zero point.
    #[inline]
    pub fn quantize<T: PrimInt>(self, real: f32) -> T {
        let quantized = ((real / self.scale).round() as i64).saturating_add(self.zero_point.into());
        T::from(quantized).unwrap_or(if quantized < 0 {
            T::min_value()
        } else {
            T::max_value()
        })
    }

    /// The real number that `quantized` stands for.
    #[inline]
    pub fn dequantize<T: PrimInt + AsPrimitive<f64>>(self, quantized: T) -> f32 {
        (f64::from(self.scale) * (quantized.as_() - f64::from(self.zero_point))) as f32
    }
}
