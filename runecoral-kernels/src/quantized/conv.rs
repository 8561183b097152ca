//! Layers with constant weights: choosing between the plain and the fast kernels.

use std::ops::Range;

use crate::isa::Cpu;
use crate::pool::ThreadPool;
use crate::quantized::args::ConvArgs;
use crate::quantized::microkernel::sets::{KernelSet, MicroKernel};
use crate::quantized::reference::Reference;
use crate::quantized::spec::{Layer, OutputStage, QuantizedType};
use crate::quantized::tiled::Tiled;
use crate::quantized::winograd::Winograd;
use crate::scratch::{bytes, take};
use crate::weights::Strides;
use crate::window::ConvShape;

/// Up to so many output pixels, a layer spends its time reading weights.
const FEW_PIXELS: usize = 2;
/// Up to so many filters for each input channel, repeating the input for a depthwise kernel beats a
/// dense one.
const FEW_REPEATS: usize = 4;

#[derive(Debug)]
enum Algorithm {
    Reference(Box<Reference>, Vec<u8>),
    Tiled(Box<Tiled>),
    Winograd(Box<Winograd>),
}

/// A convolution with constant weights.
#[derive(Debug)]
pub struct Conv {
    shape: ConvShape,
    input: QuantizedType,
    /// Bytes of one result.
    result_size: usize,
    algorithm: Algorithm,
    /// How often each input channel is repeated before a depthwise kernel sees it.
    repeats: usize,
    /// Each channel's sum of weights, to move raw sums to another input zero point.
    weight_sums: Vec<i32>,
}

impl Conv {
    /// Packs `weights` of shape `[output channels, height, width, input channels / groups]`.
    pub fn new(cpu: Cpu, shape: ConvShape, groups: usize, weights: &[u8], layer: &Layer) -> Conv {
        Conv::dense_on(KernelSet::of(cpu), shape, groups, 1, weights, layer)
    }

    /// Like [`new`](Self::new), tuned for batches of about `images`.
    pub fn batched(
        cpu: Cpu,
        shape: ConvShape,
        groups: usize,
        images: usize,
        weights: &[u8],
        layer: &Layer,
    ) -> Conv {
        Conv::dense_on(KernelSet::of(cpu), shape, groups, images, weights, layer)
    }

    /// Packs depthwise `weights` of shape `[height, width, output channels]`, for any depth
    /// multiplier.
    pub fn depthwise(cpu: Cpu, shape: ConvShape, weights: &[u8], layer: &Layer) -> Conv {
        Conv::depthwise_on(KernelSet::of(cpu), shape, weights, layer)
    }

    pub(super) fn dense_on(
        kernels: Option<&'static KernelSet>,
        shape: ConvShape,
        groups: usize,
        images: usize,
        weights: &[u8],
        layer: &Layer,
    ) -> Conv {
        if let Some(kernels) = kernels
            && groups == 1
            && Winograd::pays(kernels, &shape)
            && let Some(conv) = Conv::winograd_on(kernels, shape, weights, layer)
        {
            return conv;
        }
        let groups = groups.max(1);
        let depth = shape.input_channels / groups;
        let is_depthwise = groups > 1 && depth == 1;
        if is_depthwise && shape.output_channels / groups <= FEW_REPEATS && kernels.is_some() {
            let taps = shape.taps();
            let channels = shape.output_channels;
            let by_tap: Vec<_> = (0..taps * channels)
                .map(|at| weights[at % channels * taps + at / channels])
                .collect();
            return Conv::depthwise_on(kernels, shape, &by_tap, layer);
        }
        let strides = Strides {
            output: shape.taps() * depth,
            tap: depth,
            input: 1,
        };
        let kernel = kernels.map(|kernels| dense_kernel(kernels, &shape, images));
        let tiled = kernel.and_then(|kernel| Tiled::new(kernel, shape, groups, strides, layer));
        Conv::assemble(shape, groups, strides, tiled, weights, layer)
    }

