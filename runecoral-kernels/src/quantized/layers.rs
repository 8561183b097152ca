//! Layers with constant weights: choosing between the plain and the fast kernels.

use std::ops::Range;

use super::{
    Code, ConvShape, Finish, Layer,
    kernels::{Kernel, Kernels},
    reference::{Reference, Strides},
    tiled::Tiled,
    winograd::Winograd,
};
use crate::{
    Cpu, ThreadPool,
    scratch::{bytes, take},
};

/// Up to so many output pixels, a layer spends its time reading weights.
const FEW_PIXELS: usize = 2;
/// Up to so many filters for each input channel, repeating the input for a depthwise kernel beats a
/// dense one.
const FEW_REPEATS: usize = 4;

#[derive(Debug)]
enum Engine {
    Plain(Box<Reference>, Vec<u8>),
    Tiled(Box<Tiled>),
    Winograd(Box<Winograd>),
}

/// What is done with results while they are in the cache.
pub(super) type Afterwards<'a> = Option<&'a (dyn Fn(&mut [u8]) + Sync)>;

/// One run of a layer, on as many images as the output holds.
pub(super) struct Job<'a> {
    pub input: &'a [u8],
    /// What each image is padded with, if not the layer's own zero point.
    pub zero_points: &'a [i32],
    pub output: &'a mut [u8],
    pub scratch: &'a mut [u8],
    pub pool: &'a ThreadPool,
    /// It gets each part of the output once.
    pub afterwards: Afterwards<'a>,
}

impl<'a> Job<'a> {
    pub fn new(
        input: &'a [u8],
        output: &'a mut [u8],
        scratch: &'a mut [u8],
        pool: &'a ThreadPool,
    ) -> Job<'a> {
        Job {
            input,
            zero_points: &[],
            output,
            scratch,
            pool,
            afterwards: None,
        }
    }
}

/// A convolution with constant weights.
#[derive(Debug)]
pub struct Conv {
    shape: ConvShape,
    input: Code,
    element: usize,
    engine: Engine,
    /// How often each input channel is repeated before a depthwise kernel sees it.
    repeats: usize,
    /// Each channel's sum of weights, to move raw sums to another input zero point.
    weight_sums: Vec<i32>,
}

impl Conv {
    /// Packs `weights` of shape `[output channels, height, width, input channels / groups]`.
    pub fn new(cpu: Cpu, shape: ConvShape, groups: usize, weights: &[u8], layer: &Layer) -> Conv {
        Conv::dense_on(Kernels::of(cpu), shape, groups, 1, weights, layer)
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
        Conv::dense_on(Kernels::of(cpu), shape, groups, images, weights, layer)
    }

    /// Packs depthwise `weights` of shape `[height, width, output channels]`, for any depth
    /// multiplier.
    pub fn depthwise(cpu: Cpu, shape: ConvShape, weights: &[u8], layer: &Layer) -> Conv {
        Conv::depthwise_on(Kernels::of(cpu), shape, weights, layer)
    }

