//! Float layers that quantize each image on the fly.

use crate::isa::Cpu;
use crate::mixed::dynamic_range::{Symmetry, quantize_dynamically};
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
    /// How the input is quantized; see [`quantize_dynamically`].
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
    /// `sums` has `shape` and a [`sums_layer`](super::sums_layer) whose input is signed.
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
        for image in 0..images {
            let span = image * input_len..(image + 1) * input_len;
            (scales[image], zero_points[image]) = quantize_dynamically(
                self.cpu,
                &input[span.clone()],
                layer.symmetry,
                &mut quantized[span],
            );
        }
        let zero_points: &[i32] = match layer.symmetry {
            Symmetry::Symmetric => &[],
            Symmetry::Asymmetric => zero_points,
        };
        self.sums.sums(
            bytemuck::cast_slice(quantized),
            zero_points,
            bytemuck::cast_slice_mut(output),
            scratch,
            pool,
        );

        let (min, max) = layer.bounds;
        vectorize(
            self.cpu,
            #[inline(always)]
            move || {
                for (image, &scale) in output.chunks_exact_mut(output_len).zip(&*scales) {
                    for pixel in image.chunks_exact_mut(self.shape.output_channels) {
                        for ((result, weight_scale), bias) in
                            pixel.iter_mut().zip(&layer.scales).zip(&layer.bias)
                        {
                            let value =
                                result.to_bits() as i32 as f32 * weight_scale * scale + bias;
                            let raised = if value < min { min } else { value };
                            *result = if raised > max { max } else { raised };
                        }
                    }
                }
            },
        );
    }
}
