//! Float layers that quantize each image on the fly.

use crate::float::functions::clamp;
use crate::isa::Cpu;
use crate::mixed::dynamic_range::{Symmetry, quantize_rows};
use crate::pool::ThreadPool;
use crate::quantized::conv::Conv;
use crate::scratch::{bytes, take};
use crate::simd::dispatch::vectorize;
use crate::window::ConvShape;

/// The arithmetic of a [`Hybrid`].
#[derive(Debug, Clone)]
pub struct HybridLayer {
    /// The scale of each output channel's weights.
    pub scales: Vec<f32>,
    /// One for each output channel.
    pub bias: Vec<f32>,
    /// How each image is quantized.
    pub symmetry: Symmetry,
    /// The lowest and the highest result.
    pub bounds: (f32, f32),
}

/// A convolution of floats with 8-bit weights.
#[derive(Debug)]
pub struct Hybrid {
    cpu: Cpu,
    shape: ConvShape,
    sums: Conv,
    layer: HybridLayer,
}

impl Hybrid {
    /// `sums` has `shape` and a [`sums_layer`](super::sums_layer) whose input is signed, with
    /// a zero point of 0.
    pub fn new(cpu: Cpu, shape: ConvShape, sums: Conv, layer: HybridLayer) -> Hybrid {
        Hybrid {
            cpu,
            shape,
            sums,
            layer,
        }
    }

    /// Bytes of scratch memory for a batch of `images` and a pool of `threads`.
    pub fn scratch_len(&self, images: usize, threads: usize) -> usize {
        let parts = [
            bytes::<i8>(images.saturating_mul(self.shape.input_len())),
            bytes::<f32>(images),
            bytes::<i32>(images),
        ];
        parts
            .into_iter()
            .fold(self.sums.scratch_len(threads), usize::saturating_add)
    }

    /// Computes as many images as `output` holds.
    pub fn run(
        &self,
        input: &[f32],
        output: &mut [f32],
        mut scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        if output.is_empty() {
            return;
        }
        let input_len = self.shape.input_len();
        let output_len = self.shape.output_len();
        let layer = &self.layer;
        let images = output.len() / output_len;
        let quantized = take::<i8>(&mut scratch, images * input_len);
        let scales = take::<f32>(&mut scratch, images);
        let zero_points = take::<i32>(&mut scratch, images);
        quantize_rows(
            self.cpu,
            &input[..images * input_len],
            layer.symmetry,
            quantized,
            scales,
            zero_points,
        );
        let weight_sums = self.sums.uncentred_sums(
            bytemuck::cast_slice(quantized),
            match layer.symmetry {
                Symmetry::Symmetric => &[],
                Symmetry::Asymmetric => zero_points,
            },
            bytemuck::cast_slice_mut(output),
            scratch,
            pool,
        );

        vectorize(
            self.cpu,
            #[inline(always)]
            move || {
                for (index, image) in output.chunks_exact_mut(output_len).enumerate() {
                    let quantization = (scales[index], zero_points[index]);
                    for pixel in image.chunks_exact_mut(self.shape.output_channels) {
                        dequantize(
                            pixel,
                            quantization,
                            weight_sums,
                            &layer.scales,
                            &layer.bias,
                            layer.bounds,
                        );
                    }
                }
            },
        );
    }
}

/// Turns the bits of one pixel's sums into its results. The arguments of a function are known not
/// to overlap, which spares each pixel a check.
#[inline(always)]
fn dequantize(
    pixel: &mut [f32],
    (scale, zero_point): (f32, i32),
    weight_sums: &[i32],
    weight_scales: &[f32],
    bias: &[f32],
    (min, max): (f32, f32),
) {
    let channels = weight_sums.iter().zip(weight_scales).zip(bias);
    for (result, ((weight_sum, weight_scale), bias)) in pixel.iter_mut().zip(channels) {
        let sum = (result.to_bits() as i32).wrapping_sub(zero_point.wrapping_mul(*weight_sum));
        *result = clamp(sum as f32 * weight_scale * scale + bias, min, max);
    }
}
