//! Every fast kernel against the plain one, on each instruction set and with one to three threads.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
};

use proptest::prelude::*;

use crate::float::conv::Conv;
use crate::float::epilogue::{Activation, Epilogue};
use crate::float::matmul::DynamicMatMul;
use crate::float::peak::peak_rate;
use crate::isa::Cpu;
use crate::memory::Aligned;
use crate::pool::ThreadPool;
use crate::weights::WeightOrder;
use crate::window::{Axis, ConvShape, Window};

static POOLS: LazyLock<[ThreadPool; 3]> =
    LazyLock::new(|| [1, 2, 3].map(|threads| ThreadPool::new(threads).unwrap()));

/// Multiples of 1/8, whose sums are exact in any order, so that results must be equal.
fn values(len: usize, seed: u32) -> Vec<f32> {
    (0..len as u32)
        .map(|index| {
            (index ^ seed)
                .wrapping_mul(0x9E37_79B9)
                .rotate_left(13)
                .wrapping_mul(0x85EB_CA6B)
                >> 28
        })
        .map(|bits| bits as f32 / 8.0 - 1.0)
        .collect()
}

/// Runs `work` on an output and scratch memory that are full of NaN.
fn outcome(len: usize, scratch_len: usize, work: impl FnOnce(&mut [f32], &mut [u8])) -> Vec<f32> {
    let mut output = vec![f32::NAN; len];
    let mut scratch = Aligned::<f32>::zeroed(scratch_len / 4);
    scratch.fill(f32::NAN);
    work(
        &mut output,
        &mut bytemuck::cast_slice_mut(&mut scratch)[..scratch_len],
    );
    output
}

#[derive(Debug, Clone)]
struct Problem {
    shape: ConvShape,
    /// `None` for a depthwise layer.
    groups: Option<usize>,
    images: usize,
    seed: u32,
}

impl Problem {
    fn check(&self) {
        let ConvShape {
            window: Window { rows, columns },
            input_channels,
            output_channels,
        } = self.shape;
        let seed = self.seed;
        let pixels = self.images * rows.output * columns.output;
        let depth = self.groups.map_or(1, |groups| input_channels / groups);
        let input = values(
            self.images * rows.input * columns.input * input_channels,
            seed,
        );
        let weights = values(
            output_channels * rows.kernel * columns.kernel * depth,
            !seed,
        );
        let has_bias = !seed.is_multiple_of(5);
        let bias = values(if has_bias { output_channels } else { 0 }, seed / 3);
        let addend = values(
            pixels * [0, output_channels, output_channels * 2 / 3][seed as usize % 3],
            seed / 5,
        );
        let activation = match seed % 7 {
            0 => Activation::Clamp {
                min: 0.0,
                max: f32::INFINITY,
            },
            1 => Activation::Clamp {
                min: -1.0,
                max: 1.5,
            },
            2 => Activation::Leaky(values(output_channels, seed / 7)),
            3 => Activation::HardSwish,
            _ => Activation::Identity,
        };
        let tolerance = if activation == Activation::HardSwish {
            1e-6
        } else {
            0.0
        };
        let pack = |cpu| match self.groups {
            Some(groups) => Conv::new(cpu, self.shape, groups, &weights, &bias, activation.clone()),
            None => Conv::depthwise(cpu, self.shape, &weights, &bias, activation.clone()),
        };
        let run = |conv: &Conv, pool: &ThreadPool| {
            outcome(
                pixels * output_channels,
                conv.scratch_len(pool.threads()),
                |output, scratch| {
                    conv.run_with_epilogue(
                        &input,
                        Epilogue {
                            addend: &addend,
                            activation: &activation.for_channels(output_channels),
                        },
                        output,
                        scratch,
                        pool,
                    );
                },
            )
        };
        let expected = run(&pack(Cpu::SCALAR), &POOLS[0]);
        for cpu in Cpu::available().skip(1) {
            let conv = pack(cpu);
            for pool in POOLS.iter() {
                let is_close = |(got, expected): (&f32, &f32)| (got - expected).abs() <= tolerance;
                let wrong = run(&conv, pool)
                    .iter()
                    .zip(&expected)
                    .position(|pair| !is_close(pair));
                assert_eq!(wrong, None, "{cpu:?}, {pool:?}, {self:?}");
            }
        }
    }
}

/// An axis with any padding, before and after.
fn axis(
    outputs: usize,
    kernels: &'static [usize],
    steps: &'static [usize],
) -> impl Strategy<Value = Axis> {
    let kernel = prop::sample::select(kernels);
    let step = || prop::sample::select(steps);
    (1..=outputs, kernel, step(), step(), 0..4usize, 0..5usize).prop_map(
        |(output, kernel, stride, dilation, padding, after)| {
            let padding = padding.min((kernel - 1) * dilation + output % 2);
            let input = ((output - 1) * stride + (kernel - 1) * dilation + 2)
                .saturating_sub(padding + after)
                .max(1);
            Axis {
                input,
                output,
                kernel,
                stride,
                dilation,
                padding,
            }
        },
    )
}

