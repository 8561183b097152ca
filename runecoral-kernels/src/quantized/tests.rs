//! Every fast kernel that can run here, on 1, 2 and 3 threads, against the plain one.

use std::sync::LazyLock;

use bytemuck::Zeroable;
use proptest::{prelude::*, sample::select, test_runner::TestRng};

use super::{kernels::Kernels, tiled::Line, *};
use crate::{Axis, Cpu, Multiplier, ThreadPool, Window};

static POOLS: LazyLock<[ThreadPool; 3]> =
    LazyLock::new(|| [1, 2, 3].map(|threads| ThreadPool::new(threads).unwrap()));

/// Runs a kernel with dirty scratch memory, and checks that it writes nothing around its output.
fn guarded(len: usize, scratch_len: usize, run: impl FnOnce(&mut [u8], &mut [u8])) -> Vec<u8> {
    let mut lines = vec![Line::zeroed(); len.div_ceil(64) + scratch_len.div_ceil(64) + 3];
    let memory: &mut [u8] = bytemuck::cast_slice_mut(&mut lines);
    memory.fill(0xA5);
    let (output, scratch) = memory.split_at_mut(len.next_multiple_of(64) + 128);
    run(&mut output[64..][..len], &mut scratch[..scratch_len]);
    let mut around = output[..64]
        .iter()
        .chain(&output[64 + len..])
        .chain(&scratch[scratch_len..]);
    assert!(around.all(|&byte| byte == 0xA5), "wrote out of bounds");
    output[64..][..len].to_vec()
}

/// Every table that can run here. Emulators are slow, so `RUNECORAL_ISA` picks one: for `scalar`,
/// one of arrays.
fn tables() -> Vec<(String, &'static Kernels)> {
    let mut all = Kernels::runnable();
    let Ok(isa) = std::env::var("RUNECORAL_ISA") else {
        return all;
    };
    let chosen = all
        .iter()
        .position(|(name, _)| *name == isa)
        .unwrap_or(all.len() - 1);
    vec![all.swap_remove(chosen)]
}

fn assert_same(actual: &[u8], expected: &[u8], name: &str) {
    let wrong = actual
        .iter()
        .zip(expected)
        .position(|(actual, expected)| actual != expected);
    assert_eq!(
        wrong.map(|at| (at, actual[at], expected[at])),
        None,
        "{name}: position, actual and expected"
    );
}

fn code() -> impl Strategy<Value = Code> {
    let zero =
        prop_oneof![8 => select(&[0, 128, 255][..]), 8 => 0..256, 1 => select(&[-3, 300][..])];
    (any::<bool>(), zero).prop_map(|(signed, zero)| Code {
        signed,
        zero_point: zero - 128 * i32::from(signed),
    })
}

fn output() -> impl Strategy<Value = Output> {
    (code(), 0..4, -200..300, -200..300).prop_map(|(code, kind, a, b)| match kind {
        0 => Output {
            code,
            min: a,
            max: b,
        },
        1 => Output {
            code,
            min: code.zero_point,
            max: code.zero_point + b.abs(),
        },
        _ => Output {
            code,
            min: i32::MIN,
            max: i32::MAX,
        },
    })
}

/// The values of a layer, apart from its shape.
#[derive(Debug, Clone)]
struct Values {
    input: Code,
    weights: Code,
    output: Output,
    /// Sums, real, or rounding twice with one factor or many.
    finish: u8,
    /// Whether bytes, biases and factors go to their limits.
    extreme: bool,
    seed: [u8; 32],
}

fn values() -> impl Strategy<Value = Values> {
    (
        code(),
        code(),
        output(),
        0..6u8,
        prop::bool::weighted(0.3),
        any::<[u8; 32]>().no_shrink(),
    )
        .prop_map(|(input, weights, output, finish, extreme, seed)| Values {
            input,
            weights,
            output,
            finish,
            extreme,
            seed,
        })
}

