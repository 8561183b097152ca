//! Convolutions and matrix products.

use proptest::{prelude::*, sample::select};

use crate::isa::Cpu;
use crate::multiplier::Multiplier;
use crate::pool::ThreadPool;
use crate::quantized::conv::Conv;
use crate::quantized::dynamic::DynamicMatMul;
use crate::quantized::peak::peak_rate;
use crate::quantized::spec::{Layer, Output, OutputStage, QuantizedType};
use crate::quantized::tests::support::{
    POOLS, Values, assert_same, channels, config, guarded, output, same, tables, values,
};
use crate::weights::WeightOrder;
use crate::window::{Axis, ConvShape, Window};

fn axis(outputs: impl Strategy<Value = usize>) -> impl Strategy<Value = Axis> {
    let kernel = select(&[1, 1, 2, 3, 3, 3, 4, 5, 7][..]);
    let stride = select(&[1, 1, 2, 3][..]);
    let dilation = select(&[1, 1, 1, 2, 3][..]);
    (outputs, kernel, stride, dilation, 0..4usize, -2..4isize).prop_map(
        |(output, kernel, stride, dilation, padding, after)| {
            let extent = (output - 1) * stride + (kernel - 1) * dilation + 1;
            let input = extent
                .saturating_sub(padding)
                .saturating_add_signed(-after)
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

fn window() -> impl Strategy<Value = Window> {
    let valid = |output: usize, kernel: usize| Axis {
        input: output + kernel - 1,
        padding: 0,
        ..same(output, kernel, 1)
    };
    let any = (axis(1..8usize), axis(1..10usize));
    let pointwise = (1..8usize, 1..8usize, 1..3usize)
        .prop_map(|(rows, columns, stride)| (same(rows, 1, stride), same(columns, 1, stride)));
    let unpadded = (1..6usize, 1..9usize, 1..4usize)
        .prop_map(move |(rows, columns, kernel)| (valid(rows, kernel), valid(columns, kernel)));
    prop_oneof![4 => any, 1 => pointwise, 1 => unpadded]
        .prop_map(|(rows, columns)| Window { rows, columns })
}

/// Checks a dense convolution of `groups`, or a depthwise one.
fn check_conv(shape: ConvShape, groups: Option<usize>, images: usize, values: &Values) {
    let depth = shape.taps() * groups.map_or(1, |groups| shape.input_channels / groups);
    values.with(
        shape.output_channels,
        depth,
        images * shape.input_len(),
        |layer, weights, input| {
            let lowest = if layer.input.signed { -128 } else { 0 };
            let zero_points: Vec<i32> = values
                .seed
                .iter()
                .cycle()
                .take(images)
                .map(|&byte| lowest + i32::from(byte))
                .collect();
            let pack = |kernels| match groups {
                Some(groups) => Conv::dense_on(kernels, shape, groups, images, weights, layer),
                None => Conv::depthwise_on(kernels, shape, weights, layer),
            };
            let run = |conv: &Conv, pool: &ThreadPool| {
                guarded(
                    images * shape.output_len() * layer.result_size(),
                    conv.scratch_len(pool.threads()),
                    |output, scratch| match layer.output_stage {
                        OutputStage::Accumulators => conv.sums(
                            input,
                            &zero_points,
                            bytemuck::cast_slice_mut(output),
                            scratch,
                            pool,
                        ),
                        _ => conv.run(input, output, scratch, pool),
                    },
                )
            };
            let expected = run(&pack(None), &POOLS[0]);
            for (name, kernels) in tables() {
                let conv = pack(Some(kernels));
                // Small layers ignore the pool.
                for pool in POOLS.iter().skip(if expected.len() * depth < 200_000 {
                    2
                } else {
                    0
                }) {
                    assert_same(
                        &run(&conv, pool),
                        &expected,
                        &format!("{name} on {} threads", pool.threads()),
                    );
                }
            }
        },
    );
}

proptest! {
    #![proptest_config(config(ProptestConfig::default().cases))]

    #[test]
    fn dense_convolutions(
        window in window(),
        (inputs, outputs) in (1..13usize, channels()),
        groups in select(&[1, 1, 1, 1, 2, 3][..]),
        images in 1..3usize,
        values in values(),
    ) {
        let shape = ConvShape {
            window,
            input_channels: inputs.next_multiple_of(groups),
            output_channels: outputs.next_multiple_of(groups),
        };
        check_conv(shape, Some(groups), images, &values);
    }

    #[test]
    fn depthwise_convolutions(
        window in window(),
        channels in channels(),
        multiplier in select(&[1, 1, 1, 1, 2, 3][..]),
        images in 1..3usize,
        values in values(),
    ) {
        check_conv(
            ConvShape {
                window,
                input_channels: channels,
                output_channels: channels * multiplier,
            },
            None,
            images,
            &values,
        );
    }

    /// The type's whole range, with a ReLU or none, on enough pixels for packing to tune it.
    #[test]
    fn tuned_layers(
        (kernel, stride) in select(&[(1, 1), (3, 1), (3, 2), (5, 1)][..]),
        (inputs, outputs) in (1..10usize, select(&[5, 8, 16, 28][..])),
        width in 6..12usize,
        (is_depthwise, rectifies) in any::<(bool, bool)>(),
        mut values in values(),
    ) {
        let ty = &mut values.output.ty;
        if rectifies {
            ty.zero_point = if ty.signed { -128 } else { 0 };
        }
        values.output.min = i32::MIN;
        values.output.max = i32::MAX;
        values.output_stage = 2 + values.output_stage % 2;
        let shape = ConvShape {
            window: Window {
                rows: same(9 * stride, kernel, stride),
                columns: same(width * stride, kernel, stride),
            },
            input_channels: if is_depthwise { outputs } else { inputs },
            output_channels: outputs,
        };
        check_conv(shape, (!is_depthwise).then_some(1), 1, &values);
    }

    #[test]
    fn matrix_products(
        rows in 0..20usize,
        depth in 0..70usize,
        columns in channels(),
        order in select(&[WeightOrder::DepthMajor, WeightOrder::ColumnMajor][..]),
        values in values(),
    ) {
        let window = Window {
            rows: same(1, 1, 1),
            columns: same(1, 1, 1),
        };
        check_conv(
            ConvShape {
                window,
                input_channels: depth,
                output_channels: columns,
            },
            Some(1),
            rows,
            &values,
        );
        values.with(columns, depth, rows * depth, |layer, weights, input| {
            let run = |kernels| {
                let product = DynamicMatMul::on(kernels, depth, columns, order, layer);
                let len = rows * columns * layer.result_size();
                guarded(len, product.scratch_len(2), |output, scratch| {
                    product.run(input, weights, output, scratch, &POOLS[1])
                })
            };
            let expected = run(None);
            for (name, kernels) in tables() {
                assert_same(&run(Some(kernels)), &expected, &name);
            }
        });
    }

    /// Sums on either side of every boundary between results, where a shortcut in rounding would
    /// show.
    #[test]
    fn rounding_at_every_boundary(
        mantissa in 1i32 << 30..,
        zeros in 0..31u32,
        exponent in -24..3,
        output in output(),
        pixels in select(&[8, 8, 96][..]),
    ) {
        let multiplier = Multiplier {
            mantissa: mantissa >> zeros << zeros,
            exponent,
        };
        let factor = f64::from(multiplier.mantissa) * 2f64.powi(exponent - 31);
        let bias: Vec<i32> = (-256..256)
            .map(|result| (((f64::from(result) + 0.5) / factor) as i32).saturating_sub(3))
            .collect();
        let plain = QuantizedType {
            signed: false,
            zero_point: 0,
        };
        let layer = Layer {
            input: plain,
            weights: plain,
            bias: &bias,
            output_stage: OutputStage::DoubleRounding(&[factor], output),
        };
        let shape = ConvShape {
            window: Window {
                rows: same(pixels, 1, 1),
                columns: same(1, 1, 1),
            },
            input_channels: 1,
            output_channels: 512,
        };
        let input: Vec<u8> = (0..pixels as u8).collect();
        let run = |kernels| {
            let conv = Conv::dense_on(kernels, shape, 1, 1, &[1; 512], &layer);
            guarded(pixels * 512, conv.scratch_len(1), |output, scratch| {
                conv.run(&input, output, scratch, &POOLS[0])
            })
        };
        let expected = run(None);
        for (name, kernels) in tables() {
            assert_same(&run(Some(kernels)), &expected, &name);
        }
    }
}

/// Layers with several bands, and large enough for threads to divide by rows or by channels.
#[test]
fn large_layers() {
    let layers = [
        (41, 3, 2, 3, 8, false),
        (37, 3, 1, 8, 24, false),
        (50, 3, 1, 48, 40, false),
        (39, 1, 1, 16, 40, false),
        (3, 3, 1, 64, 400, false),
        (1, 1, 1, 1024, 1500, false),
        (45, 3, 1, 40, 40, true),
        (52, 3, 1, 24, 24, true),
        (61, 3, 2, 72, 72, true),
        (27, 5, 1, 48, 48, true),
    ];
    for (index, (size, kernel, stride, input_channels, output_channels, depthwise)) in
        layers.into_iter().enumerate()
    {
        let ty = QuantizedType {
            signed: index % 2 == 0,
            zero_point: 100,
        };
        let output = Output {
            ty,
            min: i32::MIN,
            max: i32::MAX,
        };
        let values = Values {
            input: ty,
            weights: ty,
            output,
            output_stage: 3,
            extreme: false,
            seed: [index as u8; 32],
        };
        let window = Window {
            rows: same(size, kernel, stride),
            columns: same(size, kernel, stride),
        };
        check_conv(
            ConvShape {
                window,
                input_channels,
                output_channels,
            },
            (!depthwise).then_some(1),
            1,
            &values,
        );
    }
}

/// Some kernels add two products in 16 bits, which -128 × -128 twice would overflow.
#[test]
fn the_lowest_inputs_times_every_weight() {
    let window = Window {
        rows: same(3, 3, 1),
        columns: same(3, 3, 1),
    };
    let shape = |input_channels| ConvShape {
        window,
        input_channels,
        output_channels: 256,
    };
    let by_channel: Vec<u8> = (0..=255).flat_map(|byte| [byte; 9 * 4]).collect();
    let by_tap: Vec<u8> = (0..9).flat_map(|_| 0..=255).collect();
    for (signed, zero) in [false, true]
        .into_iter()
        .flat_map(|signed| [0, 127, 128, 129, 255].map(|zero| (signed, zero)))
    {
        let ty = QuantizedType {
            signed,
            zero_point: zero - 128 * i32::from(signed),
        };
        let layer = Layer {
            input: ty,
            weights: ty,
            bias: &[],
            output_stage: OutputStage::Accumulators,
        };
        let run = |kernels| {
            let dense = Conv::dense_on(kernels, shape(4), 1, 1, &by_channel, &layer);
            let depthwise = Conv::depthwise_on(kernels, shape(256), &by_tap, &layer);
            [dense, depthwise].map(|conv| {
                guarded(9 * 256 * 4, conv.scratch_len(1), |output, scratch| {
                    conv.run(&[ty.flip(); 9 * 256], output, scratch, &POOLS[0])
                })
            })
        };
        let expected = run(None).concat();
        for (name, kernels) in tables() {
            assert_same(&run(Some(kernels)).concat(), &expected, &name);
        }
    }
}

#[test]
fn empty_and_mostly_padded_layers() {
    let ty = QuantizedType {
        signed: true,
        zero_point: 1,
    };
    let values = Values {
        input: ty,
        weights: ty,
        output: Output {
            ty,
            min: -128,
            max: 127,
        },
        output_stage: 3,
        extreme: false,
        seed: [99; 32],
    };
    let usual = same(3, 3, 1);
    let sparse = Axis {
        dilation: 1 << 20,
        padding: 1 << 20,
        ..usual
    };
    for rows in [
        Axis { input: 0, ..usual },
        Axis { output: 0, ..usual },
        Axis { kernel: 0, ..usual },
        sparse,
        usual,
    ] {
        for (input_channels, output_channels) in [(0, 0), (2, 0), (2, 2)] {
            let shape = ConvShape {
                window: Window {
                    rows,
                    columns: usual,
                },
                input_channels,
                output_channels,
            };
            for groups in [None, Some(1)] {
                check_conv(shape, groups, 1, &values);
            }
        }
    }
}

#[test]
fn the_plain_kernel_by_example() {
    let window = Window {
        rows: same(1, 1, 1),
        columns: same(3, 3, 1),
    };
    let input = QuantizedType {
        signed: false,
        zero_point: 10,
    };
    let weights = QuantizedType {
        signed: true,
        zero_point: 1,
    };
    let output = Output {
        ty: QuantizedType {
            signed: true,
            zero_point: -5,
        },
        min: -128,
        max: 0,
    };
    let layer = Layer {
        input,
        weights,
        bias: &[-4],
        output_stage: OutputStage::DoubleRounding(&[0.25], output),
    };
    let conv = Conv::new(
        Cpu::SCALAR,
        ConvShape {
            window,
            input_channels: 1,
            output_channels: 1,
        },
        1,
        &[2, 0xFF, 4],
        &layer,
    );
    let mut results = [0; 3];
    conv.run(&[11, 20, 13], &mut results, &mut [], &POOLS[0]);
    // The sums are 24, -14 and 0.
    assert_eq!(results.map(|byte| byte as i8), [0, -9, -5]);
}

#[test]
fn the_peak_rate_is_a_rate() {
    assert!(
        Cpu::available()
            .map(peak_rate)
            .all(|rate| rate.is_finite() && rate > 0.0)
    );
}