    pub(super) fn winograd_on(
        kernels: &'static KernelSet,
        shape: ConvShape,
        weights: &[u8],
        layer: &Layer,
    ) -> Option<Conv> {
        let algorithm =
            Algorithm::Winograd(Box::new(Winograd::new(kernels, shape, weights, layer)?));
        Some(Conv {
            shape,
            input: layer.input,
            result_size: 1,
            algorithm,
            repeats: 1,
            weight_sums: Vec::new(),
        })
    }

    /// The most bytes that one weight of a dense layer may become.
    pub fn weight_growth(shape: &ConvShape) -> usize {
        if Winograd::fits(shape) { 8 } else { 2 }
    }

    pub(super) fn depthwise_on(
        kernels: Option<&'static KernelSet>,
        shape: ConvShape,
        weights: &[u8],
        layer: &Layer,
    ) -> Conv {
        let inputs = shape.input_channels;
        let outputs = shape.output_channels;
        let strides = Strides {
            output: 1,
            tap: outputs,
            input: outputs,
        };
        let tiled = kernels.and_then(|kernels| match inputs {
            1 => Tiled::new(dense_kernel(kernels, &shape, 1), shape, 1, strides, layer),
            _ if inputs == 0 || !outputs.is_multiple_of(inputs) => None,
            _ => Tiled::new(
                &kernels.depthwise,
                ConvShape {
                    input_channels: outputs,
                    ..shape
                },
                outputs,
                strides,
                layer,
            ),
        });
        let repeats = if tiled.is_some() && inputs > 1 {
            outputs / inputs
        } else {
            1
        };
        Conv {
            repeats,
            ..Conv::assemble(shape, inputs.max(1), strides, tiled, weights, layer)
        }
    }

    fn assemble(
        shape: ConvShape,
        groups: usize,
        strides: Strides,
        tiled: Option<Tiled>,
        weights: &[u8],
        layer: &Layer,
    ) -> Conv {
        let mut weight_sums = match layer.output_stage {
            OutputStage::Accumulators => vec![0; shape.output_channels],
            _ => Vec::new(),
        };
        let algorithm = match tiled {
            Some(tiled) => Algorithm::Tiled(Box::new(tiled.prepack(weights, &mut weight_sums))),
            None => Algorithm::Reference(
                Reference::new(shape, groups, strides, layer).into(),
                weights.to_vec(),
            ),
        };
        Conv {
            shape,
            input: layer.input,
            result_size: layer.result_size(),
            algorithm,
            repeats: 1,
            weight_sums,
        }
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        let each = match &self.algorithm {
            Algorithm::Reference(..) => 0,
            Algorithm::Tiled(tiled) => tiled.scratch_len(),
            Algorithm::Winograd(winograd) => winograd.scratch_len(),
        };
        let repeated = if self.repeats > 1 {
            bytes::<u8>(self.shape.input_len().saturating_mul(self.repeats))
        } else {
            0
        };
        each.saturating_mul(threads.max(1)).saturating_add(repeated)
    }

    /// Computes as many images as `output` holds.
    pub fn run(&self, input: &[u8], output: &mut [u8], scratch: &mut [u8], pool: &ThreadPool) {
        self.run_with(ConvArgs::new(input, output, scratch, pool));
    }

    #[inline]
    pub(super) fn shape(&self) -> &ConvShape {
        &self.shape
    }

    pub(super) fn runs_by_rows(&self) -> bool {
        matches!(self.algorithm, Algorithm::Tiled(_)) && self.repeats == 1 && self.result_size == 1
    }

    /// Vector multiply-adds for one image, or zero unless it runs by rows.
    pub(super) fn work(&self) -> f64 {
        let Algorithm::Tiled(tiled) = &self.algorithm else {
            return 0.0;
        };
        tiled.work()
    }

    /// See [`Tiled::run_rows`].
    pub(super) fn run_rows(
        &self,
        input: &[u8],
        top: usize,
        rows: Range<usize>,
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let Algorithm::Tiled(tiled) = &self.algorithm else {
            unreachable!("the other kernels take only whole images")
        };
        tiled.run_rows(input, top, rows, output, scratch);
    }