impl Values {
    /// Calls `test` with a layer of `channels` sums of `depth` products, its weights, and an input.
    fn with(
        &self,
        channels: usize,
        depth: usize,
        input_len: usize,
        test: impl FnOnce(&Layer, &[u8], &[u8]),
    ) {
        let mut rng = TestRng::from_seed(prop::test_runner::RngAlgorithm::ChaCha, &self.seed);
        let mut bytes = |len: usize, code: Code| -> Vec<u8> {
            let mut bytes = vec![0; len];
            rng.fill_bytes(&mut bytes);
            let limit = |byte: u8| if byte < 128 { 0 } else { 255 } ^ code.flip();
            bytes
                .into_iter()
                .map(|byte| if self.extreme { limit(byte) } else { byte })
                .collect()
        };
        let (input, weights) = (
            bytes(input_len, self.input),
            bytes(channels * depth, self.weights),
        );
        let usual = 1.0 / (200.0 * (depth as f64 + 1.0).sqrt());
        let factor =
            |rng: &mut TestRng| match rng.random_range(0..if self.extreme { 12 } else { 1 }) {
                1 => 2f64.powi(rng.random_range(-20..2)),
                2 => 2f64.powf(rng.random_range(-36.0..33.0)),
                3 => [0.0, f64::NAN, f64::INFINITY][rng.random_range(0..3)],
                _ => usual * rng.random_range(0.1..2.0),
            };
        let factors: Vec<f64> = (0..if self.finish.is_multiple_of(2) {
            1
        } else {
            channels
        })
            .map(|_| factor(&mut rng))
            .collect();
        let shift = if self.extreme { 0 } else { 17 };
        let bias: Vec<i32> = (0..channels)
            .map(|_| rng.random::<i32>() >> rng.random_range(shift..32))
            .collect();
        let finish = match self.finish {
            0 => Finish::Sums,
            1 => Finish::Real(&factors, self.output),
            _ => Finish::Twice(&factors, self.output),
        };
        let bias = if self.seed[0] < 32 { &[][..] } else { &bias };
        test(
            &Layer {
                input: self.input,
                weights: self.weights,
                bias,
                finish,
            },
            &weights,
            &input,
        );
    }
}

