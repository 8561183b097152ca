//! The array operators on larger and odder shapes than the corpus has, against their definitions.

use itertools::{Itertools, iproduct, izip};
use proptest::{collection::vec, prelude::*};
use runecoral::{
    Element, ElementType::UInt8, GraphBuilder, InferenceContext, ModelBuilder, Tensor, TensorSpec,
    ops::Options,
};

use crate::{elementwise::indices, first_output, floats, load, output, quantized, single, waves};

fn flat(index: impl IntoIterator<Item = usize>, shape: &[usize]) -> usize {
    index
        .into_iter()
        .zip(shape)
        .fold(0, |position, (along, size)| position * size + along)
}

/// Checks, at three widths, that the output of `shape` takes each element from the input's
/// `source(index)`, or is zero.
fn check(
    (operator, options): (&str, Options),
    input: &[usize],
    operands: &[&[usize]],
    shape: &[usize],
    source: impl Fn(&[usize]) -> Option<usize>,
) {
    fn typed<T: Element>(
        operator: &str,
        options: &Options,
        input: &[usize],
        operands: &[&[usize]],
        shape: &[usize],
        sources: &[Option<usize>],
    ) {
        let element = |position: usize| (position as u64 % 251 + 1).convert::<T>();
        let mut graph = GraphBuilder::new();
        let mut inputs = vec![graph.input(TensorSpec::new("x", T::ELEMENT_TYPE, input))];
        inputs.extend(operands.iter().map(|sizes| {
            graph.constant(
                &sizes.iter().map(|&n| n as i32).collect_vec(),
                &[sizes.len()],
            )
        }));
        let result = graph.apply(operator, &inputs, options.clone());
        graph.output(result);
        let mut context = load(graph);
        let values = (0..input.iter().product()).map(element).collect_vec();
        assert_eq!(context.output_info(0).unwrap().shape(), shape);
        let expected = sources
            .iter()
            .map(|source| source.map_or(T::ZERO, element))
            .collect_vec();
        assert_eq!(
            first_output::<T>(&mut context, &[Tensor::from_slice(&values, input)]),
            expected
        );
    }
    let sources = indices(shape).map(|index| source(&index)).collect_vec();
    for check in [typed::<u8>, typed::<i16>, typed::<f32>] {
        check(operator, &options, input, operands, shape, &sources);
    }
}

/// A shape with a value of `T` for each axis.
fn axes<T: Strategy>(each: T) -> impl Strategy<Value = (Vec<usize>, Vec<T::Value>)> {
    vec(
        (
            prop_oneof![1 => Just(0), 24 => 1..5usize, 12 => 7..40usize, 2 => 250..300usize],
            each,
        ),
        1..5,
    )
    .prop_filter("too large", |axes| {
        axes.iter().map(|(size, _)| size + 2).product::<usize>() < 8000
    })
    .prop_map(|axes| axes.into_iter().unzip())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn transpose((input, keys) in axes(any::<u8>())) {
        let order = (0..input.len()).sorted_by_key(|&axis| keys[axis]).collect_vec();
        let shape = order.iter().map(|&axis| input[axis]).collect_vec();
        check(("TRANSPOSE", Options::new()), &input, &[&order], &shape, |index| {
            Some(flat(izip!(&order, index).sorted().map(|(_, &along)| along), &input))
        });
    }

    #[test]
    fn tile((input, times) in axes(1..3usize)) {
        let shape = izip!(&input, &times).map(|(size, times)| size * times).collect_vec();
        check(("TILE", Options::new()), &input, &[&times], &shape, |index| {
            Some(flat(izip!(index, &input).map(|(along, size)| along % size), &input))
        });
    }

    #[test]
    fn reverse((input, flipped) in axes(any::<bool>())) {
        let flipped_axes = flipped.iter().positions(|&flip| flip).collect_vec();
        check(("REVERSE_V2", Options::new()), &input, &[&flipped_axes], &input, |index| {
            let source = izip!(index, &input, &flipped)
                .map(|(&at, size, &flip)| if flip { size - 1 - at } else { at });
            Some(flat(source, &input))
        });
    }

    #[test]
    fn pad((input, margins) in axes([0..3usize, 0..3])) {
        let shape = izip!(&input, &margins)
            .map(|(size, [before, after])| before + size + after)
            .collect_vec();
        check(("PAD", Options::new()), &input, &[margins.as_flattened()], &shape, |index| {
            let inside = izip!(index, &input, &margins)
                .map(|(at, size, [before, _])| at.checked_sub(*before).filter(|at| at < size));
            Some(flat(inside.collect::<Option<Vec<_>>>()?, &input))
        });
    }

    #[test]
    fn gather((input, _) in axes(Just(())), axis in 0..4usize, picks in vec(0..1000usize, 0..200)) {
        let axis = axis % input.len();
        let mut shape = input.clone();
        shape[axis] = picks.len();
        prop_assume!(input[axis] > 0 && shape.iter().product::<usize>() < 20_000);
        let picks = picks.iter().map(|pick| pick % input[axis]).collect_vec();
        let options = Options::new().with("axis", axis as i32);
        check(("GATHER", options), &input, &[&picks], &shape, |index| {
            let mut source = index.to_vec();
            source[axis] = picks[index[axis]];
            Some(flat(source, &input))
        });
    }

    #[test]
    fn batch_to_space(
        cells in [1..6usize, 1..6],
        block in [1..5usize, 1..5],
        crops in [[0..6usize, 0..6], [0..6usize, 0..6]],
    ) {
        let [height, width] = [0, 1]
            .map(|axis| (cells[axis] * block[axis]).checked_sub(crops[axis][0] + crops[axis][1]));
        let Some((height, width)) = height.zip(width) else { return Ok(()) };
        let input = [2 * block[0] * block[1], cells[0], cells[1], 3];
        let operands = [&block, crops.as_flattened()];
        let shape = [2, height, width, 3];
        check(("BATCH_TO_SPACE_ND", Options::new()), &input, &operands, &shape, |index| {
            let [y, x] = [0, 1].map(|axis| index[axis + 1] + crops[axis][0]);
            let image = (y % block[0] * block[1] + x % block[1]) * 2 + index[0];
            Some(flat([image, y / block[0], x / block[1], index[3]], &input))
        });
    }
}

