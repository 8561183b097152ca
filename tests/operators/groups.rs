//! A grouped convolution that a converter took apart is put together again, with the same results.

use itertools::{Itertools, iproduct};
use runecoral::{
    ElementType::{Int8, Int32},
    InferenceContext, Isa, TensorId,
    ops::Options,
};

use super::*;

/// A split, a convolution for each part, and a concatenation.
#[derive(Debug, Clone, Copy)]
struct Groups {
    count: usize,
    depth: usize,
    filters: usize,
    has_channel_scales: bool,
    oddity: Option<Oddity>,
}

/// What keeps such operators from being one convolution.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Oddity {
    JoinedInReverse,
    JoinedByRows,
    OtherActivation,
    OtherKernel,
    /// The result of a group is an output too.
    SecondReader,
}

fn noise(count: usize, seed: usize) -> Vec<i8> {
    (0..count)
        .map(|at| {
            (((at + 977 * seed) as u32)
                .wrapping_mul(0x9E37_79B9)
                .wrapping_pow(3)
                >> 24) as i8
        })
        .collect()
}

impl Groups {
    fn conv(self, graph: &mut GraphBuilder, part: TensorId, index: usize) -> TensorId {
        let is_odd = |oddity| index == 1 && self.oddity == Some(oddity);
        let kernel = if is_odd(Oddity::OtherKernel) { 5 } else { 3 };
        let shape = [self.filters, kernel, kernel, self.depth];
        let scale = |filter: usize| Quantization {
            scale: 0.001 + 0.0003 * (index + filter) as f32,
            zero_point: 0,
        };
        let spec = if self.has_channel_scales {
            TensorSpec::new("w", Int8, &shape)
                .with_channel_quantization(0, &(0..self.filters).map(scale).collect_vec())
        } else {
            TensorSpec::new("w", Int8, &shape).with_quantization(scale(0))
        };
        let weights = graph.constant_as(spec, &noise(shape.iter().product(), index));
        let bias = noise(self.filters, 50 + index)
            .into_iter()
            .map(|bias| 9 * i32::from(bias))
            .collect_vec();
        let of_sums = |filter| Quantization {
            scale: 0.03 * scale(filter).scale,
            zero_point: 0,
        };
        let scales = (0..if self.has_channel_scales {
            self.filters
        } else {
            1
        })
            .map(of_sums)
            .collect_vec();
        let bias = graph.constant_as(
            TensorSpec::new("b", Int32, &[self.filters]).with_channel_quantization(0, &scales),
            &bias,
        );
        let options = Options::new().with("stride_w", 1).with("stride_h", 1);
        let options = options.with(
            "fused_activation_function",
            i32::from(is_odd(Oddity::OtherActivation)),
        );
        let result = graph.tensor(quantized(Int8, &[], 0.04, 5));
        graph.operator("CONV_2D", &[part, weights, bias], &[result], options);
        result
    }

    fn load(self, isa: Isa) -> InferenceContext {
        let mut graph = GraphBuilder::new();
        let image = graph.input(quantized(
            Int8,
            &[2, 7, 6, self.count * self.depth],
            0.03,
            -7,
        ));
        let parts = (0..self.count)
            .map(|_| graph.tensor(quantized(Int8, &[], 0.03, -7)))
            .collect_vec();
        let axis = graph.constant(&[3], &[]);
        graph.operator(
            "SPLIT",
            &[axis, image],
            &parts,
            Options::new().with("num_splits", self.count as i32),
        );
        let mut results = parts
            .iter()
            .enumerate()
            .map(|(at, &part)| self.conv(&mut graph, part, at))
            .collect_vec();
        if self.oddity == Some(Oddity::JoinedInReverse) {
            results.reverse();
        }
        let joined = graph.tensor(quantized(Int8, &[], 0.04, 5));
        let axis = if self.oddity == Some(Oddity::JoinedByRows) {
            1
        } else {
            -1
        };
        graph.operator(
            "CONCATENATION",
            &results,
            &[joined],
            Options::new().with("axis", axis),
        );
        graph.output(joined);
        if self.oddity == Some(Oddity::SecondReader) {
            graph.output(results[0]);
        }
        InferenceContext::builder()
            .isa(isa)
            .load_bytes(&ModelBuilder::new(graph).to_bytes().unwrap())
            .unwrap()
    }

    /// The joined results, and the number of steps that they took.
    fn run(self, isa: Isa) -> (Vec<i8>, usize) {
        let mut context = self.load(isa);
        let shape = [2, 7, 6, self.count * self.depth];
        let results = first_output(
            &mut context,
            &[Tensor::from_slice(
                &noise(shape.iter().product(), 99),
                &shape,
            )],
        );
        (results, context.profile().unwrap().len())
    }
}

#[test]
fn groups_become_one_convolution() {
    let sizes = [(2, 5, 3), (37, 1, 1), (4, 1, 2), (3, 1, 9), (3, 16, 15)];
    for ((count, depth, filters), has_channel_scales) in iproduct!(sizes, [false, true]) {
        let groups = Groups {
            count,
            depth,
            filters,
            has_channel_scales,
            oddity: None,
        };
        let (expected, steps) = Groups {
            oddity: Some(Oddity::SecondReader),
            ..groups
        }
        .run(Isa::Scalar);
        assert_eq!(steps, count + 2, "{groups:?}");
        assert!(
            expected.iter().unique().count() > 20,
            "the results are too alike to show anything"
        );
        for isa in Isa::available() {
            assert!(
                groups.run(isa) == (expected.clone(), 1),
                "{groups:?} on {isa}"
            );
        }
    }
}

#[test]
fn what_only_looks_like_groups_stays_apart() {
    for oddity in [
        Oddity::JoinedInReverse,
        Oddity::JoinedByRows,
        Oddity::OtherActivation,
        Oddity::OtherKernel,
    ] {
        let groups = Groups {
            count: 3,
            depth: 4,
            filters: 2,
            has_channel_scales: true,
            oddity: Some(oddity),
        };
        assert_eq!(groups.run(Isa::Scalar).1, 5, "{oddity:?}");
    }
}

#[test]
fn groups_that_share_weights_are_not_copied_beyond_the_size_of_the_file() {
    let count = 50;
    let depth = 4096;
    let mut graph = GraphBuilder::new();
    let image = graph.input(quantized(Int8, &[1, 1, 1, count * depth], 0.03, 0));
    let parts = (0..count)
        .map(|_| graph.tensor(quantized(Int8, &[], 0.03, 0)))
        .collect_vec();
    let axis = graph.constant(&[3], &[]);
    graph.operator(
        "SPLIT",
        &[axis, image],
        &parts,
        Options::new().with("num_splits", count as i32),
    );
    let weights = graph.constant_as(
        quantized(Int8, &[1, 1, 1, depth], 0.001, 0),
        &noise(depth, 0),
    );
    let bias = graph.constant(&[0], &[1]);
    let options = Options::new().with("stride_w", 1).with("stride_h", 1);
    let conv = |&part: &TensorId| graph.apply("CONV_2D", &[part, weights, bias], options.clone());
    let results = parts.iter().map(conv).collect_vec();
    let joined = graph.apply("CONCATENATION", &results, Options::new().with("axis", 3));
    graph.output(joined);
    assert_eq!(load(graph).profile().unwrap().len(), count + 2);
}
