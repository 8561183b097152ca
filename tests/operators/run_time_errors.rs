//! An index, axis or shape that is wrong only at run time is an error that names it, and the next
//! call works.

use runecoral::{GraphBuilder, InferError, Tensor, TensorId, ops::Options};

use crate::{assert_mentions, first_output, floats, integers, load};

/// An operator's input.
enum Input {
    /// The numbers from 1, in this shape.
    Data(&'static [usize]),
    Constant(&'static [i32], &'static [usize]),
    /// The integers under test, in this shape.
    Suspect(&'static [usize]),
}

use Input::{Constant, Data, Suspect};

const MATRIX: Input = Data(&[2, 3]);

#[track_caller]
fn check(
    operator: &str,
    options: Options,
    inputs: &[Input],
    good: &[i32],
    expected: &[u8],
    bad: &[&[i32]],
) {
    let mut graph = GraphBuilder::new();
    let mut suspect_shape = &[][..];
    let add = |input: &Input| match *input {
        Data(shape) => graph.constant(
            &(1..=shape.iter().product())
                .map(|n: usize| n as f32)
                .collect::<Vec<_>>(),
            shape,
        ),
        Constant(values, shape) => graph.constant(values, shape),
        Suspect(shape) => {
            suspect_shape = shape;
            graph.input(integers("suspect", shape))
        }
    };
    let inputs: Vec<TensorId> = inputs.iter().map(add).collect();
    let result = graph.tensor(floats("result", &[]));
    graph.operator(operator, &inputs, &[result], options);
    graph.output(result);

    let mut context = load(graph);
    let expected: Vec<f32> = expected.iter().map(|&n| n.into()).collect();
    for values in bad.iter().copied().chain([&vec![i32::MIN; good.len()][..]]) {
        let error = context
            .run(&[Tensor::from_slice(values, suspect_shape)])
            .expect_err(&format!("{operator} of {values:?}"));
        assert!(
            matches!(error, InferError::Operator(_) | InferError::TooLarge(_)),
            "{error:?}"
        );
        assert_mentions(error, &[operator, "suspect: i32"]);
        assert_eq!(
            first_output::<f32>(&mut context, &[Tensor::from_slice(good, suspect_shape)]),
            expected,
            "{operator}"
        );
    }
}

#[track_caller]
fn plain(operator: &str, inputs: &[Input], good: &[i32], expected: &[u8], bad: &[&[i32]]) {
    check(operator, Options::new(), inputs, good, expected, bad);
}

#[test]
fn wrong_indices() {
    plain(
        "GATHER",
        &[MATRIX, Suspect(&[1])],
        &[1],
        &[4, 5, 6],
        &[&[2], &[-1]],
    );
    plain(
        "GATHER_ND",
        &[MATRIX, Suspect(&[1, 2])],
        &[1, 0],
        &[4],
        &[&[0, 3], &[2, 0]],
    );
    plain(
        "EMBEDDING_LOOKUP",
        &[Suspect(&[1]), MATRIX],
        &[0],
        &[1, 2, 3],
        &[&[2]],
    );
    plain(
        "SCATTER_ND",
        &[Suspect(&[2, 1]), Data(&[2]), Constant(&[3], &[1])],
        &[2, 0],
        &[2, 0, 1],
        &[&[0, 3]],
    );
    let sparse = [Suspect(&[2]), Constant(&[3], &[1]), Data(&[2]), Data(&[])];
    plain("SPARSE_TO_DENSE", &sparse, &[0, 1], &[1, 2, 1], &[&[0, 3]]);
    plain(
        "SLICE",
        &[MATRIX, Suspect(&[2]), Constant(&[1, 2], &[2])],
        &[1, 1],
        &[5, 6],
        &[&[1, 2], &[-1, 0]],
    );
    plain(
        "SEGMENT_SUM",
        &[Data(&[3]), Suspect(&[3])],
        &[0, 0, 1],
        &[3, 3],
        &[&[1, 0, 1]],
    );
    check(
        "REVERSE_SEQUENCE",
        Options::new().with("seq_dim", 1),
        &[MATRIX, Suspect(&[2])],
        &[2, 3],
        &[2, 1, 3, 6, 5, 4],
        &[&[4, 0]],
    );
    let shrunk = [
        MATRIX,
        Suspect(&[1]),
        Constant(&[0], &[1]),
        Constant(&[1], &[1]),
    ];
    check(
        "STRIDED_SLICE",
        Options::new().with("shrink_axis_mask", 1),
        &shrunk,
        &[-1],
        &[4, 5, 6],
        &[&[2]],
    );
}

#[test]
fn wrong_axes() {
    plain(
        "EXPAND_DIMS",
        &[Data(&[2]), Suspect(&[])],
        &[-2],
        &[1, 2],
        &[&[2]],
    );
    plain(
        "TRANSPOSE",
        &[MATRIX, Suspect(&[2])],
        &[1, 0],
        &[1, 4, 2, 5, 3, 6],
        &[&[1, 1], &[0, 2]],
    );
    plain(
        "REVERSE_V2",
        &[MATRIX, Suspect(&[1])],
        &[0],
        &[4, 5, 6, 1, 2, 3],
        &[&[2]],
    );
    plain("SPLIT", &[Suspect(&[]), Data(&[2])], &[0], &[1, 2], &[&[1]]);
    plain("SUM", &[MATRIX, Suspect(&[1])], &[1], &[6, 15], &[&[2]]);
    plain(
        "CUMSUM",
        &[MATRIX, Suspect(&[])],
        &[0],
        &[1, 2, 3, 5, 7, 9],
        &[&[-3]],
    );
}

#[test]
fn wrong_shapes() {
    const HUGE: &[i32] = &[i32::MAX, i32::MAX];
    plain(
        "RESHAPE",
        &[MATRIX, Suspect(&[2])],
        &[-1, 2],
        &[1, 2, 3, 4, 5, 6],
        &[&[4, 2], &[-1, -1], &[-1, 4], HUGE],
    );
    plain(
        "BROADCAST_TO",
        &[Data(&[2]), Suspect(&[2])],
        &[2, 2],
        &[1, 2, 1, 2],
        &[&[2, 3], HUGE],
    );
    plain(
        "FILL",
        &[Suspect(&[2]), Data(&[])],
        &[1, 2],
        &[1, 1],
        &[&[-1, 2], HUGE, &[40_000, 40_000]],
    );
    plain(
        "TILE",
        &[Data(&[1, 2]), Suspect(&[2])],
        &[1, 2],
        &[1, 2, 1, 2],
        &[&[-1, 1], HUGE],
    );
    plain(
        "PAD",
        &[Data(&[2]), Suspect(&[1, 2])],
        &[1, 0],
        &[0, 1, 2],
        &[&[-1, 0], HUGE],
    );
    plain(
        "MIRROR_PAD",
        &[Data(&[2]), Suspect(&[1, 2])],
        &[1, 1],
        &[2, 1, 2, 1],
        &[&[2, 0]],
    );
    plain(
        "DILATE",
        &[Data(&[2]), Suspect(&[1]), Data(&[])],
        &[2],
        &[1, 1, 2],
        &[&[0], &[i32::MAX]],
    );
    plain(
        "SPLIT_V",
        &[Data(&[2]), Suspect(&[1]), Constant(&[0], &[])],
        &[-1],
        &[1, 2],
        &[&[3]],
    );
    let blocks = [Data(&[1, 2, 1]), Suspect(&[1]), Constant(&[0, 0], &[1, 2])];
    plain("SPACE_TO_BATCH_ND", &blocks, &[2], &[1, 2], &[&[0], &[3]]);
    plain(
        "UNSORTED_SEGMENT_MAX",
        &[Data(&[2]), Constant(&[1, 0], &[2]), Suspect(&[])],
        &[2],
        &[2, 1],
        &[&[1], &[0]],
    );
    plain(
        "RESIZE_BILINEAR",
        &[Data(&[1, 1, 1, 1]), Suspect(&[2])],
        &[1, 2],
        &[1, 1],
        &[&[-1, 2], HUGE],
    );
}

/// Keras writes a row of a tensor list as two slices around it, which become one step.
#[test]
fn the_row_of_a_tensor_list() {
    let mut graph = GraphBuilder::new();
    let index = graph.input(integers("index", &[]));
    let list = graph.constant(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2]);
    let item = graph.constant(&[8.0f32, 9.0], &[1, 2]);
    let [step, one] = [&[][..], &[1]].map(|shape| graph.constant(&[1], shape));
    let next = graph.apply("ADD", &[index, step], Options::new());
    let [size, begin] = [(index, -1), (next, 0)].map(|(number, filler)| {
        let first = graph.apply("RESHAPE", &[number, one], Options::new());
        let rest = graph.constant(&[filler], &[1]);
        graph.apply("CONCATENATION", &[first, rest], Options::new())
    });
    let [origin, all] = [0, -1].map(|number| graph.constant(&[number; 2], &[2]));
    let head = graph.apply("SLICE", &[list, origin, size], Options::new());
    let tail = graph.apply("SLICE", &[list, begin, all], Options::new());
    let joined = graph.apply("CONCATENATION", &[head, item, tail], Options::new());
    graph.output(joined);

    let mut context = load(graph);
    for (bad, good) in [(3, 0), (-2, 1), (i32::MAX, 2)] {
        let error = context.run(&[Tensor::from_slice(&[bad], &[])]).unwrap_err();
        assert_mentions(error, &["index", &bad.to_string(), "0..3"]);
        let mut expected = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
        expected[2 * good as usize..][..2].copy_from_slice(&[8.0, 9.0]);
        let got: Vec<f32> = first_output(&mut context, &[Tensor::from_slice(&[good], &[])]);
        assert_eq!(got, expected);
    }
    assert_eq!(context.profile().unwrap().len(), 1);
}
