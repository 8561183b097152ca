//! Generators of layers, and a harness that notices stray writes.

use std::sync::LazyLock;

use proptest::{prelude::*, sample::select, test_runner::TestRng};

use crate::isa::Cpu;
use crate::memory::Aligned;
use crate::pool::ThreadPool;
use crate::quantized::conv::Conv;
use crate::quantized::microkernel::sets::KernelSet;
use crate::quantized::spec::{Layer, Output, OutputStage, QuantizedType};
use crate::window::{Axis, ConvShape};

pub static POOLS: LazyLock<[ThreadPool; 3]> =
    LazyLock::new(|| [1, 2, 3].map(|threads| ThreadPool::new(threads).unwrap()));

/// Runs a kernel with dirty scratch memory, and checks that it writes nothing around its output.
pub fn guarded(len: usize, scratch_len: usize, run: impl FnOnce(&mut [u8], &mut [u8])) -> Vec<u8> {
    let mut memory = Aligned::<u8>::zeroed(64 * (len.div_ceil(64) + scratch_len.div_ceil(64) + 3));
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

/// Every table that can run here. Emulators are slow, so `RUNECORAL_ISA` picks those of one set:
/// for `scalar`, one of arrays.
pub fn tables() -> Vec<(String, &'static KernelSet)> {
    let mut all = KernelSet::runnable();
    let Ok(isa) = std::env::var("RUNECORAL_ISA") else {
        return all;
    };
    let is_chosen = |name: &str| name.split(',').next() == Some(&isa);
    if !all.iter().any(|(name, _)| is_chosen(name)) {
        return all.split_off(all.len() - 1);
    }
    all.retain(|(name, _)| is_chosen(name));
    all
}

pub fn assert_same(actual: &[u8], expected: &[u8], name: &str) {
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

pub fn quantized_type() -> impl Strategy<Value = QuantizedType> {
    let zero =
        prop_oneof![8 => select(&[0, 128, 255][..]), 8 => 0..256, 1 => select(&[-3, 300][..])];
    (any::<bool>(), zero).prop_map(|(signed, zero)| QuantizedType {
        signed,
        zero_point: zero - 128 * i32::from(signed),
    })
}

pub fn output() -> impl Strategy<Value = Output> {
    (quantized_type(), 0..4, -200..300, -200..300).prop_map(|(ty, kind, a, b)| match kind {
        0 => Output { ty, min: a, max: b },
        1 => Output {
            ty,
            min: ty.zero_point,
            max: ty.zero_point + b.abs(),
        },
        _ => Output {
            ty,
            min: i32::MIN,
            max: i32::MAX,
        },
    })
}

/// The values of a layer, apart from its shape.
#[derive(Debug, Clone)]
pub struct Values {
    pub input: QuantizedType,
    pub weights: QuantizedType,
    pub output: Output,
    /// Accumulators for 0, a float factor for 1, or else double rounding with one factor or many.
    pub output_stage: u8,
    /// Whether bytes, biases and factors go to their limits.
    pub extreme: bool,
    pub seed: [u8; 32],
}

pub fn values() -> impl Strategy<Value = Values> {
    (
        quantized_type(),
        quantized_type(),
        output(),
        0..6u8,
        prop::bool::weighted(0.3),
        any::<[u8; 32]>().no_shrink(),
    )
        .prop_map(
            |(input, weights, output, output_stage, extreme, seed)| Values {
                input,
                weights,
                output,
                output_stage,
                extreme,
                seed,
            },
        )
}

impl Values {
    /// Calls `test` with a layer of `channels` sums of `depth` products, its weights, and an input.
    pub fn with(
        &self,
        channels: usize,
        depth: usize,
        input_len: usize,
        test: impl FnOnce(&Layer, &[u8], &[u8]),
    ) {
        let mut rng = TestRng::from_seed(prop::test_runner::RngAlgorithm::ChaCha, &self.seed);
        let mut bytes = |len: usize, ty: QuantizedType| -> Vec<u8> {
            let mut bytes = vec![0; len];
            rng.fill_bytes(&mut bytes);
            let limit = |byte: u8| if byte < 128 { 0 } else { 255 } ^ ty.flip();
            bytes
                .into_iter()
                .map(|byte| if self.extreme { limit(byte) } else { byte })
                .collect()
        };
        let input = bytes(input_len, self.input);
        let weights = bytes(channels * depth, self.weights);
        let usual = 1.0 / (200.0 * (depth as f64 + 1.0).sqrt());
        let factor =
            |rng: &mut TestRng| match rng.random_range(0..if self.extreme { 12 } else { 1 }) {
                1 => 2f64.powi(rng.random_range(-20..2)),
                2 => 2f64.powf(rng.random_range(-36.0..33.0)),
                3 => [0.0, f64::NAN, f64::INFINITY][rng.random_range(0..3)],
                _ => usual * rng.random_range(0.1..2.0),
            };
        let factors: Vec<f64> = (0..if self.output_stage.is_multiple_of(2) {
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
        let output_stage = match self.output_stage {
            0 => OutputStage::Accumulators,
            1 => OutputStage::Float(&factors, self.output),
            _ => OutputStage::DoubleRounding(&factors, self.output),
        };
        let bias = if self.seed[0] < 32 { &[][..] } else { &bias };
        test(
            &Layer {
                input: self.input,
                weights: self.weights,
                bias,
                output_stage,
            },
            &weights,
            &input,
        );
    }
}

/// An axis padded so that `input` positions give `input / stride` outputs.
pub fn same(input: usize, kernel: usize, stride: usize) -> Axis {
    Axis {
        input,
        output: input.div_ceil(stride),
        kernel,
        stride,
        dilation: 1,
        padding: (kernel - 1) / 2,
    }
}

/// Either side of every vector's and block's edge.
pub fn channels() -> impl Strategy<Value = usize> {
    prop_oneof![
        1..10usize,
        (1..11usize, 0..3usize).prop_map(|(eights, past)| 8 * eights + past - 1)
    ]
}

pub fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A layer of `u8` whose zero points are 0.
pub fn plain_layer() -> Layer<'static> {
    let ty = QuantizedType {
        signed: false,
        zero_point: 0,
    };
    let output = Output {
        ty,
        min: 0,
        max: 255,
    };
    Layer {
        input: ty,
        weights: ty,
        bias: &[],
        output_stage: OutputStage::DoubleRounding(&[0.003], output),
    }
}

/// A [`plain_layer`] with small, varied weights.
pub fn plain_conv(cpu: Cpu, shape: ConvShape, groups: usize) -> Conv {
    let len = shape.output_channels * shape.taps() * shape.input_channels / groups;
    let weights: Vec<u8> = (0..len).map(|at| (at * at % 11) as u8).collect();
    Conv::new(cpu, shape, groups, &weights, &plain_layer())
}
