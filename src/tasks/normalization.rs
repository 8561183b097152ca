//! From pixel values to the elements of an input.

use std::fmt;

use half::f16;
use itertools::Itertools;
use runecoral_model::tensor::{ElementType, Quantization, TensorInfo};

/// The order of the colours in a model's input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ChannelOrder {
    /// Red, green, blue.
    Rgb,
    /// Blue, green, red, as OpenCV and Caffe have them.
    Bgr,
}

impl fmt::Display for ChannelOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            ChannelOrder::Rgb => "RGB",
            ChannelOrder::Bgr => "BGR",
        })
    }
}

/// A pixel value from 0 to 255 becomes the real number `(pixel - mean) / std`, for red, green and
/// blue.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Normalization {
    /// Subtracted first.
    pub mean: [f32; 3],
    /// The divisor.
    pub std: [f32; 3],
}

impl Normalization {
    /// 0 to 255.
    pub(super) const RAW: Normalization = Normalization::uniform(0.0, 1.0);
    /// 0 to 1.
    pub(super) const UNIT: Normalization = Normalization::uniform(0.0, 255.0);
    /// -1 to 1.
    pub(super) const SIGNED: Normalization = Normalization::uniform(127.5, 127.5);
    /// ImageNet's statistics, as torchvision has them.
    pub(super) const TORCHVISION: Normalization = Normalization {
        mean: [123.675, 116.28, 103.53],
        std: [58.395, 57.12, 57.375],
    };
    /// ImageNet's means, as Caffe and Keras's ResNet50 and VGG have them.
    pub(super) const CAFFE: Normalization = Normalization {
        mean: [123.68, 116.779, 103.939],
        std: [1.0; 3],
    };

    /// What most models were trained on, the likeliest first.
    pub(super) const LIKELY: [Normalization; 5] = [
        Self::SIGNED,
        Self::UNIT,
        Self::RAW,
        Self::TORCHVISION,
        Self::CAFFE,
    ];

    pub(super) const fn uniform(mean: f32, std: f32) -> Normalization {
        Normalization {
            mean: [mean; 3],
            std: [std; 3],
        }
    }

    pub(super) fn is_usable(&self) -> bool {
        self.mean.iter().all(|mean| mean.is_finite()) && self.std.iter().all(|std| std.is_normal())
    }

    pub(super) fn is_uniform(&self) -> bool {
        self.mean.iter().all_equal() && self.std.iter().all_equal()
    }

    fn real(&self, channel: usize, pixel: u8) -> f32 {
        (f32::from(pixel) - self.mean[channel]) / self.std[channel]
    }

    /// The lowest and the highest real number of any channel.
    pub(super) fn span(&self) -> [f32; 2] {
        let ends = |pixel| (0..3).map(move |channel| self.real(channel, pixel));
        let low = ends(0).fold(f32::INFINITY, f32::min);
        let high = ends(255).fold(f32::NEG_INFINITY, f32::max);
        [low, high]
    }

    /// The input's element for each colour and pixel value, in bytes.
    pub(super) fn table(&self, input: &TensorInfo) -> Vec<u8> {
        let mut table = Vec::new();
        for (channel, pixel) in (0..3).cartesian_product(0..=u8::MAX) {
            push_element(input, self.real(channel, pixel), &mut table);
        }
        table
    }

    /// Whether under half of the shades end up in any one code of `quantized`. More do if it was
    /// quantized for another range.
    pub(super) fn keeps_contrast(&self, quantized: &TensorInfo) -> bool {
        let table = self.table(quantized);
        let shades = table.chunks(quantized.element_type().size()).take(256);
        shades.dedup_with_count().all(|(merged, _)| merged < 120)
    }
}

impl fmt::Display for Normalization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |values: [f32; 3]| {
            let count = if values.iter().all_equal() { 1 } else { 3 };
            let rounded = values.map(|value| (value * 1e3).round() / 1e3);
            rounded[..count].iter().join(",")
        };
        write!(f, "mean {}, std {}", show(self.mean), show(self.std))
    }
}

/// Appends the bytes of the element of `input` that stands for `real`.
pub(super) fn push_element(input: &TensorInfo, real: f32, bytes: &mut Vec<u8>) {
    let codes = input.quantization().unwrap_or(Quantization {
        scale: 1.0,
        zero_point: 0,
    });
    match input.element_type() {
        ElementType::UInt8 => bytes.push(codes.quantize(real)),
        ElementType::Int8 => bytes.extend(codes.quantize::<i8>(real).to_ne_bytes()),
        ElementType::Int16 => bytes.extend(codes.quantize::<i16>(real).to_ne_bytes()),
        ElementType::Int32 => bytes.extend(codes.quantize::<i32>(real).to_ne_bytes()),
        ElementType::Float16 => bytes.extend(f16::from_f32(real).to_ne_bytes()),
        _ => bytes.extend(real.to_ne_bytes()),
    }
}