/// Runs of a tensor are read where they lie, so the tensor must outlast the steps between.
#[test]
fn runs_of_runs_share_memory_and_keep_their_values() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(floats("x", &[1, 24]));
    let negated = graph.apply("NEG", &[x], Options::new());
    let halves = [0; 2].map(|_| graph.tensor(floats("half", &[1, 12])));
    let axis = graph.constant(&[1], &[]);
    graph.operator(
        "SPLIT",
        &[axis, negated],
        &halves,
        Options::new().with("num_splits", 2),
    );
    let [rows, begin, size] = [[4, 3], [1, 0], [2, 3]].map(|own| graph.constant(&own, &[2]));
    let matrix = graph.apply("RESHAPE", &[halves[1], rows], Options::new());
    let middle = graph.apply("SLICE", &[matrix, begin, size], Options::new());
    let later = (0..3).fold(x, |own, _| graph.apply("ADD", &[own, own], Options::new()));
    for result in [middle, halves[0], later] {
        graph.output(result);
    }
    let mut context = load(graph);
    let values = (0..24).map(|at| at as f32).collect_vec();
    let middle: Vec<f32> = first_output(&mut context, &[Tensor::from_slice(&values, &[1, 24])]);
    let negated = values.iter().map(|value| -value).collect_vec();
    assert_eq!(middle, negated[15..21]);
    assert_eq!(output::<f32>(&context, 1), negated[..12]);
    assert_eq!(context.profile().unwrap().len(), 4);
}

#[test]
fn a_join_of_many_bands_rescales_its_parts_on_any_threads() {
    const ROWS: usize = 5001;
    let spec = |width: usize, zero_point| quantized(UInt8, &[ROWS, width], 0.5, zero_point);
    let values = [5, 14].map(|width| (0..ROWS * width).map(|at| (at % 251) as u8).collect_vec());
    let rows = izip!(values[0].chunks(5), values[1].chunks(14));
    let expected = rows.flat_map(|(a, b)| a.iter().copied().chain(b.iter().map(|b| b + 3)));
    let options = Options::new().with("axis", 1);
    let graph = single(
        "CONCATENATION",
        &[spec(5, 3), spec(14, 0)],
        &[spec(19, 3)],
        options,
    );
    let model = ModelBuilder::new(graph).to_bytes().unwrap();
    for threads in 1..=3 {
        let mut context = InferenceContext::builder()
            .threads(threads)
            .load_bytes(&model)
            .unwrap();
        let inputs = values
            .each_ref()
            .map(|own| Tensor::from_slice(own, &[ROWS, own.len() / ROWS]));
        assert!(
            first_output::<u8>(&mut context, &inputs)
                .into_iter()
                .eq(expected.clone())
        );
    }
}

#[test]
fn a_short_row_is_repeated_over_many_on_either_side() {
    for (rows, len, side) in iproduct!([63, 64, 77], [2, 3, 31, 32], [0, 1]) {
        let mut shapes = [[2, rows, len], [2, 1, len]];
        shapes.swap(0, side);
        let values = [0, 1].map(|own| waves(shapes[own].iter().product(), own));
        let specs = shapes.map(|shape| floats("x", &shape));
        let mut context = load(single("SUB", &specs, &specs[..1], Options::new()));
        let inputs = [0, 1].map(|own| Tensor::from_slice(&values[own], &shapes[own]));
        let expected = indices(&[2, rows, len]).map(|index| {
            let [a, b] = [0, 1].map(|own| {
                let shape = &shapes[own];
                values[own][flat([index[0], index[1] % shape[1], index[2]], shape)]
            });
            a - b
        });
        assert!(
            first_output::<f32>(&mut context, &inputs)
                .into_iter()
                .eq(expected)
        );
    }
}