fn axis(outputs: impl Strategy<Value = usize>) -> impl Strategy<Value = Axis> {
    let (kernel, stride, dilation) = (
        select(&[1, 1, 2, 3, 3, 3, 4, 5, 7][..]),
        select(&[1, 1, 2, 3][..]),
        select(&[1, 1, 1, 2, 3][..]),
    );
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

/// An axis padded so that `input` positions give `input / stride` outputs.
fn same(input: usize, kernel: usize, stride: usize) -> Axis {
    Axis {
        input,
        output: input.div_ceil(stride),
        kernel,
        stride,
        dilation: 1,
        padding: (kernel - 1) / 2,
    }
}

fn window() -> impl Strategy<Value = Window> {
    let valid = |output: usize, kernel: usize| Axis {
        input: output + kernel - 1,
        padding: 0,
        ..same(output, kernel, 1)
    };
    prop_oneof![
        4 => (axis(1..8usize), axis(1..10usize)),
        1 => (1..8usize, 1..8usize, 1..3usize).prop_map(|(rows, columns, stride)| (same(rows, 1, stride), same(columns, 1, stride))),
        1 => (1..6usize, 1..9usize, 1..4usize).prop_map(move |(rows, columns, kernel)| (valid(rows, kernel), valid(columns, kernel))),
    ]
    .prop_map(|(rows, columns)| Window { rows, columns })
}

/// Either side of every vector's and block's edge.
fn channels() -> impl Strategy<Value = usize> {
    prop_oneof![
        1..10usize,
        (1..11usize, 0..3usize).prop_map(|(eights, past)| 8 * eights + past - 1)
    ]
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
                    images * shape.output_len() * layer.element(),
                    conv.scratch_len(pool.threads()),
                    |output, scratch| match layer.finish {
                        Finish::Sums => conv.sums(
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

/// Checks Winograd's method whether it would pay or not. Returns whether it took the layer.
fn check_winograd(shape: ConvShape, layer: &Layer, weights: &[u8], input: &[u8]) -> bool {
    let len = input.len() / shape.input_len() * shape.output_len();
    let run = |conv: &Conv, pool: &ThreadPool| {
        guarded(len, conv.scratch_len(pool.threads()), |output, scratch| {
            conv.run(input, output, scratch, pool)
        })
    };
    let expected = run(
        &Conv::dense_on(None, shape, 1, 1, weights, layer),
        &POOLS[0],
    );
    let able = Kernels::runnable()
        .into_iter()
        .filter(|(_, kernels)| kernels.winograd.is_some());
    able.zip(POOLS.iter().cycle().skip(input.len() % 3))
        .all(|((name, kernels), pool)| {
            let conv = Conv::winograd_on(kernels, shape, weights, layer);
            conv.inspect(|conv| assert_same(&run(conv, pool), &expected, &name))
                .is_some()
        })
}

fn check_arithmetic(
    operation: Operation,
    codes: [Code; 2],
    scales: [f32; 3],
    output: Output,
    left: &[u8],
    right: &[u8],
    len: usize,
) {
    let run = |kernels, pool| {
        let arithmetic = Arithmetic::on(kernels, operation, codes, scales, output);
        let results = guarded(len, 0, |output, _| {
            arithmetic.run(left, right, output, pool)
        });
        let tuned = arithmetic.tuned(Cpu::best());
        assert_same(
            &guarded(len, 0, |output, _| tuned.run(left, right, output, pool)),
            &results,
            "tuned",
        );
        results
    };
    let whole = |operand: &[u8]| {
        operand
            .iter()
            .copied()
            .cycle()
            .take(len)
            .collect::<Vec<_>>()
    };
    let plain = Arithmetic::new(Cpu::SCALAR, operation, codes, scales, output);
    let expected = guarded(len, 0, |output, _| {
        plain.run(&whole(left), &whole(right), output, &POOLS[0])
    });
    for ((name, kernels), pool) in tables().into_iter().zip(POOLS.iter().rev().cycle()) {
        assert_same(&run(Some(kernels), pool), &expected, &name);
    }
}

fn scale() -> impl Strategy<Value = f32> {
    prop_oneof![6 => 0.01..0.1f32, 2 => select(&[0.03125, 0.0625, 0.05][..]), 1 => (-30.0..10.0f32).prop_map(f32::exp2)]
}

fn operation() -> impl Strategy<Value = Operation> {
    select(&[Operation::Add, Operation::Sub, Operation::Mul][..])
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn dense_convolutions(
        window in window(),
        (inputs, outputs) in (1..13usize, channels()),
        groups in select(&[1, 1, 1, 1, 2, 3][..]),
        images in 1..3usize,
        values in values(),
    ) {
        let shape = ConvShape { window, input_channels: inputs.next_multiple_of(groups), output_channels: outputs.next_multiple_of(groups) };
        check_conv(shape, Some(groups), images, &values);
    }

    #[test]
    fn winograd_convolutions(
        axes in [(4..14usize, 0..3usize, 0..4usize), (4..34usize, 0..3usize, 0..4usize)],
        (input_channels, output_channels) in (prop_oneof![1..6usize, 15..19usize, 31..35usize], channels()),
        images in 1..3usize,
        mut values in values(),
    ) {
        let [rows, columns] = axes.map(|(output, padding, more)| Axis { input: output - 2 + more, padding, ..same(output, 3, 1) });
        let shape = ConvShape { window: Window { rows, columns }, input_channels, output_channels };
        // Most other zero points leave some weight too large.
        values.weights.zero_point = 28 + values.weights.zero_point.rem_euclid(200) - 128 * i32::from(values.weights.signed);
        values.finish = values.finish.max(1);
        values.with(output_channels, 9 * input_channels, images * shape.input_len(), |layer, weights, input| {
            assert_eq!(check_winograd(shape, layer, weights, input), layer.is_regular());
        });
    }

    #[test]
    fn depthwise_convolutions(
        window in window(),
        channels in channels(),
        multiplier in select(&[1, 1, 1, 1, 2, 3][..]),
        images in 1..3usize,
        values in values(),
    ) {
        check_conv(ConvShape { window, input_channels: channels, output_channels: channels * multiplier }, None, images, &values);
    }

    #[test]
    fn chains(
        size in (8..30usize, 1..12usize),
        links in prop::collection::vec((select(&[1, 1, 3, 3, 5][..]), select(&[1, 1, 2][..]), channels(), any::<bool>(), values()), 2..5),
        window_bytes in 2000..20_000usize,
    ) {
        let table = std::array::from_fn(|byte| (byte * 37 + 11) as u8);
        for (name, kernels) in tables() {
            let (mut size, mut channels, mut chain) = (size, 3, None::<Chain>);
            let input: Vec<u8> = (0..2 * size.0 * size.1 * 3).map(|at| (at * at / 7) as u8).collect();
            let mut expected = input.clone();
            for (kernel, stride, outputs, is_depthwise, values) in &links {
                let window = Window { rows: same(size.0, *kernel, *stride), columns: same(size.1, *kernel, *stride) };
                let shape = ConvShape { window, input_channels: channels, output_channels: if *is_depthwise { channels } else { *outputs } };
                let (depth, mut conv) = (shape.taps() * if *is_depthwise { 1 } else { channels }, None);
                Values { finish: values.finish.max(1), ..values.clone() }.with(shape.output_channels, depth, 0, |layer, weights, _| {
                    conv = Some(match is_depthwise {
                        true => Conv::depthwise_on(Some(kernels), shape, weights, layer),
                        false => Conv::dense_on(Some(kernels), shape, 1, 2, weights, layer),
                    });
                });
                let conv = conv.unwrap();
                let results = guarded(2 * shape.output_len(), conv.scratch_len(1), |output, scratch| conv.run(&expected, output, scratch, &POOLS[0]));
                let mut link = Chain::new(Cpu::best(), conv.into());
                link.then_look_up(&table);
                if chain.as_mut().is_some_and(|chain| !chain.append(&link, window_bytes)) {
                    break;
                }
                chain.get_or_insert(link);
                expected = results.iter().map(|&byte| table[usize::from(byte)]).collect();
                (size, channels) = ((window.rows.output, window.columns.output), shape.output_channels);
            }
            let chain = chain.unwrap();
            for pool in POOLS.iter() {
                let results = guarded(expected.len(), chain.scratch_len(pool.threads()), |output, scratch| chain.run(&input, output, scratch, pool));
                assert_same(&results, &expected, &format!("{name} on {} threads", pool.threads()));
            }
        }
    }

    #[test]
    fn matrix_products(rows in 0..20usize, depth in 0..70usize, columns in channels(), depth_major: bool, values in values()) {
        let window = Window { rows: same(1, 1, 1), columns: same(1, 1, 1) };
        check_conv(ConvShape { window, input_channels: depth, output_channels: columns }, Some(1), rows, &values);
        values.with(columns, depth, rows * depth, |layer, weights, input| {
            let run = |kernels| {
                let product = DynamicMatMul::on(kernels, depth, columns, depth_major, layer);
                let len = rows * columns * layer.element();
                guarded(len, product.scratch_len(2), |output, scratch| product.run(input, weights, output, scratch, &POOLS[1]))
            };
            let expected = run(None);
            tables().into_iter().for_each(|(name, kernels)| assert_same(&run(Some(kernels)), &expected, &name));
        });
    }

    /// Sums on either side of every boundary between results, where a shortcut in rounding would show.
    #[test]
    fn rounding_at_every_boundary(mantissa in 1i32 << 30.., zeros in 0..31u32, exponent in -24..3, output in output()) {
        let multiplier = Multiplier { mantissa: mantissa >> zeros << zeros, exponent };
        let factor = f64::from(multiplier.mantissa) * 2f64.powi(exponent - 31);
        let bias: Vec<i32> = (-256..256).map(|result| (((f64::from(result) + 0.5) / factor) as i32).saturating_sub(3)).collect();
        let plain = Code { signed: false, zero_point: 0 };
        let layer = Layer { input: plain, weights: plain, bias: &bias, finish: Finish::Twice(&[factor], output) };
        let shape = ConvShape { window: Window { rows: same(8, 1, 1), columns: same(1, 1, 1) }, input_channels: 1, output_channels: 512 };
        let run = |kernels| {
            let conv = Conv::dense_on(kernels, shape, 1, 1, &[1; 512], &layer);
            guarded(8 * 512, conv.scratch_len(1), |output, scratch| conv.run(&[0, 1, 2, 3, 4, 5, 6, 7], output, scratch, &POOLS[0]))
        };
        let expected = run(None);
        tables().into_iter().for_each(|(name, kernels)| assert_same(&run(Some(kernels)), &expected, &name));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn arithmetic_on_every_pair(operation in operation(), left in code(), right in 0..256, scales in [scale(), scale(), scale()], output in output()) {
        let right = Code { zero_point: right - 128 * i32::from(left.signed), ..left };
        let (slow, fast): (Vec<u8>, Vec<u8>) = (0..=u16::MAX).map(|pair| ((pair >> 8) as u8, pair as u8)).unzip();
        check_arithmetic(operation, [left, right], scales, output, &slow, &fast, slow.len());
    }

    #[test]
    fn arithmetic_with_a_repeating_operand(
        operation in operation(),
        code in code(),
        short in prop_oneof![Just(1usize), 1..100usize, 500..1100usize],
        repeats in prop_oneof![0..4usize, Just(200)],
        swap: bool,
        output in output(),
    ) {
        let bytes = |len: usize, step: usize| (0..len).map(|index| (index * step + index / 251) as u8).collect::<Vec<_>>();
        let (long, short) = (bytes(short * repeats, 7), bytes(short, 37));
        let (left, right) = if swap { (&short, &long) } else { (&long, &short) };
        check_arithmetic(operation, [code; 2], [0.02, 0.03, 0.05], output, left, right, long.len());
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
        let code = Code {
            signed: index % 2 == 0,
            zero_point: 100,
        };
        let output = Output {
            code,
            min: i32::MIN,
            max: i32::MAX,
        };
        let values = Values {
            input: code,
            weights: code,
            output,
            finish: 3,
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

#[test]
fn winograd_takes_weights_up_to_the_edge_of_its_bits() {
    let window = Window {
        rows: same(4, 3, 1),
        columns: same(4, 3, 1),
    };
    let plain = Code {
        signed: false,
        zero_point: 0,
    };
    // Weights of one sign, whose magnitudes add up to `total`, on the largest inputs.
    let is_taken = |total: usize, largest: usize, sign: i32| {
        let shape = ConvShape {
            window,
            input_channels: 80,
            output_channels: 1,
        };
        let flip = if sign < 0 { 255 } else { 0 };
        let weights: Vec<u8> = (0..720)
            .map(|at| total.saturating_sub(at * largest).min(largest) as u8 ^ flip)
            .collect();
        // The bias leaves the sum of a pixel in the middle visible to its last bit.
        let bias = [100 - sign * 255 * total as i32];
        let finish = Finish::Twice(
            &[1.0],
            Output {
                code: plain,
                min: 0,
                max: 255,
            },
        );
        let layer = Layer {
            input: plain,
            weights: Code {
                zero_point: flip.into(),
                ..plain
            },
            bias: &bias,
            finish,
        };
        check_winograd(shape, &layer, &weights, &[255; 16 * 80])
    };
    for sign in [1, -1] {
        assert!(is_taken((1 << 25) / 255, 227, sign));
        assert!(!is_taken((1 << 25) / 255 + 1, 227, sign));
        assert!(!is_taken(228, 228, sign));
    }
}

#[test]
fn empty_and_mostly_padded_layers() {
    let code = Code {
        signed: true,
        zero_point: 1,
    };
    let values = Values {
        input: code,
        weights: code,
        output: Output {
            code,
            min: -128,
            max: 127,
        },
        finish: 3,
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
            [None, Some(1)]
                .into_iter()
                .for_each(|groups| check_conv(shape, groups, 1, &values));
        }
    }
}

#[test]
fn the_plain_kernel_by_example() {
    let window = Window {
        rows: same(1, 1, 1),
        columns: same(3, 3, 1),
    };
    let (input, weights) = (
        Code {
            signed: false,
            zero_point: 10,
        },
        Code {
            signed: true,
            zero_point: 1,
        },
    );
    let output = Output {
        code: Code {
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
        finish: Finish::Twice(&[0.25], output),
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
