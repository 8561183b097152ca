//! Winograd's method, and the edge of its exactness.

use proptest::prelude::*;

use crate::pool::ThreadPool;
use crate::quantized::conv::Conv;
use crate::quantized::microkernel::sets::KernelSet;
use crate::quantized::spec::{Layer, Output, OutputStage, QuantizedType};
use crate::quantized::tests::support::{
    POOLS, assert_same, channels, config, guarded, same, values,
};
use crate::window::{Axis, ConvShape, Window};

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
    let able = KernelSet::runnable()
        .into_iter()
        .filter(|(_, kernels)| kernels.winograd.is_some());
    able.zip(POOLS.iter().cycle().skip(input.len() % 3))
        .all(|((name, kernels), pool)| {
            let conv = Conv::winograd_on(kernels, shape, weights, layer);
            conv.inspect(|conv| assert_same(&run(conv, pool), &expected, &name))
                .is_some()
        })
}

proptest! {
    #![proptest_config(config(ProptestConfig::default().cases))]

    #[test]
    fn winograd_convolutions(
        axes in [(4..14usize, 0..3usize, 0..4usize), (4..34usize, 0..3usize, 0..4usize)],
        input_channels in prop_oneof![1..6usize, 15..19usize, 31..35usize],
        output_channels in channels(),
        images in 1..3usize,
        mut values in values(),
    ) {
        let [rows, columns] = axes.map(|(output, padding, more)| Axis {
            input: output - 2 + more,
            padding,
            ..same(output, 3, 1)
        });
        let shape = ConvShape {
            window: Window { rows, columns },
            input_channels,
            output_channels,
        };
        // Most other zero points leave some weight too large.
        values.weights.zero_point =
            28 + values.weights.zero_point.rem_euclid(200) - 128 * i32::from(values.weights.signed);
        values.output_stage = values.output_stage.max(1);
        values.with(
            output_channels,
            9 * input_channels,
            images * shape.input_len(),
            |layer, weights, input| {
                assert_eq!(
                    check_winograd(shape, layer, weights, input),
                    layer.is_regular()
                );
            },
        );
    }
}

#[test]
fn winograd_takes_weights_up_to_the_edge_of_its_bits() {
    let window = Window {
        rows: same(4, 3, 1),
        columns: same(4, 3, 1),
    };
    let plain = QuantizedType {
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
        let output_stage = OutputStage::DoubleRounding(
            &[1.0],
            Output {
                ty: plain,
                min: 0,
                max: 255,
            },
        );
        let layer = Layer {
            input: plain,
            weights: QuantizedType {
                zero_point: flip.into(),
                ..plain
            },
            bias: &bias,
            output_stage,
        };
        check_winograd(shape, &layer, &weights, &[255; 16 * 80])
    };
    for sign in [1, -1] {
        assert!(is_taken((1 << 25) / 255, 227, sign));
        assert!(!is_taken((1 << 25) / 255 + 1, 227, sign));
        assert!(!is_taken(228, 228, sign));
    }
}
