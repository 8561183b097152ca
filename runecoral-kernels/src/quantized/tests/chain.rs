//! Chains against their links, run one after the other.

use proptest::{prelude::*, sample::select};

use crate::isa::Cpu;
use crate::quantized::chain::Chain;
use crate::quantized::conv::Conv;
use crate::quantized::tests::support::{
    POOLS, Values, assert_same, channels, config, guarded, plain_conv, same, tables, values,
};
use crate::window::{ConvShape, Window};

/// A kernel size, a stride, output channels, whether it is depthwise, and values.
fn link() -> impl Strategy<Value = (usize, usize, usize, bool, Values)> {
    (
        select(&[1, 1, 3, 3, 5][..]),
        select(&[1, 1, 2][..]),
        channels(),
        any::<bool>(),
        values(),
    )
}

proptest! {
    #![proptest_config(config(ProptestConfig::default().cases))]

    #[test]
    fn chains(
        size in (8..30usize, 1..12usize),
        links in prop::collection::vec(link(), 2..5),
        window_bytes in 2000..20_000usize,
    ) {
        let table = std::array::from_fn(|byte| (byte * 37 + 11) as u8);
        for (name, kernels) in tables() {
            let mut size = size;
            let mut channels = 3;
            let mut chain = None::<Chain>;
            let input: Vec<u8> = (0..2 * size.0 * size.1 * 3)
                .map(|at| (at * at / 7) as u8)
                .collect();
            let mut expected = input.clone();
            for (kernel, stride, outputs, is_depthwise, values) in &links {
                let window = Window {
                    rows: same(size.0, *kernel, *stride),
                    columns: same(size.1, *kernel, *stride),
                };
                let shape = ConvShape {
                    window,
                    input_channels: channels,
                    output_channels: if *is_depthwise { channels } else { *outputs },
                };
                let depth = shape.taps() * if *is_depthwise { 1 } else { channels };
                let mut conv = None;
                Values {
                    output_stage: values.output_stage.max(1),
                    ..values.clone()
                }
                .with(shape.output_channels, depth, 0, |layer, weights, _| {
                    conv = Some(if *is_depthwise {
                        Conv::depthwise_on(Some(kernels), shape, weights, layer)
                    } else {
                        Conv::dense_on(Some(kernels), shape, 1, 2, weights, layer)
                    });
                });
                let conv = conv.unwrap();
                let results = guarded(
                    2 * shape.output_len(),
                    conv.scratch_len(1),
                    |output, scratch| conv.run(&expected, output, scratch, &POOLS[0]),
                );
                let mut link = Chain::new(Cpu::best(), conv.into());
                link.then_look_up(&table);
                if chain
                    .as_mut()
                    .is_some_and(|chain| !chain.append_banded(&link, window_bytes))
                {
                    break;
                }
                chain.get_or_insert(link);
                expected = results
                    .iter()
                    .map(|&byte| table[usize::from(byte)])
                    .collect();
                size = (window.rows.output, window.columns.output);
                channels = shape.output_channels;
            }
            let chain = chain.unwrap();
            for pool in POOLS.iter() {
                let results = guarded(
                    expected.len(),
                    chain.scratch_len(pool.threads()),
                    |output, scratch| chain.run(&input, output, scratch, pool),
                );
                assert_same(
                    &results,
                    &expected,
                    &format!("{name} on {} threads", pool.threads()),
                );
            }
        }
    }
}

#[test]
fn a_chain_of_single_pixels_equals_its_links_and_takes_no_bands() {
    let table = std::array::from_fn(|byte| (byte * 37 + 11) as u8);
    let input: Vec<u8> = (0..2 * 20).map(|at| at * 5).collect();
    let mut expected = input.clone();
    let mut links = Vec::new();
    for (depth, columns) in [(20, 70), (70, 9), (9, 33)] {
        let conv = plain_conv(Cpu::best(), ConvShape::of_row(depth, columns), 1);
        let results = guarded(2 * columns, conv.scratch_len(1), |output, scratch| {
            conv.run(&expected, output, scratch, &POOLS[0])
        });
        expected = results
            .iter()
            .map(|&byte| table[usize::from(byte)])
            .collect();
        let mut link = Chain::new(Cpu::best(), conv.into());
        link.then_look_up(&table);
        links.push(link);
    }
    let mut chain = links[0].clone();
    assert!(!chain.try_append_pixel(&links[2]), "the channels differ");
    let is_fast = Cpu::best() != Cpu::SCALAR;
    assert_eq!(chain.try_append_pixel(&links[1]), is_fast);
    assert!(!chain.try_append(&links[2], 1));
    if is_fast {
        assert!(chain.try_append_pixel(&links[2]));
        let results = guarded(expected.len(), chain.scratch_len(1), |output, scratch| {
            chain.run(&input, output, scratch, &POOLS[0])
        });
        assert_eq!(results, expected);
    }
}