    pub(super) fn dense_on(
        kernels: Option<&'static Kernels>,
        shape: ConvShape,
        groups: usize,
        images: usize,
        weights: &[u8],
        layer: &Layer,
    ) -> Conv {
        let transformable =
            kernels.filter(|kernels| groups == 1 && Winograd::pays(kernels, &shape));
        if let Some(conv) =
            transformable.and_then(|kernels| Conv::winograd_on(kernels, shape, weights, layer))
        {
            return conv;
        }
        let (groups, depth) = (groups.max(1), shape.input_channels / groups.max(1));
        if groups > 1
            && depth == 1
            && shape.output_channels / groups <= FEW_REPEATS
            && kernels.is_some()
        {
            let (taps, channels) = (shape.taps(), shape.output_channels);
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
        let tiled = kernels.and_then(|kernels| {
            Tiled::new(
                dense_kernel(kernels, &shape, images),
                shape,
                groups,
                strides,
                layer,
            )
        });
        Conv::assemble(shape, groups, strides, tiled, weights, layer)
    }

    pub(super) fn winograd_on(
        kernels: &'static Kernels,
        shape: ConvShape,
        weights: &[u8],
        layer: &Layer,
    ) -> Option<Conv> {
        let engine = Engine::Winograd(Box::new(Winograd::new(kernels, shape, weights, layer)?));
        Some(Conv {
            shape,
            input: layer.input,
            element: 1,
            engine,
            repeats: 1,
            weight_sums: Vec::new(),
        })
    }

    /// The most bytes that one weight of a dense layer may become.
    pub fn weight_growth(shape: &ConvShape) -> usize {
        if Winograd::fits(shape) { 8 } else { 2 }
    }

    pub(super) fn depthwise_on(
        kernels: Option<&'static Kernels>,
        shape: ConvShape,
        weights: &[u8],
        layer: &Layer,
    ) -> Conv {
        let (inputs, outputs) = (shape.input_channels, shape.output_channels);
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
        let mut weight_sums = vec![
            0;
            if layer.finish == Finish::Sums {
                shape.output_channels
            } else {
                0
            }
        ];
        let engine = match tiled {
            Some(mut tiled) => {
                tiled.keep(weights, &mut weight_sums);
                Engine::Tiled(Box::new(tiled))
            }
            None => Engine::Plain(
                Reference::new(shape, groups, strides, layer).into(),
                weights.to_vec(),
            ),
        };
        Conv {
            shape,
            input: layer.input,
            element: layer.element(),
            engine,
            repeats: 1,
            weight_sums,
        }
    }

    /// Bytes of scratch memory for a pool of `threads`.
    pub fn scratch_len(&self, threads: usize) -> usize {
        let each = match &self.engine {
            Engine::Plain(..) => 0,
            Engine::Tiled(tiled) => tiled.scratch_len(),
            Engine::Winograd(winograd) => winograd.scratch_len(),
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
        self.run_job(Job::new(input, output, scratch, pool));
    }

    pub(super) fn shape(&self) -> &ConvShape {
        &self.shape
    }

    pub(super) fn runs_by_rows(&self) -> bool {
        matches!(self.engine, Engine::Tiled(_)) && self.repeats == 1 && self.element == 1
    }

    /// Vector multiply-adds for one image, or zero unless it runs by rows.
    pub(super) fn work(&self) -> f64 {
        let Engine::Tiled(tiled) = &self.engine else {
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
        let Engine::Tiled(tiled) = &self.engine else {
            unreachable!("the other kernels take only whole images")
        };
        tiled.run_rows(input, top, rows, output, scratch);
    }

    /// Like [`run`](Self::run) under [`Finish::Sums`], with each image's own input zero point,
    /// which is a value of the input's type, or none for the layer's.
    pub fn sums(
        &self,
        input: &[u8],
        zero_points: &[i32],
        sums: &mut [i32],
        scratch: &mut [u8],
        pool: &ThreadPool,
    ) {
        self.run_job(Job {
            zero_points,
            ..Job::new(input, bytemuck::cast_slice_mut(sums), scratch, pool)
        });
        let Engine::Tiled(_) = self.engine else {
            return;
        };
        for (image, zero_point) in sums
            .chunks_exact_mut(self.shape.output_len())
            .zip(zero_points)
        {
            let difference = self.input.zero_point.wrapping_sub(*zero_point);
            for pixel in image
                .chunks_exact_mut(self.shape.output_channels)
                .filter(|_| difference != 0)
            {
                for (sum, weights) in pixel.iter_mut().zip(&self.weight_sums) {
                    *sum = sum.wrapping_add(difference.wrapping_mul(*weights));
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn run_job(&self, job: Job) {
        match &self.engine {
            Engine::Tiled(tiled) if self.repeats == 1 => tiled.run(tiled.kept(), job),
            Engine::Winograd(winograd) => winograd.run(job),
            Engine::Tiled(tiled) => self.one_by_one(job, |mut job, zero_point| {
                let repeated = take::<u8>(&mut job.scratch, job.input.len() * self.repeats);
                repeated
                    .chunks_exact_mut(self.repeats)
                    .zip(job.input)
                    .for_each(|(copies, &byte)| copies.fill(byte));
                tiled.run(
                    tiled.kept(),
                    Job {
                        input: repeated,
                        zero_points: &[zero_point],
                        ..job
                    },
                );
            }),
            Engine::Plain(plain, weights) => self.one_by_one(job, |job, zero_point| {
                plain.run(
                    job.input,
                    Code {
                        zero_point,
                        ..self.input
                    },
                    weights,
                    job.output,
                );
            }),
        }
    }

    /// Gives `run` each image as a job of its own, with its zero point.
    #[inline(never)]
    fn one_by_one(&self, job: Job, run: impl Fn(Job, i32)) {
        let (len, output_len) = (
            self.shape.input_len(),
            self.shape.output_len() * self.element,
        );
        for (index, output) in job.output.chunks_exact_mut(output_len.max(1)).enumerate() {
            let zero_point = *job.zero_points.get(index).unwrap_or(&self.input.zero_point);
            run(
                Job::new(
                    &job.input[index * len..][..len],
                    output,
                    job.scratch,
                    job.pool,
                ),
                zero_point,
            );
            job.afterwards.inspect(|afterwards| afterwards(output));
        }
    }
}

fn dense_kernel(kernels: &'static Kernels, shape: &ConvShape, images: usize) -> &'static Kernel {
    let (rows, columns) = (shape.window.rows, shape.window.columns);
    let few = images
        .saturating_mul(rows.output)
        .saturating_mul(columns.output)
        <= FEW_PIXELS;
    let shallow =
        columns.kernel.saturating_mul(shape.input_channels) <= kernels.dense.format.depth / 2;
    kernels
        .few_pixels
        .as_ref()
        .filter(|_| few)
        .or(kernels.shallow.as_ref().filter(|_| shallow))
        .unwrap_or(&kernels.dense)
}
