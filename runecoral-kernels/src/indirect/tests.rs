//! Every fast loop against the plain one.

use proptest::{collection::vec, prelude::*};

use crate::indirect::depthwise::{Depthwise, Loop};
use crate::indirect::product::{Loops, Product};
use crate::indirect::sources::{OVERREAD, Sources};
use crate::indirect::weights::{OutputRange, Weights};
use crate::isa::Cpu;
use crate::simd::emulated::EmulatedDot;

fn extreme_bytes(length: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![any::<u8>(), Just(0), Just(255)], length)
}

/// Unsigned weights with a zero point for each channel. Some scales make many exact halves.
fn weights(depth: usize, channels: usize) -> impl Strategy<Value = Weights> {
    let scale = prop_oneof![1e-4f32..1e-2, Just(1.0 / 256.0), Just(0.5), Just(-0.001)];
    let constants = (vec(-9999..9999, channels), vec(scale, channels));
    let stored = (extreme_bytes(depth * channels), extreme_bytes(channels));
    let parts = (stored, constants, any::<[u8; 3]>(), 0..2u8);
    parts.prop_map(move |(stored, constants, range, lowest)| {
        let (mut bytes, zeros) = stored;
        // Some products take only weights that leave out one value.
        bytes.iter_mut().for_each(|byte| *byte = lowest.max(*byte));
        let (biases, scales) = constants;
        let centred = |(at, &byte): (usize, &u8)| i16::from(byte) - i16::from(zeros[at / depth]);
        Weights {
            depth,
            weights: bytes.iter().enumerate().map(centred).collect(),
            biases,
            scales,
            range: OutputRange {
                zero_point: range[0],
                min: range[1] / 4,
                max: 255 - range[2] / 4,
            },
        }
    })
}

/// Nine have a loop of their own.
fn taps() -> impl Strategy<Value = usize> {
    prop_oneof![Just(9), 1..27usize]
}

fn multiply(product: &Product, inputs: &[u8]) -> Vec<u8> {
    let pixels = inputs.len() / product.depth();
    let mut output = vec![7; pixels * product.channels()];
    product.run(
        inputs,
        &mut vec![9; product.scratch_len(pixels)],
        &mut output,
    );
    output
}

fn convolve(depthwise: &Depthwise, arena: &[u8], addresses: &[u32]) -> Vec<u8> {
    let mut output = vec![7; addresses.len() / depthwise.taps() * depthwise.channels()];
    depthwise.run(Sources::new(arena), addresses, &mut output);
    output
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn products_equal_the_plain_loop(
        (weights, inputs) in (1..70usize, 1..70usize, 0..20usize).prop_flat_map(
            |(depth, channels, pixels)| (weights(depth, channels), extreme_bytes(depth * pixels))
        )
    ) {
        let expected = multiply(&Product::new(Cpu::SCALAR, weights.clone()).unwrap(), &inputs);
        // SAFETY: emulated products need no instructions.
        let emulated = unsafe {
            [
                Loops::new::<EmulatedDot<16, 0>, 8, 2>(),
                Loops::new::<EmulatedDot<4, 2>, 4, 4>(),
                Loops::new::<EmulatedDot<4, 4>, 4, 4>(),
            ]
        };
        let real = Cpu::available().map(|cpu| Product::new(cpu, weights.clone()));
        let others = emulated.map(|loops| Product::with_loops(Some(loops), weights.clone()));
        for product in real.chain(others) {
            prop_assert_eq!(&multiply(&product.unwrap(), &inputs), &expected);
        }
    }

    #[test]
    fn depthwise_layers_equal_the_plain_loop(
        (weights, addresses) in (taps(), 1..140usize, 0..5usize).prop_flat_map(
            |(taps, channels, pixels)| (weights(taps, channels), vec(0..100u32, taps * pixels))
        ),
        arena in extreme_bytes(240 + OVERREAD),
    ) {
        let plain = Depthwise::new(Cpu::SCALAR, weights.clone()).unwrap();
        let expected = convolve(&plain, &arena, &addresses);
        // SAFETY: emulated products need no instructions.
        let emulated =
            unsafe { [Loop::new::<EmulatedDot<16, 3>, 0>(), Loop::new::<EmulatedDot<4, 5>, 0>()] };
        let real = Cpu::available().map(|cpu| Depthwise::new(cpu, weights.clone()));
        let others = emulated.map(|fast| Depthwise::with_loop(Some(fast), weights.clone()));
        for depthwise in real.chain(others) {
            prop_assert_eq!(&convolve(&depthwise.unwrap(), &arena, &addresses), &expected);
        }
    }
}

fn halving() -> Weights {
    Weights {
        depth: 1,
        weights: vec![1],
        biases: vec![-4],
        scales: vec![0.5],
        range: OutputRange {
            zero_point: 10,
            min: 0,
            max: 255,
        },
    }
}

#[test]
fn halves_round_to_even() {
    for cpu in Cpu::available() {
        let product = Product::new(cpu, halving()).unwrap();
        assert_eq!(multiply(&product, &[1, 3, 5, 7, 9]), [8, 10, 10, 12, 12]);
    }
}

/// Either side of the sums and the results that some sets have a shortcut for.
#[test]
fn large_sums_and_results_saturate() {
    let biases = [
        (1 << 22) - 256,
        (1 << 22) - 1,
        1 << 23,
        31_700,
        32_700,
        65_536,
    ];
    for (bias, sign) in biases.into_iter().flat_map(|bias| [(bias, 1), (bias, -1)]) {
        for scale in [1.0, 1.0 / 65_536.0] {
            let weights = Weights {
                weights: vec![sign],
                biases: vec![bias * i32::from(sign)],
                scales: vec![scale],
                range: OutputRange {
                    zero_point: 129,
                    ..halving().range
                },
                ..halving()
            };
            let results = |cpu| multiply(&Product::new(cpu, weights.clone()).unwrap(), &[0, 255]);
            for cpu in Cpu::available() {
                assert_eq!(results(cpu), results(Cpu::SCALAR), "{cpu:?}, {weights:?}");
            }
        }
    }
}

#[test]
fn sums_that_could_overflow_are_refused() {
    let mut large_bias = halving();
    large_bias.biases[0] = i32::MAX;
    let mut large_scale = halving();
    large_scale.scales[0] = 1e7;
    for weights in [large_bias, large_scale] {
        assert!(Product::new(Cpu::best(), weights.clone()).is_none());
        assert!(Depthwise::new(Cpu::best(), weights).is_none());
    }
}

#[test]
#[should_panic(expected = "out of range")]
fn a_tap_in_the_output_panics() {
    let mut arena = [0; 256];
    let (sources, output) = Sources::around(&mut arena, 128..129);
    let depthwise = Depthwise::new(Cpu::best(), halving()).unwrap();
    depthwise.run(sources, &[128], output);
}
