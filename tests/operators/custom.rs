//! The custom operators that LiteRT lacks, and so the corpus too.

use runecoral::{GraphBuilder, InferenceContext, Tensor, TensorSpec, ops::Options};

use crate::{assert_mentions, first_output, floats, integers, load, output, single};

const SAME: i32 = 1;
const VALID: i32 = 2;

/// A pooling operator with a square filter.
fn pooling(
    operator: &str,
    inputs: &[TensorSpec],
    outputs: usize,
    [padding, stride, filter]: [i32; 3],
) -> InferenceContext {
    let mut graph = GraphBuilder::new();
    let inputs: Vec<_> = inputs
        .iter()
        .map(|spec| graph.input(spec.clone()))
        .collect();
    let outputs: Vec<_> = (0..outputs)
        .map(|_| graph.tensor(floats("y", &[])))
        .collect();
    let options = [padding, stride, stride, filter, filter, 0].map(i32::to_le_bytes);
    graph.custom_operator(operator, &inputs, &outputs, options.as_flattened());
    for output in outputs {
        graph.output(output);
    }
    load(graph)
}

#[test]
fn unpooling_puts_each_maximum_back() {
    let image = [
        1.0f32, 9.0, 2.0, 0.0, 5.0, 5.0, 5.0, 6.0, 3.0, 0.0, 4.0, 1.0, 5.0, 7.0, 0.0, 2.0,
    ];
    let mut pool = pooling(
        "MaxPoolingWithArgmax2D",
        &[floats("x", &[1, 2, 4, 2])],
        2,
        [VALID, 2, 2],
    );
    assert_eq!(
        first_output::<f32>(&mut pool, &[Tensor::from_slice(&image, &[1, 2, 4, 2])]),
        [4.0, 9.0, 5.0, 7.0]
    );
    assert_eq!(output::<f32>(&pool, 1), [3.1, 0.1, 0.1, 2.1]);

    let shape = [1, 1, 2, 2];
    let mut unpool = pooling(
        "MaxUnpooling2D",
        &[floats("x", &shape), floats("places", &shape)],
        1,
        [VALID, 2, 2],
    );
    let error = unpool
        .run(&[
            pool.output(0).unwrap(),
            Tensor::from_slice(&[4.0f32; 4], &shape),
        ])
        .unwrap_err();
    assert_mentions(error, &["MaxUnpooling2D", "places", "0..4"]);
    let restored = first_output::<f32>(
        &mut unpool,
        &[pool.output(0).unwrap(), pool.output(1).unwrap()],
    );
    assert_eq!(
        restored,
        [0, 9, 0, 0, 5, 0, 0, 0, 0, 0, 4, 0, 0, 7, 0, 0].map(|n: u8| f32::from(n))
    );
}

#[test]
fn places_count_the_padding() {
    let mut pool = pooling(
        "MaxPoolingWithArgmax2D",
        &[floats("x", &[1, 1, 3, 1])],
        2,
        [SAME, 1, 3],
    );
    assert_eq!(
        first_output::<f32>(
            &mut pool,
            &[Tensor::from_slice(&[-1.0f32, -3.0, -2.0], &[1, 1, 3, 1])]
        ),
        [-1.0, -1.0, -2.0]
    );
    assert_eq!(output::<f32>(&pool, 1), [4.1, 3.1, 4.1]);
}

#[test]
fn integer_places_are_offsets_into_each_image() {
    let shape = [2, 1, 1, 1];
    let mut unpool = pooling(
        "MaxUnpooling2D",
        &[floats("x", &shape), integers("places", &shape)],
        1,
        [SAME, 2, 2],
    );
    let inputs = [
        Tensor::from_slice(&[5.0f32, 6.0], &shape),
        Tensor::from_slice(&[3, 1], &shape),
    ];
    assert_eq!(
        first_output::<f32>(&mut unpool, &inputs),
        [0.0, 0.0, 0.0, 5.0, 0.0, 6.0, 0.0, 0.0]
    );
}

#[test]
fn the_pose_decoder_finds_people_and_their_cells() {
    // On a row of 8 cells, all the keypoints of one person are in cell 1, and those of a surer one
    // in cell 6.
    let odds = [-9.0f32, 1.0, -9.0, -9.0, -9.0, -9.0, 2.0, -9.0];
    let heat: Vec<f32> = odds.into_iter().flat_map(|odds| [odds; 17]).collect();
    let zeros = [0.0f32; 8 * 64];
    let fields = [(&heat[..], 17), (&zeros, 34), (&zeros, 64), (&zeros, 34)];
    let options = Options::new()
        .with("max_detections", 3)
        .with("stride", 16)
        .with("score_threshold", 0.5)
        .with("nms_radius", 10.0);
    let inputs = fields.map(|(_, depth)| floats("field", &[1, 1, 8, depth]));
    let mut context = load(single(
        "PosenetDecoderOp",
        &inputs,
        &vec![floats("y", &[]); 5],
        options,
    ));

    let inputs =
        fields.map(|(values, depth)| Tensor::from_slice(&values[..8 * depth], &[1, 1, 8, depth]));
    assert_eq!(
        first_output::<f32>(&mut context, &inputs),
        [[[0.0, 96.0]; 17], [[0.0, 16.0]; 17], [[0.0; 2]; 17]]
            .concat()
            .concat()
    );
    let percent = |index| {
        output::<f32>(&context, index)
            .iter()
            .map(|score| (100.0 * score).round() as u8)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (percent(1), percent(2)),
        ([[88; 17], [73; 17], [0; 17]].concat(), vec![88, 73, 0])
    );
    assert_eq!(output::<f32>(&context, 3), [2.0]);
    assert_eq!(
        output::<f32>(&context, 4),
        [[0.0; 4], [1.0; 4], [1.0; 4], [0.0; 4], [0.0; 4], [0.0; 4]].concat()
    );

    let nonsense = [f32::NAN, f32::INFINITY, -1e30].repeat(8 * 64);
    let [heat, ..] = inputs;
    let offsets = |depth| Tensor::from_slice(&nonsense[..8 * depth], &[1, 1, 8, depth]);
    context
        .run(&[heat, offsets(34), offsets(64), offsets(34)])
        .unwrap();
    assert_eq!(output::<f32>(&context, 3), [0.0]);
}
