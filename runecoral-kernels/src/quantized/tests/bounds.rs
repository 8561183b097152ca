//! Slices that are too short must panic, not be overrun.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::isa::Cpu;
use crate::quantized::args::ConvArgs;
use crate::quantized::conv::Conv;
use crate::quantized::dynamic::DynamicMatMul;
use crate::quantized::tests::support::{POOLS, guarded, plain_conv, plain_layer, same, tables};
use crate::quantized::tiled::Tiled;
use crate::weights::WeightOrder;
use crate::window::{ConvShape, Window};

/// Runs `work` on guarded memory, and says whether it panicked.
fn panics(len: usize, scratch_len: usize, work: impl FnOnce(&mut [u8], &mut [u8])) -> bool {
    let mut panicked = false;
    guarded(len, scratch_len, |output, scratch| {
        panicked = catch_unwind(AssertUnwindSafe(|| work(output, scratch))).is_err();
    });
    panicked
}

fn square(size: usize, kernel: usize, channels: usize) -> ConvShape {
    let axis = same(size, kernel, 1);
    ConvShape {
        window: Window {
            rows: axis,
            columns: axis,
        },
        input_channels: channels,
        output_channels: channels,
    }
}

#[test]
fn a_short_input_or_scratch_panics() {
    // One pixel, pointwise, padded, depthwise, and large enough for Winograd's method.
    let layers = [
        (square(1, 1, 20), 1),
        (square(5, 1, 20), 1),
        (square(5, 3, 3), 1),
        (square(5, 3, 20), 20),
        (square(16, 3, 32), 1),
    ];
    for cpu in Cpu::available() {
        for (shape, groups) in layers {
            let conv = plain_conv(cpu, shape, groups);
            let input = vec![1; shape.input_len()];
            let scratch_len = conv.scratch_len(1);
            let fails = |input: &[u8], scratch_len| {
                panics(shape.output_len(), scratch_len, |output, scratch| {
                    conv.run(input, output, scratch, &POOLS[0])
                })
            };
            assert!(!fails(&input, scratch_len), "{cpu:?}, {shape:?}");
            assert!(fails(&input[1..], scratch_len), "{cpu:?}, {shape:?}");
            assert!(
                scratch_len == 0 || fails(&input, scratch_len - 1),
                "{cpu:?}, {shape:?}"
            );
        }
    }
}

#[test]
fn an_image_whose_length_wraps_fits_no_input() {
    let mut shape = square(16, 3, 32);
    shape.window.rows.input = usize::MAX / (16 * 32) + 2;
    assert_eq!(shape.input_len(), usize::MAX);
    let weights = [1; 32 * 9 * 32];
    for (name, kernels) in tables() {
        let winograd = Conv::winograd_on(kernels, shape, &weights, &plain_layer());
        let chosen = Conv::dense_on(Some(kernels), shape, 1, 1, &weights, &plain_layer());
        for conv in winograd.into_iter().chain([chosen]) {
            let run = |output: &mut [u8], scratch: &mut [u8]| {
                conv.run(&[1; 16 * 32], output, scratch, &POOLS[0])
            };
            assert!(
                panics(shape.output_len(), conv.scratch_len(1), run),
                "{name}"
            );
        }
    }
}

#[test]
fn too_few_weights_panic() {
    let layer = plain_layer();
    for (name, kernels) in tables() {
        let pack = || Conv::dense_on(Some(kernels), square(5, 3, 4), 1, 1, &[1; 143], &layer);
        assert!(catch_unwind(pack).is_err(), "{name}");

        let product = DynamicMatMul::on(Some(kernels), 8, 8, WeightOrder::ColumnMajor, &layer);
        let fails = |weights: &[u8], scratch_len| {
            panics(8, scratch_len, |output, scratch| {
                product.run(&[1; 8], weights, output, scratch, &POOLS[0])
            })
        };
        assert!(!fails(&[1; 64], product.scratch_len(1)), "{name}");
        assert!(fails(&[1; 63], product.scratch_len(1)), "{name}");
        assert!(fails(&[1; 64], product.scratch_len(1) - 1), "{name}");
    }
}

#[test]
fn a_plan_without_its_weights_panics() {
    let strides = WeightOrder::ColumnMajor.strides(8, 8);
    for (name, kernels) in tables() {
        let shape = ConvShape::of_row(8, 8);
        let tiled = Tiled::new(&kernels.dense, shape, 1, strides, &plain_layer()).unwrap();
        let run = |output: &mut [u8], scratch: &mut [u8]| {
            tiled.run(ConvArgs::new(&[1; 8], output, scratch, &POOLS[0]))
        };
        assert!(panics(8, tiled.scratch_len(), run), "{name}");
    }
}

#[test]
fn rows_beyond_the_input_or_the_output_panic() {
    const ROW: usize = 6 * 3;
    for cpu in Cpu::available().skip(1) {
        let conv = plain_conv(cpu, square(6, 3, 3), 1);
        let fails = |held: usize, top, rows, len| {
            panics(len, conv.scratch_len(1), |output, scratch| {
                conv.run_rows(&vec![1; held * ROW], top, rows, output, scratch)
            })
        };
        assert!(!fails(4, 1, 2..4, 2 * ROW));
        assert!(fails(3, 1, 2..4, 2 * ROW), "the last row is missing");
        assert!(fails(4, 2, 2..4, 2 * ROW), "the first row is missing");
        assert!(fails(4, 1, 2..4, 2 * ROW - 1), "the output is short");
        assert!(fails(6, 0, 5..7, 2 * ROW), "the image has six rows");
    }
}
