//! Sums, differences and products.

use proptest::{prelude::*, sample::select};

use crate::isa::Cpu;
use crate::quantized::arithmetic::{Arithmetic, Operation};
use crate::quantized::spec::{Output, QuantizedType};
use crate::quantized::tests::support::{
    POOLS, assert_same, config, guarded, output, quantized_type, tables,
};

fn check_arithmetic(
    operation: Operation,
    types: [QuantizedType; 2],
    scales: [f32; 3],
    output: Output,
    left: &[u8],
    right: &[u8],
    len: usize,
) {
    let run = |kernels, pool| {
        let arithmetic = Arithmetic::on(kernels, operation, types, scales, output);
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
    let plain = Arithmetic::new(Cpu::SCALAR, operation, types, scales, output);
    let expected = guarded(len, 0, |output, _| {
        plain.run(&whole(left), &whole(right), output, &POOLS[0])
    });
    for ((name, kernels), pool) in tables().into_iter().zip(POOLS.iter().rev().cycle()) {
        assert_same(&run(Some(kernels), pool), &expected, &name);
    }
}

fn scale() -> impl Strategy<Value = f32> {
    let round = select(&[0.03125, 0.0625, 0.05][..]);
    let extreme = (-30.0..10.0f32).prop_map(f32::exp2);
    prop_oneof![6 => 0.01..0.1f32, 2 => round, 1 => extreme]
}

fn operation() -> impl Strategy<Value = Operation> {
    select(&[Operation::Add, Operation::Sub, Operation::Mul][..])
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn arithmetic_on_every_pair(
        operation in operation(),
        left in quantized_type(),
        right in 0..256,
        scales in [scale(), scale(), scale()],
        output in output(),
    ) {
        let right = QuantizedType {
            zero_point: right - 128 * i32::from(left.signed),
            ..left
        };
        let slow: Vec<u8> = (0..=u16::MAX).map(|pair| (pair >> 8) as u8).collect();
        let fast: Vec<u8> = (0..=u16::MAX).map(|pair| pair as u8).collect();
        check_arithmetic(
            operation,
            [left, right],
            scales,
            output,
            &slow,
            &fast,
            slow.len(),
        );
    }

    #[test]
    fn arithmetic_with_a_repeating_operand(
        operation in operation(),
        ty in quantized_type(),
        short in prop_oneof![Just(1usize), 1..100usize, 500..1100usize],
        repeats in prop_oneof![0..4usize, Just(200)],
        swap: bool,
        output in output(),
    ) {
        let bytes = |len: usize, step: usize| {
            (0..len)
                .map(|index| (index * step + index / 251) as u8)
                .collect::<Vec<_>>()
        };
        let long = bytes(short * repeats, 7);
        let short = bytes(short, 37);
        let (left, right) = if swap {
            (&short, &long)
        } else {
            (&long, &short)
        };
        check_arithmetic(
            operation,
            [ty; 2],
            [0.02, 0.03, 0.05],
            output,
            left,
            right,
            long.len(),
        );
    }
}
