use proptest::{collection::vec, prelude::*};

use crate::isa::Cpu;
use crate::memory::Aligned;
use crate::mixed::dynamic_range::{Symmetry, quantize_dynamically};
use crate::mixed::hybrid::{Hybrid, HybridLayer};
use crate::mixed::int16::{Conv16x8, Requantizer, Rounding, matmul_i16};
use crate::mixed::sums_layer;
use crate::multiplier::Multiplier;
use crate::pool::ThreadPool;
use crate::quantized::conv::Conv;
use crate::quantized::spec::QuantizedType;
use crate::window::{Axis, ConvShape, Window};

const SIGNED: QuantizedType = QuantizedType {
    signed: true,
    zero_point: 0,
};
const WIDTH: usize = 5;
const DEPTH: usize = 7;
const FILTERS: usize = 19;

/// A padded 1x3 convolution.
fn layer(cpu: Cpu, weights: &[i8]) -> (ConvShape, Conv) {
    let axis = |size, kernel| Axis {
        input: size,
        output: size,
        kernel,
        stride: 1,
        dilation: 1,
        padding: kernel / 2,
    };
    let window = Window {
        rows: axis(1, 1),
        columns: axis(WIDTH, 3),
    };
    let shape = ConvShape {
        window,
        input_channels: DEPTH,
        output_channels: FILTERS,
    };
    (
        shape,
        Conv::new(
            cpu,
            shape,
            1,
            bytemuck::cast_slice(weights),
            &sums_layer(SIGNED, SIGNED),
        ),
    )
}

/// The sums of [`layer`] for one image.
fn naive(image: &[i64], weights: &[i8]) -> Vec<i64> {
    let padded = [&[0; DEPTH], image, &[0; DEPTH]].concat();
    let sum = |x: usize, filter: &[i8]| {
        padded[x * DEPTH..]
            .iter()
            .zip(filter)
            .map(|(a, &b)| a * i64::from(b))
            .sum()
    };
    (0..WIDTH)
        .flat_map(|x| weights.chunks(3 * DEPTH).map(move |filter| sum(x, filter)))
        .collect()
}

fn extreme() -> impl Strategy<Value = i16> {
    prop_oneof![any::<i16>(), Just(i16::MIN), Just(i16::MAX), -1..=1i16]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn two_bytes_make_exact_16_bit_sums(
        input in vec(extreme(), 2 * WIDTH * DEPTH),
        zero_point in extreme(),
        weights in vec(any::<i8>(), FILTERS * 3 * DEPTH),
    ) {
        let centred: Vec<i64> = input
            .iter()
            .map(|&value| i64::from(value) - i64::from(zero_point))
            .collect();
        let requantize = |sum: i64| {
            (Multiplier::new(0.003).apply_short(sum + 70) + 2).clamp(-30_000, 32_767) as i16
        };
        let expected: Vec<i16> = centred
            .chunks(WIDTH * DEPTH)
            .flat_map(|image| naive(image, &weights))
            .map(requantize)
            .collect();
        for cpu in Cpu::available() {
            let (shape, sums) = layer(cpu, &weights);
            let requantizer = Requantizer::new(
                Rounding::ReducedMultiplier,
                vec![0.003; FILTERS],
                vec![70; FILTERS],
                2,
                (-30_000, 32_767),
            );
            let conv = Conv16x8::new(cpu, shape, sums, requantizer);
            let mut output = vec![0; expected.len()];
            let mut scratch = Aligned::<f32>::zeroed(conv.scratch_len(2, 1) / 4);
            conv.run(
                &input,
                zero_point,
                &mut output,
                bytemuck::cast_slice_mut(&mut scratch),
                &ThreadPool::default(),
            );
            prop_assert_eq!(&output, &expected, "{:?}", cpu);
        }
    }

    #[test]
    fn hybrid_layers_multiply_the_quantized_image(
        input in vec(-2.0..5.0f32, WIDTH * DEPTH),
        symmetry in prop_oneof![Just(Symmetry::Symmetric), Just(Symmetry::Asymmetric)],
        weights in vec(any::<i8>(), FILTERS * 3 * DEPTH),
    ) {
        let mut quantized = [0; WIDTH * DEPTH];
        let (scale, zero_point) =
            quantize_dynamically(Cpu::SCALAR, &input, symmetry, &mut quantized);
        let centred = quantized.map(|byte| i64::from(byte) - i64::from(zero_point));
        prop_assert!(
            centred
                .iter()
                .zip(&input)
                .all(|(&byte, value)| (byte as f32 * scale - value).abs() <= scale * 0.501)
        );
        let requantize = |sum: i64| (sum as f32 * 0.01 * scale + 0.5).clamp(-1.0, 6.0);
        let expected: Vec<f32> = naive(&centred, &weights)
            .into_iter()
            .map(requantize)
            .collect();
        for cpu in Cpu::available() {
            let (shape, sums) = layer(cpu, &weights);
            let spec = HybridLayer {
                scales: vec![0.01; FILTERS],
                bias: vec![0.5; FILTERS],
                symmetry,
                bounds: (-1.0, 6.0),
            };
            let hybrid = Hybrid::new(cpu, shape, sums, spec);
            let mut output = vec![0.0; expected.len()];
            let mut scratch = Aligned::<f32>::zeroed(hybrid.scratch_len(1, 1) / 4);
            hybrid.run(
                &input,
                &mut output,
                bytemuck::cast_slice_mut(&mut scratch),
                &ThreadPool::default(),
            );
            prop_assert_eq!(&output, &expected, "{:?}", cpu);
        }
    }
}

#[test]
fn dynamic_quantization_rounds_halves_away_and_survives_any_float() {
    for cpu in Cpu::available() {
        let mut quantized = [9; 3];
        assert_eq!(
            (
                quantize_dynamically(
                    cpu,
                    &[-127.0, 2.5, -0.5],
                    Symmetry::Symmetric,
                    &mut quantized
                ),
                quantized
            ),
            ((1.0, 0), [-127, 3, -1])
        );
        assert_eq!(
            (
                quantize_dynamically(
                    cpu,
                    &[0.0, 255.0, 9.0],
                    Symmetry::Asymmetric,
                    &mut quantized
                ),
                quantized
            ),
            ((1.0, -128), [-128, 127, -119])
        );
        assert_eq!(
            (
                quantize_dynamically(cpu, &[0.0; 3], Symmetry::Asymmetric, &mut quantized),
                quantized
            ),
            ((1.0, 0), [0; 3])
        );
        let (_, zero_point) = quantize_dynamically(
            cpu,
            &[f32::NAN, f32::INFINITY, f32::NEG_INFINITY],
            Symmetry::Asymmetric,
            &mut quantized,
        );
        assert!((-128..128).contains(&zero_point));
        quantize_dynamically(
            cpu,
            &[f32::NAN, -f32::NAN, 2.0],
            Symmetry::Symmetric,
            &mut quantized,
        );
        assert_eq!(quantized[..2], [0, 0]);
    }
}

#[test]
fn products_of_16_bit_matrices_outgrow_32_bits() {
    let requantizer = Requantizer::new(
        Rounding::Float,
        vec![1.0 / f64::from(1 << 22); 2],
        vec![0; 2],
        0,
        (i16::MIN, i16::MAX),
    );
    for cpu in Cpu::available() {
        let mut output = [0; 2];
        matmul_i16(
            cpu,
            &[i16::MIN; 40],
            &[[i16::MIN; 40], [1 << 10; 40]].concat(),
            40,
            &requantizer,
            &mut output,
        );
        assert_eq!(output, [40 << 8, -40 << 3]);
    }
}