    /// Like [`run`](Self::run) under [`OutputStage::Accumulators`], with each image's own input
    /// zero point, which is a value of the input's type, or none for the layer's.
    pub fn sums(
        &self,
        input: &[u8],
        zero_points: &[i32],
        sums: &mut [i32],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        let weight_sums = self.uncentred_sums(input, zero_points, sums, scratch, pool);
        for (image, zero_point) in sums
            .chunks_exact_mut(self.shape.output_len())
            .zip(zero_points)
        {
            let difference = self.input.zero_point.wrapping_sub(*zero_point);
            if difference == 0 {
                continue;
            }
            for pixel in image.chunks_exact_mut(self.shape.output_channels) {
                for (sum, weights) in pixel.iter_mut().zip(weight_sums) {
                    *sum = sum.wrapping_add(difference.wrapping_mul(*weights));
                }
            }
        }
    }

    /// [`sums`](Self::sums) without its last pass, for a caller that has one of its own. A sum
    /// still lacks the layer's zero point less its image's, times its channel's number in the
    /// result.
    pub(crate) fn uncentred_sums(
        &self,
        input: &[u8],
        zero_points: &[i32],
        sums: &mut [i32],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) -> &[i32] {
        assert_eq!(self.result_size, 4, "the layer does not give sums");
        self.run_with(ConvArgs {
            zero_points,
            ..ConvArgs::new(input, bytemuck::cast_slice_mut(sums), scratch, pool)
        });
        &self.weight_sums
    }

    #[inline(always)]
    pub(super) fn run_with(&self, args: ConvArgs) {
        match &self.algorithm {
            Algorithm::Tiled(tiled) if self.repeats == 1 => tiled.run(args),
            Algorithm::Winograd(winograd) => winograd.run(args),
            Algorithm::Tiled(tiled) => self.one_by_one(args, &|mut args, zero_point| {
                let repeated = take::<u8>(&mut args.scratch, args.input.len() * self.repeats);
                for (copies, &byte) in repeated.chunks_exact_mut(self.repeats).zip(args.input) {
                    copies.fill(byte);
                }
                tiled.run(ConvArgs {
                    input: repeated,
                    zero_points: &[zero_point],
                    ..args
                });
            }),
            Algorithm::Reference(reference, weights) => {
                self.one_by_one(args, &|args, zero_point| {
                    reference.run(
                        args.input,
                        QuantizedType {
                            zero_point,
                            ..self.input
                        },
                        weights,
                        args.output,
                    );
                })
            }
        }
    }

    /// Gives `run` each image on its own, with its zero point.
    #[inline(never)]
    fn one_by_one(&self, args: ConvArgs, run: &dyn Fn(ConvArgs, i32)) {
        let len = self.shape.input_len();
        let output_len = self.shape.output_len() * self.result_size;
        for (index, output) in args.output.chunks_exact_mut(output_len.max(1)).enumerate() {
            let zero_point = *args
                .zero_points
                .get(index)
                .unwrap_or(&self.input.zero_point);
            run(
                ConvArgs::new(
                    &args.input[index * len..][..len],
                    output,
                    args.scratch,
                    args.pool,
                ),
                zero_point,
            );
            if let Some(epilogue) = args.epilogue {
                epilogue(output);
            }
        }
    }
}

fn dense_kernel(
    kernels: &'static KernelSet,
    shape: &ConvShape,
    images: usize,
) -> &'static MicroKernel {
    let rows = shape.window.rows;
    let columns = shape.window.columns;
    let few = images
        .saturating_mul(rows.output)
        .saturating_mul(columns.output)
        <= FEW_PIXELS;
    let shallow =
        columns.kernel.saturating_mul(shape.input_channels) <= kernels.dense.format.depth / 2;
    if few && let Some(kernel) = &kernels.few_pixels {
        return kernel;
    }
    if shallow && let Some(kernel) = &kernels.shallow {
        return kernel;
    }
    &kernels.dense
}
