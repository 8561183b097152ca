//! Float layers that quantize each image on the fly.

use crate::{
    Cpu, ThreadPool,
    float::simd::{self, Simd, Task, Vector},
    quantized::{Conv, ConvShape},
    scratch::{bytes, take},
};

/// Quantizes `values` over their own range, and returns the scale and the zero point. The range is
/// symmetric about zero unless `asymmetric`.
pub fn quantize_dynamically(
    cpu: Cpu,
    values: &[f32],
    asymmetric: bool,
    codes: &mut [i8],
) -> (f32, i32) {
    simd::dispatch(
        cpu,
        Quantize {
            values,
            asymmetric,
            codes,
        },
    )
}

struct Quantize<'a> {
    values: &'a [f32],
    asymmetric: bool,
    codes: &'a mut [i8],
}

impl Task for Quantize<'_> {
    type Output = (f32, i32);

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> (f32, i32) {
        let (zero, chunks) = (simd.splat(0.0), self.values.chunks_exact(S::LANES));
        let rest = simd.load_first(chunks.remainder());
        let (mut low, mut high) = (zero.min(rest), zero.max(rest));
        for chunk in chunks {
            (low, high) = (low.min(simd.load(chunk)), high.max(simd.load(chunk)));
        }
        let (below, above) = ((zero - low).largest(), high.largest());
        let (scale, inverse, zero_point, lowest) = if below == 0.0 && above == 0.0 {
            (1.0, 1.0, 0.0, 0.0)
        } else if self.asymmetric {
            let scale = (f64::from(below) + f64::from(above)) / 255.0;
            let (below, above) = (f64::from(below) / scale, f64::from(above) / scale);
            // The end of the range that is nearer to zero gives the more precise answer.
            let zero_point = if 128.0 + below < 127.0 + above {
                below - 128.0
            } else {
                127.0 - above
            };
            (
                scale as f32,
                1.0 / scale as f32,
                zero_point.round().clamp(-128.0, 127.0) as f32,
                -128.0,
            )
        } else {
            (
                below.max(above) / 127.0,
                127.0 / below.max(above),
                0.0,
                -127.0,
            )
        };
        for (code, value) in self.codes.iter_mut().zip(self.values) {
            /// Adding this leaves a small whole number in the low bits, which vectorises better
            /// than `as`.
            const SHIFTER: f32 = (3 << 22) as f32;
            *code = ((zero_point + value * inverse).round().clamp(lowest, 127.0) + SHIFTER)
                .to_bits() as i8;
        }
        (scale, zero_point as i32)
    }
}

/// The arithmetic of a [`Hybrid`].
#[derive(Debug, Clone)]
pub struct HybridLayer {
    /// The scale of each output channel's weights.
    pub scales: Vec<f32>,
    /// One for each output channel.
    pub bias: Vec<f32>,
    /// How the input is quantized; see [`quantize_dynamically`].
    pub asymmetric: bool,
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
        let (input_len, output_len, layer) =
            (self.shape.input_len(), self.shape.output_len(), &self.layer);
        let images = output.len() / output_len;
        let codes = take::<i8>(&mut scratch, images * input_len);
        let (scales, zero_points) = (
            take::<f32>(&mut scratch, images),
            take::<i32>(&mut scratch, images),
        );
        for image in 0..images {
            let span = image * input_len..(image + 1) * input_len;
            (scales[image], zero_points[image]) = quantize_dynamically(
                self.cpu,
                &input[span.clone()],
                layer.asymmetric,
                &mut codes[span],
            );
        }
        let zero_points: &[i32] = if layer.asymmetric { zero_points } else { &[] };
        self.sums.sums(
            bytemuck::cast_slice(codes),
            zero_points,
            bytemuck::cast_slice_mut(output),
            scratch,
            pool,
        );

        let (min, max) = layer.bounds;
        simd::vectorize(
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
