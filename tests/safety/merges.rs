//! Merging operators at load changes no result, whatever their shapes.

use runecoral::{Distribution, Element, InferenceContext, Isa};
use runecoral_testing::layers;

use super::*;

#[test]
fn random_layers_give_what_they_give_one_at_a_time() {
    let count = std::env::var("RUNECORAL_LAYER_COUNT").map_or(600, |count| count.parse().unwrap());
    let check = |seed| {
        let mut choices = [0; 256];
        u8::fill_random(
            &mut choices,
            Distribution::Uniform {
                low: 0.0,
                high: 255.0,
            },
            seed,
        );
        layers::check(&choices) as u64
    };
    assert!(
        (0..count).map(check).sum::<u64>() > 2 * count,
        "too many layers were refused to test much"
    );
}

/// The second convolution of a chain gets no rows at all for such a band.
#[test]
fn a_band_may_lie_wholly_in_merged_padding() {
    let mut graph = GraphBuilder::new();
    let image = graph.input(quantized(&[1, 64, 256, 1]));
    let weights = [
        graph.constant_as(quantized(&[32, 1, 1, 1]), &[1i8; 32]),
        graph.constant_as(quantized(&[1, 1, 1, 32]), &[1i8; 32]),
    ];
    let margins = graph.constant(&[0, 0, 40, 40, 1, 0, 0, 0], &[4, 2]);
    let wide = graph.apply("CONV_2D", &[image, weights[0]], strides());
    let padded = graph.apply("PAD", &[wide, margins], Options::new());
    let sums = graph.apply("CONV_2D", &[padded, weights[1]], strides());
    graph.output(sums);
    let bytes = bytes_of([graph]);
    let expected = (0..144 * 257).map(|at| {
        if (40..104).contains(&(at / 257)) && at % 257 > 0 {
            64
        } else {
            0
        }
    });
    for isa in Isa::available() {
        let mut context = InferenceContext::builder()
            .isa(isa)
            .load_bytes(&bytes)
            .unwrap();
        context.input_mut(0).unwrap().buffer.fill(2);
        context.invoke().unwrap();
        assert!(
            context
                .output(0)
                .unwrap()
                .buffer
                .iter()
                .copied()
                .eq(expected.clone()),
            "{isa}"
        );
    }
}