fn channels() -> impl Strategy<Value = usize> {
    prop_oneof![
        1..10usize,
        prop::sample::select(&[12, 15, 16, 17, 24, 31, 32, 33, 48, 49, 64, 65, 81][..])
    ]
}

fn shape(rows: Axis, columns: Axis, input_channels: usize, output_channels: usize) -> ConvShape {
    ConvShape {
        window: Window { rows, columns },
        input_channels,
        output_channels,
    }
}

fn same(size: usize, kernel: usize) -> Axis {
    Axis {
        input: size,
        output: size,
        kernel,
        stride: 1,
        dilation: 1,
        padding: kernel / 2,
    }
}

const STEPS: &[usize] = &[1, 1, 1, 2, 2, 3];

/// NEON has a kernel for these alone, which random shapes seldom reach.
#[test]
fn depthwise_three_by_three_with_every_epilogue() {
    for seed in 0..63 {
        let stride = 1 + seed as usize % 2;
        let axis = |output: usize, padding: usize| Axis {
            input: output * stride,
            output,
            kernel: 3,
            stride,
            dilation: 1,
            padding,
        };
        let padding = seed as usize / 21;
        for (width, channels) in [(4, 4), (5, 12), (14, 8)] {
            let problem = Problem {
                shape: shape(axis(3, padding), axis(width, padding), channels, channels),
                groups: None,
                images: 2,
                seed,
            };
            problem.check();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn dense_and_grouped(
        rows in axis(5, &[1, 2, 3], STEPS),
        columns in axis(11, &[1, 2, 3, 5], STEPS),
        depth in 1..20usize,
        filters in channels(),
        groups in prop::sample::select(&[1, 1, 1, 2, 3][..]),
        images in 1..3usize,
        seed: u32,
    ) {
        Problem {
            shape: shape(rows, columns, depth * groups, filters * groups),
            groups: Some(groups),
            images,
            seed,
        }
        .check();
    }

    #[test]
    fn pointwise(pixels in 1..110usize, depth in channels(), filters in channels(), seed: u32) {
        Problem {
            shape: shape(same(1, 1), same(pixels, 1), depth, filters),
            groups: Some(1),
            images: 1,
            seed,
        }
        .check();
    }

    #[test]
    fn three_by_three(
        rows in axis(9, &[3], &[1]),
        columns in axis(13, &[3], &[1]),
        depth in 15..20usize,
        filters in 15..50usize,
        images in 1..3usize,
        seed: u32,
    ) {
        Problem {
            shape: shape(rows, columns, depth, filters),
            groups: Some(1),
            images,
            seed,
        }
        .check();
    }

    #[test]
    fn depthwise(
        rows in axis(4, &[1, 3, 5], STEPS),
        columns in axis(40, &[2, 3, 3, 5, 5, 7], STEPS),
        depth in channels(),
        multiplier in prop::sample::select(&[1, 1, 1, 2, 3][..]),
        images in 1..3usize,
        seed: u32,
    ) {
        Problem {
            shape: shape(rows, columns, depth, depth * multiplier),
            groups: None,
            images,
            seed,
        }
        .check();
    }

    #[test]
    fn products_of_two_variables(
        rows in 0..30usize,
        depth in 0..70usize,
        columns in channels(),
        order in prop::sample::select(&[WeightOrder::DepthMajor, WeightOrder::ColumnMajor][..]),
        seed: u32,
    ) {
        let left = values(rows * depth, seed);
        let right = values(depth * columns, !seed);
        let at = |k: usize, column: usize| {
            right[if order == WeightOrder::DepthMajor {
                k * columns + column
            } else {
                column * depth + k
            }]
        };
        let sum = |index: usize| {
            (0..depth)
                .map(|k| left[index / columns * depth + k] * at(k, index % columns))
                .sum()
        };
        let expected: Vec<f32> = (0..rows * columns).map(sum).collect();
        for cpu in Cpu::available() {
            let product = DynamicMatMul::new(cpu, depth, columns, order);
            let got = outcome(rows * columns, product.scratch_len(), |output, scratch| {
                product.run(&left, &right, output, scratch, &POOLS[1])
            });
            prop_assert_eq!(&got, &expected, "{:?}", cpu);
        }
    }
}

#[test]
fn layers_large_enough_for_threads_and_bands() {
    let strided = Axis {
        input: 61,
        output: 31,
        stride: 2,
        ..same(61, 3)
    };
    let layers = [
        (shape(same(23, 1), same(23, 1), 40, 100), Some(1)),
        (shape(same(1, 1), same(3, 1), 500, 333), Some(1)),
        (shape(same(27, 3), same(29, 3), 16, 17), Some(1)),
        (shape(same(15, 3), same(15, 3), 40, 33), Some(1)),
        (shape(same(4, 3), same(5, 3), 40, 130), Some(1)),
        (shape(same(40, 3), same(40, 3), 20, 1), Some(1)),
        (shape(strided, strided, 3, 24), Some(1)),
        (shape(same(30, 5), same(30, 5), 40, 40), None),
        (shape(same(70, 3), same(70, 3), 3, 3), None),
    ];
    for (seed, (shape, groups)) in (1..).zip(layers) {
        Problem {
            shape,
            groups,
            images: 1,
            seed,
        }
        .check();
    }
}

#[test]
fn empty_layers_and_vast_padding_need_no_scratch() {
    let vast = Axis {
        dilation: 1 << 20,
        padding: 1 << 20,
        ..same(3, 3)
    };
    for shape in [
        shape(vast, vast, 4, 4),
        shape(same(2, 1), same(2, 1), 0, 4),
        shape(same(0, 3), same(2, 3), 4, 4),
    ] {
        let weights = vec![0.0; shape.window.rows.kernel.pow(2) * shape.input_channels * 4];
        assert_eq!(
            Conv::new(Cpu::best(), shape, 1, &weights, &[], Activation::Identity).scratch_len(2),
            0
        );
        Problem {
            shape,
            groups: Some(1),
            images: 1,
            seed: 1,
        }
        .check();
    }
}

#[test]
fn the_plain_kernel_gives_a_worked_example() {
    let activation = Activation::Clamp {
        min: 0.0,
        max: 300.0,
    };
    let conv = Conv::new(
        Cpu::SCALAR,
        shape(same(1, 1), same(3, 3), 1, 1),
        1,
        &[1.0, 10.0, 100.0],
        &[0.5],
        activation,
    );
    let run =
        |output: &mut [f32], _: &mut [u8]| conv.run(&[1.0, 2.0, 3.0], output, &mut [], &POOLS[0]);
    assert_eq!(outcome(3, 0, run), [210.5, 300.0, 32.5]);
}

#[test]
fn the_peak_rate_is_a_positive_number() {
    assert!(
        Cpu::available()
            .map(peak_rate)
            .all(|rate| rate.is_finite() && rate > 0.0)
    );
}

#[test]
fn short_slices_panic() {
    // Pointwise, unpadded, padded, by Winograd's method, and depthwise with and without tiles.
    let valid = Axis {
        input: 8,
        padding: 0,
        ..same(6, 3)
    };
    let layers = [
        (same(6, 1), 16, 1),
        (valid, 4, 1),
        (same(6, 3), 4, 1),
        (same(6, 3), 16, 1),
        (same(6, 3), 16, 16),
        (same(6, 3), 3, 3),
    ];
    for cpu in Cpu::available() {
        for (axis, channels, groups) in layers {
            let shape = shape(axis, axis, channels, channels);
            let weights = values(channels * shape.taps() * channels / groups, 1);
            let pack = |weights| Conv::new(cpu, shape, groups, weights, &[], Activation::Identity);
            assert!(catch_unwind(|| pack(&weights[1..])).is_err());

            let conv = pack(&weights);
            let input = values(shape.input_len(), 2);
            let len = shape.output_len();
            let scratch_len = conv.scratch_len(1);
            let fails = |input: &[f32], activation: Activation, len, scratch_len| {
                let run = |output: &mut [f32], scratch: &mut [u8]| {
                    conv.run_with_epilogue(
                        input,
                        Epilogue::of(&activation),
                        output,
                        scratch,
                        &POOLS[0],
                    );
                };
                catch_unwind(AssertUnwindSafe(|| outcome(len, scratch_len, run))).is_err()
            };
            let context = format!("{cpu:?}, {shape:?}");
            assert!(
                !fails(&input, Activation::Identity, len, scratch_len),
                "{context}"
            );
            assert!(
                fails(&input[1..], Activation::Identity, len, scratch_len),
                "{context}"
            );
            assert!(
                fails(&input, Activation::Identity, len - 1, scratch_len),
                "{context}"
            );
            assert!(
                fails(&input, Activation::Leaky(vec![0.5]), len, scratch_len),
                "{context}"
            );
            if scratch_len > 0 {
                assert!(
                    fails(&input, Activation::Identity, len, scratch_len - 64),
                    "{context}"
                );
            }
        }
    }
}
